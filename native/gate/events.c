/* The events that the gate keeps track of, so that using them wakes no parked process. */
#include "gate.h"

_Atomic(CUevent) timing_events[TIMING_EVENTS];

static void keep(CUevent event) {
    static _Atomic unsigned count;
    pthread_rwlock_wrlock(&pools_lock);
    timing_events[count++ % TIMING_EVENTS] = event;
    pthread_rwlock_unlock(&pools_lock);
}

void event_forget(CUevent event) {
    for (int i = 0; enforcing && i < TIMING_EVENTS; i++) {
        if (!timing_events[i] || (event && timing_events[i] != event)) continue;
        pthread_rwlock_wrlock(&pools_lock);
        timing_events[i] = NULL;
        pthread_rwlock_unlock(&pools_lock);
    }
}

/* PyTorch creates an event to free a tensor that is pinned, or was used on several streams. An
 * exiting process may yet be woken, so the events that it gets must be real ones. */
void events_stock(struct context *context) {
    while (context->stocked < STOCKED_EVENTS &&
           !REAL(cuEventCreate, CUevent *, unsigned)(&context->stock[context->stocked], CU_EVENT_DISABLE_TIMING))
        context->stocked++;
}

static CUresult take_from_stock(CUevent *event, unsigned flags) {
    unsigned owner = owner_of(binding_current());
    if (!is_exiting() || !event || flags != CU_EVENT_DISABLE_TIMING || !owner) return NO_ANSWER;
    struct context *context = &contexts[owner - 1];
    if (!context->stocked) return NO_ANSWER;
    *event = context->stock[--context->stocked];
    return CUDA_SUCCESS;
}

API cuEventCreate(CUevent *event, unsigned flags) {
    ENTER_OR_ANSWER(take_from_stock(event, flags));
    CUresult result = WITH_ROOM(REAL(cuEventCreate, CUevent *, unsigned)(event, flags));
    if (!result && enforcing && !(flags & CU_EVENT_DISABLE_TIMING)) keep(*event);
    return leave(QUERY, result);
}
