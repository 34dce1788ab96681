/* Streams and events: marks in the queue of a card. */
#include "driver.h"

static uint64_t default_tickets[MAX_DEVICES];

static bool is_default(CUstream stream) { return (uintptr_t)stream <= (uintptr_t)CU_STREAM_PER_THREAD; }

static uint64_t *ticket_of(CUstream stream, CUcontext ctx) {
    return is_default(stream) ? &default_tickets[ctx->card] : &stream->ticket;
}

CUresult stream_context(CUstream stream, CUcontext *ctx) {
    if (is_default(stream)) return current_context(ctx);
    REQUIRE(object_is(STREAM, stream), INVALID_HANDLE);
    return context_usable(*ctx = stream->ctx);
}

#define ENTER_STREAM \
    ENTER;           \
    CUcontext ctx;   \
    TRY(stream_context(stream, &ctx))

CUresult stream_submit(CUstream stream, struct operation op, bool wait) {
    TRY(stream_context(stream, &op.ctx));
    TRY(stream_not_capturing(stream));
    uint64_t ticket = *ticket_of(stream, op.ctx) = queue_submit(op);
    if (!wait) return CUDA_SUCCESS;
    queue_wait(op.ctx->card, ticket);
    return op.ctx->fault;
}

API cuStreamCreateWithPriority(CUstream *out, unsigned flags, int priority) {
    ENTER_CONTEXT;
    REQUIRE(out && flags <= CU_STREAM_NON_BLOCKING, INVALID_VALUE);
    CUstream stream = *out = object_new(STREAM, sizeof *stream, ctx);
    stream->object.on_free = capture_abandon;
    stream->ctx = ctx;
    stream->flags = flags;
    stream->priority = priority;
    return CUDA_SUCCESS;
}

API cuStreamCreate(CUstream *out, unsigned flags) { return cuStreamCreateWithPriority(out, flags, 0); }

API cuStreamDestroy_v2(CUstream stream) {
    ENTER;
    REQUIRE(object_is(STREAM, stream), INVALID_HANDLE);
    object_free(stream);
    return CUDA_SUCCESS;
}

API cuStreamGetFlags(CUstream stream, unsigned *flags) {
    ENTER_STREAM;
    REQUIRE(flags, INVALID_VALUE);
    *flags = is_default(stream) ? 0 : stream->flags;
    return CUDA_SUCCESS;
}

API cuStreamGetPriority(CUstream stream, int *priority) {
    ENTER_STREAM;
    REQUIRE(priority, INVALID_VALUE);
    *priority = is_default(stream) ? 0 : stream->priority;
    return CUDA_SUCCESS;
}

API cuStreamGetId(CUstream stream, unsigned long long *id) {
    ENTER_STREAM;
    REQUIRE(id, INVALID_VALUE);
    *id = is_default(stream) ? ctx->object.number : stream->object.number;
    return CUDA_SUCCESS;
}

API cuStreamGetDevice(CUstream stream, CUdevice *device) {
    ENTER_STREAM;
    REQUIRE(device, INVALID_VALUE);
    *device = ctx->device;
    return CUDA_SUCCESS;
}

API cuStreamGetCtx_v2(CUstream stream, CUcontext *out, CUgreenCtx *green) {
    ENTER_STREAM;
    if (out) *out = ctx;
    if (green) *green = NULL;
    return CUDA_SUCCESS;
}

API cuStreamGetCtx(CUstream stream, CUcontext *out) { return cuStreamGetCtx_v2(stream, out, NULL); }

API cuStreamQuery(CUstream stream) {
    ENTER_STREAM;
    TRY(stream_not_capturing(stream));
    TRY(unsafe_call());
    return queue_reached(ctx->card, *ticket_of(stream, ctx)) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

API cuStreamSynchronize(CUstream stream) {
    ENTER_STREAM;
    TRY(stream_not_capturing(stream));
    TRY(unsafe_call());
    queue_wait(ctx->card, *ticket_of(stream, ctx));
    pools_synchronised(ctx->card);
    return ctx->fault;
}

static void call_host(const struct operation *op) { ((CUhostFn)(uintptr_t)op->value)((void *)op->from); }

static CUresult submit_host_call(CUstream stream, const struct work *work) {
    struct operation op = {.effect = call_host, .from = work->what, .value = work->arguments[0]};
    return stream_submit(stream, op, false);
}

API cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data) {
    ENTER_STREAM;
    REQUIRE(function, INVALID_VALUE);
    return run_or_capture(stream, (struct work){CU_GRAPH_NODE_TYPE_HOST, submit_host_call, data, {(uintptr_t)function}});
}

#define ENTER_EVENT \
    ENTER;          \
    REQUIRE(object_is(EVENT, event), INVALID_HANDLE)

API cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    ENTER_STREAM;
    REQUIRE(object_is(EVENT, event), INVALID_HANDLE);
    REQUIRE(flags <= 1, INVALID_VALUE);
    if (event->capture || is_capturing(stream)) return capture_wait(stream, event);
    if (event->ctx->card != ctx->card) queue_wait(event->ctx->card, event->ticket);
    else if (*ticket_of(stream, ctx) < event->ticket) *ticket_of(stream, ctx) = event->ticket;
    return CUDA_SUCCESS;
}

API cuEventCreate(CUevent *out, unsigned flags) {
    ENTER_CONTEXT;
    REQUIRE(out && flags < 8, INVALID_VALUE);
    CUevent event = *out = object_new(EVENT, sizeof *event, ctx);
    event->ctx = ctx;
    event->flags = flags;
    return CUDA_SUCCESS;
}

API cuEventDestroy_v2(CUevent event) {
    ENTER_EVENT;
    object_free(event);
    return CUDA_SUCCESS;
}

static void stamp(const struct operation *op) {
    CUevent event = (CUevent)op->from;
    pthread_mutex_lock(&driver_lock);
    if (object_is(EVENT, event)) event->ns = now_ns();
    pthread_mutex_unlock(&driver_lock);
}

API cuEventRecord(CUevent event, CUstream stream) {
    ENTER_STREAM;
    REQUIRE(object_is(EVENT, event) && event->ctx == ctx, INVALID_HANDLE);
    if (is_capturing(stream)) return capture_record(stream, event);
    event->capture = 0;
    TRY(stream_submit(stream, (struct operation){.effect = stamp, .from = (char *)event}, false));
    event->ticket = *ticket_of(stream, ctx);
    return CUDA_SUCCESS;
}

API cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
    REQUIRE(!flags, NOT_SUPPORTED);
    return cuEventRecord(event, stream);
}

API cuCtxRecordEvent(CUcontext ctx, CUevent event) {
    ENTER_EVENT;
    TRY(context_usable(ctx));
    REQUIRE(event->ctx == ctx, INVALID_HANDLE);
    TRY(context_not_capturing(ctx));
    event->capture = 0;
    event->ticket = queue_submit((struct operation){.effect = stamp, .ctx = ctx, .from = (char *)event});
    return CUDA_SUCCESS;
}

static CUresult event_state(CUevent event) {
    REQUIRE(!event->capture, CAPTURED_EVENT);
    return queue_reached(event->ctx->card, event->ticket) ? event->ctx->fault : CUDA_ERROR_NOT_READY;
}

API cuEventQuery(CUevent event) {
    ENTER_EVENT;
    TRY(unsafe_call());
    return event_state(event);
}

API cuEventSynchronize(CUevent event) {
    ENTER_EVENT;
    CUcontext ctx = event->ctx;
    REQUIRE(!event->capture, CAPTURED_EVENT);
    TRY(unsafe_call());
    queue_wait(ctx->card, event->ticket);
    pools_synchronised(ctx->card);
    return ctx->fault;
}

static bool is_timed(CUevent event) {
    return object_is(EVENT, event) && event->ticket && !(event->flags & CU_EVENT_DISABLE_TIMING);
}

API cuEventElapsedTime_v2(float *ms, CUevent start, CUevent end) {
    ENTER;
    REQUIRE(ms, INVALID_VALUE);
    REQUIRE(is_timed(start) && is_timed(end), INVALID_HANDLE);
    TRY(event_state(start));
    TRY(event_state(end));
    *ms = (float)(int64_t)(end->ns - start->ns) / MS;
    return CUDA_SUCCESS;
}

API cuEventElapsedTime(float *ms, CUevent start, CUevent end) {
    return cuEventElapsedTime_v2(ms, start, end);
}
