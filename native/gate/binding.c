/* Each thread's stack of contexts, and its capture mode.
 *
 * The gate keeps a copy of both. While the process is parked it changes only the copy, so that a
 * thread which binds a context just to ask a question wakes nothing. The driver is brought up to
 * date when that thread next makes a real call. */
#include "gate.h"

static struct binding *known_binding(void) { return self->binding.depth == UNKNOWN_DEPTH ? NULL : &self->binding; }

CUcontext binding_current(void) {
    const struct binding *binding = &self->binding;
    return binding->depth > 0 ? binding->stack[binding->depth - 1] : NULL;
}

static void pop(struct binding *binding) {
    if (binding->depth > 0) binding->depth--;
    if (binding->agreed > binding->depth) binding->agreed = binding->depth;
}

static void push(struct binding *binding, CUcontext context) {
    if (binding->depth == BINDING_DEPTH) binding->depth = UNKNOWN_DEPTH;
    else binding->stack[binding->depth++] = context;
}

void binding_follow(bool pops, CUcontext pushes) {
    struct binding *binding = known_binding();
    if (!binding) return;
    if (pops) pop(binding);
    if (pushes) push(binding, pushes);
    binding->agreed = binding->depth_in_driver = binding->depth;
}

static CUresult change_the_copy(bool pops, CUcontext pushes) {
    struct binding *binding = known_binding();
    if (!binding || (pushes && !owner_of(pushes)) || (!pops && binding->depth == BINDING_DEPTH)) return NO_ANSWER;
    if (pops) pop(binding);
    if (pushes) push(binding, pushes);
    binding->behind = true;
    return CUDA_SUCCESS;
}

void binding_catch_up(void) {
    struct binding *binding = &self->binding;
    CUcontext popped;
    for (int depth = binding->depth_in_driver; depth > binding->agreed; depth--)
        REAL(cuCtxPopCurrent_v2, CUcontext *)(&popped);
    for (int depth = binding->agreed; depth < binding->depth; depth++)
        if (owner_of(binding->stack[depth])) REAL(cuCtxPushCurrent_v2, CUcontext)(binding->stack[depth]);
    CUstreamCaptureMode mode = binding->capture_mode;
    REAL(cuThreadExchangeStreamCaptureMode, CUstreamCaptureMode *)(&mode);
    binding->agreed = binding->depth_in_driver = binding->depth;
    binding->behind = false;
}

static CUresult tell_current(CUcontext *context) {
    if (!context || !known_binding()) return NO_ANSWER;
    *context = binding_current();
    return CUDA_SUCCESS;
}

API cuCtxGetCurrent(CUcontext *context) {
    ENTER_OR_ANSWER(tell_current(context));
    CUresult result = REAL(cuCtxGetCurrent, CUcontext *)(context);
    /* NVIDIA's runtime can change the context through private tables, which pass the gate by. */
    if (!result && UNLIKELY(*context != binding_current())) binding_follow(true, *context);
    return leave(QUERY, result);
}

API cuCtxSetCurrent(CUcontext context) {
    ENTER_OR_ANSWER(change_the_copy(true, context));
    CUresult result = REAL(cuCtxSetCurrent, CUcontext)(context);
    if (!result) binding_follow(true, context);
    return leave(QUERY, result);
}

static CUresult push_with(int id, CUcontext context) {
    ENTER_OR_ANSWER(context ? change_the_copy(false, context) : NO_ANSWER);
    CUresult result = ((CUresult(*)(CUcontext))real[id])(context);
    if (!result) binding_follow(false, context);
    return leave(QUERY, result);
}

API cuCtxPushCurrent(CUcontext context) { return push_with(ID_cuCtxPushCurrent, context); }
API cuCtxPushCurrent_v2(CUcontext context) { return push_with(ID_cuCtxPushCurrent_v2, context); }

static CUresult pop_the_copy(CUcontext *popped) {
    if (!known_binding()) return NO_ANSWER;
    if (!binding_current()) return CUDA_ERROR_INVALID_CONTEXT;
    if (popped) *popped = binding_current();
    return change_the_copy(true, NULL);
}

static CUresult pop_with(int id, CUcontext *popped) {
    ENTER_OR_ANSWER(pop_the_copy(popped));
    CUresult result = ((CUresult(*)(CUcontext *))real[id])(popped);
    if (!result) binding_follow(true, NULL);
    return leave(QUERY, result);
}

API cuCtxPopCurrent(CUcontext *popped) { return pop_with(ID_cuCtxPopCurrent, popped); }
API cuCtxPopCurrent_v2(CUcontext *popped) { return pop_with(ID_cuCtxPopCurrent_v2, popped); }

static CUresult exchange_in_the_copy(CUstreamCaptureMode *mode) {
    struct binding *binding = known_binding();
    if (!binding || !mode || *mode > CU_STREAM_CAPTURE_MODE_RELAXED) return NO_ANSWER;
    CUstreamCaptureMode before = binding->capture_mode;
    binding->capture_mode = *mode;
    binding->behind = true;
    *mode = before;
    return CUDA_SUCCESS;
}

API cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    ENTER_OR_ANSWER(exchange_in_the_copy(mode));
    CUstreamCaptureMode wanted = mode ? *mode : CU_STREAM_CAPTURE_MODE_GLOBAL;
    CUresult result = REAL(cuThreadExchangeStreamCaptureMode, CUstreamCaptureMode *)(mode);
    if (!result) self->binding.capture_mode = wanted;
    return leave(QUERY, result);
}
