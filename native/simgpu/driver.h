/* What the parts of the simulated libcuda share within one process.
 *
 * One mutex guards it all. A call holds it from ENTER to its return, except while it waits. */
#pragma once
#include <pthread.h>

#include "cuda_abi.h"
#include "forward.h"
#include "node.h"

/* What is written here as cuThing is compiled as simulated_cuThing. exports.c has the export, which
 * looks for an injected fault first. */
#ifndef NVIDIA_HEADERS
#ifdef __clang__
#pragma clang diagnostic ignored "-Wdeprecated-non-prototype"
#endif
#define FN(name, ...) CUresult name() __asm__("simulated_" #name);
#define PT(...)
#include "functions.def"
#undef FN
#undef PT
#endif

#define API CUresult
#define REQUIRE(condition, error) \
    do {                          \
        if (!(condition)) return CUDA_ERROR_##error; \
    } while (0)
#define TRY(call)                      \
    do {                               \
        CUresult failed_ = (call);     \
        if (failed_) return failed_;   \
    } while (0)

/* process.c */

extern pthread_mutex_t driver_lock;
extern pthread_cond_t driver_changed;
extern struct slot *own_slot; /* null before cuInit */
extern unsigned calls_in_flight;
extern bool calls_blocked;

bool lost_a_card(void);
CUresult call_begin(bool needs_init);
void call_end(const CUresult *);
#define ENTER_IF(needs_init)                                                          \
    const CUresult entered_ __attribute__((cleanup(call_end))) = call_begin(needs_init); \
    TRY(entered_)
#define ENTER ENTER_IF(true)
/* Also declares `ctx`, the thread's current context. */
#define ENTER_CONTEXT \
    ENTER;            \
    CUcontext ctx;    \
    TRY(current_context(&ctx))

bool start_thread(void *(*run)(void *), void *argument);

enum kind { CONTEXT, STREAM, EVENT, MODULE, FUNCTION, GRAPH, NODE, GRAPH_EXEC, ARRAY, MIPMAP, PHYSICAL, POOL };

/* The head of everything that a handle points to, so that a stale handle is an error. */
struct object {
    enum kind kind;
    struct object *owner, *children, *next, **link;
    void (*on_free)(void *handle);
};

void *object_new(enum kind kind, size_t size, void *owner);
bool object_is(enum kind kind, const void *handle);
void object_free_children(void *handle);
void object_free(void *handle);

/* device.c */

CUresult find_visible_cards(void);
CUresult enter_mig_device(struct slot *slot);
CUresult card_of(CUdevice device, int *card);
/* ON_HOST for any of the host's locations. */
CUresult card_at(CUmemLocation location, int *card);

/* context.c */

struct CUctx_st {
    struct object object;
    CUdevice device;
    int card;
    unsigned flags, retained;
    bool active, primary;
    _Atomic CUresult fault; /* sticky, as on hardware */
};

CUresult current_context(CUcontext *ctx);
CUresult context_usable(CUcontext ctx);

/* store.c */

#define PAGE (2ull << 20)
#define CHUNK (32ull << 20) /* pools and graph memory grow by these */
#define ROUND_UP(size, unit) (((size) + (unit) - 1) / (unit) * (unit))
#define TOO_LARGE(size) ((size) >> 40)
enum { ON_HOST = -1, ALIGNMENT = 512 };

extern uint64_t footprint[MAX_DEVICES]; /* on each card, or to be put back on it */
extern bool shares_memory;

struct store {
    char *bytes;
    size_t size;
    int card;
    bool stays; /* the host has its address, so a checkpoint does not move it */
    unsigned references;
    struct store *next, **link;
};

/* Addresses that lead to a part of a store. */
struct range {
    uintptr_t address;
    size_t size;
    enum use { DEVICE, MANAGED, PINNED, POOLED, GRAPHED, MAPPED, FORBIDDEN /* mapped, with no access */ } use;
    struct store *store;
    size_t offset;
    void *owner;
    struct range *next;
};

bool memory_charge(int card, uint64_t bytes);
void memory_credit(int card, uint64_t bytes);
/* Null if the card has no room. */
struct store *store_new(int card, size_t size);
void store_drop(struct store *store);
void stores_move_all(void);
uintptr_t addresses_reserve(size_t size);
void addresses_free(uintptr_t address, size_t size);
/* False if it overlaps another. */
bool range_add(struct range *range);
void range_remove(struct range *range);
struct range *range_at(uintptr_t address);
/* Where the bytes of a span of device memory are, or null if it is not within one range. */
char *memory_at(CUdeviceptr address, size_t size);

/* memory.c */

void memory_free_all(CUcontext ctx);

/* pool.c */

void pool_free(struct range *range, int card);
void pools_synchronised(int card);

/* queue.c */

struct operation {
    void (*effect)(const struct operation *);
    CUcontext ctx;
    uint64_t ns, submitted;
    char *to;
    const char *from;
    uint64_t size, value;
};

/* Returns a ticket for the two calls below. */
uint64_t queue_submit(struct operation operation);
bool queue_reached(int card, uint64_t ticket);
void queue_wait(int card, uint64_t ticket);
uint64_t queue_last(int card);
void queue_drain(int card);
/* Returns with nothing queued and the lock held, so that memory can be unmapped. */
void queues_drain(void);
bool queues_empty(void);

/* stream.c */

struct CUstream_st {
    struct object object;
    CUcontext ctx;
    unsigned flags;
    int priority;
    uint64_t ticket;
    struct capture *capture;
};

CUresult stream_context(CUstream stream, CUcontext *ctx);
/* `operation.ctx` is filled in from the stream. */
CUresult stream_submit(CUstream stream, struct operation operation, bool wait);

/* capture.c */

/* A kernel, copy, memset, allocation or free, before its addresses are looked up. */
struct work {
    CUgraphNodeType type;
    CUresult (*submit)(CUstream, const struct work *);
    const void *what;
    uint64_t arguments[4];
};

bool is_capturing(CUstream stream);
/* Submit it, or add it to the stream's capture. */
CUresult run_or_capture(CUstream stream, struct work work);
/* Each of these three is an error, which also spoils the capture, if one forbids the call. */
CUresult stream_not_capturing(CUstream stream);
CUresult context_not_capturing(CUcontext ctx);
CUresult unsafe_call(void);
void capture_abandon(void *stream);
void captures_spoil_all(void);

/* graph.c */

struct CUgraphNode_st {
    struct object object;
    struct work work;
    CUgraphNode next;
};

struct CUgraph_st {
    struct object object;
    CUgraphNode first, last;
};

CUgraphNode graph_append(CUgraph graph, struct work work);

/* graph_memory.c */

CUresult graph_allocation(int card, size_t size, struct work *work);
CUresult graph_deallocation(CUdeviceptr address, struct work *work);
/* Map enough to run the graph. With `auto_free`, free first what its last launch left. */
CUresult graph_memory_prepare(CUgraph graph, int card, bool auto_free);
void graph_memory_launched(int card);
void graph_memory_free(struct range *range);

/* checkpoint.c */

void *serve_checkpoints(void *unused);
