/* Stream capture, and the calls that it forbids, in its own thread and in others. */
#include <stdlib.h>

#include "driver.h"

struct capture {
    CUgraph graph;
    CUcontext ctx;
    CUstreamCaptureMode mode;
    pthread_t thread;
    CUstream origin, streams; /* where it began, and all that have joined it */
    uint64_t id;
    bool spoiled, owns_graph;
    struct capture *next;
};

static struct capture *captures;
static __thread CUstreamCaptureMode thread_mode;

bool is_capturing(CUstream stream) { return captures && object_is(STREAM, stream) && stream->capture; }

CUresult run_or_capture(CUstream stream, struct work work) {
    if (!is_capturing(stream)) return work.submit(stream, &work);
    REQUIRE(!stream->capture->spoiled, STREAM_CAPTURE_INVALIDATED);
    graph_append(stream->capture->graph, work);
    stream->captured++;
    return CUDA_SUCCESS;
}

static CUresult spoil(struct capture *capture) {
    capture->spoiled = true;
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

static void join(CUstream stream, struct capture *capture) {
    stream->capture = capture;
    stream->captured = stream->joined = 0;
    stream->next_captured = capture->streams;
    capture->streams = stream;
}

CUresult capture_record(CUstream stream, CUevent event) {
    REQUIRE(!stream->capture->spoiled, STREAM_CAPTURE_INVALIDATED);
    event->capture = stream->capture->id;
    event->captured_on = stream;
    event->captured = stream->captured;
    return CUDA_SUCCESS;
}

/* A stream that waits for a captured event joins the capture. */
CUresult capture_wait(CUstream stream, CUevent event) {
    if (!event->capture && !event->ticket) return CUDA_SUCCESS; /* it was never recorded */
    struct capture *capture = captures;
    while (capture && capture->id != event->capture) capture = capture->next;
    if (is_capturing(stream) && stream->capture != capture) {
        spoil(stream->capture);
        return capture ? CUDA_ERROR_STREAM_CAPTURE_MERGE : CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
    }
    REQUIRE(capture, INVALID_VALUE);
    if (!object_is(STREAM, stream)) return spoil(capture);
    if (!stream->capture) join(stream, capture);
    CUstream other = event->captured_on;
    if (other != stream && other != capture->origin && event->captured > other->joined) {
        other->joined = event->captured;
        stream->captured++; /* this stream must now lead the other's work back to the origin */
    }
    return CUDA_SUCCESS;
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
    for (CUstream member = capture->streams; member; member = member->next_captured) member->capture = NULL;
    CUgraph graph = capture->spoiled ? NULL : capture->graph;
    if (!graph && capture->owns_graph) object_free(capture->graph);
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

/* With no graph, it makes one. */
static CUresult begin(CUstream stream, CUgraph graph, CUstreamCaptureMode mode) {
    static uint64_t begun;
    REQUIRE(object_is(STREAM, stream), STREAM_CAPTURE_UNSUPPORTED);
    REQUIRE(mode <= CU_STREAM_CAPTURE_MODE_RELAXED, INVALID_VALUE);
    REQUIRE(!stream->capture, ILLEGAL_STATE);
    struct capture *capture = malloc(sizeof *capture);
    if (!capture) abort();
    *capture = (struct capture){graph, stream->ctx, mode, pthread_self(), .origin = stream, .id = ++begun,
                                .owns_graph = !graph, .next = captures};
    if (!graph) capture->graph = object_new(GRAPH, sizeof *graph, NULL);
    join(stream, captures = capture);
    return CUDA_SUCCESS;
}

API cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
    ENTER;
    return begin(stream, NULL, mode);
}

API cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const CUgraphNode *dependencies,
                                const CUgraphEdgeData *edges, size_t count, CUstreamCaptureMode mode) {
    ENTER;
    (void)edges;
    REQUIRE(object_is(GRAPH, graph) && (dependencies || !count), INVALID_VALUE);
    return begin(stream, graph, mode);
}

API cuStreamEndCapture(CUstream stream, CUgraph *out) {
    ENTER;
    REQUIRE(out, INVALID_VALUE);
    REQUIRE(is_capturing(stream), ILLEGAL_STATE);
    REQUIRE(stream->capture->origin == stream, STREAM_CAPTURE_UNMATCHED);
    CUresult failure = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    for (CUstream member = stream->capture->streams; member != stream; member = member->next_captured) {
        if (member->joined == member->captured || stream->capture->spoiled) continue;
        spoil(stream->capture);
        failure = CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
    }
    return (*out = finish(stream)) ? CUDA_SUCCESS : failure;
}

API cuStreamGetCaptureInfo_v3(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                              const CUgraphNode **dependencies, const CUgraphEdgeData **edges, size_t *count) {
    ENTER;
    CUcontext ctx;
    TRY(stream_context(stream, &ctx));
    REQUIRE(status && (dependencies || !edges), INVALID_VALUE);
    if (!is_capturing(stream)) *status = CU_STREAM_CAPTURE_STATUS_NONE;
    else if (stream->capture->spoiled) *status = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    else *status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return CUDA_SUCCESS;
    CUgraph captured = stream->capture->graph;
    if (id) *id = stream->capture->id;
    if (graph) *graph = captured;
    if (dependencies) *dependencies = &captured->last; /* nodes run in order, so the last one is enough */
    if (edges) *edges = NULL;
    if (count) *count = captured->last ? 1 : 0;
    return CUDA_SUCCESS;
}

API cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                              const CUgraphNode **dependencies, size_t *count) {
    return cuStreamGetCaptureInfo_v3(stream, status, id, graph, dependencies, NULL, count);
}

API cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id) {
    return cuStreamGetCaptureInfo_v3(stream, status, id, NULL, NULL, NULL, NULL);
}

API cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    return cuStreamGetCaptureInfo(stream, status, NULL);
}
