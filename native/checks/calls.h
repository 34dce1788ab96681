/* What the programs that check the gate share: the driver calls that they make, and a start. */
#pragma once
#include <stdio.h>
#include <stdlib.h>

#include "cuda_abi.h"

#define CHECK(condition)                                                   \
    do {                                                                   \
        if (!(condition)) {                                                \
            fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition); \
            abort();                                                       \
        }                                                                  \
    } while (0)
#define OK(call) CHECK((call) == CUDA_SUCCESS)

typedef CUresult launch_call(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                             CUstream, void **, void **);
typedef CUresult alloc_call(CUdeviceptr *, size_t);
typedef CUresult free_call(CUdeviceptr);

launch_call cuLaunchKernel;
alloc_call cuMemAlloc_v2;
free_call cuMemFree_v2;
CUresult cuInit(unsigned), cuDevicePrimaryCtxRetain(CUcontext *, CUdevice), cuCtxSetCurrent(CUcontext),
    cuCtxSynchronize(void), cuModuleLoadData(CUmodule *, const void *),
    cuModuleGetFunction(CUfunction *, CUmodule, const char *);

static CUcontext context;
static CUfunction spin_kernel;

/* These programs run only on drivers that know a kernel by its name. */
static inline void start_cuda(void) {
    CUmodule module;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    OK(cuModuleLoadData(&module, ".version 6.3 .entry gpufrac_spin"));
    OK(cuModuleGetFunction(&spin_kernel, module, "gpufrac_spin"));
}

static inline CUresult spin_with(launch_call *launch, uint64_t ns, CUstream stream) {
    return launch(spin_kernel, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&ns}, NULL);
}
