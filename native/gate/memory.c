/* Allocations, counted against the grant. What is not counted, the broker learns from NVML. */
#include <string.h>

#include "gate.h"

enum { ALIGNMENT = 512, OWNER_BITS = 12 };
_Static_assert(FIRST_CACHE + MAX_POOLS < 1 << OWNER_BITS, "an owner must fit beside a size");

/* By device address, or by an array's handle, which points into the same address space. */
static struct table blocks;

static uint64_t packed(struct block block) { return block.size << OWNER_BITS | block.owner; }

static struct block unpacked(uint64_t bits) {
    return (struct block){bits >> OWNER_BITS, (unsigned)(bits % (1 << OWNER_BITS))};
}

static void give_back(struct block block) {
    if (UNLIKELY(block.owner >= FIRST_CACHE)) caches[block.owner - FIRST_CACHE].live--;
    else if (block.size) account_credit(block.size);
}

/* The driver packs small allocations into shared pages, and gives larger ones whole pages. */
uint64_t charge_for(uint64_t size) {
    return size > PAGE / 2 ? round_up(size, PAGE) : round_up(size, ALIGNMENT);
}

/* An empty block is not counted: there is no claim, or the call is the driver's to refuse. */
CUresult block_begin(uint64_t size, struct block *block) {
    *block = (struct block){0};
    if (!atomic_load_explicit(&enforcing, memory_order_relaxed)) return CUDA_SUCCESS;
    size = charge_for(size);
    if (UNLIKELY(!account_take(size))) {
        CUcontext context;
        if (REAL(cuCtxGetCurrent, CUcontext *)(&context) || !context) return CUDA_SUCCESS;
        TRY(reserve_room(size));
    }
    *block = (struct block){size, current_owner()};
    return CUDA_SUCCESS;
}

void block_keep(uint64_t key, struct block block) {
    /* The driver reuses an address only once it is free, so any old block went behind our back. */
    uint64_t old = atomic_exchange(table_word(&blocks, key, true), packed(block));
    if (UNLIKELY(old)) give_back(unpacked(old));
}

CUresult block_finish(CUresult result, const void *key, struct block block) {
    uint64_t bits;
    if (block.size && result) {
        account_credit(block.size);
    } else if (block.size) {
        memcpy(&bits, key, sizeof bits);
        block_keep(bits, block);
    }
    return leave(WORK, result);
}

/* The block is taken out first, since another thread may get its address the moment it is free. */
CUresult block_free_with(int id, uint64_t key, CUstream stream) {
    ENTER_UNLESS_EXITING(WORK);
    word *place = table_word(&blocks, key, false);
    uint64_t bits = place ? atomic_exchange(place, 0) : 0;
    CUresult result = UNLIKELY(!bits && substituted) ? substitute_free(key) : NO_ANSWER;
    if (result == NO_ANSWER) result = ((CUresult(*)(uint64_t, CUstream))real[id])(key, stream);
    if (!result) give_back(unpacked(bits));
    else if (bits) block_keep(key, unpacked(bits));
    return leave(WORK, result);
}

static void free_if_owned(uint64_t key, word *place, void *owner) {
    (void)key;
    uint64_t bits = *place;
    if (unpacked(bits).owner == *(unsigned *)owner && atomic_compare_exchange_strong(place, &bits, 0))
        give_back(unpacked(bits));
}

void blocks_free_all(unsigned owner) { table_visit(&blocks, free_if_owned, &owner); }

static void pass_address(uint64_t key, word *place, void *visit) {
    (void)place;
    ((void (*)(CUdeviceptr))visit)(key);
}

void blocks_visit(void (*visit)(CUdeviceptr)) { table_visit(&blocks, pass_address, visit); }

API cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
    TRY(enter_interruptibly());
    struct block block;
    self->allocating = true;
    CUresult result = block_begin(size, &block);
    self->allocating = false;
    if (!result) result = WITH_ROOM(REAL(cuMemAlloc_v2, CUdeviceptr *, size_t)(address, size));
    return block_finish(result, address, block);
}

API cuMemAllocPitch_v2(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                       unsigned element) {
    TRY(enter(WORK));
    uint64_t size;
    if (__builtin_mul_overflow(round_up(width, ALIGNMENT), height, &size)) size = UINT64_MAX;
    struct block block;
    CUresult result = block_begin(size, &block);
    if (!result)
        result = WITH_ROOM(REAL(cuMemAllocPitch_v2, CUdeviceptr *, size_t *, size_t, size_t, unsigned)(
            address, pitch, width, height, element));
    return block_finish(result, address, block);
}

API cuMemFree_v2(CUdeviceptr address) { return block_free_with(ID_cuMemFree_v2, address, NULL); }

API cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    return block_free_with(ID_cuMemFreeAsync, address, stream);
}

API cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream) {
    return block_free_with(ID_cuMemFreeAsync_ptsz, address, stream);
}
