/* Stream capture, of kernels only, and the graphs that it makes. */
#include <string.h>

#include "driver.h"

enum { GRAPH_LENGTH = 256 };

struct CUgraph_st {
    struct object object;
    unsigned began_in;
    bool spoiled;
    size_t length;
    struct launch launches[GRAPH_LENGTH];
};

static unsigned era;

void graph_spoil(CUgraph graph) { graph->spoiled = true; }
void graph_spoil_all(void) { era++; }

static bool is_sound(CUgraph graph) { return !graph->spoiled && graph->began_in == era; }

CUresult graph_append(CUgraph graph, const struct launch *launch) {
    REQUIRE(is_sound(graph), STREAM_CAPTURE_INVALIDATED);
    REQUIRE(graph->length < GRAPH_LENGTH, NOT_SUPPORTED);
    graph->launches[graph->length++] = *launch;
    return CUDA_SUCCESS;
}

API cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
    ENTER;
    REQUIRE(object_is(STREAM, stream), STREAM_CAPTURE_UNSUPPORTED);
    REQUIRE((unsigned)mode <= 2, INVALID_VALUE);
    REQUIRE(!stream->capture, ILLEGAL_STATE);
    stream->capture = object_new(GRAPH, sizeof *stream->capture, NULL);
    stream->capture->began_in = era;
    return CUDA_SUCCESS;
}

API cuStreamEndCapture(CUstream stream, CUgraph *out) {
    ENTER;
    REQUIRE(out, INVALID_VALUE);
    REQUIRE(object_is(STREAM, stream) && stream->capture, ILLEGAL_STATE);
    CUgraph graph = stream->capture;
    stream->capture = NULL;
    *out = is_sound(graph) ? graph : NULL;
    if (*out) return CUDA_SUCCESS;
    object_free(graph);
    return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

API cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    ENTER;
    CUcontext ctx;
    TRY(stream_context(stream, &ctx));
    REQUIRE(status, INVALID_VALUE);
    if (!object_is(STREAM, stream) || !stream->capture) *status = CU_STREAM_CAPTURE_STATUS_NONE;
    else if (is_sound(stream->capture)) *status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    else *status = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    return CUDA_SUCCESS;
}

API cuGraphInstantiateWithFlags(CUgraphExec *out, CUgraph graph, unsigned long long flags) {
    ENTER_CONTEXT;
    REQUIRE(out && object_is(GRAPH, graph) && flags < 16, INVALID_VALUE);
    CUgraph copy = object_new(GRAPH_EXEC, sizeof *copy, ctx);
    copy->length = graph->length;
    memcpy(copy->launches, graph->launches, sizeof copy->launches);
    *out = (CUgraphExec)copy;
    return CUDA_SUCCESS;
}

API cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    ENTER;
    REQUIRE(object_is(GRAPH_EXEC, executable), INVALID_VALUE);
    CUgraph graph = (CUgraph)executable;
    for (size_t i = 0; i < graph->length; i++) TRY(launch_submit(stream, &graph->launches[i]));
    return CUDA_SUCCESS;
}

static CUresult destroy(enum kind kind, void *graph) {
    ENTER;
    REQUIRE(object_is(kind, graph), INVALID_VALUE);
    object_free(graph);
    return CUDA_SUCCESS;
}

API cuGraphDestroy(CUgraph graph) { return destroy(GRAPH, graph); }
API cuGraphExecDestroy(CUgraphExec executable) { return destroy(GRAPH_EXEC, executable); }
