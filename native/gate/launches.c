/* The two launches that programs make by the million. A generic stub would copy 12 words more. */
#include "gate.h"

static bool is_one_thread(const CUlaunchConfig *config) {
    return config && (config->gridDimX | config->gridDimY | config->gridDimZ | config->blockDimX |
                      config->blockDimY | config->blockDimZ) == 1;
}

#define LAUNCH_KERNEL(one_thread, call) \
    LAUNCH((UNLIKELY(self->paced) && (one_thread) ? turn_saw_one_thread() : (void)0, call))

#define LAUNCHES(suffix)                                                                               \
    API cuLaunchKernel##suffix(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, \
                               unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,  \
                               CUstream stream, void **parameters, void **extra) {                     \
        return LAUNCH_KERNEL((grid_x | grid_y | grid_z | block_x | block_y | block_z) == 1,            \
                             ((__typeof__(&cuLaunchKernel##suffix))real[ID_cuLaunchKernel##suffix])(   \
                                 function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared,  \
                                 stream, parameters, extra));                                          \
    }                                                                                                  \
    API cuLaunchKernelEx##suffix(const CUlaunchConfig *config, CUfunction function, void **parameters, \
                                 void **extra) {                                                       \
        return LAUNCH_KERNEL(is_one_thread(config),                                                    \
                             REAL(cuLaunchKernelEx##suffix, const void *, CUfunction, void **, void **)( \
                                 config, function, parameters, extra));                                \
    }
LAUNCHES()
LAUNCHES(_ptsz)
