/* Pools and graph memory take room from the card in chunks, and keep it after a free. They are
 * charged for what they hold, which the driver tells only afterwards. So the most that a call could
 * add is reserved first, and what it did not need is credited. */
#include "gate.h"

#define CHUNK (32ull << 20)
#define UNKNOWN UINT64_MAX

struct cache caches[1 + MAX_POOLS];
_Atomic unsigned cache_count;
pthread_rwlock_t pools_lock = PTHREAD_RWLOCK_INITIALIZER;

/* Another thread's capture forbids some calls to a thread that is not in relaxed mode. */
static void swap_capture_mode(CUstreamCaptureMode *mode) {
    REAL(cuThreadExchangeStreamCaptureMode, CUstreamCaptureMode *)(mode);
}
#define RELAXED                                                           \
    CUstreamCaptureMode mode __attribute__((cleanup(swap_capture_mode))) = \
        CU_STREAM_CAPTURE_MODE_RELAXED;                                   \
    swap_capture_mode(&mode)

uint64_t pool_attribute(CUmemoryPool pool, CUmemPool_attribute attribute) {
    RELAXED;
    uint64_t value;
    return REAL(cuMemPoolGetAttribute, CUmemoryPool, CUmemPool_attribute, void *)(pool, attribute, &value)
               ? UNKNOWN
               : value;
}

static uint64_t graph_memory(void) {
    RELAXED;
    uint64_t value;
    return REAL(cuDeviceGetGraphMemAttribute, CUdevice, CUgraphMem_attribute, void *)(
               0, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &value)
               ? UNKNOWN
               : value;
}

/* A pool that was destroyed cannot be asked. It goes with its last allocation. */
static uint64_t held_by(struct cache *cache) {
    if (cache == caches) return graph_memory();
    if (cache->destroyed) return cache->live ? UNKNOWN : 0;
    return pool_attribute(cache->pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
}

CUresult cache_charge(struct cache *cache, uint64_t held) {
    CUresult result = CUDA_SUCCESS;
    for (uint64_t before = cache->charged, now; !result && (now = held_by(cache)) != UNKNOWN && now != before;) {
        uint64_t more = now > before + held ? now - before - held : 0;
        if (more && !account_take(more) && (result = account_reserve(more))) break;
        held += more;
        if (atomic_compare_exchange_strong(&cache->charged, &before, now)) {
            held += before - now;
            break;
        }
    }
    account_credit(held);
    return result;
}

void caches_settle(void) {
    if (!atomic_load_explicit(&cache_count, memory_order_relaxed)) return;
    pthread_rwlock_rdlock(&pools_lock);
    for (struct cache *cache = caches; cache < caches + cache_count; cache++) {
        uint64_t before = cache->charged, now = before ? held_by(cache) : 0;
        if (now < before && atomic_compare_exchange_strong(&cache->charged, &before, now))
            account_credit(before - now);
    }
    pthread_rwlock_unlock(&pools_lock);
}

/* As the driver does itself before it gives up. Frees count only once they have been waited for. */
static void empty_caches(void) {
    pthread_mutex_lock(&gate_lock);
    bool clear = observation_begin();
    pthread_mutex_unlock(&gate_lock);
    if (!clear) return;
    REAL(cuCtxSynchronize, void)();
    REAL(cuDeviceGraphMemTrim, CUdevice)(0);
    pthread_rwlock_rdlock(&pools_lock);
    for (struct cache *cache = caches + 1; cache < caches + cache_count; cache++)
        if (cache->pool && !cache->destroyed && !cache->on_host)
            REAL(cuMemPoolTrimTo, CUmemoryPool, size_t)(cache->pool, 0);
    pthread_rwlock_unlock(&pools_lock);
    pthread_mutex_lock(&gate_lock);
    observation_end();
    pthread_mutex_unlock(&gate_lock);
    caches_settle();
}

CUresult reserve_room(uint64_t size) {
    caches_settle();
    CUresult result = account_reserve(size);
    if (result != CUDA_ERROR_OUT_OF_MEMORY || !cache_count) return result;
    empty_caches();
    return account_reserve(size);
}

static CUresult attempt(struct cache *cache, const struct growth *growth, uint64_t held) {
    CUresult result = WITH_ROOM(growth->attempt(growth->argument)), refused = cache_charge(cache, held);
    if (!refused) return result;
    if (!result && growth->undo) growth->undo(growth->argument);
    empty_caches();
    return refused;
}

/* If the cache did grow by this much, it could take the room into which a neighbour is restored. */
static void wait_for_restores(uint64_t growth) {
    pthread_mutex_lock(&gate_lock);
    while (growth > account.most_unasked) pthread_cond_wait(&gate_changed, &gate_lock);
    pthread_mutex_unlock(&gate_lock);
}

CUresult cache_grow(struct cache *cache, const struct growth *growth) {
    uint64_t most = round_up(growth->most, CHUNK), least = round_up(growth->least, CHUNK);
    if (account_take(most)) return attempt(cache, growth, most);
    /* Nobody is asked, let alone parked, for what the cache can probably serve by itself. */
    if (growth->spare(growth->argument) >= growth->most) {
        wait_for_restores(most);
        CUresult result = attempt(cache, growth, 0);
        if (result != CUDA_ERROR_OUT_OF_MEMORY) return result;
    }
    CUresult refused = reserve_room(most);
    if (refused && least < most) refused = account_reserve(most = least);
    return refused ? refused : attempt(cache, growth, most);
}
