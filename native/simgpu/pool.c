/* Stream-ordered pools. A pool takes whole chunks from its card, and keeps them when they are
 * freed: until a trim, or a synchronisation that finds it above its release threshold. Either way a
 * chunk goes only once a synchronisation has seen its last free. Pools belong to no context. */
#include <fcntl.h>
#include <stdlib.h>

#include "driver.h"

struct chunk {
    struct store *store;
    uintptr_t address;
    CUmemoryPool pool;
    struct range *pieces; /* in order of address */
    int freed_on;
    uint64_t freed_at; /* the ticket of its last free, or 0 once that has been seen */
    struct chunk *next;
};

struct CUmemPoolHandle_st {
    struct object object;
    CUmemPoolProps properties;
    int card;
    bool standard, destroyed;
    uint64_t threshold, reserved, used, most_reserved, most_used;
    int reuse[3]; /* the three policies, which change nothing where all work runs in order */
    struct chunk *chunks;
    CUmemoryPool next;
};

static CUmemoryPool pools;
/* By card, with the host last; and by whether they are managed. */
static struct place {
    CUmemoryPool standard, current;
} places[MAX_DEVICES + 1][2];

static bool is_pool(CUmemoryPool pool) { return object_is(POOL, pool) && !pool->destroyed; }
static bool is_managed(CUmemoryPool pool) { return pool->properties.allocType == CU_MEM_ALLOCATION_TYPE_MANAGED; }

static CUresult locate(CUmemLocation location, CUmemAllocationType type, int *card) {
    bool managed = type == CU_MEM_ALLOCATION_TYPE_MANAGED;
    REQUIRE(managed || type == CU_MEM_ALLOCATION_TYPE_PINNED, INVALID_VALUE);
    if (managed && location.type != CU_MEM_LOCATION_TYPE_DEVICE) return card_of(0, card); /* it migrates */
    return card_at(location, card);
}

static CUresult create(CUmemoryPool *out, const CUmemPoolProps *properties) {
    int card;
    TRY(locate(properties->location, properties->allocType, &card));
    CUmemoryPool pool = *out = object_new(POOL, sizeof *pool, NULL);
    pool->properties = *properties;
    pool->card = card;
    pool->reuse[0] = pool->reuse[1] = pool->reuse[2] = 1;
    pool->next = pools;
    pools = pool;
    return CUDA_SUCCESS;
}

static CUresult find_place(const CUmemLocation *location, CUmemAllocationType type, struct place **out) {
    int card;
    REQUIRE(location, INVALID_VALUE);
    TRY(locate(*location, type, &card));
    struct place *place = *out = &places[card == ON_HOST ? MAX_DEVICES : card][type - 1];
    if (!place->standard) {
        TRY(create(&place->standard, &(CUmemPoolProps){.allocType = type, .location = *location}));
        place->standard->standard = true;
    }
    if (!is_pool(place->current)) place->current = place->standard;
    return CUDA_SUCCESS;
}

static void shrink(CUmemoryPool pool, uint64_t keep) {
    for (struct chunk **at = &pool->chunks, *chunk; (chunk = *at);) {
        size_t size = chunk->store->size;
        if (chunk->pieces || chunk->freed_at || pool->reserved - size < keep) {
            at = &chunk->next;
            continue;
        }
        *at = chunk->next;
        pool->reserved -= size;
        if (!chunk->store->stays) addresses_free(chunk->address, size);
        store_drop(chunk->store);
        free(chunk);
    }
}

void pools_synchronised(int card) {
    for (CUmemoryPool pool = pools; pool; pool = pool->next) {
        for (struct chunk *chunk = pool->chunks; chunk; chunk = chunk->next)
            if (chunk->freed_on == card && queue_reached(card, chunk->freed_at - 1)) chunk->freed_at = 0;
        shrink(pool, pool->destroyed ? 0 : pool->threshold);
    }
}

void pool_free(struct range *range, int card) {
    struct chunk *chunk = range->owner;
    struct range **at = &chunk->pieces;
    while (*at != range) at = &(*at)->next;
    *at = range->next;
    chunk->pool->used -= range->size;
    chunk->freed_on = card;
    chunk->freed_at = queue_last(card) + 1;
    range_remove(range);
    free(range);
}

/* The first gap that fits, or 0. All work runs in order, so a freed piece can be reused at once. */
static uintptr_t carve(struct chunk *chunk, size_t size) {
    size_t offset = 0;
    struct range **at = &chunk->pieces;
    for (; *at && (*at)->offset - offset < size; at = &(*at)->next)
        offset = ROUND_UP((*at)->offset + (*at)->size, ALIGNMENT);
    if (chunk->store->size - offset < size) return 0;
    struct range *range = malloc(sizeof *range);
    if (!range) abort();
    *range = (struct range){chunk->address + offset, size, POOLED, chunk->store, offset, chunk, *at};
    range_add(*at = range);
    chunk->pool->used += size;
    if (chunk->pool->used > chunk->pool->most_used) chunk->pool->most_used = chunk->pool->used;
    return range->address;
}

static CUresult allocate(CUdeviceptr *out, size_t size, CUmemoryPool pool) {
    for (struct chunk *chunk = pool->chunks; chunk; chunk = chunk->next)
        if ((*out = carve(chunk, size))) return CUDA_SUCCESS;
    size_t whole = ROUND_UP(size, CHUNK), most = pool->properties.maxSize;
    REQUIRE(!most || pool->reserved + whole <= ROUND_UP(most, CHUNK), OUT_OF_MEMORY);
    struct store *store = store_new(pool->card, whole);
    REQUIRE(store, OUT_OF_MEMORY);
    struct chunk *chunk = malloc(sizeof *chunk);
    if (!chunk) abort();
    store->stays = pool->card == ON_HOST || is_managed(pool);
    *chunk = (struct chunk){.store = store, .pool = pool, .next = pool->chunks,
                            .address = store->stays ? (uintptr_t)store->bytes : addresses_reserve(whole)};
    pool->chunks = chunk;
    pool->reserved += whole;
    if (pool->reserved > pool->most_reserved) pool->most_reserved = pool->reserved;
    shares_memory |= is_managed(pool);
    *out = carve(chunk, size);
    return CUDA_SUCCESS;
}

API cuMemAllocFromPoolAsync(CUdeviceptr *out, size_t size, CUmemoryPool pool, CUstream stream) {
    ENTER;
    CUcontext ctx;
    TRY(stream_context(stream, &ctx));
    REQUIRE(out && is_pool(pool), INVALID_VALUE);
    REQUIRE(!TOO_LARGE(size), OUT_OF_MEMORY);
    *out = 0;
    if (!size) return CUDA_SUCCESS;
    if (!is_capturing(stream)) return allocate(out, size, pool);
    struct work work;
    REQUIRE(pool->card != ON_HOST && !is_managed(pool), NOT_SUPPORTED);
    TRY(graph_allocation(pool->card, size, &work));
    *out = work.arguments[0];
    return run_or_capture(stream, work);
}

static CUresult device_of(CUstream stream, CUdevice *device) {
    ENTER;
    CUcontext ctx;
    TRY(stream_context(stream, &ctx));
    *device = ctx->device;
    return CUDA_SUCCESS;
}

#define ENTER_PLACE \
    ENTER;          \
    struct place *place; \
    TRY(find_place(location, type, &place))

API cuMemGetDefaultMemPool(CUmemoryPool *out, CUmemLocation *location, CUmemAllocationType type) {
    ENTER_PLACE;
    REQUIRE(out, INVALID_VALUE);
    *out = place->standard;
    return CUDA_SUCCESS;
}

API cuMemGetMemPool(CUmemoryPool *out, CUmemLocation *location, CUmemAllocationType type) {
    ENTER_PLACE;
    REQUIRE(out, INVALID_VALUE);
    *out = place->current;
    return CUDA_SUCCESS;
}

API cuMemSetMemPool(CUmemLocation *location, CUmemAllocationType type, CUmemoryPool pool) {
    ENTER_PLACE;
    REQUIRE(is_pool(pool) && pool->card == place->standard->card && pool->properties.allocType == type,
            INVALID_VALUE);
    place->current = pool;
    return CUDA_SUCCESS;
}

#define ON(device) \
    &(CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device}, CU_MEM_ALLOCATION_TYPE_PINNED

API cuDeviceGetDefaultMemPool(CUmemoryPool *out, CUdevice device) { return cuMemGetDefaultMemPool(out, ON(device)); }
API cuDeviceGetMemPool(CUmemoryPool *out, CUdevice device) { return cuMemGetMemPool(out, ON(device)); }
API cuDeviceSetMemPool(CUdevice device, CUmemoryPool pool) { return cuMemSetMemPool(ON(device), pool); }

API cuMemAllocAsync(CUdeviceptr *out, size_t size, CUstream stream) {
    CUdevice device;
    CUmemoryPool pool;
    TRY(device_of(stream, &device));
    TRY(cuDeviceGetMemPool(&pool, device));
    return cuMemAllocFromPoolAsync(out, size, pool, stream);
}

API cuMemPoolCreate(CUmemoryPool *out, const CUmemPoolProps *properties) {
    ENTER;
    REQUIRE(out && properties, INVALID_VALUE);
    return create(out, properties);
}

#define ENTER_POOL \
    ENTER;         \
    REQUIRE(is_pool(pool), INVALID_VALUE)

API cuMemPoolDestroy(CUmemoryPool pool) {
    ENTER_POOL;
    REQUIRE(!pool->standard, INVALID_VALUE);
    pool->destroyed = true;
    shrink(pool, 0);
    return CUDA_SUCCESS;
}

API cuMemPoolTrimTo(CUmemoryPool pool, size_t keep) {
    ENTER_POOL;
    TRY(unsafe_call());
    shrink(pool, keep);
    return CUDA_SUCCESS;
}

static bool is_reuse_policy(CUmemPool_attribute attribute) {
    return attribute >= CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES && attribute < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
}

API cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
    ENTER_POOL;
    REQUIRE(value, INVALID_VALUE);
    TRY(unsafe_call());
    if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) *(uint64_t *)value = pool->threshold;
    else if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) *(uint64_t *)value = pool->reserved;
    else if (attribute == CU_MEMPOOL_ATTR_USED_MEM_CURRENT) *(uint64_t *)value = pool->used;
    else if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH) *(uint64_t *)value = pool->most_reserved;
    else if (attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH) *(uint64_t *)value = pool->most_used;
    else if (is_reuse_policy(attribute)) *(int *)value = pool->reuse[attribute - 1];
    else return CUDA_ERROR_NOT_SUPPORTED;
    return CUDA_SUCCESS;
}

API cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
    ENTER_POOL;
    REQUIRE(value, INVALID_VALUE);
    if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) pool->threshold = *(uint64_t *)value;
    else if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH) pool->most_reserved = pool->reserved;
    else if (attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH) pool->most_used = pool->used;
    else if (is_reuse_policy(attribute)) pool->reuse[attribute - 1] = *(int *)value;
    else return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}

API cuMemPoolExportToShareableHandle(void *out, CUmemoryPool pool, CUmemAllocationHandleType type,
                                     unsigned long long flags) {
    ENTER_POOL;
    REQUIRE(out && !flags && type && type == pool->properties.handleTypes, INVALID_VALUE);
    *(int *)out = open("/dev/null", O_RDONLY | O_CLOEXEC);
    shares_memory = true;
    return CUDA_SUCCESS;
}
