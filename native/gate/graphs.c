/* Graphs with memory nodes take their room when they are uploaded or launched. A launch cannot be
 * taken back, so one that may need more room is preceded by an upload, which can. */
#include <stdlib.h>

#include "gate.h"

/* In pages: the largest allocation, and all of them. Zero for a graph with no memory nodes. */
struct need {
    uint32_t least, most;
};

struct span {
    uint64_t start, end;
};

struct upload {
    CUgraphExec executable;
    CUstream stream;
    bool per_thread;
};

static struct table needs;
/* The last one to be uploaded, and what graph memory then came to. */
static _Atomic(CUgraphExec) uploaded;
static _Atomic uint64_t uploaded_into;

static int by_start(const void *left, const void *right) {
    const struct span *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

static size_t find_allocations(CUgraph graph, struct span **spans) {
    size_t count = 0, found = 0;
    if (REAL(cuGraphGetNodes, CUgraph, void *, size_t *)(graph, NULL, &count) || !count) return 0;
    CUgraphNode *nodes = calloc(count, sizeof *nodes);
    if (!nodes || !(*spans = calloc(count, sizeof **spans))) abort();
    if (REAL(cuGraphGetNodes, CUgraph, void *, size_t *)(graph, nodes, &count)) count = 0;
    for (size_t i = 0; i < count; i++) {
        CUgraphNodeType type;
        CUDA_MEM_ALLOC_NODE_PARAMS node;
        if (!REAL(cuGraphNodeGetType, CUgraphNode, void *)(nodes[i], &type) &&
            type == CU_GRAPH_NODE_TYPE_MEM_ALLOC &&
            !REAL(cuGraphMemAllocNodeGetParams, CUgraphNode, void *)(nodes[i], &node))
            (*spans)[found++] = (struct span){node.dptr / PAGE, round_up(node.dptr + node.bytesize, PAGE) / PAGE};
    }
    free(nodes);
    return found;
}

/* Where the driver reuses memory within a graph it may reuse the address, so each counts once. */
static struct need need_of(CUgraph graph) {
    struct need need = {0};
    struct span *spans = NULL;
    size_t count = enforcing ? find_allocations(graph, &spans) : 0;
    if (count) qsort(spans, count, sizeof *spans, by_start);
    uint64_t reached = 0;
    for (size_t i = 0; i < count; i++) {
        struct span span = spans[i];
        if (span.end - span.start > need.least) need.least = (uint32_t)(span.end - span.start);
        if (span.end <= reached) continue;
        need.most += (uint32_t)(span.end - (span.start > reached ? span.start : reached));
        reached = span.end;
    }
    free(spans);
    return need;
}

static void note(CUgraphExec executable, struct need need) {
    word *place = table_word(&needs, (uintptr_t)executable, need.most);
    if (place) *place = (uint64_t)need.least << 32 | need.most;
    atomic_compare_exchange_strong(&uploaded, &executable, NULL);
    if (need.most) atomic_compare_exchange_strong(&cache_count, &(unsigned){0}, 1);
}

static struct need noted(CUgraphExec executable) {
    word *place = table_word(&needs, (uintptr_t)executable, false);
    uint64_t bits = place ? *place : 0;
    return (struct need){(uint32_t)(bits >> 32), (uint32_t)bits};
}

static CUresult attempt(void *argument) {
    struct upload *upload = argument;
    int id = upload->per_thread ? ID_cuGraphUpload_ptsz : ID_cuGraphUpload;
    return ((CUresult(*)(CUgraphExec, CUstream))real[id])(upload->executable, upload->stream);
}

static uint64_t spare(void *unused) {
    (void)unused;
    return caches->charged;
}

static CUresult upload_within_grant(struct upload upload) {
    struct need need = noted(upload.executable);
    if (!need.most) return WITH_ROOM(attempt(&upload));
    TRY(cache_grow(caches, &(struct growth){need.least * PAGE, need.most * PAGE, spare, attempt, NULL, &upload}));
    uploaded_into = caches->charged;
    uploaded = upload.executable;
    return CUDA_SUCCESS;
}

static CUresult launch_in_turn(struct upload upload, bool allocates) {
    int id = upload.per_thread ? ID_cuGraphLaunch_ptsz : ID_cuGraphLaunch;
    CUresult result = ((CUresult(*)(CUgraphExec, CUstream))real[id])(upload.executable, upload.stream);
    if (allocates) cache_charge(caches, 0); /* if that is refused, the broker sees it in NVML */
    return result;
}

/* Room comes before the turn, so that no turn is held while memory moves. */
static CUresult launch(struct upload upload) {
    bool allocates = noted(upload.executable).most;
    if (allocates && (uploaded != upload.executable || caches->charged < uploaded_into)) {
        TRY(enter(WORK));
        TRY(leave(WORK, upload_within_grant(upload)));
    }
    return LAUNCH(launch_in_turn(upload, allocates));
}

#define INSTANTIATE(call)                           \
    TRY(enter(WORK));                               \
    CUresult result = WITH_ROOM(call);              \
    if (!result) note(*executable, need_of(graph)); \
    return leave(WORK, result)

API cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
    INSTANTIATE(REAL(cuGraphInstantiateWithFlags, void *, CUgraph, unsigned long long)(executable, graph, flags));
}

#define OLD_INSTANTIATE(name)                                                                        \
    API name(CUgraphExec *executable, CUgraph graph, CUgraphNode *node, char *log, size_t length) {  \
        INSTANTIATE(REAL(name, void *, CUgraph, void *, char *, size_t)(executable, graph, node, log, length)); \
    }
OLD_INSTANTIATE(cuGraphInstantiate)
OLD_INSTANTIATE(cuGraphInstantiate_v2)

static CUresult instantiate_with(CUgraphExec *executable, CUgraph graph,
                                 CUDA_GRAPH_INSTANTIATE_PARAMS *options, bool per_thread) {
    TRY(enter(WORK));
    struct need need = need_of(graph);
    uint64_t upload = options && need.most ? options->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD : 0;
    int id = per_thread ? ID_cuGraphInstantiateWithParams_ptsz : ID_cuGraphInstantiateWithParams;
    if (upload) options->flags -= upload;
    CUresult result = WITH_ROOM(((CUresult(*)(void *, CUgraph, void *))real[id])(executable, graph, options));
    if (upload) options->flags += upload;
    if (result) return leave(WORK, result);
    note(*executable, need);
    if (upload && (result = upload_within_grant((struct upload){*executable, options->hUploadStream, per_thread}))) {
        REAL(cuGraphExecDestroy, CUgraphExec)(*executable);
        options->result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
    }
    return leave(WORK, result);
}

#define VARIANTS(suffix, per_thread)                                                        \
    API cuGraphInstantiateWithParams##suffix(CUgraphExec *executable, CUgraph graph,        \
                                             CUDA_GRAPH_INSTANTIATE_PARAMS *options) {      \
        return instantiate_with(executable, graph, options, per_thread);                    \
    }                                                                                       \
    API cuGraphUpload##suffix(CUgraphExec executable, CUstream stream) {                    \
        TRY(enter(WORK));                                                                   \
        return leave(WORK, upload_within_grant((struct upload){executable, stream, per_thread})); \
    }                                                                                       \
    API cuGraphLaunch##suffix(CUgraphExec executable, CUstream stream) {                    \
        return launch((struct upload){executable, stream, per_thread});                     \
    }
VARIANTS(, false)
VARIANTS(_ptsz, true)
