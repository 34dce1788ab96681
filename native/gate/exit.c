/* A parked process that exits is not brought back only to free its memory.
 *
 * Once it is known to be exiting, calls that free something, or wait for work, succeed at once and
 * do nothing. Any other call still wakes it, so an exit handler that saves a model finds it whole. */
#include <dlfcn.h>
#include <stdlib.h>

#include "gate.h"

/* The driver's own exit handlers pass the gate by, and may block while the process is parked. */
enum { STUCK_AFTER_SECONDS = 10 };

static _Atomic bool exiting;
static _Atomic time_t handlers_began_at;
static int (*python_is_finalizing)(void);

static time_t seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + 1;
}

/* A Jupyter kernel calls this when it is told to shut down, before it deletes its variables. */
EXPORT void gpufrac_exiting(void) { exiting = true; }

static void note_exit(void) {
    exiting = true;
    if (!handlers_began_at) handlers_began_at = seconds_now();
}

void exit_find_python(void) {
    python_is_finalizing = dlsym(RTLD_DEFAULT, "Py_IsFinalizing");
    if (!python_is_finalizing) python_is_finalizing = dlsym(RTLD_DEFAULT, "_Py_IsFinalizing");
    dlerror(); /* leave the program no error of ours to find */
}

/* Exit handlers run last first, so this is repeated at each park, to come before all the others. */
void exit_watch(void) { atexit(note_exit); }

bool exit_is_stuck(void) { return handlers_began_at && seconds_now() - handlers_began_at > STUCK_AFTER_SECONDS; }

bool is_exiting(void) { return exiting || (python_is_finalizing && python_is_finalizing()); }

bool exits_while_parked(void) {
    if (!is_exiting()) return false;
    pthread_mutex_lock(&gate_lock);
    bool parked = wait_until_parked();
    pthread_mutex_unlock(&gate_lock);
    return parked;
}
