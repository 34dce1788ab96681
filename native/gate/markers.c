/* A marker is an event in each context that follows all the work submitted there so far, on any
 * stream. It tells when that work has drained, with no synchronisation and no timing by the card. */
#include "gate.h"

static bool push(CUcontext context) { return context && !REAL(cuCtxPushCurrent_v2, CUcontext)(context); }
static void pop(void) { REAL(cuCtxPopCurrent_v2, CUcontext *)(&(CUcontext){0}); }

void marker_record(unsigned marker) {
    for (struct context *context = contexts; context < contexts + context_count; context++) {
        CUcontext handle = context->handle;
        CUevent *event = &context->markers[marker];
        if (!push(handle)) continue;
        if (!*event && REAL(cuEventCreate, CUevent *, unsigned)(event, CU_EVENT_DISABLE_TIMING)) *event = NULL;
        if (*event) REAL(cuCtxRecordEvent, CUcontext, CUevent)(handle, *event);
        pop();
    }
}

/* A context that has failed runs nothing more, so any error counts as reached. */
bool marker_reached(unsigned marker) {
    bool reached = true;
    for (struct context *context = contexts; reached && context < contexts + context_count; context++) {
        if (!context->markers[marker] || !push(context->handle)) continue;
        reached = REAL(cuEventQuery, CUevent)(context->markers[marker]) != CUDA_ERROR_NOT_READY;
        pop();
    }
    return reached;
}
