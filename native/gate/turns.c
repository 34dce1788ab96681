/* Launches while the broker hands out turns.
 *
 * A launch waits for a turn, and for room in a window of work in flight: without one, a turn could
 * queue minutes of it. The window is sized from how fast markers are reached, to hold about the
 * depth that the broker names. A thread of ours, the pacer, watches the markers, and ends the turn
 * when the work has drained and either the broker wants the turn back or the process has gone quiet. */
#include <stdlib.h>

#include "gate.h"

enum { WIDEST = 64, WHOLE = 1000000, MOST_TIMED_LAUNCHES = 16 };
#define OWN_TURN_NS (100 * MS) /* times the limit */
#define OWN_DEPTH_NS (5 * MS)
#define LONG_LAUNCH_NS (25 * MS) /* between launches this long, a gap on the card costs too little to fill */
#define SHORTEST_GRACE_NS (2 * MS)
#define LONGEST_GRACE_NS (10 * MS)
#define FORGET_AFTER_NS (1000 * MS)
/* Work may wait for a launch that we hold back. So what has made no progress for this long counts
 * as drained, and is left to the driver's own time slices. */
#define STUCK_NS (5000 * MS)

struct turn turn;

/* Counts of launches, each at most the one before: let in, returned, behind a marker, run. */
static uint64_t admitted, submitted, marked, drained;
static uint64_t window = 2, depth_ns, launch_ns, began_at, progress_at;
static uint64_t long_in_a_row; /* how many of the latest launches were long */
static uint64_t in_flight_ns;  /* for how much of this turn there has been work on the card */
static bool came_back_soon;    /* after its last turn, as a loop does */
static uint64_t marker_counts[MARKERS], oldest, newest;
static bool recording, pacer_started;
static pthread_cond_t pacer_wake;
/* With no broker, a process that has a compute limit hands itself turns, and rests in between. */
static bool alone;
static uint64_t own_ppm = WHOLE, rests_until;

static uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 * MS + (uint64_t)now.tv_nsec;
}

static uint64_t clamp(uint64_t value, uint64_t low, uint64_t high) {
    return value < low ? low : value > high ? high : value;
}

/* XLA's autotuner times a kernel like this: it launches a kernel of one thread that spins, records
 * an event, launches the work to be timed, records another event, and only then lets the first
 * kernel end. If we held that work back, each timing would stall until the first kernel gave up.
 * So the launches between two such events need no room in the window, and a turn does not end
 * among them. `blocker` numbers the latest launch of one thread, and `timed_until` the last launch
 * that may pass in this way. */
static uint64_t blocker, timed_until;

void turn_saw_one_thread(void) {
    pthread_mutex_lock(&gate_lock);
    if (drained >= timed_until) blocker = admitted;
    pthread_mutex_unlock(&gate_lock);
}

void turn_saw_event(void) {
    pthread_mutex_lock(&gate_lock);
    if (admitted < timed_until) timed_until = admitted;
    else if (blocker == admitted && drained < blocker) timed_until = admitted + MOST_TIMED_LAUNCHES;
    pthread_mutex_unlock(&gate_lock);
}

static bool has_room(void) {
    if (captures) return true; /* a capture can be neither observed nor interrupted */
    if (admitted < timed_until) return true;
    return turn.state == HOLDING && admitted - drained < window;
}

static void note_return(void) {
    uint64_t pause = now_ns() - progress_at;
    came_back_soon = pause < LONGEST_GRACE_NS;
    if (pause < FORGET_AFTER_NS) return;
    /* The next cell's kernels may be nothing like the last one's. */
    window = 2;
    launch_ns = long_in_a_row = 0;
}

bool turn_admit(void) {
    if (turn.state == NO_TURN) {
        if (!turn.waiters) note_return();
        if (alone) pthread_cond_signal(&pacer_wake);
        return false;
    }
    if (!has_room()) return false;
    if (admitted++ == drained) {
        progress_at = now_ns();
        pthread_cond_signal(&pacer_wake);
    }
    return true;
}

static void record(void) {
    if (recording || newest - oldest == MARKERS || !observation_begin()) return;
    recording = true;
    uint64_t count = submitted, marker = newest % MARKERS;
    pthread_mutex_unlock(&gate_lock);
    marker_record((unsigned)marker);
    pthread_mutex_lock(&gate_lock);
    marker_counts[marker] = count;
    if (count > marked) marked = count;
    newest++;
    recording = false;
    observation_end();
}

/* Two markers to a window, so that one half can be refilled while the other runs. */
void turn_launched(void) {
    self->paced = false;
    pthread_mutex_lock(&gate_lock);
    if (++submitted >= marked + (window + 1) / 2 && turn.state != NO_TURN) record();
    pthread_mutex_unlock(&gate_lock);
}

static void resize_window(uint64_t widest) {
    /* One long launch alone may have been waiting for the launch that we held back. */
    uint64_t narrowest = long_in_a_row < 2 ? 2 : 1;
    window = clamp(depth_ns / (launch_ns + 1), narrowest, WIDEST);
    if (window > widest) window = widest;
}

static void count_time(void) {
    uint64_t now = now_ns();
    if (drained < admitted) in_flight_ns += now - progress_at;
    progress_at = now;
}

static void advance(uint64_t count) {
    count_time();
    drained = count;
    if (marked < count) marked = count;
    if (drained >= blocker && timed_until > admitted) timed_until = admitted;
    pthread_cond_broadcast(&gate_changed);
}

static bool oldest_is_reached(void) {
    if (oldest == newest) return false;
    uint64_t marker = oldest % MARKERS, count = marker_counts[marker];
    if (count > drained) {
        if (!observation_begin()) return false;
        pthread_mutex_unlock(&gate_lock);
        bool reached = marker_reached((unsigned)marker);
        pthread_mutex_lock(&gate_lock);
        observation_end();
        if (!reached) return false;
    }
    oldest++;
    if (count <= drained) return true;
    /* Markers that are seen together seem to have taken no time, so the estimate falls slowly. */
    uint64_t each = (now_ns() - progress_at) / (count - drained);
    launch_ns = each > launch_ns - launch_ns / 4 ? each : launch_ns - launch_ns / 4;
    long_in_a_row = each < LONG_LAUNCH_NS ? 0 : long_in_a_row + 1;
    resize_window(2 * window);
    advance(count);
    return true;
}

void turn_end(void) {
    if (turn.state == NO_TURN) return;
    if (drained < admitted) advance(admitted);
    turn = (struct turn){NO_TURN, turn.waiters, turn.ended + !alone, in_flight_ns};
    if (alone) rests_until = began_at + turn.worked_ns / own_ppm * WHOLE;
    link_report_soon();
}

/* How long a quiet process keeps its turn. The gap between two steps of a loop must not cost the
 * turn, nor a finished burst keep it. A loop may be quiet for as long as it has worked. */
static uint64_t grace_ns(void) {
    uint64_t held = progress_at - began_at, quiet = held - in_flight_ns;
    uint64_t grace = came_back_soon && in_flight_ns > quiet ? in_flight_ns - quiet : held / 20;
    return clamp(grace, SHORTEST_GRACE_NS, LONGEST_GRACE_NS);
}

static uint64_t between_looks_ns(void) {
    /* The card is idle from when a yielding turn drains until we see that it has. */
    return clamp(launch_ns * window / 16, MS / 20, turn.state == YIELDING ? MS / 10 : MS / 2);
}

/* Returns how long the pacer may sleep; 0 is until it is woken. */
static uint64_t pace(void) {
    while (oldest_is_reached()) {}
    if (alone && turn.state == NO_TURN && turn.waiters && !(signals & CLOSED)) {
        uint64_t now = now_ns();
        if (now < rests_until) return rests_until - now;
        turn_begin(OWN_DEPTH_NS);
        pthread_cond_broadcast(&gate_changed);
    }
    if (turn.state == NO_TURN) return 0;
    if (alone && now_ns() - began_at > OWN_DEPTH_NS + OWN_TURN_NS / WHOLE * own_ppm) turn.state = YIELDING;
    if (oldest == newest && submitted > marked) record();
    uint64_t now = now_ns();
    if (captures) {
        count_time();
        return MS;
    }
    if (drained < admitted) {
        if (now - progress_at < STUCK_NS) return between_looks_ns();
        window = clamp(2 * window, 1, WIDEST);
        advance(admitted);
        return MS;
    }
    if (turn.state == HOLDING) {
        uint64_t grace = grace_ns();
        if (turn.waiters && !(signals & HELD)) return MS;
        if (now - progress_at < grace) return progress_at + grace - now;
    }
    turn_end();
    return alone; /* to look at once for the next turn of its own */
}

static void *run_pacer(void *unused) {
    pthread_mutex_lock(&gate_lock);
    for (;;) {
        uint64_t nap = pace(), until = now_ns() + nap;
        if (!nap) pthread_cond_wait(&pacer_wake, &gate_lock);
        else pthread_cond_timedwait(&pacer_wake, &gate_lock,
                                    &(struct timespec){(time_t)(until / (1000 * MS)), (long)(until % (1000 * MS))});
    }
    return unused;
}

static bool start_pacer(void) {
    pthread_condattr_t steady;
    pthread_condattr_init(&steady);
    pthread_condattr_setclock(&steady, CLOCK_MONOTONIC);
    pthread_cond_init(&pacer_wake, &steady);
    return start_thread(run_pacer);
}

void turn_limit(uint64_t ppm) { own_ppm = clamp(ppm, 1, WHOLE); }

void turn_alone(void) {
    if (alone) return;
    if (own_ppm == WHOLE || !(signals & PACED)) turn_pace(false);
    alone = signals & PACED;
    turn.ended = 0;
    if (alone) pthread_cond_signal(&pacer_wake);
}

void turn_pace(bool on) {
    if (alone) turn_end();
    alone = false;
    if (!on) {
        turn_end();
        signals &= ~(unsigned)PACED;
        pthread_cond_broadcast(&gate_changed);
    } else if (!(signals & PACED) && (pacer_started || (pacer_started = start_pacer()))) {
        signals |= PACED;
        /* Whatever was launched before counts as one launch, for the first turn to drain. */
        admitted++;
        submitted++;
    }
}

void turn_begin(uint64_t depth) {
    static bool told_of_exit;
    /* Handlers run last first, and by now the driver has registered its own. */
    if (!told_of_exit) told_of_exit = !atexit(disturb_for_good);
    depth_ns = depth;
    resize_window(window);
    turn.state = HOLDING;
    began_at = progress_at = now_ns();
    in_flight_ns = 0;
    if (signals & CLOSED || !(signals & PACED)) turn_end();
    else pthread_cond_signal(&pacer_wake);
}

void turn_yield(void) {
    if (turn.state != HOLDING) return;
    turn.state = YIELDING;
    pthread_cond_signal(&pacer_wake);
}
