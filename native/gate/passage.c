/* The slow path into a call: a thread's first call, its first work after a rest, a closed gate,
 * a launch that needs a turn. */
#include <signal.h>
#include <stdlib.h>

#include "gate.h"

__thread struct thread *self __attribute__((tls_model("initial-exec")));
struct thread *threads;
_Alignas(64) _Atomic unsigned signals;
_Alignas(64) pthread_mutex_t gate_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t gate_changed = PTHREAD_COND_INITIALIZER;

static pthread_key_t at_thread_exit;

bool create_thread(pthread_t *thread, void *(*run)(void *), void *argument) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before); /* signals are for the program's own threads */
    bool created = !pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return created;
}

bool start_thread(void *(*run)(void *)) {
    pthread_t thread;
    return create_thread(&thread, run, NULL) && !pthread_detach(thread);
}

struct timespec time_of_day_in(uint64_t ns) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    ns += (uint64_t)now.tv_nsec;
    return (struct timespec){now.tv_sec + (time_t)(ns / (1000 * MS)), (long)(ns % (1000 * MS))};
}

static void retire(void *record) {
    struct thread *thread = record;
    pthread_mutex_lock(&gate_lock);
    thread->inside = 0;
    thread->taken = false;
    pthread_mutex_unlock(&gate_lock);
    self = NULL;
}

static void enrol(void) {
    if (!threads) pthread_key_create(&at_thread_exit, retire);
    if ((self = pthread_getspecific(at_thread_exit))) return;
    struct thread *thread = threads;
    while (thread && thread->taken) thread = thread->next;
    if (!thread) {
        if (!(thread = aligned_alloc(_Alignof(struct thread), sizeof *thread))) abort();
        *thread = (struct thread){.next = threads};
        threads = thread;
    }
    thread->taken = true;
    thread->binding = (struct binding){0};
    pthread_setspecific(at_thread_exit, self = thread);
}

static bool may_pass(bool launch) {
    if (signals & LOST) return true;
    return !(signals & (CLOSED | HELD)) && (!launch || !(signals & PACED) || (self->paced = turn_admit()));
}

/* False if an interrupt has ended the wait. */
static bool wait_to_pass(unsigned heeded) {
    bool waited_for_turn = false, passes;
    for (unsigned seen = interrupts; !(passes = may_pass(heeded & PACED));) {
        if (!waited_for_turn && !(signals & (CLOSED | HELD))) {
            if (!turn.waiters++ && turn.state == NO_TURN) link_report_soon();
            waited_for_turn = true;
        }
        pthread_cond_wait(&gate_changed, &gate_lock);
        if (heeded & INTERRUPTIBLE && interrupt_ends_wait(&seen)) break;
    }
    turn.waiters -= waited_for_turn;
    return passes;
}

/* A question waits without being counted as inside, since that is what wakes a parked process. */
static bool wait_to_answer(void) {
    while (!(signals & LOST) && (signals & CLOSED ? closure.gathering : signals & HELD))
        pthread_cond_wait(&gate_changed, &gate_lock);
    return (signals & (CLOSED | LOST)) == CLOSED;
}

void answering_end(void) {
    if (self->binding.behind) self = NULL;
    pthread_mutex_unlock(&gate_lock);
}

CUresult enter_slowly(uint32_t weight, unsigned heeded) {
    if (self && (signals & heeded) == RESTING) {
        mark(self, weight);
        signals &= ~(unsigned)RESTING;
        return CUDA_SUCCESS;
    }
    if (!driver_load()) return CUDA_ERROR_NO_DEVICE;
    pthread_mutex_lock(&gate_lock);
    if (!self) enrol();
    /* A call made from inside another must go on, or the outer one could never finish. */
    bool nested = self->inside;
    if (heeded & A_QUESTION && !nested && wait_to_answer()) return IS_PARKED;
    mark(self, weight);
    if (signals & CLOSED) link_report_soon();
    if (!nested && !wait_to_pass(heeded)) {
        mark(self, -weight);
        CUresult result = interrupted();
        answering_end();
        return result;
    }
    if (weight == WORK) signals &= ~(unsigned)RESTING;
    bool lost = signals & LOST;
    pthread_mutex_unlock(&gate_lock);
    if (self->binding.behind && !lost) binding_catch_up();
    return lost ? leave(weight, CUDA_ERROR_DEVICE_UNAVAILABLE) : CUDA_SUCCESS;
}

uint32_t calls_inside(void) {
    uint32_t inside = 0;
    for (struct thread *thread = threads; thread; thread = thread->next) inside |= thread->inside;
    return inside;
}

void forget_other_threads(void) {
    struct thread *own = pthread_getspecific(at_thread_exit);
    for (struct thread *thread = threads; thread; thread = thread->next) {
        if (thread == own) continue;
        thread->inside = 0;
        thread->taken = false;
    }
}
