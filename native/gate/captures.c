/* Keeps three things apart from a stream capture: a park, the end of a turn, and the driver calls
 * that the gate makes for itself ("observations"), any of which would spoil it. Observations also
 * keep clear of a context's destruction and of the process's exit ("disturbances"). */
#include "gate.h"

#define EXIT_PATIENCE_NS (100 * MS)

_Atomic unsigned captures;

static unsigned observations, disturbances;

bool observation_begin(void) {
    if (captures || disturbances || signals & (CLOSED | LOST)) return false;
    observations++;
    return true;
}

bool last_observation_begin(void) {
    struct timespec deadline = time_of_day_in(EXIT_PATIENCE_NS);
    while (disturbances && !pthread_cond_timedwait(&gate_changed, &gate_lock, &deadline)) {}
    if (captures || disturbances || signals & LOST) return false;
    observations++;
    return true;
}

void observation_end(void) {
    if (!--observations && (captures || disturbances)) pthread_cond_broadcast(&gate_changed);
}

void capture_begin(void) {
    pthread_mutex_lock(&gate_lock);
    while (signals & CLOSED && !(signals & LOST)) pthread_cond_wait(&gate_changed, &gate_lock);
    captures++;
    while (observations) pthread_cond_wait(&gate_changed, &gate_lock);
    pthread_cond_broadcast(&gate_changed); /* launches need no room in the window now */
    pthread_mutex_unlock(&gate_lock);
}

void capture_end(void) {
    pthread_mutex_lock(&gate_lock);
    if (captures) captures--;
    gate_close_if_wanted();
    pthread_mutex_unlock(&gate_lock);
}

void disturbance_begin(void) {
    pthread_mutex_lock(&gate_lock);
    disturbances++;
    while (observations) pthread_cond_wait(&gate_changed, &gate_lock);
    pthread_mutex_unlock(&gate_lock);
}

void disturbance_end(void) {
    pthread_mutex_lock(&gate_lock);
    if (!--disturbances && closure.gathering) pthread_cond_broadcast(&gate_changed);
    pthread_mutex_unlock(&gate_lock);
}

/* With a deadline: exit may be called from a signal handler, or while a call blocks. */
void disturb_for_good(void) {
    struct timespec deadline = time_of_day_in(EXIT_PATIENCE_NS);
    if (pthread_mutex_timedlock(&gate_lock, &deadline)) return;
    disturbances++;
    turn_pace(false); /* or a launch from a later destructor would wait for an observation */
    while (observations && !pthread_cond_timedwait(&gate_changed, &gate_lock, &deadline)) {}
    pthread_mutex_unlock(&gate_lock);
}

void captures_forget(void) { captures = observations = 0; }
