/* libcuda.so: a library that only depends on the libcuda.so.1 beside it, for programs that open the
 * driver by that name. The reference keeps any linker from dropping the dependency. */
extern unsigned cuInit(unsigned flags);
__attribute__((visibility("default"))) unsigned (*const gpufrac_alias)(unsigned) = cuInit;
