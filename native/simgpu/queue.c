/* Work runs after its call has returned: a thread for each card takes this process's operations in
 * order, and books their time on the one timeline that all processes share. */
#include <stdlib.h>

#include "driver.h"

enum { QUEUE_LENGTH = 1024 }; /* a launch blocks when this many are pending, as on hardware */
#define LAUNCH_NS 5000
#define SWITCH_NS (1 * MS)
#define SLICE_NS (10 * MS)

static struct queue {
    struct operation *ring;
    uint64_t submitted, done, ended;
    pthread_cond_t filled;
} queues[MAX_DEVICES];

static void record_busy(int card, uint64_t end, uint64_t ns) {
    uint64_t period = end / PERIOD_NS;
    __auto_type busy = &own_slot->on[card].busy[period % PERIODS];
    if (busy->period != period) {
        busy->ns = 0;
        busy->period = period;
    }
    busy->ns += ns;
    own_slot->on[card].busy_in_all += ns;
}

/* Book one slice, as early as `ready` so that this thread's own delays leave no gaps on the card. */
static uint64_t book(int card, uint64_t ready, uint64_t ns) {
    __auto_type timeline = &node->timeline[card][own_slot->part.start];
    int last = atomic_exchange(&timeline->last_life, own_slot->life);
    if (last && last != own_slot->life) ns += SWITCH_NS;
    uint64_t free_at = timeline->free_at, end;
    do end = (free_at > ready ? free_at : ready) + ns;
    while (!atomic_compare_exchange_weak(&timeline->free_at, &free_at, end));
    return end;
}

static void execute(int card, const struct operation *op) {
    struct queue *queue = &queues[card];
    if (queue->ended < op->submitted) queue->ended = op->submitted;
    for (uint64_t left = op->ns, slice; left; left -= slice) {
        slice = left < SLICE_NS ? left : SLICE_NS;
        queue->ended = book(card, queue->ended, slice);
        sleep_until(queue->ended);
        record_busy(card, now_ns(), slice);
    }
    if (op->effect && !op->ctx->fault) op->effect(op);
}

static void *run_queue(void *argument) {
    struct queue *queue = argument;
    pthread_mutex_lock(&driver_lock);
    for (;;) {
        while (queue->done == queue->submitted) pthread_cond_wait(&queue->filled, &driver_lock);
        pthread_mutex_unlock(&driver_lock);
        execute((int)(queue - queues), &queue->ring[queue->done % QUEUE_LENGTH]);
        pthread_mutex_lock(&driver_lock);
        queue->done++;
        pthread_cond_broadcast(&driver_changed);
    }
    return NULL;
}

uint64_t queue_submit(struct operation op) {
    struct queue *queue = &queues[op.ctx->card];
    if (!queue->ring) {
        pthread_cond_init(&queue->filled, NULL);
        queue->ring = calloc(QUEUE_LENGTH, sizeof *queue->ring);
        if (!queue->ring || !start_thread(run_queue, queue)) abort();
    }
    while (queue->submitted - queue->done == QUEUE_LENGTH)
        pthread_cond_wait(&driver_changed, &driver_lock);
    op.submitted = now_ns();
    if (op.to || op.ns) op.ns += LAUNCH_NS;
    queue->ring[queue->submitted % QUEUE_LENGTH] = op;
    pthread_cond_signal(&queue->filled);
    return ++queue->submitted;
}

bool queue_reached(int card, uint64_t ticket) { return queues[card].done >= ticket; }

void queue_wait(int card, uint64_t ticket) {
    while (!queue_reached(card, ticket)) pthread_cond_wait(&driver_changed, &driver_lock);
}

uint64_t queue_last(int card) { return queues[card].submitted; }

void queue_drain(int card) { queue_wait(card, queue_last(card)); }

void queues_drain(void) {
    while (!queues_empty()) pthread_cond_wait(&driver_changed, &driver_lock);
}

bool queues_empty(void) {
    for (int card = 0; card < card_count; card++)
        if (!queue_reached(card, queues[card].submitted)) return false;
    return true;
}
