/* What the stand-ins for cuBLAS, cuBLASLt and cuDNN share. Each of their operations launches one
 * empty kernel through the runtime. So it takes its turn on the GPU, can be captured in a graph and
 * wakes a parked process, but it leaves its output as it was. */
#pragma once
#include <cuda_runtime_api.h>
#include <stdlib.h>

/* Makes `name` another name for `function`, which reads only the first few of its arguments. */
#define SAME_AS(function, name) extern __typeof__(name) name __attribute__((alias(#function)))

static cudaError_t launch_empty_kernel(cudaStream_t stream) {
    static const char ptx[] = ".version 6.3\n.target sm_75\n.address_size 64\n.visible .entry empty() { ret; }\n";
    static _Atomic cudaKernel_t loaded;
    cudaKernel_t kernel = loaded;
    if (!kernel) {
        cudaLibrary_t library;
        cudaError_t failed = cudaLibraryLoadData(&library, ptx, NULL, NULL, 0, NULL, NULL, 0);
        if (!failed) failed = cudaLibraryGetKernel(&kernel, library, "empty");
        if (failed) return failed;
        loaded = kernel;
    }
    return cudaLaunchKernel(kernel, (dim3){1, 1, 1}, (dim3){1, 1, 1}, NULL, 0, stream);
}

static void *new_object(size_t size) {
    void *object = calloc(1, size);
    if (!object) abort();
    return object;
}
