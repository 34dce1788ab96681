/* Virtual memory management, as in PyTorch's expandable segments. Physical memory on the card is
 * charged until its handle has been released and its last mapping is gone.
 *
 * Records are looked up before the driver's call and cleared after it, but only if they are still
 * there: another thread may get the same handle or address the moment it is free. */
#include <stdlib.h>

#include "gate.h"

struct physical {
    CUmemGenericAllocationHandle handle;
    uint64_t size;
    _Atomic unsigned references;
};

struct mapping {
    CUdeviceptr address;
    uint64_t size;
    struct physical *physical; /* null if it is not charged */
    struct mapping *next;
};

static struct table handles, mappings;

static void *find(struct table *table, uint64_t key) {
    word *place = table_word(table, key, false);
    return place ? (void *)(uintptr_t)*place : NULL;
}

static void add(struct table *table, uint64_t key, void *record) {
    *table_word(table, key, true) = (uintptr_t)record;
}

static void forget(struct table *table, uint64_t key, void *record) {
    atomic_compare_exchange_strong(table_word(table, key, true), &(uint64_t){(uintptr_t)record}, 0);
    free(record);
}

static void drop(struct physical *physical) {
    if (!physical || --physical->references) return;
    account_credit(physical->size);
    forget(&handles, physical->handle, physical);
}

API cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *properties,
                unsigned long long flags) {
    TRY(enter(WORK));
    bool counted = enforcing && properties && !is_on_host(properties->location);
    /* Only NVLink fabrics take these handles. PyTorch exports one just to see whether it can, which
     * would pin the process. It takes this refusal for the answer, as on a node with no fabric. */
    if (counted && !several && !unbound && properties->requestedHandleTypes & CU_MEM_HANDLE_TYPE_FABRIC)
        return leave(WORK, CUDA_ERROR_NOT_PERMITTED);
    if (!counted) has_untracked_host_memory = true;
    CUresult result = !counted || account_take(size) ? CUDA_SUCCESS : reserve_room(size);
    if (result) return leave(WORK, result);
    if (counted && properties->type == CU_MEM_ALLOCATION_TYPE_MANAGED) result = account_pin(PIN_MANAGED);
    __typeof__(&cuMemCreate) create = real[ID_cuMemCreate];
    if (!result && counted) result = WITH_ROOM(create(handle, size, properties, flags));
    else if (!result) result = create(handle, size, properties, flags);
    if (counted && result) {
        account_credit(size);
    } else if (counted) {
        struct physical *physical = malloc(sizeof *physical);
        if (!physical) abort();
        *physical = (struct physical){*handle, size, 1};
        add(&handles, *handle, physical);
    }
    return leave(WORK, result);
}

API cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address) {
    TRY(enter(QUERY));
    CUresult result = REAL(cuMemRetainAllocationHandle, void *, void *)(handle, address);
    struct physical *physical = result ? NULL : find(&handles, *handle);
    if (physical) physical->references++;
    return leave(QUERY, result);
}

API cuMemRelease(CUmemGenericAllocationHandle handle) {
    ENTER_UNLESS_EXITING(WORK);
    struct physical *physical = find(&handles, handle);
    CUresult result = REAL(cuMemRelease, CUmemGenericAllocationHandle)(handle);
    if (!result) drop(physical);
    return leave(WORK, result);
}

API cuMemMap(CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
             unsigned long long flags) {
    TRY(enter(WORK));
    CUresult result = REAL(cuMemMap, CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle,
                           unsigned long long)(address, size, offset, handle, flags);
    if (!result && enforcing) {
        struct mapping *mapping = malloc(sizeof *mapping);
        if (!mapping) abort();
        *mapping = (struct mapping){address, size, find(&handles, handle), NULL};
        if (mapping->physical) mapping->physical->references++;
        add(&mappings, address, mapping);
    }
    return leave(WORK, result);
}

API cuMemUnmap(CUdeviceptr address, size_t size) {
    ENTER_UNLESS_EXITING(WORK);
    struct mapping *going = NULL, *mapping;
    for (uint64_t at = 0; at < size && (mapping = find(&mappings, address + at)); at += mapping->size) {
        mapping->next = going;
        going = mapping;
    }
    CUresult result = REAL(cuMemUnmap, CUdeviceptr, size_t)(address, size);
    while (!result && (mapping = going)) {
        going = mapping->next;
        drop(mapping->physical);
        forget(&mappings, mapping->address, mapping);
    }
    return leave(WORK, result);
}
