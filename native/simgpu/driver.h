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

enum kind {
    CONTEXT, SETTINGS, STREAM, EVENT, MODULE, LOADED, FUNCTION, VARIABLE,
    GRAPH, NODE, GRAPH_EXEC, ARRAY, MIPMAP, PHYSICAL, POOL,
};

/* The head of everything that a handle points to, so that a stale handle is an error. */
struct object {
    enum kind kind;
    uint64_t number; /* never used again, unlike its address */
    struct object *owner, *children, *next, **link;
    void (*on_free)(void *handle);
};

void *object_new(enum kind kind, size_t size, void *owner);
bool object_is(enum kind kind, const void *handle);
void object_free_children(void *handle);
void object_free(void *handle);

/* device.c */

/* The same on every simulated card: an A100's figures. */
enum {
    WARP = 32,
    THREADS_PER_BLOCK = 1024,
    THREADS_PER_MULTIPROCESSOR = 2048,
    BLOCKS_PER_MULTIPROCESSOR = 32,
    SHARED_PER_BLOCK = 48 * 1024,
    MOST_SHARED_PER_BLOCK = 163 * 1024,
    SHARED_PER_MULTIPROCESSOR = 164 * 1024,
};

bool has_fabric(void);
CUresult find_visible_cards(void);
CUresult enter_mig_device(struct slot *slot);
CUresult card_of(CUdevice device, int *card);
/* 0 for the host. */
CUdevice device_for(int card);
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
    uint64_t overhead;
    struct settings *settings;
};

CUresult current_context(CUcontext *ctx);
CUresult context_usable(CUcontext ctx);

/* overhead.c */

CUresult driver_memory_take(CUcontext ctx, uint64_t bytes);
void driver_memory_give(CUcontext ctx, uint64_t bytes);
/* Give each thread a stack of at least this size. */
CUresult stacks_grow(CUcontext ctx, size_t each);

/* module.c and kernel.c */

struct CUfunc_st {
    struct object object;
    const struct kernel *kernel; /* null unless it is known by name */
    uint64_t stack;
    int most_shared;
    char name[];
};

const struct kernel *kernel_named(const char *name);
/* Check the handle, and load its library into the context if it is not there yet. */
CUresult function_load(CUfunction function, CUcontext ctx);

/* store.c */

#define PAGE (2ull << 20)
#define CHUNK (32ull << 20) /* pools and graph memory grow by these */
#define ROUND_UP(size, unit) (((size) + (unit) - 1) / (unit) * (unit))
#define TOO_LARGE(size) ((size) >> 40)
enum { ON_HOST = -1, ALIGNMENT = 512 };

extern uint64_t footprint[MAX_DEVICES]; /* on each card, or to be put back on it */
extern bool shares_memory;
extern unsigned fabric_shares; /* allocations that are exported or imported by a fabric handle */

struct store {
    char *bytes;
    size_t size;
    int card;
    bool stays; /* the host has its address, so a checkpoint does not move it */
    bool uncharged;
    int file;       /* 0 unless it is shared with other processes */
    unsigned flags; /* those with which host memory was asked for */
    unsigned references;
    struct store *next, **link;
};

/* Addresses that lead to a part of a store. */
struct range {
    uintptr_t address;
    size_t size;
    enum use {
        DEVICE, MANAGED, PINNED, POOLED, GRAPHED, /* these can be freed */
        STATIC, REGISTERED, IMPORTED,
        MAPPED, FORBIDDEN /* mapped, with no access */
    } use;
    struct store *store;
    size_t offset;
    void *owner;
    struct range *next;
};

bool memory_charge(int card, uint64_t bytes);
void memory_credit(int card, uint64_t bytes);
/* Null if the card has no room. */
struct store *store_new(int card, size_t size);
/* For memory that is charged in some other way, or to another process. */
struct store *store_uncharged(int card, size_t size);
/* From now on its bytes are those of this file, which it closes at its end. */
void store_back_with(struct store *store, int file);
void store_drop(struct store *store);
void stores_move_all(void);
void stores_corrupt_all(void);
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
/* Null for memory that belongs to no context. */
CUcontext memory_context(const struct range *range);

/* pointer.c */

bool is_host_memory(const struct range *range);

/* sharing.c. An import gives null if the file or the 64-byte handle is not of an export. */

int store_export(struct store *store);
struct store *store_import(int card, int file);
void store_export_by_handle(struct store *store, void *handle);
struct store *store_import_by_handle(int card, const void *handle);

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
    CUstream next_captured;
    uint64_t captured, joined; /* its steps in the capture, and how many another stream has waited for */
};

struct CUevent_st {
    struct object object;
    CUcontext ctx;
    unsigned flags;
    uint64_t ticket, ns;
    uint64_t capture, captured; /* if it was last recorded in a capture: which, and at which step */
    CUstream captured_on;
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

/* These are in kernel.c and copy.c. The first also loads the kernel into the context. */
CUresult kernel_work(const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra,
                     CUcontext ctx, struct work *work);
struct work device_copy_work(CUdeviceptr to, CUdeviceptr from, size_t size);
struct work fill_work(CUdeviceptr to, uint32_t pattern, size_t size);

bool is_capturing(CUstream stream);
/* Submit it, or add it to the stream's capture. */
CUresult run_or_capture(CUstream stream, struct work work);
/* What recording an event and waiting for one mean where a capture is involved. */
CUresult capture_record(CUstream stream, CUevent event);
CUresult capture_wait(CUstream stream, CUevent event);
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
    uint64_t original; /* the number of the node of which it is a copy */
};

struct CUgraph_st {
    struct object object;
    CUgraphNode first, last;
};

CUgraphNode graph_append(CUgraph graph, struct work work);
/* If the work is a child graph, the node gets a copy of its own. */
void node_set_work(CUgraphNode graph_node, struct work work);
CUresult graph_submit(CUgraph graph, CUstream stream);

/* graph_memory.c */

CUresult graph_allocation(int card, size_t size, struct work *work);
CUresult graph_deallocation(CUdeviceptr address, struct work *work);
/* Map enough to run the graph. With `auto_free`, free first what its last launch left. */
CUresult graph_memory_prepare(CUgraph graph, int card, bool auto_free);
void graph_memory_launched(int card);
void graph_memory_free(struct range *range);

/* checkpoint.c */

void *serve_checkpoints(void *unused);
