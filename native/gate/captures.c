/* Keeps three things apart from a stream capture: a park, the end of a turn, and the driver calls
 * that the gate makes for itself ("observations"), any of which would spoil it. Observations also
 * keep clear of a context's destruction and of the process's exit ("disturbances"). */
#include <stdlib.h>

#include "gate.h"

#define EXIT_PATIENCE_NS (100 * MS)

_Atomic unsigned captures;

static unsigned observations, disturbances;

/* A capture also ends when its stream or its context is destroyed. */
static struct capture {
    CUstream stream;
    unsigned owner;
    struct capture *next;
} *open_captures;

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

void capture_begin(CUstream stream) {
    struct capture *capture = malloc(sizeof *capture);
    if (!capture) abort();
    *capture = (struct capture){stream, current_owner(), NULL};
    pthread_mutex_lock(&gate_lock);
    while (signals & CLOSED && !(signals & LOST)) pthread_cond_wait(&gate_changed, &gate_lock);
    capture->next = open_captures;
    open_captures = capture;
    captures++;
    while (observations) pthread_cond_wait(&gate_changed, &gate_lock);
    pthread_cond_broadcast(&gate_changed); /* launches need no room in the window now */
    pthread_mutex_unlock(&gate_lock);
}

static void remove_capture(struct capture **place) {
    struct capture *capture = *place;
    *place = capture->next;
    free(capture);
    if (!--captures) closure.insisted = false;
    gate_close_if_wanted();
}

void capture_end(CUstream stream) {
    if (!captures) return;
    pthread_mutex_lock(&gate_lock);
    struct capture **place = &open_captures;
    while (*place && (*place)->stream != stream) place = &(*place)->next;
    if (*place) remove_capture(place);
    pthread_mutex_unlock(&gate_lock);
}

void captures_end_with_context(unsigned owner) {
    pthread_mutex_lock(&gate_lock);
    for (struct capture **place = &open_captures; *place;) {
        if ((*place)->owner == owner) remove_capture(place);
        else place = &(*place)->next;
    }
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

void captures_forget(void) {
    while (open_captures) remove_capture(&open_captures);
    observations = 0;
}
