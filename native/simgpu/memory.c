/* Ordinary allocations. They come in blocks of whole 2 MiB pages; small ones share a page. */
#include <stdlib.h>
#include <string.h>

#include "driver.h"

enum { SIZE_CLASSES = 12 /* 512 B to 1 MiB */ };

struct block {
    struct store *store;
    uintptr_t address;
    size_t piece;
    CUcontext ctx;
    unsigned live, carved;
    struct range *spare;
    struct block *next, **link; /* among the pages of its size class that have a piece left */
    struct block *later, **place; /* among all blocks */
};

static struct block *open_pages[SIZE_CLASSES], *blocks;

static struct block *block_new(CUcontext ctx, enum use use, size_t size, size_t piece) {
    struct store *store = store_new(use == PINNED ? ON_HOST : ctx->card, size);
    if (!store) return NULL;
    struct block *block = malloc(sizeof *block);
    if (!block) abort();
    store->stays = use != DEVICE;
    *block = (struct block){.store = store, .piece = piece, .ctx = ctx, .later = blocks, .place = &blocks,
                            .address = store->stays ? (uintptr_t)store->bytes : addresses_reserve(size)};
    if (blocks) blocks->place = &block->later;
    return blocks = block;
}

static void open_page(struct block *block) {
    block->link = &open_pages[__builtin_ctzl(block->piece / ALIGNMENT)];
    block->next = *block->link;
    if (block->next) block->next->link = &block->next;
    *block->link = block;
}

static void close_page(struct block *block) {
    if (!block->link) return;
    *block->link = block->next;
    if (block->next) block->next->link = block->link;
    block->link = NULL;
}

static void block_free(struct block *block) {
    close_page(block);
    for (struct range *range = block->spare, *next; range; range = next) {
        next = range->next;
        free(range);
    }
    *block->place = block->later;
    if (block->later) block->later->place = block->place;
    if (!block->store->stays) addresses_free(block->address, block->store->size);
    store_drop(block->store);
    free(block);
}

static struct block *block_for(CUcontext ctx, enum use use, size_t size) {
    if (use == PINNED || size > PAGE / 2)
        return block_new(ctx, use, ROUND_UP(size, PAGE), ROUND_UP(size, PAGE));
    size_t piece = ALIGNMENT;
    while (piece < size) piece *= 2;
    struct block *block = open_pages[__builtin_ctzl(piece / ALIGNMENT)];
    while (block && (block->ctx != ctx || block->store->stays != (use == MANAGED))) block = block->next;
    if (!block && (block = block_new(ctx, use, PAGE, piece))) open_page(block);
    return block;
}

static CUresult allocate(CUcontext ctx, enum use use, size_t size, void *out) {
    REQUIRE(out && size, INVALID_VALUE);
    TRY(unsafe_call());
    struct block *block = TOO_LARGE(size) ? NULL : block_for(ctx, use, size);
    REQUIRE(block, OUT_OF_MEMORY);
    struct range *range = block->spare;
    if (range) {
        block->spare = range->next;
    } else {
        if (!(range = malloc(sizeof *range))) abort();
        size_t offset = block->carved++ * block->piece;
        *range = (struct range){block->address + offset, 0, use, block->store, offset, block, NULL};
    }
    range->size = size;
    if (++block->live == block->store->size / block->piece) close_page(block);
    range_add(range);
    memcpy(out, &range->address, sizeof range->address);
    return CUDA_SUCCESS;
}

/* Returns whether its block is still there. */
static bool release(struct range *range) {
    struct block *block = range->owner;
    range_remove(range);
    range->next = block->spare;
    block->spare = range;
    if (--block->live == 0) {
        block_free(block);
        return false;
    }
    if (!block->link) open_page(block);
    return true;
}

void memory_free_all(CUcontext ctx) {
    for (struct block *block = blocks, *later; block; block = later) {
        later = block->later;
        for (uintptr_t at = block->address; block->ctx == ctx; at += block->piece) {
            struct range *range = range_at(at);
            if (range && !release(range)) break;
        }
    }
}

CUcontext memory_context(const struct range *range) {
    return range->use <= PINNED ? ((struct block *)range->owner)->ctx : NULL;
}

API cuMemAlloc_v2(CUdeviceptr *out, size_t size) {
    ENTER_CONTEXT;
    return allocate(ctx, DEVICE, size, out);
}

API cuMemAllocPitch_v2(CUdeviceptr *out, size_t *pitch, size_t width, size_t height,
                       unsigned element) {
    ENTER_CONTEXT;
    REQUIRE(pitch && (element == 4 || element == 8 || element == 16), INVALID_VALUE);
    *pitch = ROUND_UP(width, ALIGNMENT);
    size_t size;
    REQUIRE(!__builtin_mul_overflow(*pitch, height, &size), OUT_OF_MEMORY);
    return allocate(ctx, DEVICE, size, out);
}

API cuMemAllocManaged(CUdeviceptr *out, size_t size, unsigned flags) {
    ENTER_CONTEXT;
    REQUIRE(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST, INVALID_VALUE);
    TRY(allocate(ctx, MANAGED, size, out));
    shares_memory = true;
    return CUDA_SUCCESS;
}

API cuMemHostAlloc(void **out, size_t size, unsigned flags) {
    ENTER_CONTEXT;
    REQUIRE(flags < 8, INVALID_VALUE);
    TRY(allocate(ctx, PINNED, size, out));
    range_at((uintptr_t)*out)->store->flags = flags;
    return CUDA_SUCCESS;
}

API cuMemAllocHost_v2(void **out, size_t size) { return cuMemHostAlloc(out, size, 0); }

static struct range *starting_at(uintptr_t address, bool pinned) {
    struct range *range = range_at(address);
    bool freeable = range && range->use <= GRAPHED && (range->use == PINNED) == pinned;
    return freeable && range->address == address ? range : NULL;
}

static CUresult free_at(uintptr_t address, bool pinned, CUcontext ctx) {
    if (!address) return CUDA_SUCCESS;
    struct range *range = starting_at(address, pinned);
    if (range && range->use < POOLED && !queues_empty()) { /* only such a free synchronises */
        queue_drain(((struct block *)range->owner)->ctx->card);
        range = starting_at(address, pinned);
    }
    REQUIRE(range, INVALID_VALUE);
    if (range->use == POOLED) pool_free(range, ctx->card);
    else if (range->use == GRAPHED) graph_memory_free(range);
    else release(range);
    return CUDA_SUCCESS;
}

API cuMemFree_v2(CUdeviceptr address) {
    ENTER_CONTEXT;
    TRY(unsafe_call());
    return free_at(address, false, ctx);
}

API cuMemFreeHost(void *host) {
    ENTER_CONTEXT;
    TRY(unsafe_call());
    return free_at((uintptr_t)host, true, ctx);
}

API cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    ENTER;
    CUcontext ctx;
    TRY(stream_context(stream, &ctx));
    struct work work;
    if (!is_capturing(stream)) {
        TRY(free_at(address, false, ctx));
        return stream_submit(stream, (struct operation){0}, false);
    }
    TRY(graph_deallocation(address, &work));
    return run_or_capture(stream, work);
}

API cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *size, CUdeviceptr address) {
    ENTER_CONTEXT;
    struct range *range = range_at(address);
    REQUIRE(range, NOT_FOUND);
    if (base) *base = range->address;
    if (size) *size = range->size;
    return CUDA_SUCCESS;
}

API cuMemGetInfo_v2(size_t *free_bytes, size_t *total) {
    ENTER_CONTEXT;
    node_reap(ctx->card);
    uint64_t room = cards[ctx->card].total - cards[ctx->card].reserved;
    uint64_t used = node_used(ctx->card, own_slot->part.start);
    if (total) *total = room;
    if (free_bytes) *free_bytes = used < room ? room - used : 0;
    return CUDA_SUCCESS;
}
