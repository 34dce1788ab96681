/* Copies and memsets, which take time on the card as kernels do. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"

enum { BUS_BYTES_PER_NS = 25, CARD_BYTES_PER_NS = 1000 };
enum side { HOST, CARD, EITHER };

static void copy_bytes(const struct operation *op) { memmove(op->to, op->from, op->size); }

static char *resolve(CUdeviceptr address, enum side side, size_t size) {
    char *bytes = side == HOST ? NULL : memory_at(address, size);
    if (side == CARD || (side == EITHER && memory_at(address, 1))) return bytes;
    return (char *)(uintptr_t)address;
}

static CUresult copy(CUdeviceptr to, enum side to_side, CUdeviceptr from, enum side from_side,
                     size_t size, CUstream stream, bool async) {
    ENTER;
    CUcontext ctx;
    TRY(stream_context(stream, &ctx));
    if (!size) return CUDA_SUCCESS;
    struct operation op = {.effect = copy_bytes, .size = size, .to = resolve(to, to_side, size),
                           .from = resolve(from, from_side, size)};
    REQUIRE(op.to && op.from, INVALID_VALUE);
    const char *host = (uintptr_t)op.to == to ? op.to : (uintptr_t)op.from == from ? op.from : NULL;
    op.ns = size / (host ? BUS_BYTES_PER_NS : CARD_BYTES_PER_NS);
    /* A copy within the card never waits; one with pageable host memory always does. */
    return stream_submit(stream, op, host && !(async && memory_is_pinned(host, size)));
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

static void fill_bytes(const struct operation *op) {
    char *at = op->to, *end = at + op->size;
    uint32_t pattern = (uint32_t)op->value;
    size_t page = (size_t)getpagesize(), pages = op->size / page * page;
    /* Dropped pages read as zero, so clearing a large card costs no RAM either. */
    if (!pattern && (uintptr_t)at % page == 0 && madvise(at, pages, MADV_DONTNEED) == 0) at += pages;
    for (; end - at >= 4; at += 4) memcpy(at, &pattern, 4);
    memcpy(at, &pattern, (size_t)(end - at));
}

static CUresult fill(CUdeviceptr to, uint32_t pattern, size_t width, size_t count, CUstream stream) {
    ENTER;
    CUcontext ctx;
    TRY(stream_context(stream, &ctx));
    if (!count) return CUDA_SUCCESS;
    REQUIRE(to % width == 0 && count <= SIZE_MAX / width, INVALID_VALUE);
    size_t size = count * width;
    struct operation op = {.effect = fill_bytes, .to = memory_at(to, size), .size = size,
                           .value = pattern, .ns = size / CARD_BYTES_PER_NS};
    REQUIRE(op.to, INVALID_VALUE);
    return stream_submit(stream, op, false);
}

#define MEMSETS(bits, type, repeat)                                                       \
    API cuMemsetD##bits##Async(CUdeviceptr to, type value, size_t count, CUstream stream) { \
        return fill(to, value * repeat, sizeof value, count, stream);                     \
    }                                                                                     \
    API cuMemsetD##bits##_v2(CUdeviceptr to, type value, size_t count) {                  \
        return cuMemsetD##bits##Async(to, value, count, NULL);                            \
    }
MEMSETS(8, unsigned char, 0x01010101u)
MEMSETS(16, unsigned short, 0x00010001u)
MEMSETS(32, unsigned, 1u)
