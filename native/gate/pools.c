/* Stream-ordered pools. A pool on the host is not charged, and a managed one pins the process. */
#include "gate.h"

struct request {
    CUdeviceptr *address;
    size_t size;
    CUmemoryPool pool;
    CUstream stream;
    bool per_thread, from_pool;
};

static struct cache *find(CUmemoryPool pool) {
    for (struct cache *cache = caches + 1; cache < caches + cache_count; cache++)
        if (cache->pool == pool && !cache->destroyed) return cache;
    return NULL;
}

/* Null past MAX_POOLS: the broker then sees the pool only in NVML. */
static struct cache *enrol(CUmemoryPool pool, CUmemLocation location, CUmemAllocationType type) {
    pthread_rwlock_wrlock(&pools_lock);
    struct cache *cache = find(pool), *end = caches + 1 + MAX_POOLS;
    if (!cache) {
        for (cache = caches + 1; cache < end && cache->pool; cache++)
            if (cache->destroyed && !cache->live && !cache->charged) break;
        if (cache < end) {
            cache->managed = type == CU_MEM_ALLOCATION_TYPE_MANAGED;
            cache->on_host = !cache->managed && is_on_host(location);
            if (cache->on_host) has_untracked_host_memory = true;
            cache->pool = pool;
            cache->destroyed = false;
            if (cache >= caches + cache_count) cache_count = (unsigned)(cache - caches) + 1;
        }
    }
    pthread_rwlock_unlock(&pools_lock);
    return cache < end ? cache : NULL;
}

API cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties) {
    TRY(enter(QUERY));
    CUresult result = REAL(cuMemPoolCreate, void *, const void *)(pool, properties);
    if (!result && enforcing) enrol(*pool, properties->location, properties->allocType);
    return leave(QUERY, result);
}

static CUresult get_with(int id, CUmemoryPool *pool, CUmemLocation *location, CUmemAllocationType type) {
    TRY(enter(QUERY));
    CUresult result = ((CUresult(*)(void *, void *, CUmemAllocationType))real[id])(pool, location, type);
    if (!result && enforcing) enrol(*pool, *location, type);
    return leave(QUERY, result);
}

API cuMemGetDefaultMemPool(CUmemoryPool *pool, CUmemLocation *location, CUmemAllocationType type) {
    return get_with(ID_cuMemGetDefaultMemPool, pool, location, type);
}

API cuMemGetMemPool(CUmemoryPool *pool, CUmemLocation *location, CUmemAllocationType type) {
    return get_with(ID_cuMemGetMemPool, pool, location, type);
}

API cuMemPoolDestroy(CUmemoryPool pool) {
    ENTER_UNLESS_EXITING(WORK);
    if (!enforcing) return leave(WORK, REAL(cuMemPoolDestroy, CUmemoryPool)(pool));
    pthread_rwlock_wrlock(&pools_lock);
    struct cache *cache = find(pool);
    CUresult result = REAL(cuMemPoolDestroy, CUmemoryPool)(pool);
    if (!result && cache) cache->destroyed = true;
    pthread_rwlock_unlock(&pools_lock);
    caches_settle();
    return leave(WORK, result);
}

static CUresult attempt(void *argument) {
    struct request *r = argument;
    if (!r->from_pool)
        return ((CUresult(*)(void *, size_t, CUstream))real[r->per_thread ? ID_cuMemAllocAsync_ptsz : ID_cuMemAllocAsync])(
            r->address, r->size, r->stream);
    int id = r->per_thread ? ID_cuMemAllocFromPoolAsync_ptsz : ID_cuMemAllocFromPoolAsync;
    return ((CUresult(*)(void *, size_t, CUmemoryPool, CUstream))real[id])(r->address, r->size, r->pool, r->stream);
}

static void undo(void *argument) {
    struct request *r = argument;
    ((CUresult(*)(CUdeviceptr, CUstream))real[r->per_thread ? ID_cuMemFreeAsync_ptsz : ID_cuMemFreeAsync])(
        *r->address, r->stream);
}

static uint64_t spare(void *argument) {
    CUmemoryPool pool = ((struct request *)argument)->pool;
    uint64_t held = pool_attribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
    uint64_t used = pool_attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT);
    return held > used ? held - used : 0;
}

/* In a capture the allocation becomes a graph's, and takes nothing yet. */
static bool is_captured(const struct request *r) {
    CUstreamCaptureStatus status;
    int id = r->per_thread ? ID_cuStreamIsCapturing_ptsz : ID_cuStreamIsCapturing;
    return captures && (((CUresult(*)(CUstream, void *))real[id])(r->stream, &status) || status);
}

static struct cache *cache_for(struct request *r) {
    /* Pools are looked up on device 0. On whole GPUs, what NVML shows of them is enough. */
    if (!enforcing || several || !r->size || is_captured(r)) return NULL;
    if (!r->from_pool && REAL(cuDeviceGetMemPool, void *, CUdevice)(&r->pool, 0)) return NULL;
    struct cache *cache = find(r->pool);
    CUmemoryPool standard;
    if (cache || REAL(cuDeviceGetDefaultMemPool, void *, CUdevice)(&standard, 0) || standard != r->pool)
        return cache;
    return enrol(standard, (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE}, CU_MEM_ALLOCATION_TYPE_PINNED);
}

static CUresult allocate(struct request r) {
    TRY(enter(WORK));
    struct cache *cache = cache_for(&r);
    if (!cache || cache->on_host) return leave(WORK, attempt(&r));
    CUresult result = cache->managed ? account_pin(PIN_MANAGED) : CUDA_SUCCESS;
    if (!result) result = cache_grow(cache, &(struct growth){r.size, r.size, spare, attempt, undo, &r});
    if (!result) {
        cache->live++;
        block_keep(*r.address, (struct block){.owner = FIRST_CACHE + (unsigned)(cache - caches)});
    }
    return leave(WORK, result);
}

#define ALLOCATORS(suffix, per_thread)                                                                    \
    API cuMemAllocAsync##suffix(CUdeviceptr *address, size_t size, CUstream stream) {                     \
        return allocate((struct request){address, size, NULL, stream, per_thread, false});                \
    }                                                                                                     \
    API cuMemAllocFromPoolAsync##suffix(CUdeviceptr *address, size_t size, CUmemoryPool pool, CUstream stream) { \
        return allocate((struct request){address, size, pool, stream, per_thread, true});                 \
    }
ALLOCATORS(, false)
ALLOCATORS(_ptsz, true)
