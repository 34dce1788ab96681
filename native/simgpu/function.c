/* What a kernel says of itself. No code is compiled here, so all kernels have the same figures,
 * apart from their stacks. Asking for an attribute loads the kernel, as it does on hardware. */
#include "driver.h"

enum { REGISTERS = 32, ATTRIBUTES = 18 };

#define ENTER_FUNCTION \
    ENTER_CONTEXT;     \
    TRY(function_load(function, ctx))

API cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
    ENTER_FUNCTION;
    REQUIRE(value && (unsigned)attribute < ATTRIBUTES, INVALID_VALUE);
    switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: *value = THREADS_PER_BLOCK; break;
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: *value = (int)function->stack; break;
    case CU_FUNC_ATTRIBUTE_NUM_REGS: *value = REGISTERS; break;
    case CU_FUNC_ATTRIBUTE_PTX_VERSION:
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION: *value = 10 * cards[ctx->card].major + cards[ctx->card].minor; break;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
        *value = function->most_shared ? function->most_shared : SHARED_PER_BLOCK;
        break;
    default: *value = 0;
    }
    return CUDA_SUCCESS;
}

API cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    ENTER_FUNCTION;
    REQUIRE(attribute >= CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && (unsigned)attribute < ATTRIBUTES,
            INVALID_VALUE);
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_SUCCESS; /* only hints */
    REQUIRE(value >= 0 && value <= MOST_SHARED_PER_BLOCK, INVALID_VALUE);
    function->most_shared = value;
    return CUDA_SUCCESS;
}

API cuFuncSetCacheConfig(CUfunction function, CUfunc_cache cache) {
    ENTER_FUNCTION;
    REQUIRE((unsigned)cache <= CU_FUNC_CACHE_PREFER_EQUAL, INVALID_VALUE);
    return CUDA_SUCCESS;
}

/* These three are answered for the current context, whichever device they name. */
API cuKernelGetAttribute(int *value, CUfunction_attribute attribute, CUkernel kernel, CUdevice device) {
    (void)device;
    return cuFuncGetAttribute(value, attribute, (CUfunction)kernel);
}

API cuKernelSetAttribute(CUfunction_attribute attribute, int value, CUkernel kernel, CUdevice device) {
    (void)device;
    return cuFuncSetAttribute((CUfunction)kernel, attribute, value);
}

API cuKernelSetCacheConfig(CUkernel kernel, CUfunc_cache cache, CUdevice device) {
    (void)device;
    return cuFuncSetCacheConfig((CUfunction)kernel, cache);
}

API cuFuncGetName(const char **name, CUfunction function) {
    ENTER;
    REQUIRE(name && object_is(FUNCTION, function), INVALID_VALUE);
    *name = function->name;
    return CUDA_SUCCESS;
}

API cuKernelGetName(const char **name, CUkernel kernel) { return cuFuncGetName(name, (CUfunction)kernel); }

API cuFuncGetModule(CUmodule *module, CUfunction function) {
    ENTER;
    REQUIRE(module && object_is(FUNCTION, function), INVALID_VALUE);
    *module = (CUmodule)function->object.owner;
    return CUDA_SUCCESS;
}

static int blocks_per_multiprocessor(int threads, size_t shared) {
    int blocks = THREADS_PER_MULTIPROCESSOR / ROUND_UP(threads, WARP);
    if (blocks > BLOCKS_PER_MULTIPROCESSOR) blocks = BLOCKS_PER_MULTIPROCESSOR;
    if (shared && SHARED_PER_MULTIPROCESSOR / shared < (size_t)blocks) blocks = (int)(SHARED_PER_MULTIPROCESSOR / shared);
    return blocks;
}

API cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, CUfunction function, int threads,
                                                         size_t shared, unsigned flags) {
    ENTER_FUNCTION;
    REQUIRE(blocks && threads > 0 && flags <= 1, INVALID_VALUE);
    *blocks = threads > THREADS_PER_BLOCK ? 0 : blocks_per_multiprocessor(threads, shared);
    return CUDA_SUCCESS;
}

API cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads, size_t shared) {
    return cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, function, threads, shared, 0);
}

API cuOccupancyMaxPotentialBlockSizeWithFlags(int *grid, int *threads, CUfunction function,
                                              CUoccupancyB2DSize shared_for, size_t shared, int most,
                                              unsigned flags) {
    ENTER_FUNCTION;
    REQUIRE(grid && threads && most >= 0 && flags <= 1, INVALID_VALUE);
    *threads = most && most < THREADS_PER_BLOCK ? most : THREADS_PER_BLOCK;
    if (shared_for) shared = shared_for(*threads);
    *grid = blocks_per_multiprocessor(*threads, shared) * cards[ctx->card].multiprocessors;
    return CUDA_SUCCESS;
}

API cuOccupancyMaxPotentialBlockSize(int *grid, int *threads, CUfunction function,
                                     CUoccupancyB2DSize shared_for, size_t shared, int most) {
    return cuOccupancyMaxPotentialBlockSizeWithFlags(grid, threads, function, shared_for, shared, most, 0);
}
