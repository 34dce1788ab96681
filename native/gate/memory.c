/* Allocations, counted against the grant. What is not counted here, the broker learns from NVML. */
#include "gate.h"

#define PAGE (2ull << 20)
enum { ALIGNMENT = 512 };

static uint64_t round_up(uint64_t size, uint64_t unit) {
    return size > UINT64_MAX - unit ? UINT64_MAX : (size + unit - 1) / unit * unit;
}

/* The driver packs small allocations into shared pages, and gives larger ones whole pages. */
static uint64_t charge_for(uint64_t size) { return round_up(size, size > PAGE / 2 ? PAGE : ALIGNMENT); }

/* An empty block is not counted: the call is the driver's to refuse, or there is no claim. */
static CUresult before_allocating(uint64_t size, struct block *block) {
    *block = (struct block){0};
    if (!enforcing || REAL(cuCtxGetCurrent, CUcontext *)(&block->context) || !block->context)
        return CUDA_SUCCESS;
    TRY(account_reserve(charge_for(size)));
    block->size = charge_for(size);
    return CUDA_SUCCESS;
}

static void keep(struct block block) {
    pthread_mutex_lock(&gate_lock);
    blocks_add(block);
    pthread_mutex_unlock(&gate_lock);
}

static CUresult after_allocating(CUresult result, const CUdeviceptr *address, struct block block) {
    if (block.size && result) {
        account_credit(block.size);
    } else if (block.size) {
        block.address = *address;
        keep(block);
    }
    return leave(WORK, result);
}

API cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
    TRY(enter(WORK));
    struct block block;
    CUresult result = before_allocating(size, &block);
    if (!result) result = REAL(cuMemAlloc_v2, CUdeviceptr *, size_t)(address, size);
    return after_allocating(result, address, block);
}

API cuMemAllocPitch_v2(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                       unsigned element) {
    TRY(enter(WORK));
    uint64_t size;
    if (__builtin_mul_overflow(round_up(width, ALIGNMENT), height, &size)) size = UINT64_MAX;
    struct block block;
    CUresult result = before_allocating(size, &block);
    if (!result)
        result = REAL(cuMemAllocPitch_v2, CUdeviceptr *, size_t *, size_t, size_t, unsigned)(
            address, pitch, width, height, element);
    return after_allocating(result, address, block);
}

API cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags) {
    TRY(enter(WORK));
    struct block block;
    CUresult result = before_allocating(size, &block);
    if (!result) result = account_pin();
    if (!result) result = REAL(cuMemAllocManaged, CUdeviceptr *, size_t, unsigned)(address, size, flags);
    return after_allocating(result, address, block);
}

/* The block is taken out first, since another thread may get its address the moment it is free. */
static CUresult free_with(int id, CUdeviceptr address, CUstream stream) {
    TRY(enter(WORK));
    pthread_mutex_lock(&gate_lock);
    struct block block = blocks_take(address);
    pthread_mutex_unlock(&gate_lock);
    CUresult result = ((CUresult(*)(CUdeviceptr, CUstream))real[id])(address, stream);
    if (block.size && result) keep(block);
    else if (block.size) account_credit(block.size);
    return leave(WORK, result);
}

API cuMemFree_v2(CUdeviceptr address) { return free_with(ID_cuMemFree_v2, address, NULL); }

API cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    return free_with(ID_cuMemFreeAsync, address, stream);
}

API cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream) {
    return free_with(ID_cuMemFreeAsync_ptsz, address, stream);
}
