/* This process's grant. Within it nobody is asked; past it, one thread at a time asks the broker.
 *
 * What is not in use lies in `spare`, or in the purse of the thread that freed it, so threads that
 * allocate and free write to no memory that they share. Room is taken before the driver allocates
 * and credited after it has freed, so the count is never too low. */
#include "gate.h"

#define BEYOND_ANY_CARD (1ull << 44)

struct account account = {.reach = UINT64_MAX, .most_unasked = UINT64_MAX};
_Atomic bool enforcing, several, unbound;

static _Alignas(64) _Atomic uint64_t spare;
static bool asking;

static bool draw(_Atomic uint64_t *from, uint64_t size) {
    uint64_t there = atomic_load_explicit(from, memory_order_relaxed);
    while (there >= size)
        if (atomic_compare_exchange_weak(from, &there, there - size)) return true;
    return false;
}

/* The purse is used up first, so that what leaves `spare` is no more than was really in use. */
bool account_take(uint64_t size) {
    if (draw(&self->purse, size)) return true;
    uint64_t own = self->purse ? atomic_exchange(&self->purse, 0) : 0;
    if (draw(&spare, size - own)) return true;
    self->purse += own;
    return false;
}

/* `spare` only falls between two of these, so what has left it bounds what was used at any time. */
static void gather(void) {
    uint64_t drawn = account.grant - spare;
    if (drawn > account.peak) account.peak = drawn;
    for (struct thread *thread = threads; thread; thread = thread->next)
        if (thread->purse) spare += atomic_exchange(&thread->purse, 0);
}

uint64_t account_used(void) {
    gather();
    uint64_t used = account.grant - spare;
    if (used > account.peak) account.peak = used;
    return used;
}

void account_raise(uint64_t grant) {
    if (grant <= account.grant) return;
    gather();
    spare += grant - account.grant;
    account.grant = grant;
}

void account_trim(void) {
    gather();
    account.grant -= atomic_exchange(&spare, 0);
}

void account_answer(CUresult answer) {
    account.ask.answer = answer;
    account.ask.pending = false;
    signals &= ~(unsigned)ASKING;
    pthread_cond_broadcast(&gate_changed);
}

static void grant_itself(const struct ask *ask) {
    if (ask->pin) account.pinned = ask->pin;
    account.grant += ask->size;
    account_answer(CUDA_SUCCESS);
}

static uint64_t limit(void) { return unbound ? BEYOND_ANY_CARD : account.limit; }

/* The room is taken here, not by the thread that asked, so no trim can come between the two.
 * A gate that is held for a neighbour's restore grants itself nothing, even for a call that is past it. */
static void answer_if_met(const struct ask *ask) {
    gather();
    if (signals & LOST) account_answer(CUDA_ERROR_DEVICE_UNAVAILABLE);
    else if (unbound && !(signals & HELD)) grant_itself(ask);
    else if (ask->pin ? account.pinned != 0 : draw(&spare, ask->size)) account_answer(CUDA_SUCCESS);
}

void account_settle(void) {
    if (account.ask.pending) answer_if_met(&account.ask);
    /* Above a limit that was lowered, what is freed may not be used again. */
    if (account.grant > limit()) {
        signals |= OVER_LIMIT;
        account_trim();
    }
    if (account.grant <= limit() && signals & OVER_LIMIT) signals &= ~(unsigned)OVER_LIMIT;
}

static CUresult ask_broker(struct ask ask) {
    while (asking) pthread_cond_wait(&gate_changed, &gate_lock);
    asking = true;
    ask.id = account.ask.id + 1;
    ask.pending = true;
    account.ask = ask;
    signals |= ASKING;
    account_settle();
    link_report_soon();
    for (unsigned seen = interrupts; account.ask.pending;) {
        pthread_cond_wait(&gate_changed, &gate_lock);
        if (self->allocating && interrupt_ends_wait(&seen) && account.ask.pending) account_answer(interrupted());
    }
    asking = false;
    pthread_cond_broadcast(&gate_changed);
    return account.ask.answer;
}

CUresult account_reserve(uint64_t size) {
    pthread_mutex_lock(&gate_lock);
    CUresult result = CUDA_SUCCESS;
    if (size > limit() || account_used() + size > limit()) result = CUDA_ERROR_OUT_OF_MEMORY;
    else if (!draw(&spare, size)) result = ask_broker((struct ask){.size = size});
    pthread_mutex_unlock(&gate_lock);
    return result;
}

void account_credit(uint64_t size) {
    self->purse += size;
    if (!UNLIKELY(signals & (ASKING | OVER_LIMIT))) return;
    pthread_mutex_lock(&gate_lock);
    account_settle();
    link_report_soon();
    pthread_mutex_unlock(&gate_lock);
}

static CUresult pin(enum pin reason, bool quiet) {
    if (!enforcing) return CUDA_SUCCESS;
    pthread_mutex_lock(&gate_lock);
    CUresult result = account.pinned ? CUDA_SUCCESS : ask_broker((struct ask){.pin = reason, .quiet = quiet});
    pthread_mutex_unlock(&gate_lock);
    return result;
}

CUresult account_pin(enum pin reason) { return pin(reason, false); }
CUresult account_pin_quietly(enum pin reason) { return pin(reason, true); }
