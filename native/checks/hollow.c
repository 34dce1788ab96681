/* A driver that does nothing, takes no lock and makes no system call, so that whatever a check
 * finds of those is the gate's. Each thread hands out its own addresses, the last freed first. */
#include <stdatomic.h>
#include <stdlib.h>

#include "cuda_abi.h"

enum { STRIDE = 512 };

static _Atomic uint64_t regions = 0x7000;
static __thread __attribute__((tls_model("initial-exec"))) CUdeviceptr fresh, freed;

static CUresult give(void *out) {
    *(void **)out = &regions;
    return CUDA_SUCCESS;
}

CUresult cuInit(void) { return CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(void) { return CUDA_SUCCESS; }
CUresult cuCtxSynchronize(void) { return CUDA_SUCCESS; }
CUresult cuLaunchKernel(void) { return CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(void *out) { return give(out); }
CUresult cuDevicePrimaryCtxRetain(void *out) { return give(out); }
CUresult cuModuleLoadData(void *out) { return give(out); }
CUresult cuModuleGetFunction(void *out) { return give(out); }

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
    *flags = (unsigned)(*active = device);
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address) {
    if (!fresh) fresh = regions++ << 32;
    *address = freed ? freed : (fresh += STRIDE);
    freed = 0;
    return CUDA_SUCCESS;
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    freed = address;
    return CUDA_SUCCESS;
}
