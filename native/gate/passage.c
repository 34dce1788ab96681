/* The slow path into a call: a thread's first call, its first work after a rest, a closed gate. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "gate.h"

__thread struct thread *self __attribute__((tls_model("initial-exec")));
_Atomic unsigned signals;

static struct thread *threads; /* records are reused, never freed */
static pthread_key_t at_thread_exit;

void say(const char *format, ...) {
    char line[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    dprintf(STDERR_FILENO, "gpufrac: %s\n", line);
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
    struct thread *thread = threads;
    while (thread && thread->taken) thread = thread->next;
    if (!thread) {
        if (!(thread = aligned_alloc(_Alignof(struct thread), sizeof *thread))) abort();
        *thread = (struct thread){.next = threads};
        threads = thread;
    }
    thread->taken = true;
    thread->context = NULL;
    pthread_setspecific(at_thread_exit, self = thread);
}

CUresult enter_slowly(uint32_t weight) {
    if (!driver_load()) return CUDA_ERROR_NO_DEVICE;
    pthread_mutex_lock(&gate_lock);
    if (!self) enrol();
    /* A call made from inside another must go on, or the outer one could never finish. */
    bool nested = self->inside;
    mark(self, weight);
    if (signals & CLOSED) link_report_soon();
    while (!nested && signals & (CLOSED | HELD) && !(signals & LOST))
        pthread_cond_wait(&gate_changed, &gate_lock);
    if (weight == WORK) signals &= ~(unsigned)RESTING;
    bool lost = signals & LOST;
    pthread_mutex_unlock(&gate_lock);
    return lost ? leave(weight, CUDA_ERROR_DEVICE_UNAVAILABLE) : CUDA_SUCCESS;
}

uint32_t calls_inside(void) {
    uint32_t inside = 0;
    for (struct thread *thread = threads; thread; thread = thread->next) inside |= thread->inside;
    return inside;
}

void forget_other_threads(void) {
    for (struct thread *thread = threads; thread; thread = thread->next) {
        if (thread == self) continue;
        thread->inside = 0;
        thread->taken = false;
    }
}
