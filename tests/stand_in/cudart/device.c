/* Devices, their primary contexts, and the device that each thread has chosen. */
#include <string.h>

#include "runtime.h"

enum { MOST_DEVICES = 64 };

static pthread_mutex_t primaries_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic CUcontext primaries[MOST_DEVICES];
static __thread int chosen_device;

static CUresult retain_once(int device) {
    CUcontext context = NULL;
    pthread_mutex_lock(&primaries_lock);
    CUresult result = primaries[device] ? CUDA_SUCCESS : driver.cuDevicePrimaryCtxRetain(&context, device);
    if (context) primaries[device] = context;
    pthread_mutex_unlock(&primaries_lock);
    return result;
}

void release_contexts(void) {
    for (int device = 0; device < MOST_DEVICES; device++)
        if (primaries[device]) driver.cuDevicePrimaryCtxRelease(device);
}

cudaError_t cudaSetDevice(int device) {
    TRY(need_driver());
    if (device < 0 || device >= MOST_DEVICES) return noted(cudaErrorInvalidDevice);
    if (!primaries[device]) TRY(retain_once(device));
    TRY(driver.cuCtxSetCurrent(primaries[device]));
    chosen_device = device;
    return cudaSuccess;
}

cudaError_t need_context(void) {
    CUcontext current;
    TRY(WITH_DRIVER(cuCtxGetCurrent(&current)));
    return current ? cudaSuccess : cudaSetDevice(chosen_device);
}

cudaError_t cudaGetDevice(int *device) {
    CUcontext current;
    TRY(WITH_DRIVER(cuCtxGetCurrent(&current)));
    if (current) return noted(driver.cuCtxGetDevice(device));
    *device = chosen_device;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    *count = 0;
    return WITH_DRIVER(cuDeviceGetCount(count));
}

cudaError_t cudaDeviceSynchronize(void) { return WITH_CONTEXT(cuCtxSynchronize()); }

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
    return WITH_DRIVER(cuDeviceGetAttribute(value, (CUdevice_attribute)attribute, device));
}

cudaError_t cudaDeviceGetPCIBusId(char *text, int length, int device) {
    return WITH_DRIVER(cuDeviceGetPCIBusId(text, length, device));
}

cudaError_t cudaDeviceCanAccessPeer(int *possible, int device, int peer) {
    return WITH_DRIVER(cuDeviceCanAccessPeer(possible, device, peer));
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    return WITH_CONTEXT(cuCtxGetStreamPriorityRange(least, greatest));
}

cudaError_t cudaDeviceGetLimit(size_t *value, enum cudaLimit limit) {
    return WITH_CONTEXT(cuCtxGetLimit(value, (CUlimit)limit));
}

cudaError_t cudaDeviceSetLimit(enum cudaLimit limit, size_t value) {
    return WITH_CONTEXT(cuCtxSetLimit((CUlimit)limit, value));
}

/* The fields that are not filled in, such as the limits of textures, are zero. */
cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
    memset(properties, 0, sizeof *properties);
    TRY(WITH_DRIVER(cuDeviceGetName(properties->name, sizeof properties->name, device)));
    TRY(driver.cuDeviceGetUuid(&properties->uuid, device));
    TRY(driver.cuDeviceTotalMem(&properties->totalGlobalMem, device));
    int value;
#define FILL(field, attribute)                                                         \
    TRY(driver.cuDeviceGetAttribute(&value, CU_DEVICE_ATTRIBUTE_##attribute, device)); \
    properties->field = value
    FILL(major, COMPUTE_CAPABILITY_MAJOR);
    FILL(minor, COMPUTE_CAPABILITY_MINOR);
    FILL(multiProcessorCount, MULTIPROCESSOR_COUNT);
    FILL(warpSize, WARP_SIZE);
    FILL(maxThreadsPerBlock, MAX_THREADS_PER_BLOCK);
    FILL(maxThreadsPerMultiProcessor, MAX_THREADS_PER_MULTIPROCESSOR);
    FILL(maxBlocksPerMultiProcessor, MAX_BLOCKS_PER_MULTIPROCESSOR);
    FILL(maxThreadsDim[0], MAX_BLOCK_DIM_X);
    FILL(maxThreadsDim[1], MAX_BLOCK_DIM_Y);
    FILL(maxThreadsDim[2], MAX_BLOCK_DIM_Z);
    FILL(maxGridSize[0], MAX_GRID_DIM_X);
    FILL(maxGridSize[1], MAX_GRID_DIM_Y);
    FILL(maxGridSize[2], MAX_GRID_DIM_Z);
    FILL(regsPerBlock, MAX_REGISTERS_PER_BLOCK);
    FILL(regsPerMultiprocessor, MAX_REGISTERS_PER_MULTIPROCESSOR);
    FILL(sharedMemPerBlock, MAX_SHARED_MEMORY_PER_BLOCK);
    FILL(sharedMemPerBlockOptin, MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    FILL(sharedMemPerMultiprocessor, MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
    FILL(totalConstMem, TOTAL_CONSTANT_MEMORY);
    FILL(l2CacheSize, L2_CACHE_SIZE);
    FILL(memoryBusWidth, GLOBAL_MEMORY_BUS_WIDTH);
    FILL(pciDomainID, PCI_DOMAIN_ID);
    FILL(pciBusID, PCI_BUS_ID);
    FILL(pciDeviceID, PCI_DEVICE_ID);
    FILL(canMapHostMemory, CAN_MAP_HOST_MEMORY);
    FILL(hostRegisterSupported, HOST_REGISTER_SUPPORTED);
    FILL(unifiedAddressing, UNIFIED_ADDRESSING);
    FILL(managedMemory, MANAGED_MEMORY);
    FILL(concurrentManagedAccess, CONCURRENT_MANAGED_ACCESS);
    FILL(memoryPoolsSupported, MEMORY_POOLS_SUPPORTED);
    FILL(streamPrioritiesSupported, STREAM_PRIORITIES_SUPPORTED);
    FILL(cooperativeLaunch, COOPERATIVE_LAUNCH);
    FILL(ipcEventSupported, IPC_EVENT_SUPPORTED);
    return cudaSuccess;
}
