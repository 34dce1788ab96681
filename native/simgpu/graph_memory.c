/* Memory nodes. An allocation has its address from when its node is made, but takes room only once
 * its graph is uploaded or launched. That room is shared by all graphs, and kept until a trim. */
#include <stdlib.h>

#include "driver.h"

/* Never freed, since an allocation may outlive its graph. */
static struct allocation {
    struct range range;
    int card;
    struct allocation *next;
} *allocations;

static struct {
    uint64_t reserved, most_reserved, live, launched;
} room[MAX_DEVICES];

static bool is_live(const struct allocation *allocation) { return range_at(allocation->range.address); }
static uint64_t pages_of(const struct allocation *allocation) { return ROUND_UP(allocation->range.size, PAGE); }

void graph_memory_free(struct range *range) {
    struct allocation *allocation = range->owner;
    range_remove(range);
    room[allocation->card].live -= pages_of(allocation);
}

static CUresult submit_allocation(CUstream stream, const struct work *work) {
    (void)stream;
    struct allocation *allocation = (struct allocation *)work->what;
    REQUIRE(!is_live(allocation), INVALID_VALUE);
    range_add(&allocation->range);
    room[allocation->card].live += pages_of(allocation);
    return CUDA_SUCCESS;
}

static CUresult submit_free(CUstream stream, const struct work *work) {
    (void)stream;
    struct allocation *allocation = (struct allocation *)work->what;
    REQUIRE(is_live(allocation), INVALID_VALUE);
    graph_memory_free(&allocation->range);
    return CUDA_SUCCESS;
}

CUresult graph_allocation(int card, size_t size, struct work *work) {
    REQUIRE(size, INVALID_VALUE);
    REQUIRE(!TOO_LARGE(size), OUT_OF_MEMORY);
    struct allocation *allocation = malloc(sizeof *allocation);
    if (!allocation) abort();
    uintptr_t address = addresses_reserve(ROUND_UP(size, PAGE));
    struct store *store = store_uncharged(card, ROUND_UP(size, PAGE)); /* `room` is what is charged */
    *allocation = (struct allocation){{address, size, GRAPHED, store, 0, allocation, NULL}, card, allocations};
    allocations = allocation;
    *work = (struct work){CU_GRAPH_NODE_TYPE_MEM_ALLOC, submit_allocation, allocation, {address, size}};
    return CUDA_SUCCESS;
}

CUresult graph_deallocation(CUdeviceptr address, struct work *work) {
    struct allocation *allocation = allocations;
    while (allocation && allocation->range.address != address) allocation = allocation->next;
    REQUIRE(allocation, INVALID_VALUE);
    *work = (struct work){CU_GRAPH_NODE_TYPE_MEM_FREE, submit_free, allocation, {address}};
    return CUDA_SUCCESS;
}

CUresult graph_memory_prepare(CUgraph graph, int card, bool auto_free) {
    int64_t change = 0, peak = 0;
    for (CUgraphNode at = graph->first; at; at = at->next) {
        struct allocation *allocation = (struct allocation *)at->work.what;
        if (at->work.type == CU_GRAPH_NODE_TYPE_MEM_FREE) change -= (int64_t)pages_of(allocation);
        if (at->work.type != CU_GRAPH_NODE_TYPE_MEM_ALLOC) continue;
        if (auto_free && is_live(allocation)) graph_memory_free(&allocation->range);
        if (!is_live(allocation)) change += (int64_t)pages_of(allocation);
        if (change > peak) peak = change;
    }
    uint64_t needed = ROUND_UP(room[card].live + (uint64_t)peak, CHUNK);
    if (needed <= room[card].reserved) return CUDA_SUCCESS;
    REQUIRE(memory_charge(card, needed - room[card].reserved), OUT_OF_MEMORY);
    room[card].reserved = needed;
    if (needed > room[card].most_reserved) room[card].most_reserved = needed;
    return CUDA_SUCCESS;
}

void graph_memory_launched(int card) { room[card].launched = queue_last(card); }

API cuDeviceGraphMemTrim(CUdevice device) {
    ENTER;
    int card;
    TRY(card_of(device, &card));
    TRY(unsafe_call());
    if (!queue_reached(card, room[card].launched)) return CUDA_SUCCESS;
    uint64_t needed = ROUND_UP(room[card].live, CHUNK);
    memory_credit(card, room[card].reserved - needed);
    room[card].reserved = needed;
    return CUDA_SUCCESS;
}

static bool is_high_mark(CUgraphMem_attribute attribute) {
    return attribute == CU_GRAPH_MEM_ATTR_USED_MEM_HIGH || attribute == CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH;
}

API cuDeviceGetGraphMemAttribute(CUdevice device, CUgraphMem_attribute attribute, void *value) {
    ENTER;
    int card;
    TRY(card_of(device, &card));
    REQUIRE(value, INVALID_VALUE);
    TRY(unsafe_call());
    /* "Used" is what is associated with graphs, whether or not their allocations are live. */
    REQUIRE((unsigned)attribute <= CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH, INVALID_VALUE);
    *(uint64_t *)value = is_high_mark(attribute) ? room[card].most_reserved : room[card].reserved;
    return CUDA_SUCCESS;
}

API cuDeviceSetGraphMemAttribute(CUdevice device, CUgraphMem_attribute attribute, void *value) {
    ENTER;
    int card;
    TRY(card_of(device, &card));
    REQUIRE(is_high_mark(attribute) && value && !*(uint64_t *)value, INVALID_VALUE);
    room[card].most_reserved = room[card].reserved;
    return CUDA_SUCCESS;
}

#define ENTER_ADDING \
    ENTER;           \
    struct work work; \
    REQUIRE(out && object_is(GRAPH, graph) && (dependencies || !count), INVALID_VALUE)

API cuGraphAddMemAllocNode(CUgraphNode *out, CUgraph graph, const CUgraphNode *dependencies, size_t count,
                           CUDA_MEM_ALLOC_NODE_PARAMS *options) {
    ENTER_ADDING;
    int card;
    REQUIRE(options && options->poolProps.allocType == CU_MEM_ALLOCATION_TYPE_PINNED, INVALID_VALUE);
    TRY(card_at(options->poolProps.location, &card));
    REQUIRE(card != ON_HOST, NOT_SUPPORTED);
    TRY(graph_allocation(card, options->bytesize, &work));
    options->dptr = work.arguments[0];
    *out = graph_append(graph, work);
    return CUDA_SUCCESS;
}

API cuGraphAddMemFreeNode(CUgraphNode *out, CUgraph graph, const CUgraphNode *dependencies, size_t count,
                          CUdeviceptr address) {
    ENTER_ADDING;
    TRY(graph_deallocation(address, &work));
    *out = graph_append(graph, work);
    return CUDA_SUCCESS;
}

API cuGraphMemAllocNodeGetParams(CUgraphNode graph_node, CUDA_MEM_ALLOC_NODE_PARAMS *out) {
    ENTER;
    REQUIRE(out && object_is(NODE, graph_node), INVALID_VALUE);
    const struct work *work = &graph_node->work;
    REQUIRE(work->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC, INVALID_VALUE);
    *out = (CUDA_MEM_ALLOC_NODE_PARAMS){.dptr = work->arguments[0], .bytesize = work->arguments[1]};
    out->poolProps.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    out->poolProps.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    return CUDA_SUCCESS;
}

API cuGraphMemFreeNodeGetParams(CUgraphNode graph_node, CUdeviceptr *out) {
    ENTER;
    REQUIRE(out && object_is(NODE, graph_node), INVALID_VALUE);
    REQUIRE(graph_node->work.type == CU_GRAPH_NODE_TYPE_MEM_FREE, INVALID_VALUE);
    *out = graph_node->work.arguments[0];
    return CUDA_SUCCESS;
}
