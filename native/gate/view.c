/* What CUDA reports as total and free memory: the claim's limit, and what it could allocate now. */
#include "gate.h"

#define POLL_PATIENCE_NS (500 * MS)
#define POLL_INTERVAL_NS (50 * MS)
#define POLL_BURST_NS (40 * POLL_INTERVAL_NS)

/* If the broker is slow or away, the last figures will do. */
void view_refresh(void) {
    struct timespec deadline = time_of_day_in(POLL_PATIENCE_NS);
    uint64_t poll = ++account.polls;
    link_report_soon();
    while (linked && account.polls_answered < poll &&
           !pthread_cond_timedwait(&gate_changed, &gate_lock, &deadline)) {}
}

/* In whole pages, since that is how a large allocation is charged. */
uint64_t view_free(void) {
    uint64_t most = account.others < account.limit ? account.limit - account.others : 0;
    if (account.reach < most) most = account.reach;
    uint64_t used = account_used();
    return used < most ? (most - used) / PAGE * PAGE : 0;
}

/* A program that asks in a tight loop must not keep the broker busy. */
static bool may_poll(void) {
    static uint64_t paid_until;
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    uint64_t now = (uint64_t)time.tv_sec * 1000 * MS + (uint64_t)time.tv_nsec;
    if (paid_until < now) paid_until = now;
    if (paid_until - now > POLL_BURST_NS) return false;
    paid_until += POLL_INTERVAL_NS;
    return true;
}

static void show_claim(size_t *free_bytes, size_t *total) {
    pthread_mutex_lock(&gate_lock);
    if (free_bytes && (account.shared || may_poll())) view_refresh();
    if (free_bytes) *free_bytes = view_free();
    if (total) *total = account.limit;
    pthread_mutex_unlock(&gate_lock);
}

static bool shows_the_claim(void) { return enforcing && !unbound && !several; }

static CUresult ask_for_memory(size_t *free_bytes, size_t *total) {
    const uint64_t arguments[QUESTION_ARGUMENTS] = {(uintptr_t)free_bytes, (uintptr_t)total};
    ENTER_OR_ANSWER(answer_from_memory(ID_cuMemGetInfo_v2, arguments));
    CUresult result = REAL(cuMemGetInfo_v2, size_t *, size_t *)(free_bytes, total);
    caches_settle();
    return leave(QUERY, result);
}

API cuMemGetInfo_v2(size_t *free_bytes, size_t *total) {
    TRY(ask_for_memory(free_bytes, total));
    if (shows_the_claim()) show_claim(free_bytes, total);
    return CUDA_SUCCESS;
}

static CUresult ask_for_total(size_t *total, CUdevice device) {
    const uint64_t arguments[QUESTION_ARGUMENTS] = {(uintptr_t)total, (uint64_t)device};
    ENTER_OR_ANSWER(answer_from_memory(ID_cuDeviceTotalMem_v2, arguments));
    return leave(QUERY, REAL(cuDeviceTotalMem_v2, size_t *, CUdevice)(total, device));
}

API cuDeviceTotalMem_v2(size_t *total, CUdevice device) {
    TRY(ask_for_total(total, device));
    if (shows_the_claim()) show_claim(NULL, total);
    return CUDA_SUCCESS;
}
