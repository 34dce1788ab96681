/* Managed memory makes a process impossible to park, so it is allowed only within a guarantee.
 *
 * Beyond that, refusing it is no answer: bitsandbytes calls exit(1), and a notebook loses all its
 * variables. The gate gives page-locked host memory that is mapped into the GPU instead. The CPU and
 * kernels reach that at one address, as they do managed memory, though kernels reach it slowly. */
#include <stdlib.h>

#include "gate.h"

struct substitute {
    CUdeviceptr start;
    size_t size;
    struct substitute *next;
};

_Atomic uint64_t substituted;

static struct substitute *substitutes; /* guarded by the gate's lock */

static struct substitute **link_to(CUdeviceptr pointer) {
    struct substitute **link = &substitutes;
    while (*link && pointer - (*link)->start >= (*link)->size) link = &(*link)->next;
    return link;
}

bool is_substitute(CUdeviceptr pointer) {
    if (!substituted) return false;
    pthread_mutex_lock(&gate_lock);
    bool found = *link_to(pointer);
    pthread_mutex_unlock(&gate_lock);
    return found;
}

CUresult substitute_free(CUdeviceptr address) {
    pthread_mutex_lock(&gate_lock);
    struct substitute **link = link_to(address), *found = *link && (*link)->start == address ? *link : NULL;
    if (found) *link = found->next;
    pthread_mutex_unlock(&gate_lock);
    if (!found) return NO_ANSWER;
    substituted -= found->size;
    free(found);
    REAL(cuCtxSynchronize, void)(); /* cuMemFree waits for kernels that may still use the memory */
    return host_memory_free((void *)address);
}

/* Page-locked memory cannot be swapped out, so there is a limit to it: the claim's own. */
static bool take_host_ram(size_t size) {
    pthread_mutex_lock(&gate_lock);
    view_refresh();
    bool within_limit = size <= account.limit && substituted + size <= account.limit;
    bool enough_ram = !account.has_terms || size <= account.spare_ram;
    if (within_limit && enough_ram) substituted += size;
    else if (within_limit)
        say("%zu MiB of managed memory would have to be in host RAM, and only %zu MiB of RAM is free. "
            "Use less managed memory.", size >> 20, (size_t)account.spare_ram >> 20);
    else
        say("a process may have as much managed memory in host RAM as its GPU memory limit, which is %zu MiB. "
            "Use less, or ask for a larger share.", (size_t)account.limit >> 20);
    pthread_mutex_unlock(&gate_lock);
    return within_limit && enough_ram;
}

static CUresult substitute(CUdeviceptr *address, size_t size) {
    if (!take_host_ram(size)) return CUDA_ERROR_OUT_OF_MEMORY;
    void *start;
    CUresult result = host_memory_allocate(&start, size, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
    if (result) {
        substituted -= size;
        return result;
    }
    struct substitute *made = malloc(sizeof *made);
    if (!made) abort();
    *address = (uintptr_t)start; /* with unified addressing, which every supported GPU has */
    pthread_mutex_lock(&gate_lock);
    *made = (struct substitute){*address, size, substitutes};
    substitutes = made;
    pthread_mutex_unlock(&gate_lock);
    static atomic_flag explained = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&explained))
        say("managed memory can be on the GPU only within a guarantee, so this process gets host RAM for "
            "it, which is slower. For full speed, ask for a larger share or do not use a paged optimiser.");
    return CUDA_SUCCESS;
}

static bool may_fit_in_guarantee(size_t size) {
    pthread_mutex_lock(&gate_lock);
    uint64_t most = account.has_terms ? account.pinnable : account.limit;
    bool fits = unbound || (size <= most && account_used() + charge_for(size) <= most);
    pthread_mutex_unlock(&gate_lock);
    return fits;
}

/* The pin comes last: it is for good, and an allocation that is refused should leave none. */
static CUresult reserve_and_pin(size_t size, struct block *block) {
    if (!may_fit_in_guarantee(size)) return CUDA_ERROR_NOT_PERMITTED;
    TRY(block_begin(size, block));
    CUresult refused = block->size ? account_pin_quietly(PIN_MANAGED) : CUDA_SUCCESS;
    if (refused) account_credit(block->size);
    return refused;
}

API cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags) {
    TRY(enter(WORK));
    struct block block = {0};
    bool valid = address && size && (flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST);
    if (enforcing && valid && reserve_and_pin(size, &block)) return leave(WORK, substitute(address, size));
    CUresult result = WITH_ROOM(REAL(cuMemAllocManaged, CUdeviceptr *, size_t, unsigned)(address, size, flags));
    return block_finish(result, address, block);
}
