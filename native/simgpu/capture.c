/* Stream capture, and the calls that it forbids, in its own thread and in others. */
#include <stdlib.h>

#include "driver.h"

struct capture {
    CUgraph graph;
    CUcontext ctx;
    CUstreamCaptureMode mode;
    pthread_t thread;
    bool spoiled;
    struct capture *next;
};

static struct capture *captures;
static __thread CUstreamCaptureMode thread_mode;

bool is_capturing(CUstream stream) { return captures && object_is(STREAM, stream) && stream->capture; }

CUresult run_or_capture(CUstream stream, struct work work) {
    if (!is_capturing(stream)) return work.submit(stream, &work);
    REQUIRE(!stream->capture->spoiled, STREAM_CAPTURE_INVALIDATED);
    graph_append(stream->capture->graph, work);
    return CUDA_SUCCESS;
}

static CUresult spoil(struct capture *capture) {
    capture->spoiled = true;
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

CUresult stream_not_capturing(CUstream stream) {
    return is_capturing(stream) ? spoil(stream->capture) : CUDA_SUCCESS;
}

CUresult context_not_capturing(CUcontext ctx) {
    CUresult result = CUDA_SUCCESS;
    for (struct capture *capture = captures; capture; capture = capture->next)
        if (capture->ctx == ctx) result = spoil(capture);
    return result;
}

CUresult unsafe_call(void) {
    CUresult result = CUDA_SUCCESS;
    for (struct capture *capture = captures; capture; capture = capture->next) {
        if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED || capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED)
            continue;
        bool global = thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL && capture->mode == thread_mode;
        if (global || pthread_equal(capture->thread, pthread_self())) result = spoil(capture);
    }
    return result;
}

void captures_spoil_all(void) {
    for (struct capture *capture = captures; capture; capture = capture->next) spoil(capture);
}

/* Gives the graph, unless it is spoiled. */
static CUgraph finish(CUstream stream) {
    struct capture **at = &captures, *capture = stream->capture;
    while (*at != capture) at = &(*at)->next;
    *at = capture->next;
    stream->capture = NULL;
    CUgraph graph = capture->spoiled ? NULL : capture->graph;
    if (!graph) object_free(capture->graph);
    free(capture);
    return graph;
}

void capture_abandon(void *handle) {
    CUstream stream = handle;
    if (!stream->capture) return;
    spoil(stream->capture);
    finish(stream);
}

API cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    ENTER;
    REQUIRE(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED, INVALID_VALUE);
    CUstreamCaptureMode before = thread_mode;
    thread_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

API cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
    ENTER;
    REQUIRE(object_is(STREAM, stream), STREAM_CAPTURE_UNSUPPORTED);
    REQUIRE(mode <= CU_STREAM_CAPTURE_MODE_RELAXED, INVALID_VALUE);
    REQUIRE(!stream->capture, ILLEGAL_STATE);
    if (!(stream->capture = malloc(sizeof *stream->capture))) abort();
    CUgraph graph = object_new(GRAPH, sizeof *graph, NULL);
    *stream->capture = (struct capture){graph, stream->ctx, mode, pthread_self(), false, captures};
    captures = stream->capture;
    return CUDA_SUCCESS;
}

API cuStreamEndCapture(CUstream stream, CUgraph *out) {
    ENTER;
    REQUIRE(out, INVALID_VALUE);
    REQUIRE(is_capturing(stream), ILLEGAL_STATE);
    return (*out = finish(stream)) ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

API cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    ENTER;
    CUcontext ctx;
    TRY(stream_context(stream, &ctx));
    REQUIRE(status, INVALID_VALUE);
    if (!is_capturing(stream)) *status = CU_STREAM_CAPTURE_STATUS_NONE;
    else if (stream->capture->spoiled) *status = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    else *status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}
