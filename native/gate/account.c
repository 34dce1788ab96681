/* This process's grant. Within it nobody is asked; past it, one thread at a time asks the broker.
 *
 * `used` rises before the driver allocates and falls after it has freed, so it is never too low. */
#include <time.h>

#include "gate.h"

enum { POLL_PATIENCE_NS = 500 * 1000 * 1000 };

pthread_mutex_t gate_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t gate_changed = PTHREAD_COND_INITIALIZER;
struct account account;
_Atomic bool enforcing;

static bool asking;

static bool take(uint64_t size) {
    if (account.used + size > account.grant) return false;
    account.used += size;
    if (account.used > account.peak) account.peak = account.used;
    return true;
}

void account_answer(CUresult answer) {
    account.ask.answer = answer;
    account.ask.pending = false;
    pthread_cond_broadcast(&gate_changed);
}

/* The room is taken here, not by the thread that asked, so no trim can come between the two. */
void account_settle(void) {
    struct ask *ask = &account.ask;
    if (ask->pending && signals & LOST) account_answer(CUDA_ERROR_DEVICE_UNAVAILABLE);
    if (ask->pending && (ask->pin ? account.pinned : take(ask->size))) account_answer(CUDA_SUCCESS);
    if (account.closing && !account.captures) signals |= CLOSED;
}

static CUresult ask_broker(uint64_t size, bool pin) {
    while (asking) pthread_cond_wait(&gate_changed, &gate_lock);
    asking = true;
    account.ask = (struct ask){.id = account.ask.id + 1, .size = size, .pin = pin, .pending = true};
    account_settle();
    link_report_soon();
    while (account.ask.pending) pthread_cond_wait(&gate_changed, &gate_lock);
    asking = false;
    pthread_cond_broadcast(&gate_changed);
    return account.ask.answer;
}

CUresult account_reserve(uint64_t size) {
    pthread_mutex_lock(&gate_lock);
    CUresult result = CUDA_SUCCESS;
    if (size > account.limit || account.used + size > account.limit) result = CUDA_ERROR_OUT_OF_MEMORY;
    else if (!take(size)) result = ask_broker(size, false);
    pthread_mutex_unlock(&gate_lock);
    return result;
}

void account_credit(uint64_t size) {
    pthread_mutex_lock(&gate_lock);
    account.used -= size;
    if (account.ask.pending) {
        account_settle();
        link_report_soon();
    }
    pthread_mutex_unlock(&gate_lock);
}

CUresult account_pin(void) {
    if (!enforcing) return CUDA_SUCCESS;
    pthread_mutex_lock(&gate_lock);
    CUresult result = account.pinned ? CUDA_SUCCESS : ask_broker(0, true);
    pthread_mutex_unlock(&gate_lock);
    return result;
}

/* Have the broker bring `others` up to date. If it is slow or away, the last figure will do. */
static void poll_siblings(void) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_nsec += POLL_PATIENCE_NS;
    deadline.tv_sec += deadline.tv_nsec / 1000000000;
    deadline.tv_nsec %= 1000000000;
    uint64_t poll = ++account.polls;
    link_report_soon();
    while (linked && account.polls_answered < poll &&
           !pthread_cond_timedwait(&gate_changed, &gate_lock, &deadline)) {}
}

void account_view(size_t *free_bytes, size_t *total) {
    pthread_mutex_lock(&gate_lock);
    if (free_bytes && account.shared) poll_siblings();
    uint64_t charge = account.used + account.others;
    if (total) *total = account.limit;
    if (free_bytes) *free_bytes = charge < account.limit ? account.limit - charge : 0;
    pthread_mutex_unlock(&gate_lock);
}

/* The gate does not close while a stream is being captured. */
void capture_begin(void) {
    pthread_mutex_lock(&gate_lock);
    while (signals & CLOSED && !(signals & LOST)) pthread_cond_wait(&gate_changed, &gate_lock);
    account.captures++;
    pthread_mutex_unlock(&gate_lock);
}

void capture_end(void) {
    pthread_mutex_lock(&gate_lock);
    if (account.captures) account.captures--;
    account_settle();
    if (account.closing) link_report_soon();
    pthread_mutex_unlock(&gate_lock);
}
