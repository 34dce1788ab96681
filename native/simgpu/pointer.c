/* What an address is, host memory that the card can reach, and advice on managed memory. */
#include <stdlib.h>
#include <string.h>

#include "driver.h"

bool is_host_memory(const struct range *range) { return range->use == PINNED || range->use == REGISTERED; }

static bool is_managed(const struct range *range) {
    return range->use == MANAGED || (range->use == POOLED && range->store->stays && range->store->card != ON_HOST);
}

API cuMemHostRegister_v2(void *host, size_t size, unsigned flags) {
    ENTER_CONTEXT;
    REQUIRE(host && size && flags < 16, INVALID_VALUE);
    TRY(unsafe_call());
    struct range *range = malloc(sizeof *range + sizeof(struct store));
    if (!range) abort();
    struct store *store = (struct store *)(range + 1);
    *store = (struct store){.bytes = host, .size = size, .card = ON_HOST, .stays = true, .flags = flags};
    *range = (struct range){.address = (uintptr_t)host, .size = size, .use = REGISTERED, .store = store};
    if (range_add(range)) return CUDA_SUCCESS;
    free(range);
    return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
}

API cuMemHostUnregister(void *host) {
    ENTER_CONTEXT;
    queues_drain();
    struct range *range = range_at((uintptr_t)host);
    REQUIRE(range && range->use == REGISTERED && range->address == (uintptr_t)host, HOST_MEMORY_NOT_REGISTERED);
    range_remove(range);
    free(range);
    return CUDA_SUCCESS;
}

API cuMemHostGetFlags(unsigned *flags, void *host) {
    ENTER_CONTEXT;
    struct range *range = range_at((uintptr_t)host);
    REQUIRE(flags && range && range->use == PINNED, INVALID_VALUE);
    *flags = range->store->flags;
    return CUDA_SUCCESS;
}

/* With unified addressing, the card and the host know the memory by the same address. */
API cuMemHostGetDevicePointer_v2(CUdeviceptr *out, void *host, unsigned flags) {
    ENTER_CONTEXT;
    struct range *range = range_at((uintptr_t)host);
    REQUIRE(out && !flags && range && is_host_memory(range), INVALID_VALUE);
    REQUIRE(range->store->flags & CU_MEMHOSTALLOC_DEVICEMAP, INVALID_VALUE);
    *out = (uintptr_t)host;
    return CUDA_SUCCESS;
}

static size_t width_of(CUpointer_attribute attribute) {
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return sizeof(int);
    case CU_POINTER_ATTRIBUTE_CONTEXT:
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: return sizeof(uint64_t);
    default: return 0;
    }
}

static uint64_t attribute_of(const struct range *range, CUpointer_attribute attribute, CUdeviceptr address) {
    CUcontext ctx = memory_context(range);
    bool on_host = range->store->card == ON_HOST;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT: return (uintptr_t)ctx;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: return on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: return address;
    case CU_POINTER_ATTRIBUTE_HOST_POINTER: return range->store->stays ? address : 0;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED: return is_managed(range);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return (uint64_t)(ctx ? ctx->device : device_for(range->store->card));
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: return range->address;
    default: return range->size;
    }
}

/* An address that CUDA does not know is no error here: all its attributes are zero. */
API cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values, CUdeviceptr address) {
    ENTER;
    REQUIRE(count && attributes && values, INVALID_VALUE);
    struct range *range = range_at(address);
    for (unsigned i = 0; i < count; i++) {
        REQUIRE(width_of(attributes[i]), NOT_SUPPORTED);
        uint64_t value = range ? attribute_of(range, attributes[i], address) : 0;
        memcpy(values[i], &value, width_of(attributes[i]));
    }
    return CUDA_SUCCESS;
}

API cuPointerGetAttribute(void *out, CUpointer_attribute attribute, CUdeviceptr address) {
    ENTER;
    struct range *range = range_at(address);
    REQUIRE(out && range, INVALID_VALUE);
    REQUIRE(width_of(attribute), NOT_SUPPORTED);
    REQUIRE(attribute != CU_POINTER_ATTRIBUTE_HOST_POINTER || range->store->stays, INVALID_VALUE);
    uint64_t value = attribute_of(range, attribute, address);
    memcpy(out, &value, width_of(attribute));
    return CUDA_SUCCESS;
}

/* Managed memory does not migrate here, so the calls below only check their arguments. */

static CUresult require_managed(CUdeviceptr address, size_t size) {
    REQUIRE(size && memory_at(address, size) && is_managed(range_at(address)), INVALID_VALUE);
    return CUDA_SUCCESS;
}

static CUmemLocation location_of(CUdevice device) {
    return (CUmemLocation){.type = device < 0 ? CU_MEM_LOCATION_TYPE_HOST : CU_MEM_LOCATION_TYPE_DEVICE, .id = device};
}

API cuMemAdvise_v2(CUdeviceptr address, size_t size, CUmem_advise advice, CUmemLocation location) {
    ENTER;
    int card;
    REQUIRE(advice >= CU_MEM_ADVISE_SET_READ_MOSTLY && advice <= CU_MEM_ADVISE_UNSET_ACCESSED_BY, INVALID_VALUE);
    if (location.type == CU_MEM_LOCATION_TYPE_DEVICE) TRY(card_at(location, &card));
    return require_managed(address, size);
}

API cuMemAdvise(CUdeviceptr address, size_t size, CUmem_advise advice, CUdevice device) {
    return cuMemAdvise_v2(address, size, advice, location_of(device));
}

API cuMemPrefetchAsync_v2(CUdeviceptr address, size_t size, CUmemLocation location, unsigned flags,
                          CUstream stream) {
    ENTER;
    int card;
    REQUIRE(!flags, INVALID_VALUE);
    TRY(card_at(location, &card));
    TRY(require_managed(address, size));
    return stream_submit(stream, (struct operation){0}, false);
}

API cuMemPrefetchAsync(CUdeviceptr address, size_t size, CUdevice device, CUstream stream) {
    return cuMemPrefetchAsync_v2(address, size, location_of(device), 0, stream);
}

API cuStreamAttachMemAsync(CUstream stream, CUdeviceptr address, size_t size, unsigned flags) {
    ENTER;
    REQUIRE(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST || flags == CU_MEM_ATTACH_SINGLE,
            INVALID_VALUE);
    TRY(require_managed(address, 1));
    struct range *range = range_at(address);
    REQUIRE(range->address == address && (!size || size == range->size), INVALID_VALUE);
    return stream_submit(stream, (struct operation){0}, false);
}
