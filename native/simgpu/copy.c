/* Copies and memsets, which take time on the card as kernels do. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"

enum { BUS_BYTES_PER_NS = 25, CARD_BYTES_PER_NS = 1000 };
enum side { HOST, CARD, EITHER };

static void copy_bytes(const struct operation *op) { memmove(op->to, op->from, op->size); }

/* Where the bytes at an address are. If `*size` goes past the end of a mapping, it is cut short there:
 * mappings that follow each other are one piece of memory to the card, but not to the simulator. */
static char *resolve(CUdeviceptr address, enum side side, uint64_t *size) {
    struct range *range = side == HOST ? NULL : range_at(address);
    if (!range) return side == CARD ? NULL : (char *)(uintptr_t)address;
    uint64_t rest = range->address + range->size - address;
    if (range->use == MAPPED && *size > rest) *size = rest;
    return memory_at(address, *size);
}

static bool is_whole(CUdeviceptr address, enum side side, uint64_t size) {
    for (uint64_t done = 0, piece; done < size; done += piece) {
        piece = size - done;
        if (!resolve(address + done, done ? CARD : side, &piece)) return false;
    }
    return true;
}

static bool is_pinned(const char *host, size_t size) {
    return memory_at((uintptr_t)host, size) && is_host_memory(range_at((uintptr_t)host));
}

static CUresult submit_copy(CUstream stream, const struct work *work) {
    uint64_t to = work->arguments[0], from = work->arguments[1], size = work->arguments[2];
    enum side to_side = work->arguments[3] & 3, from_side = work->arguments[3] >> 2 & 3;
    bool async = work->arguments[3] >> 4;
    REQUIRE(is_whole(to, to_side, size) && is_whole(from, from_side, size), INVALID_VALUE);
    while (size) {
        struct operation op = {.effect = copy_bytes, .size = size};
        op.to = resolve(to, to_side, &op.size);
        op.from = resolve(from, from_side, &op.size);
        REQUIRE(op.to && op.from, INVALID_VALUE);
        const char *host = (uintptr_t)op.to == to ? op.to : (uintptr_t)op.from == from ? op.from : NULL;
        op.ns = op.size / (host ? BUS_BYTES_PER_NS : CARD_BYTES_PER_NS);
        /* A copy within the card never waits; one with pageable host memory always does. */
        TRY(stream_submit(stream, op, host && !(async && is_pinned(host, op.size))));
        to += op.size;
        from += op.size;
        size -= op.size;
    }
    return CUDA_SUCCESS;
}

static struct work copy_work(CUdeviceptr to, enum side to_side, CUdeviceptr from, enum side from_side, size_t size,
                             bool async) {
    uint64_t manner = to_side | from_side << 2 | (unsigned)async << 4;
    return (struct work){CU_GRAPH_NODE_TYPE_MEMCPY, submit_copy, NULL, {to, from, size, manner}};
}

struct work device_copy_work(CUdeviceptr to, CUdeviceptr from, size_t size) {
    return copy_work(to, CARD, from, CARD, size, true);
}

static CUresult copy(CUdeviceptr to, enum side to_side, CUdeviceptr from, enum side from_side,
                     size_t size, CUstream stream, bool async) {
    ENTER;
    CUcontext ctx;
    TRY(stream_context(stream, &ctx));
    if (!size) return CUDA_SUCCESS;
    return run_or_capture(stream, copy_work(to, to_side, from, from_side, size, async));
}

API cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) {
    return copy(to, EITHER, from, EITHER, size, NULL, false);
}

API cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    return copy(to, EITHER, from, EITHER, size, stream, true);
}

API cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t size) {
    return copy(to, CARD, (uintptr_t)from, HOST, size, NULL, false);
}

API cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    return copy(to, CARD, (uintptr_t)from, HOST, size, stream, true);
}

API cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t size) {
    return copy((uintptr_t)to, HOST, from, CARD, size, NULL, false);
}

API cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    return copy((uintptr_t)to, HOST, from, CARD, size, stream, true);
}

API cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t size) {
    return copy(to, CARD, from, CARD, size, NULL, false);
}

API cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    return copy(to, CARD, from, CARD, size, stream, true);
}

API cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context,
                      size_t size, CUstream stream) {
    REQUIRE(to_context && from_context, INVALID_CONTEXT);
    return copy(to, CARD, from, CARD, size, stream, true);
}

static void fill_bytes(const struct operation *op) {
    char *at = op->to, *end = at + op->size;
    uint32_t pattern = (uint32_t)op->value;
    for (; end - at >= 4; at += 4) memcpy(at, &pattern, 4);
    memcpy(at, &pattern, (size_t)(end - at));
}

/* Dropped pages of the simulator's own memory read as zero, so clearing a large card costs no RAM. */
static void drop_pages(const struct operation *op) {
    size_t page = (size_t)getpagesize(), dropped = op->size / page * page;
    if ((uintptr_t)op->to % page || madvise(op->to, dropped, MADV_DONTNEED)) dropped = 0;
    memset(op->to + dropped, 0, op->size - dropped);
}

static CUresult submit_fill(CUstream stream, const struct work *work) {
    uint64_t to = work->arguments[0], size = work->arguments[1];
    REQUIRE(is_whole(to, CARD, size), INVALID_VALUE);
    while (size) {
        struct operation op = {.size = size, .value = work->arguments[2]};
        op.to = resolve(to, CARD, &op.size);
        REQUIRE(op.to, INVALID_VALUE);
        struct range *range = range_at(to);
        bool private = !range->store->file && range->use != REGISTERED;
        op.effect = !op.value && private ? drop_pages : fill_bytes;
        op.ns = op.size / CARD_BYTES_PER_NS;
        TRY(stream_submit(stream, op, false));
        to += op.size;
        size -= op.size;
    }
    return CUDA_SUCCESS;
}

struct work fill_work(CUdeviceptr to, uint32_t pattern, size_t size) {
    return (struct work){CU_GRAPH_NODE_TYPE_MEMSET, submit_fill, NULL, {to, size, pattern}};
}

static CUresult fill(CUdeviceptr to, uint32_t pattern, size_t width, size_t count, CUstream stream) {
    ENTER;
    CUcontext ctx;
    TRY(stream_context(stream, &ctx));
    if (!count) return CUDA_SUCCESS;
    REQUIRE(to % width == 0 && count <= SIZE_MAX / width, INVALID_VALUE);
    return run_or_capture(stream, fill_work(to, pattern, count * width));
}

/* driver.h declares every function with no prototype, which rules out narrow parameters. */
#ifdef NVIDIA_HEADERS
#define PASSED(type) type
#else
#define PASSED(type) unsigned
#endif
#define MEMSETS(bits, type, repeat)                                                       \
    API cuMemsetD##bits##Async(CUdeviceptr to, PASSED(type) value, size_t count, CUstream stream) { \
        return fill(to, (type)value * repeat, sizeof(type), count, stream);                     \
    }                                                                                     \
    API cuMemsetD##bits##_v2(CUdeviceptr to, PASSED(type) value, size_t count) {                  \
        return cuMemsetD##bits##Async(to, value, count, NULL);                            \
    }
MEMSETS(8, unsigned char, 0x01010101u)
MEMSETS(16, unsigned short, 0x00010001u)
MEMSETS(32, unsigned, 1u)
