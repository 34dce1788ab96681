/* Device memory. It comes in blocks of whole 2 MiB pages; small allocations share a page.
 *
 * A block's device addresses are a range with no access, so host code that follows a device pointer
 * crashes as it would on hardware. The bytes live in a second mapping, which costs no RAM until it
 * is touched. */
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "driver.h"

#define PAGE (2ull << 20)
enum { SMALLEST = 512, SIZE_CLASSES = 12 /* 512 B to 1 MiB */ };
enum place { DEVICE, MANAGED, PINNED };

struct block {
    char *address, *bytes;
    size_t size, piece;
    enum place place;
    CUcontext ctx;
    unsigned live, carved;
    struct allocation *spare;
    struct block *next, **link; /* among the pages of its size class that have a piece left */
};

struct allocation {
    uintptr_t address;
    size_t size;
    struct block *block;
    struct allocation *next;
};

uint64_t footprint[MAX_DEVICES];
bool shares_memory;

static void *allocations;
static struct block *open_pages[SIZE_CLASSES];

bool memory_charge(int card, uint64_t bytes) {
    if (!node_charge(own_slot, card, bytes)) return false;
    footprint[card] += bytes;
    return true;
}

void memory_credit(int card, uint64_t bytes) {
    footprint[card] -= bytes;
    own_slot->on[card].bytes -= bytes;
}

static char *map(size_t size, int protection) {
    char *range = mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (range == MAP_FAILED) abort();
    madvise(range, size, MADV_DONTFORK);
    return range;
}

static struct block *block_new(CUcontext ctx, enum place place, size_t size, size_t piece) {
    if (place != PINNED && !memory_charge(ctx->card, size)) return NULL;
    struct block *block = malloc(sizeof *block);
    if (!block) abort();
    char *bytes = map(size, PROT_READ | PROT_WRITE);
    memset(bytes, 0xA5, SMALLEST); /* new memory is not cleared; show that where it is cheap */
    *block = (struct block){.address = place == DEVICE ? map(size, PROT_NONE) : bytes,
                            .bytes = bytes, .size = size, .piece = piece, .place = place, .ctx = ctx};
    return block;
}

static void open_page(struct block *block) {
    block->link = &open_pages[__builtin_ctzl(block->piece / SMALLEST)];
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
    for (struct allocation *a = block->spare, *next; a; a = next) {
        next = a->next;
        free(a);
    }
    munmap(block->bytes, block->size);
    if (block->place == DEVICE) munmap(block->address, block->size);
    if (block->place != PINNED) memory_credit(block->ctx->card, block->size);
    free(block);
}

static struct block *block_for(CUcontext ctx, enum place place, size_t size) {
    if (place != DEVICE || size > PAGE / 2) {
        size = (size + PAGE - 1) / PAGE * PAGE;
        return block_new(ctx, place, size, size);
    }
    size_t piece = SMALLEST;
    while (piece < size) piece *= 2;
    struct block *block = open_pages[__builtin_ctzl(piece / SMALLEST)];
    while (block && block->ctx != ctx) block = block->next;
    if (!block && (block = block_new(ctx, place, PAGE, piece))) open_page(block);
    return block;
}

static int by_range(const void *left, const void *right) {
    const struct allocation *a = left, *b = right;
    return (a->address >= b->address + b->size) - (b->address >= a->address + a->size);
}

static struct allocation *find(uintptr_t address, size_t size) {
    struct allocation key = {.address = address, .size = 1};
    struct allocation **found = tfind(&key, &allocations, by_range);
    return found && size <= (*found)->address + (*found)->size - address ? *found : NULL;
}

static CUresult allocate(CUcontext ctx, enum place place, size_t size, void *out) {
    REQUIRE(out && size, INVALID_VALUE);
    struct block *block = size >> 40 ? NULL : block_for(ctx, place, size);
    REQUIRE(block, OUT_OF_MEMORY);
    struct allocation *a = block->spare;
    if (a) {
        block->spare = a->next;
    } else {
        if (!(a = malloc(sizeof *a))) abort();
        a->address = (uintptr_t)block->address + block->carved++ * block->piece;
        a->block = block;
    }
    a->size = size;
    if (++block->live == block->size / block->piece) close_page(block);
    if (!tsearch(a, &allocations, by_range)) abort();
    memcpy(out, &a->address, sizeof a->address);
    return CUDA_SUCCESS;
}

static void release(struct allocation *a) {
    struct block *block = a->block;
    tdelete(a, &allocations, by_range);
    queue_drain(block->ctx->card); /* a free synchronises */
    a->next = block->spare;
    block->spare = a;
    if (--block->live == 0) block_free(block);
    else if (!block->link) open_page(block);
}

char *memory_at(CUdeviceptr address, size_t size) {
    struct allocation *a = find(address, size);
    return a ? a->block->bytes + (address - (uintptr_t)a->block->address) : NULL;
}

bool memory_is_pinned(const void *host, size_t size) {
    struct allocation *a = find((uintptr_t)host, size);
    return a && a->block->place == PINNED;
}

static struct allocation *listed;

static void list_one(const void *tree_node, VISIT visit, int depth) {
    (void)depth;
    struct allocation *a = *(struct allocation *const *)tree_node;
    if (visit != postorder && visit != leaf) return;
    a->next = listed;
    listed = a;
}

/* Every live allocation, in order of address, so those of one block are together. */
static struct allocation *list_all(void) {
    listed = NULL;
    twalk(allocations, list_one);
    return listed;
}

void memory_free_all(CUcontext ctx) {
    /* `release` must not wait, and so let another thread in, while we walk the list. */
    while (!queues_empty()) pthread_cond_wait(&driver_changed, &driver_lock);
    for (struct allocation *a = list_all(), *next; a; a = next) {
        next = a->next;
        if (a->block->ctx == ctx) release(a);
    }
}

void memory_move_all(void) {
    struct block *last = NULL;
    for (struct allocation *a = list_all(); a; last = a->block, a = a->next) {
        struct block *block = a->block;
        if (block == last || block->place != DEVICE) continue;
        block->bytes = mremap(block->bytes, block->size, block->size, MREMAP_MAYMOVE | MREMAP_FIXED,
                              map(block->size, PROT_NONE));
        if (block->bytes == MAP_FAILED) abort();
    }
}

API cuMemAlloc_v2(CUdeviceptr *out, size_t size) {
    ENTER_CONTEXT;
    return allocate(ctx, DEVICE, size, out);
}

API cuMemAllocPitch_v2(CUdeviceptr *out, size_t *pitch, size_t width, size_t height,
                       unsigned element) {
    ENTER_CONTEXT;
    REQUIRE(pitch && (element == 4 || element == 8 || element == 16), INVALID_VALUE);
    *pitch = (width + SMALLEST - 1) / SMALLEST * SMALLEST;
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
    return allocate(ctx, PINNED, size, out);
}

API cuMemAllocHost_v2(void **out, size_t size) { return cuMemHostAlloc(out, size, 0); }

static CUresult free_at(uintptr_t address, bool pinned) {
    ENTER_CONTEXT;
    if (!address) return CUDA_SUCCESS;
    struct allocation *a = find(address, 1);
    REQUIRE(a && a->address == address && (a->block->place == PINNED) == pinned, INVALID_VALUE);
    release(a);
    return CUDA_SUCCESS;
}

API cuMemFree_v2(CUdeviceptr address) { return free_at(address, false); }
API cuMemFreeHost(void *host) { return free_at((uintptr_t)host, true); }

API cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *size, CUdeviceptr address) {
    ENTER_CONTEXT;
    struct allocation *a = find(address, 1);
    REQUIRE(a, NOT_FOUND);
    if (base) *base = a->address;
    if (size) *size = a->size;
    return CUDA_SUCCESS;
}

API cuMemGetInfo_v2(size_t *free_bytes, size_t *total) {
    ENTER_CONTEXT;
    node_reap();
    uint64_t room = cards[ctx->card].total - cards[ctx->card].reserved, used = node_used(ctx->card);
    if (total) *total = room;
    if (free_bytes) *free_bytes = used < room ? room - used : 0;
    return CUDA_SUCCESS;
}

/* Only the export is simulated: it is what makes a process impossible to checkpoint. */
API cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address) {
    ENTER_CONTEXT;
    struct allocation *a = find(address, 1);
    REQUIRE(handle && a && a->block->place == DEVICE, INVALID_VALUE);
    memset(handle, 0, sizeof *handle);
    memcpy(handle, &a->address, sizeof a->address);
    shares_memory = true;
    return CUDA_SUCCESS;
}
