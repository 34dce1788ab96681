/* Page-locked host memory. It is not charged, but the gate notes where it is: see pointers.c. */
#include "gate.h"

static CUresult note_range(CUresult result, void *const *start, size_t size) {
    if (!result && enforcing) pointers_add_pinned(*start, size);
    return result;
}

CUresult host_memory_allocate(void **start, size_t size, unsigned flags) {
    return note_range(REAL(cuMemHostAlloc, void **, size_t, unsigned)(start, size, flags), start, size);
}

CUresult host_memory_free(void *start) {
    pointers_forget_pinned(start);
    return REAL(cuMemFreeHost, void *)(start);
}

API cuMemHostAlloc(void **start, size_t size, unsigned flags) {
    TRY(enter(WORK));
    return leave(WORK, host_memory_allocate(start, size, flags));
}

API cuMemAllocHost_v2(void **start, size_t size) {
    TRY(enter(WORK));
    return leave(WORK, note_range(REAL(cuMemAllocHost_v2, void **, size_t)(start, size), start, size));
}

static CUresult register_with(int id, void *start, size_t size, unsigned flags) {
    TRY(enter(QUERY));
    CUresult result = ((CUresult(*)(void *, size_t, unsigned))real[id])(start, size, flags);
    return leave(QUERY, note_range(result, &start, size));
}

API cuMemHostRegister(void *start, size_t size, unsigned flags) {
    return register_with(ID_cuMemHostRegister, start, size, flags);
}

API cuMemHostRegister_v2(void *start, size_t size, unsigned flags) {
    return register_with(ID_cuMemHostRegister_v2, start, size, flags);
}

API cuMemFreeHost(void *start) {
    ENTER_UNLESS_EXITING(WORK);
    return leave(WORK, host_memory_free(start));
}

API cuMemHostUnregister(void *start) {
    ENTER_UNLESS_EXITING(QUERY);
    pointers_forget_pinned(start);
    return leave(QUERY, REAL(cuMemHostUnregister, void *)(start));
}
