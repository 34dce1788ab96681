/* Closing the gate for a park, and opening it again.
 *
 * The gate closes once no stream capture is open, since a park may spoil it, or once the broker
 * insists. A thread of ours then gathers the answers that the process may need while it is parked.
 * Only after that does the gate report that it is closed, and so the driver is never locked while
 * we are calling it. */
#include "gate.h"

struct closure closure;

static void *gather(void *unused) {
    pthread_mutex_lock(&gate_lock);
    for (unsigned done = 0; done != closure.count;) {
        done = closure.count;
        if (!last_observation_begin()) continue;
        pthread_mutex_unlock(&gate_lock);
        answers_gather();
        pthread_mutex_lock(&gate_lock);
        observation_end();
    }
    closure.gathering = false;
    if (!closure.wanted) answers_drop();
    pthread_cond_broadcast(&gate_changed);
    link_report_soon();
    pthread_mutex_unlock(&gate_lock);
    return unused;
}

void gate_close_if_wanted(void) {
    if (!closure.wanted || (captures && !closure.insisted) || signals & CLOSED) return;
    signals |= CLOSED;
    turn_end();
    exit_watch();
    closure.count++;
    if (!closure.gathering) closure.gathering = start_thread(gather);
    link_report_soon();
}

void gate_close(void) {
    closure.wanted = true;
    gate_close_if_wanted();
}

void gate_close_despite_captures(void) {
    if (!closure.wanted || !captures || closure.insisted) return;
    closure.insisted = true;
    say("this process is paused in the middle of a CUDA graph capture, because the owner of the memory "
        "that it borrowed could not wait any longer. The capture may fail. Your data is safe.");
    gate_close_if_wanted();
}

void gate_open(void) {
    closure.wanted = closure.parked = false;
    signals &= ~(unsigned)CLOSED;
    answers_drop();
}

bool wait_until_parked(void) {
    /* A broker that sends no terms is too old to say when the park is over. */
    while (account.has_terms && (signals & (CLOSED | LOST)) == CLOSED && !closure.parked)
        pthread_cond_wait(&gate_changed, &gate_lock);
    return closure.parked && !(signals & LOST);
}
