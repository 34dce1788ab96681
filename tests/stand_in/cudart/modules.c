/* The kernels that nvcc compiled into a program. Its libraries register them as they are loaded,
 * which must not touch the driver. A fatbin goes to the driver when one of its kernels is first used. */
#include <search.h>
#include <stdlib.h>

#include "runtime.h"

struct module {
    const void *fatbin;
    CUlibrary library; /* null until it is needed */
    struct module *next;
};

struct registered {
    const void *host_function;
    const char *name;
    struct module *module;
    CUkernel kernel; /* null until it is needed */
};

static pthread_mutex_t modules_lock = PTHREAD_MUTEX_INITIALIZER;
static struct module *modules;
static void *entries;

static int by_host_function(const void *left, const void *right) {
    const struct registered *a = left, *b = right;
    return (a->host_function > b->host_function) - (a->host_function < b->host_function);
}

void **__cudaRegisterFatBinary(void *fatbin) {
    struct module *module = malloc(sizeof *module);
    if (!module) abort();
    pthread_mutex_lock(&modules_lock);
    *module = (struct module){.fatbin = fatbin, .next = modules};
    modules = module;
    pthread_mutex_unlock(&modules_lock);
    return (void **)module;
}

void __cudaRegisterFunction(void **module, const char *host_function, char *device_function, const char *name,
                            int thread_limit, uint3 *thread, uint3 *block, dim3 *block_size, dim3 *grid_size,
                            int *warp_size) {
    struct registered *entry = malloc(sizeof *entry);
    if (!entry) abort();
    *entry = (struct registered){.host_function = host_function, .name = name, .module = (struct module *)module};
    pthread_mutex_lock(&modules_lock);
    if (!tsearch(entry, &entries, by_host_function)) abort();
    pthread_mutex_unlock(&modules_lock);
}

/* Only kernels use a module's variables here, since the calls that take a symbol are refused. */
void __cudaRegisterVar(void **module, char *host_variable, char *device_address, const char *name, int external,
                       size_t size, int constant, int global) {}

void __cudaRegisterFatBinaryEnd(void **module) {}

static void unload(struct module *module) {
    if (module->library) driver.cuLibraryUnload(module->library);
    module->library = NULL;
}

/* This runs for a library that is closed. At exit, unload_modules has come first. */
void __cudaUnregisterFatBinary(void **handle) {
    struct module *module = (struct module *)handle;
    if (module->library && !need_driver()) unload(module);
}

void unload_modules(void) {
    for (struct module *module = modules; module; module = module->next) unload(module);
}

static cudaError_t load(struct registered *entry) {
    struct module *module = entry->module;
    if (!module->library)
        TRY(driver.cuLibraryLoadData(&module->library, module->fatbin, NULL, NULL, 0, NULL, NULL, 0));
    return noted(driver.cuLibraryGetKernel(&entry->kernel, module->library, entry->name));
}

cudaError_t find_kernel(const void *host_function, CUkernel *kernel) {
    TRY(need_context());
    pthread_mutex_lock(&modules_lock);
    struct registered **found = tfind(&(struct registered){.host_function = host_function}, &entries, by_host_function);
    cudaError_t result = found && !(*found)->kernel ? load(*found) : cudaSuccess;
    *kernel = found ? (*found)->kernel : (CUkernel)host_function;
    pthread_mutex_unlock(&modules_lock);
    return result;
}

cudaError_t cudaLibraryLoadData(cudaLibrary_t *library, const void *code, enum cudaJitOption *jit_options,
                                void **jit_values, unsigned jit_count, enum cudaLibraryOption *options,
                                void **values, unsigned count) {
    return WITH_DRIVER(cuLibraryLoadData(library, code, (CUjit_option *)jit_options, jit_values, jit_count,
                                         (CUlibraryOption *)options, values, count));
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t *kernel, cudaLibrary_t library, const char *name) {
    return WITH_DRIVER(cuLibraryGetKernel(kernel, library, name));
}

cudaError_t cudaLibraryUnload(cudaLibrary_t library) { return WITH_DRIVER(cuLibraryUnload(library)); }
