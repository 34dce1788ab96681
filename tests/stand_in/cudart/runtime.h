/* A stand-in for libcudart.so.13: the documented runtime API on top of the documented driver API.
 *
 * The two APIs give their errors, flags and attributes the same numbers, and their streams, events,
 * graphs and pools are interchangeable. So most functions here are one driver call. */
#pragma once
#include <cuda.h>
#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>
#include <pthread.h>
#include <stdbool.h>

/* errors.c */

/* Keeps a failure as the thread's last error, and returns it. */
cudaError_t noted(int result);

#define TRY(call)                           \
    do {                                    \
        int failed_ = (call);               \
        if (failed_) return noted(failed_); \
    } while (0)

/* driver.c */

extern struct driver {
#define FUNCTION(name, version) PFN_##name##_v##version name;
#include "driver.def"
#undef FUNCTION
} driver;

/* Loads and initialises the driver, the first time. It makes no context. */
cudaError_t need_driver(void);

/* device.c */

/* If the thread has no current context, gives it the primary context of its device. */
cudaError_t need_context(void);
void release_contexts(void);

/* The whole of a function that is one driver call. */
#define WITH_DRIVER(call) noted(need_driver() ?: (cudaError_t)driver.call)
#define WITH_CONTEXT(call) noted(need_context() ?: (cudaError_t)driver.call)

/* modules.c */

/* The kernel for a host function that was registered, or for a handle from cudaLibraryGetKernel. */
cudaError_t find_kernel(const void *entry, CUkernel *kernel);
void unload_modules(void);
