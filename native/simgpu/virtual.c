/* Virtual memory management. Physical memory belongs to no context, and is freed when its handle
 * has been released and its last mapping is gone. */
#include <fcntl.h>
#include <stdlib.h>

#include "driver.h"

struct physical {
    struct object object;
    struct store *store;
    CUmemAllocationProp properties;
    unsigned retained, mappings;
    bool on_fabric;
};

static struct reservation {
    uintptr_t address;
    size_t size;
    struct reservation *next;
} *reservations;

static struct physical *retained(CUmemGenericAllocationHandle handle) {
    struct physical *physical = (struct physical *)(uintptr_t)handle;
    return object_is(PHYSICAL, physical) && physical->retained ? physical : NULL;
}

static void free_if_unused(struct physical *physical) {
    if (physical->retained || physical->mappings) return;
    if (physical->on_fabric) fabric_shares--;
    store_drop(physical->store);
    object_free(physical);
}

static struct physical *physical_new(struct store *store, CUmemAllocationProp properties) {
    struct physical *physical = object_new(PHYSICAL, sizeof *physical, NULL);
    *physical = (struct physical){physical->object, store, properties, .retained = 1};
    return physical;
}

API cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
                                  CUmemAllocationGranularity_flags option) {
    ENTER;
    REQUIRE(granularity && properties && (unsigned)option <= 1, INVALID_VALUE);
    *granularity = PAGE;
    return CUDA_SUCCESS;
}

API cuMemCreate(CUmemGenericAllocationHandle *out, size_t size, const CUmemAllocationProp *properties,
                unsigned long long flags) {
    ENTER;
    int card;
    REQUIRE(out && size && size % PAGE == 0 && properties && !flags, INVALID_VALUE);
    REQUIRE(properties->type == CU_MEM_ALLOCATION_TYPE_PINNED, INVALID_VALUE);
    unsigned supported = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR | (has_fabric() ? CU_MEM_HANDLE_TYPE_FABRIC : 0);
    REQUIRE(!(properties->requestedHandleTypes & ~supported), NOT_SUPPORTED);
    TRY(card_at(properties->location, &card));
    struct store *store = TOO_LARGE(size) ? NULL : store_new(card, size);
    REQUIRE(store, OUT_OF_MEMORY);
    *out = (uintptr_t)physical_new(store, *properties);
    return CUDA_SUCCESS;
}

API cuMemRelease(CUmemGenericAllocationHandle handle) {
    ENTER;
    struct physical *physical = retained(handle);
    REQUIRE(physical, INVALID_VALUE);
    physical->retained--;
    free_if_unused(physical);
    return CUDA_SUCCESS;
}

static struct range *mapping_at(uintptr_t address) {
    struct range *range = range_at(address);
    return range && range->use >= MAPPED ? range : NULL;
}

API cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *out, void *address) {
    ENTER;
    struct range *range = mapping_at((uintptr_t)address);
    REQUIRE(out && range, INVALID_VALUE);
    ((struct physical *)range->owner)->retained++;
    *out = (uintptr_t)range->owner;
    return CUDA_SUCCESS;
}

API cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *out, CUmemGenericAllocationHandle handle) {
    ENTER;
    REQUIRE(out && retained(handle), INVALID_VALUE);
    *out = retained(handle)->properties;
    return CUDA_SUCCESS;
}

/* A file descriptor keeps its memory alive for as long as any process has it open, which is not
 * tracked here, so it rules out checkpoints for good. A fabric handle lasts only as long as its memory. */
static void note_shared(struct physical *physical, CUmemAllocationHandleType type) {
    if (type != CU_MEM_HANDLE_TYPE_FABRIC) {
        shares_memory = true;
    } else if (!physical->on_fabric) {
        physical->on_fabric = true;
        fabric_shares++;
    }
}

API cuMemExportToShareableHandle(void *out, CUmemGenericAllocationHandle handle,
                                 CUmemAllocationHandleType type, unsigned long long flags) {
    ENTER;
    queues_drain();
    struct physical *physical = retained(handle);
    REQUIRE(out && physical && !flags && type & physical->properties.requestedHandleTypes, INVALID_VALUE);
    if (type == CU_MEM_HANDLE_TYPE_FABRIC) store_export_by_handle(physical->store, out);
    else *(int *)out = fcntl(store_export(physical->store), F_DUPFD_CLOEXEC, 3);
    note_shared(physical, type);
    return CUDA_SUCCESS;
}

API cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *out, void *shared, CUmemAllocationHandleType type) {
    ENTER;
    int card;
    bool fabric = type == CU_MEM_HANDLE_TYPE_FABRIC;
    REQUIRE(fabric ? has_fabric() : type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, NOT_SUPPORTED);
    REQUIRE(out && shared, INVALID_VALUE);
    TRY(card_of(0, &card));
    struct store *store = fabric ? store_import_by_handle(card, shared) : store_import(card, (int)(intptr_t)shared);
    REQUIRE(store, INVALID_VALUE);
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    struct physical *physical = physical_new(store, properties);
    note_shared(physical, type);
    *out = (uintptr_t)physical;
    return CUDA_SUCCESS;
}

API cuMemAddressReserve(CUdeviceptr *out, size_t size, size_t alignment, CUdeviceptr hint,
                        unsigned long long flags) {
    ENTER;
    REQUIRE(out && size && size % PAGE == 0 && hint % PAGE == 0 && !flags, INVALID_VALUE);
    REQUIRE(!(alignment & (alignment - 1)), INVALID_VALUE);
    REQUIRE(alignment <= PAGE, NOT_SUPPORTED);
    REQUIRE(!TOO_LARGE(size), OUT_OF_MEMORY);
    struct reservation *reservation = malloc(sizeof *reservation);
    if (!reservation) abort();
    *reservation = (struct reservation){*out = addresses_reserve(size), size, reservations};
    reservations = reservation;
    return CUDA_SUCCESS;
}

static struct reservation **reservation_of(uintptr_t address, size_t size) {
    struct reservation **at = &reservations;
    while (*at && (size > (*at)->size || address - (*at)->address > (*at)->size - size)) at = &(*at)->next;
    return at;
}

API cuMemAddressFree(CUdeviceptr address, size_t size) {
    ENTER;
    struct reservation **at = reservation_of(address, size), *reservation = *at;
    REQUIRE(reservation && reservation->size == size, INVALID_VALUE);
    struct range probe = {.address = address, .size = size};
    REQUIRE(range_add(&probe), INVALID_VALUE); /* a part of it is still mapped */
    range_remove(&probe);
    addresses_free(address, size);
    *at = reservation->next;
    free(reservation);
    return CUDA_SUCCESS;
}

API cuMemMap(CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
             unsigned long long flags) {
    ENTER;
    struct physical *physical = retained(handle);
    REQUIRE(physical && size && size <= physical->store->size && !offset && !flags, INVALID_VALUE);
    REQUIRE((address | size) % PAGE == 0 && *reservation_of(address, size), INVALID_VALUE);
    struct range *range = malloc(sizeof *range);
    if (!range) abort();
    *range = (struct range){address, size, FORBIDDEN, physical->store, 0, physical, NULL};
    if (!range_add(range)) {
        free(range);
        return CUDA_ERROR_INVALID_VALUE;
    }
    physical->mappings++;
    return CUDA_SUCCESS;
}

/* One call may name several mappings that follow each other, but no part of one. */
static bool whole_mappings(uintptr_t address, size_t size) {
    uintptr_t at = address;
    for (struct range *range; at - address < size && (range = mapping_at(at)) && range->address == at;)
        at += range->size;
    return size && at - address == size;
}

API cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access, size_t count) {
    ENTER;
    REQUIRE(access && count && whole_mappings(address, size), INVALID_VALUE);
    for (uintptr_t at = address; at < address + size; at += mapping_at(at)->size)
        mapping_at(at)->use = access->flags == CU_MEM_ACCESS_FLAGS_PROT_NONE ? FORBIDDEN : MAPPED;
    return CUDA_SUCCESS;
}

API cuMemUnmap(CUdeviceptr address, size_t size) {
    ENTER;
    queues_drain();
    REQUIRE(whole_mappings(address, size), INVALID_VALUE);
    for (uintptr_t at = address; at < address + size;) {
        struct range *range = mapping_at(at);
        struct physical *physical = range->owner;
        at += range->size;
        range_remove(range);
        free(range);
        physical->mappings--;
        free_if_unused(physical);
    }
    return CUDA_SUCCESS;
}
