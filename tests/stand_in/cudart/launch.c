/* Launching kernels, and what a program asks about one first. */
#include <string.h>

#include "runtime.h"

/* `kernel<<<...>>>(arguments)` pushes its configuration before it evaluates its arguments, which may
 * launch other kernels. */
enum { MOST_NESTED = 16 };
static __thread cudaLaunchConfig_t configurations[MOST_NESTED];
static __thread int depth;

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
    if (depth == MOST_NESTED) return noted(cudaErrorInvalidValue);
    configurations[depth++] = (cudaLaunchConfig_t){grid, block, shared, stream, NULL, 0};
    return cudaSuccess;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, cudaStream_t *stream) {
    if (!depth) return noted(cudaErrorMissingConfiguration);
    const cudaLaunchConfig_t *configuration = &configurations[--depth];
    *grid = configuration->gridDim;
    *block = configuration->blockDim;
    *shared = configuration->dynamicSmemBytes;
    *stream = configuration->stream;
    return cudaSuccess;
}

/* nvcc's code keeps this handle only to pass it back, so the host function itself will do. */
cudaError_t __cudaGetKernel(cudaKernel_t *handle, const void *host_function) {
    *handle = (cudaKernel_t)host_function;
    return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(cudaKernel_t handle, dim3 grid, dim3 block, void **arguments, size_t shared,
                               cudaStream_t stream) {
    return cudaLaunchKernel(handle, grid, block, arguments, shared, stream);
}

cudaError_t cudaLaunchKernel(const void *entry, dim3 grid, dim3 block, void **arguments, size_t shared,
                             cudaStream_t stream) {
    CUkernel kernel;
    TRY(find_kernel(entry, &kernel));
    return noted(driver.cuLaunchKernel((CUfunction)kernel, grid.x, grid.y, grid.z, block.x, block.y, block.z, shared,
                                       stream, arguments, NULL));
}

cudaError_t cudaLaunchCooperativeKernel(const void *entry, dim3 grid, dim3 block, void **arguments, size_t shared,
                                        cudaStream_t stream) {
    CUkernel kernel;
    TRY(find_kernel(entry, &kernel));
    return noted(driver.cuLaunchCooperativeKernel((CUfunction)kernel, grid.x, grid.y, grid.z, block.x, block.y,
                                                  block.z, shared, stream, arguments));
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *given, const void *entry, void **arguments) {
    CUkernel kernel;
    TRY(find_kernel(entry, &kernel));
    dim3 grid = given->gridDim, block = given->blockDim;
    CUlaunchConfig configuration = {
        grid.x, grid.y, grid.z, block.x, block.y, block.z,
        given->dynamicSmemBytes, given->stream, (CUlaunchAttribute *)given->attrs, given->numAttrs,
    };
    return noted(driver.cuLaunchKernelEx(&configuration, (CUfunction)kernel, arguments, NULL));
}

cudaError_t cudaGetFuncBySymbol(cudaFunction_t *function, const void *entry) {
    CUkernel kernel;
    TRY(find_kernel(entry, &kernel));
    return noted(driver.cuKernelGetFunction(function, kernel));
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *entry) {
    CUfunction function;
    TRY(cudaGetFuncBySymbol(&function, entry));
    memset(attributes, 0, sizeof *attributes);
    int value;
#define FILL(field, attribute)                                                       \
    TRY(driver.cuFuncGetAttribute(&value, CU_FUNC_ATTRIBUTE_##attribute, function)); \
    attributes->field = value
    FILL(sharedSizeBytes, SHARED_SIZE_BYTES);
    FILL(constSizeBytes, CONST_SIZE_BYTES);
    FILL(localSizeBytes, LOCAL_SIZE_BYTES);
    FILL(maxThreadsPerBlock, MAX_THREADS_PER_BLOCK);
    FILL(numRegs, NUM_REGS);
    FILL(ptxVersion, PTX_VERSION);
    FILL(binaryVersion, BINARY_VERSION);
    FILL(maxDynamicSharedSizeBytes, MAX_DYNAMIC_SHARED_SIZE_BYTES);
    return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void *entry, enum cudaFuncAttribute attribute, int value) {
    CUfunction function;
    TRY(cudaGetFuncBySymbol(&function, entry));
    return noted(driver.cuFuncSetAttribute(function, (CUfunction_attribute)attribute, value));
}

cudaError_t cudaKernelSetAttributeForDevice(cudaKernel_t kernel, enum cudaFuncAttribute attribute, int value,
                                            int device) {
    return WITH_CONTEXT(cuKernelSetAttribute((CUfunction_attribute)attribute, value, kernel, device));
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *entry, int threads,
                                                                   size_t shared, unsigned flags) {
    CUfunction function;
    TRY(cudaGetFuncBySymbol(&function, entry));
    return noted(driver.cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, function, threads, shared, flags));
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, const void *entry, int threads, size_t shared) {
    return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, entry, threads, shared, 0);
}
