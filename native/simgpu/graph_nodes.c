/* Building a graph node by node, and changing a node of an executable graph, as XLA does.
 * Copies are within the card, and copies and memsets have one dimension. */
#include "driver.h"

static CUresult add(CUgraphNode *out, CUgraph graph, const CUgraphNode *dependencies, size_t count,
                    struct work work) {
    REQUIRE(out && object_is(GRAPH, graph) && (dependencies || !count), INVALID_VALUE);
    for (size_t i = 0; i < count; i++)
        REQUIRE(object_is(NODE, dependencies[i]) && dependencies[i]->object.owner == &graph->object, INVALID_VALUE);
    *out = graph_append(graph, work);
    return CUDA_SUCCESS;
}

/* `original` is the node in the graph from which the executable was made. */
static CUresult update(CUgraphExec executable, CUgraphNode original, struct work work) {
    REQUIRE(object_is(GRAPH_EXEC, executable) && object_is(NODE, original), INVALID_VALUE);
    CUgraphNode copy = ((CUgraph)executable)->first;
    while (copy && copy->original != original->object.number) copy = copy->next;
    REQUIRE(copy && copy->work.type == work.type, INVALID_VALUE);
    node_set_work(copy, work);
    return CUDA_SUCCESS;
}

/* Enters the driver, and declares `work`, which `reader` makes from the other arguments. */
#define ENTER_WORK(reader, ...) \
    ENTER;                      \
    struct work work;           \
    TRY(reader(__VA_ARGS__, &work))

static CUresult read_kernel(const CUDA_KERNEL_NODE_PARAMS *given, struct work *work) {
    CUcontext ctx;
    TRY(current_context(&ctx));
    REQUIRE(given, INVALID_VALUE);
    CUlaunchConfig config = {
        .gridDimX = given->gridDimX, .gridDimY = given->gridDimY, .gridDimZ = given->gridDimZ,
        .blockDimX = given->blockDimX, .blockDimY = given->blockDimY, .blockDimZ = given->blockDimZ,
    };
    CUfunction function = given->func ? given->func : (CUfunction)given->kern;
    return kernel_work(&config, function, given->kernelParams, given->extra, ctx, work);
}

API cuGraphAddKernelNode_v2(CUgraphNode *out, CUgraph graph, const CUgraphNode *dependencies, size_t count,
                            const CUDA_KERNEL_NODE_PARAMS *given) {
    ENTER_WORK(read_kernel, given);
    return add(out, graph, dependencies, count, work);
}

/* Nodes run one after another, which satisfies every kind of edge. */
API cuGraphAddNode_v2(CUgraphNode *out, CUgraph graph, const CUgraphNode *dependencies,
                      const CUgraphEdgeData *edges, size_t count, CUgraphNodeParams *given) {
    (void)edges;
    REQUIRE(given, INVALID_VALUE);
    REQUIRE(given->type == CU_GRAPH_NODE_TYPE_KERNEL, NOT_SUPPORTED);
    return cuGraphAddKernelNode_v2(out, graph, dependencies, count, (const CUDA_KERNEL_NODE_PARAMS *)&given->kernel);
}

API cuGraphExecKernelNodeSetParams_v2(CUgraphExec executable, CUgraphNode original,
                                      const CUDA_KERNEL_NODE_PARAMS *given) {
    ENTER_WORK(read_kernel, given);
    return update(executable, original, work);
}

static CUresult read_copy(const CUDA_MEMCPY3D *given, CUcontext ctx, struct work *work) {
    TRY(context_usable(ctx));
    REQUIRE(given && given->WidthInBytes, INVALID_VALUE);
    REQUIRE(given->srcMemoryType == CU_MEMORYTYPE_DEVICE && given->dstMemoryType == CU_MEMORYTYPE_DEVICE,
            NOT_SUPPORTED);
    REQUIRE(given->Height == 1 && given->Depth == 1, NOT_SUPPORTED);
    REQUIRE(!given->srcY && !given->srcZ && !given->dstY && !given->dstZ, NOT_SUPPORTED);
    *work = device_copy_work(given->dstDevice + given->dstXInBytes, given->srcDevice + given->srcXInBytes,
                             given->WidthInBytes);
    return CUDA_SUCCESS;
}

API cuGraphAddMemcpyNode(CUgraphNode *out, CUgraph graph, const CUgraphNode *dependencies, size_t count,
                         const CUDA_MEMCPY3D *given, CUcontext ctx) {
    ENTER_WORK(read_copy, given, ctx);
    return add(out, graph, dependencies, count, work);
}

API cuGraphExecMemcpyNodeSetParams(CUgraphExec executable, CUgraphNode original, const CUDA_MEMCPY3D *given,
                                   CUcontext ctx) {
    ENTER_WORK(read_copy, given, ctx);
    return update(executable, original, work);
}

static CUresult read_fill(const CUDA_MEMSET_NODE_PARAMS *given, CUcontext ctx, struct work *work) {
    TRY(context_usable(ctx));
    REQUIRE(given && given->width && !TOO_LARGE(given->width), INVALID_VALUE);
    REQUIRE(given->height == 1, NOT_SUPPORTED);
    uint32_t pattern;
    switch (given->elementSize) {
    case 1: pattern = (uint8_t)given->value * 0x01010101u; break;
    case 2: pattern = (uint16_t)given->value * 0x00010001u; break;
    case 4: pattern = given->value; break;
    default: return CUDA_ERROR_INVALID_VALUE;
    }
    *work = fill_work(given->dst, pattern, given->width * given->elementSize);
    return CUDA_SUCCESS;
}

API cuGraphAddMemsetNode(CUgraphNode *out, CUgraph graph, const CUgraphNode *dependencies, size_t count,
                         const CUDA_MEMSET_NODE_PARAMS *given, CUcontext ctx) {
    ENTER_WORK(read_fill, given, ctx);
    return add(out, graph, dependencies, count, work);
}

API cuGraphExecMemsetNodeSetParams(CUgraphExec executable, CUgraphNode original,
                                   const CUDA_MEMSET_NODE_PARAMS *given, CUcontext ctx) {
    ENTER_WORK(read_fill, given, ctx);
    return update(executable, original, work);
}

static CUresult submit_child(CUstream stream, const struct work *work) {
    return graph_submit((CUgraph)work->what, stream);
}

static CUresult read_child(CUgraph child, struct work *work) {
    REQUIRE(object_is(GRAPH, child), INVALID_VALUE);
    for (CUgraphNode at = child->first; at; at = at->next)
        REQUIRE(at->work.type != CU_GRAPH_NODE_TYPE_MEM_ALLOC && at->work.type != CU_GRAPH_NODE_TYPE_MEM_FREE,
                NOT_SUPPORTED);
    *work = (struct work){.type = CU_GRAPH_NODE_TYPE_GRAPH, .submit = submit_child, .what = child};
    return CUDA_SUCCESS;
}

API cuGraphAddChildGraphNode(CUgraphNode *out, CUgraph graph, const CUgraphNode *dependencies, size_t count,
                             CUgraph child) {
    ENTER_WORK(read_child, child);
    return add(out, graph, dependencies, count, work);
}

API cuGraphExecChildGraphNodeSetParams(CUgraphExec executable, CUgraphNode original, CUgraph child) {
    ENTER_WORK(read_child, child);
    return update(executable, original, work);
}

static CUresult submit_nothing(CUstream stream, const struct work *work) {
    (void)stream;
    (void)work;
    return CUDA_SUCCESS;
}

API cuGraphAddEmptyNode(CUgraphNode *out, CUgraph graph, const CUgraphNode *dependencies, size_t count) {
    ENTER;
    return add(out, graph, dependencies, count, (struct work){.type = CU_GRAPH_NODE_TYPE_EMPTY, .submit = submit_nothing});
}
