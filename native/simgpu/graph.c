/* Graphs. Their nodes run in the order in which they were added, which respects any dependency. */
#include "driver.h"

/* A guess at what the driver takes for each node, at instantiation and again at the first upload. */
enum { NODE_BYTES = 8 * 1024 };

struct CUgraphExec_st {
    struct CUgraph_st graph;
    bool auto_free, uploaded;
    uint64_t size;
};

static void copy_nodes(CUgraph to, const struct CUgraph_st *from) {
    for (CUgraphNode at = from->first; at; at = at->next) graph_append(to, at->work)->original = at->object.number;
}

void node_set_work(CUgraphNode graph_node, struct work work) {
    object_free_children(graph_node);
    graph_node->work = work;
    if (work.type != CU_GRAPH_NODE_TYPE_GRAPH) return;
    CUgraph child = object_new(GRAPH, sizeof *child, graph_node);
    copy_nodes(child, work.what);
    graph_node->work.what = child;
}

CUresult graph_submit(CUgraph graph, CUstream stream) {
    for (CUgraphNode at = graph->first; at; at = at->next) TRY(at->work.submit(stream, &at->work));
    return CUDA_SUCCESS;
}

CUgraphNode graph_append(CUgraph graph, struct work work) {
    CUgraphNode added = object_new(NODE, sizeof *added, graph);
    node_set_work(added, work);
    *(graph->last ? &graph->last->next : &graph->first) = added;
    return graph->last = added;
}

API cuGraphCreate(CUgraph *out, unsigned flags) {
    ENTER;
    REQUIRE(out && !flags, INVALID_VALUE);
    *out = object_new(GRAPH, sizeof **out, NULL);
    return CUDA_SUCCESS;
}

/* NVIDIA promises no order, so they are listed backwards. */
API cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
    ENTER;
    REQUIRE(object_is(GRAPH, graph) && count, INVALID_VALUE);
    size_t found = 0;
    for (struct object *child = graph->object.children; child && (!nodes || found < *count); child = child->next) {
        if (nodes) nodes[found] = (CUgraphNode)child;
        found++;
    }
    *count = found;
    return CUDA_SUCCESS;
}

API cuGraphNodeGetType(CUgraphNode graph_node, CUgraphNodeType *type) {
    ENTER;
    REQUIRE(object_is(NODE, graph_node) && type, INVALID_VALUE);
    *type = graph_node->work.type;
    return CUDA_SUCCESS;
}

static void executable_free(void *handle) {
    CUgraphExec executable = handle;
    CUcontext ctx = (CUcontext)executable->graph.object.owner;
    driver_memory_give(ctx, executable->uploaded ? 2 * executable->size : executable->size);
}

API cuGraphInstantiateWithFlags(CUgraphExec *out, CUgraph graph, unsigned long long flags) {
    ENTER_CONTEXT;
    REQUIRE(out && object_is(GRAPH, graph) && flags < 16, INVALID_VALUE);
    REQUIRE(!(flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD), INVALID_VALUE);
    uint64_t size = 0;
    for (CUgraphNode at = graph->first; at; at = at->next) size += NODE_BYTES;
    TRY(driver_memory_take(ctx, size));
    CUgraphExec copy = *out = object_new(GRAPH_EXEC, sizeof *copy, ctx);
    copy->graph.object.on_free = executable_free;
    copy->size = size;
    copy->auto_free = flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    copy_nodes(&copy->graph, graph);
    return CUDA_SUCCESS;
}

static CUresult prepare(CUgraphExec executable, CUstream stream, bool launch) {
    ENTER;
    CUcontext ctx;
    REQUIRE(object_is(GRAPH_EXEC, executable), INVALID_VALUE);
    TRY(stream_context(stream, &ctx));
    TRY(stream_not_capturing(stream));
    if (!executable->uploaded) TRY(driver_memory_take((CUcontext)executable->graph.object.owner, executable->size));
    executable->uploaded = true;
    TRY(graph_memory_prepare(&executable->graph, ctx->card, launch && executable->auto_free));
    if (!launch) return CUDA_SUCCESS;
    TRY(graph_submit(&executable->graph, stream));
    graph_memory_launched(ctx->card);
    return CUDA_SUCCESS;
}

API cuGraphUpload(CUgraphExec executable, CUstream stream) { return prepare(executable, stream, false); }
API cuGraphLaunch(CUgraphExec executable, CUstream stream) { return prepare(executable, stream, true); }

static CUresult destroy(enum kind kind, void *graph) {
    ENTER;
    REQUIRE(object_is(kind, graph), INVALID_VALUE);
    object_free(graph);
    return CUDA_SUCCESS;
}

API cuGraphDestroy(CUgraph graph) { return destroy(GRAPH, graph); }
API cuGraphExecDestroy(CUgraphExec executable) { return destroy(GRAPH_EXEC, executable); }

API cuGraphInstantiateWithParams(CUgraphExec *out, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *options) {
    REQUIRE(options, INVALID_VALUE);
    options->result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
    uint64_t upload = options->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD;
    TRY(cuGraphInstantiateWithFlags(out, graph, options->flags - upload));
    CUresult result = upload ? cuGraphUpload(*out, options->hUploadStream) : CUDA_SUCCESS;
    if (result) cuGraphExecDestroy(*out);
    else options->result_out = CUDA_GRAPH_INSTANTIATE_SUCCESS;
    return result;
}
