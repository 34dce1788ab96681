/* Allocations, pools, copies, and memory that is shared with another process. */
#include <string.h>

#include "runtime.h"

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) { return WITH_CONTEXT(cuMemGetInfo(free, total)); }

/* The driver refuses a size of zero, for which the runtime gives a null pointer. */
cudaError_t cudaMalloc(void **address, size_t size) {
    *address = NULL;
    return size ? WITH_CONTEXT(cuMemAlloc((CUdeviceptr *)address, size)) : need_context();
}

cudaError_t cudaMallocManaged(void **address, size_t size, unsigned flags) {
    return WITH_CONTEXT(cuMemAllocManaged((CUdeviceptr *)address, size, flags));
}

cudaError_t cudaFree(void *address) {
    return address ? WITH_CONTEXT(cuMemFree((CUdeviceptr)address)) : need_context();
}

static CUmemLocation for_driver(struct cudaMemLocation location) {
    return (CUmemLocation){.type = (CUmemLocationType)location.type, .id = location.id};
}

cudaError_t cudaMemAdvise(const void *address, size_t size, enum cudaMemoryAdvise advice,
                          struct cudaMemLocation location) {
    return WITH_CONTEXT(cuMemAdvise((CUdeviceptr)address, size, (CUmem_advise)advice, for_driver(location)));
}

cudaError_t cudaMemPrefetchAsync(const void *address, size_t size, struct cudaMemLocation location, unsigned flags,
                                 cudaStream_t stream) {
    return WITH_CONTEXT(cuMemPrefetchAsync((CUdeviceptr)address, size, for_driver(location), flags, stream));
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *address) {
    unsigned type = 0, managed = 0;
    memset(attributes, 0, sizeof *attributes);
    CUpointer_attribute asked[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,    CU_POINTER_ATTRIBUTE_IS_MANAGED,   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_DEVICE_POINTER, CU_POINTER_ATTRIBUTE_HOST_POINTER,
    };
    void *answers[] = {&type, &managed, &attributes->device, &attributes->devicePointer, &attributes->hostPointer};
    TRY(WITH_DRIVER(cuPointerGetAttributes(sizeof asked / sizeof *asked, asked, answers, (CUdeviceptr)address)));
    attributes->type = managed ? cudaMemoryTypeManaged : (enum cudaMemoryType)type;
    return cudaSuccess;
}

/* Pinned memory. The runtime's contexts map all of it into the device's addresses. */

cudaError_t cudaHostAlloc(void **address, size_t size, unsigned flags) {
    *address = NULL;
    return size ? WITH_CONTEXT(cuMemHostAlloc(address, size, flags | CU_MEMHOSTALLOC_DEVICEMAP)) : need_context();
}

cudaError_t cudaMallocHost(void **address, size_t size) { return cudaHostAlloc(address, size, 0); }
cudaError_t cudaFreeHost(void *address) { return WITH_CONTEXT(cuMemFreeHost(address)); }

cudaError_t cudaHostRegister(void *address, size_t size, unsigned flags) {
    return WITH_CONTEXT(cuMemHostRegister(address, size, flags | CU_MEMHOSTREGISTER_DEVICEMAP));
}

cudaError_t cudaHostUnregister(void *address) { return WITH_CONTEXT(cuMemHostUnregister(address)); }

cudaError_t cudaHostGetDevicePointer(void **on_device, void *on_host, unsigned flags) {
    return WITH_CONTEXT(cuMemHostGetDevicePointer((CUdeviceptr *)on_device, on_host, flags));
}

/* Pools. */

cudaError_t cudaMallocAsync(void **address, size_t size, cudaStream_t stream) {
    return WITH_CONTEXT(cuMemAllocAsync((CUdeviceptr *)address, size, stream));
}

cudaError_t cudaFreeAsync(void *address, cudaStream_t stream) {
    return WITH_CONTEXT(cuMemFreeAsync((CUdeviceptr)address, stream));
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *pool, int device) {
    return WITH_DRIVER(cuDeviceGetDefaultMemPool(pool, device));
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr attribute, void *value) {
    return WITH_DRIVER(cuMemPoolGetAttribute(pool, (CUmemPool_attribute)attribute, value));
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr attribute, void *value) {
    return WITH_DRIVER(cuMemPoolSetAttribute(pool, (CUmemPool_attribute)attribute, value));
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t keep) { return WITH_DRIVER(cuMemPoolTrimTo(pool, keep)); }

/* Copies. With unified addressing, the driver tells the direction from the addresses. */

cudaError_t cudaMemcpy(void *to, const void *from, size_t size, enum cudaMemcpyKind direction) {
    return WITH_CONTEXT(cuMemcpy((CUdeviceptr)to, (CUdeviceptr)from, size));
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind direction,
                            cudaStream_t stream) {
    return WITH_CONTEXT(cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, size, stream));
}

cudaError_t cudaMemcpyPeerAsync(void *to, int to_device, const void *from, int from_device, size_t size,
                                cudaStream_t stream) {
    return cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToDevice, stream);
}

cudaError_t cudaMemset(void *to, int value, size_t size) {
    return WITH_CONTEXT(cuMemsetD8((CUdeviceptr)to, value, size));
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t size, cudaStream_t stream) {
    return WITH_CONTEXT(cuMemsetD8Async((CUdeviceptr)to, value, size, stream));
}

/* Sharing with another process. */

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *address) {
    return WITH_CONTEXT(cuIpcGetMemHandle((CUipcMemHandle *)handle, (CUdeviceptr)address));
}

cudaError_t cudaIpcOpenMemHandle(void **address, cudaIpcMemHandle_t given, unsigned flags) {
    CUipcMemHandle handle;
    memcpy(&handle, &given, sizeof handle);
    return WITH_CONTEXT(cuIpcOpenMemHandle((CUdeviceptr *)address, handle, flags));
}

cudaError_t cudaIpcCloseMemHandle(void *address) { return WITH_CONTEXT(cuIpcCloseMemHandle((CUdeviceptr)address)); }
