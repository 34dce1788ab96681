/* The driver's life in one process: cuInit, fork, the way into every call, and handles. */
#include <search.h>
#include <signal.h>
#include <stdlib.h>

#include "driver.h"

pthread_mutex_t driver_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t driver_changed = PTHREAD_COND_INITIALIZER;
struct slot *own_slot;
unsigned calls_in_flight;
bool calls_blocked;

static bool forked;
static void *handles;

bool lost_a_card(void) {
    for (int card = 0; card < card_count; card++)
        if (footprint[card] && fell_off_the_bus(card)) return true;
    return false;
}

CUresult call_begin(bool needs_init) {
    pthread_mutex_lock(&driver_lock);
    /* NVIDIA says that "further CUDA API calls" block, so every one does, and silently. */
    while (calls_blocked) pthread_cond_wait(&driver_changed, &driver_lock);
    calls_in_flight++;
    if (!needs_init) return CUDA_SUCCESS;
    REQUIRE(own_slot, NOT_INITIALIZED);
    REQUIRE(own_slot->state != CU_PROCESS_STATE_FAILED, UNKNOWN);
    REQUIRE(!faults_possible || !lost_a_card(), UNKNOWN);
    return CUDA_SUCCESS;
}

void call_end(const CUresult *unused) {
    (void)unused;
    if (--calls_in_flight == 0 && calls_blocked) pthread_cond_broadcast(&driver_changed);
    pthread_mutex_unlock(&driver_lock);
}

bool start_thread(void *(*run)(void *), void *argument) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    bool started = pthread_create(&thread, NULL, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started) pthread_detach(thread);
    return started;
}

/* CUDA cannot be used in a child that was forked after cuInit. */
static void in_forked_child(void) {
    pthread_mutex_init(&driver_lock, NULL);
    own_slot = NULL;
    calls_blocked = false;
    forked = true;
}

API cuInit(unsigned flags) {
    ENTER_IF(false);
    REQUIRE(flags == 0, INVALID_VALUE);
    REQUIRE(!forked, NOT_INITIALIZED);
    if (own_slot) return CUDA_SUCCESS;
    TRY(find_visible_cards());
    struct slot *slot = node_join();
    REQUIRE(slot, OPERATING_SYSTEM);
    TRY(enter_mig_device(slot));
    own_slot = slot;
    REQUIRE(start_thread(serve_checkpoints, NULL), OPERATING_SYSTEM);
    pthread_atfork(NULL, NULL, in_forked_child);
    return CUDA_SUCCESS;
}

static int by_address(const void *a, const void *b) { return (a > b) - (a < b); }

void *object_new(enum kind kind, size_t size, void *owner) {
    struct object *object = calloc(1, size);
    if (!object || !tsearch(object, &handles, by_address)) abort();
    static uint64_t made;
    object->kind = kind;
    object->number = ++made;
    object->owner = owner;
    if (owner) {
        object->link = &object->owner->children;
        object->next = *object->link;
        if (object->next) object->next->link = &object->next;
        *object->link = object;
    }
    return object;
}

bool object_is(enum kind kind, const void *handle) {
    return tfind(handle, &handles, by_address) && ((const struct object *)handle)->kind == kind;
}

void object_free_children(void *handle) {
    struct object *object = handle;
    while (object->children) object_free(object->children);
}

void object_free(void *handle) {
    struct object *object = handle;
    object_free_children(object);
    if (object->on_free) object->on_free(object);
    if (object->link) *object->link = object->next;
    if (object->next) object->next->link = object->link;
    tdelete(object, &handles, by_address);
    free(object);
}
