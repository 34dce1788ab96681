/* The driver's beginning and end. Like NVIDIA's runtime, this one opens libcuda.so.1 by name at the
 * first call, fetches all its functions through cuGetProcAddress, and tidies up in an exit handler. */
#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime.h"

struct driver driver;

static PFN_cuGetProcAddress_v12000 get_address;
static _Atomic cudaError_t state;
static pid_t initialised_in;

static bool fetch(const char *name, int version, void *function) {
    return !get_address(name, function, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL) && *(void **)function;
}

static bool load(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    get_address = library ? dlsym(library, "cuGetProcAddress_v2") : NULL;
    if (!get_address) return false;
#define FUNCTION(name, version) \
    if (!fetch(#name, version, &driver.name)) return false;
#include "driver.def"
    return true;
}

static void shut_down(void) {
    if (getpid() != initialised_in) return; /* a forked child has nothing on the GPU */
    state = cudaErrorCudartUnloading;
    unload_modules();
    release_contexts();
}

static void initialise(void) {
    state = load() ? (cudaError_t)driver.cuInit(0) : cudaErrorInsufficientDriver;
    if (state) return;
    initialised_in = getpid();
    atexit(shut_down);
}

cudaError_t need_driver(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, initialise);
    return state;
}

cudaError_t cudaRuntimeGetVersion(int *version) {
    *version = CUDART_VERSION;
    return cudaSuccess;
}

/* Asking for the version must not initialise the driver, or a later fork could not use it. */
cudaError_t cudaDriverGetVersion(int *version) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    PFN_cuDriverGetVersion_v2020 get_version = library ? dlsym(library, "cuDriverGetVersion") : NULL;
    *version = 0;
    return get_version ? noted(get_version(version)) : cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *status) {
    TRY(need_driver());
    return noted(get_address(name, function, (int)version, flags, (CUdriverProcAddressQueryResult *)status));
}
