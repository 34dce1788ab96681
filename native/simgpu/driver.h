/* What the parts of the simulated libcuda share within one process.
 *
 * One mutex guards it all. A call holds it from ENTER to its return, except while it waits. */
#pragma once
#include <pthread.h>

#include "cuda_abi.h"
#include "forward.h"
#include "node.h"

#define API EXPORT CUresult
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

enum kind { CONTEXT, STREAM, EVENT, MODULE, FUNCTION, GRAPH, GRAPH_EXEC };

/* The head of everything that a handle points to, so that a stale handle is an error. */
struct object {
    enum kind kind;
    struct object *owner, *children, *next, **link;
};

void *object_new(enum kind kind, size_t size, void *owner);
bool object_is(enum kind kind, const void *handle);
void object_free_children(void *handle);
void object_free(void *handle);

/* device.c */

CUresult find_visible_cards(void);
CUresult card_of(CUdevice device, int *card);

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

/* memory.c */

extern uint64_t footprint[MAX_DEVICES]; /* on each card, or to be put back on it */
extern bool shares_memory;

bool memory_charge(int card, uint64_t bytes);
void memory_credit(int card, uint64_t bytes);
/* Where the bytes of a range of device memory are, or null if it is not within one allocation. */
char *memory_at(CUdeviceptr address, size_t size);
bool memory_is_pinned(const void *host, size_t size);
void memory_free_all(CUcontext ctx);
void memory_move_all(void);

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
void queue_drain(int card);
bool queues_empty(void);

/* stream.c */

struct CUstream_st {
    struct object object;
    CUcontext ctx;
    unsigned flags;
    int priority;
    uint64_t ticket;
    CUgraph capture;
};

CUresult stream_context(CUstream stream, CUcontext *ctx);
/* `operation.ctx` is filled in from the stream. */
CUresult stream_submit(CUstream stream, struct operation operation, bool wait);
/* An error, which also spoils the capture, if the stream is being captured. */
CUresult stream_not_capturing(CUstream stream);

/* kernel.c */

struct launch {
    const struct kernel *kernel;
    uint64_t arguments[3];
};

CUresult launch_submit(CUstream stream, const struct launch *launch);

/* graph.c */

CUresult graph_append(CUgraph graph, const struct launch *launch);
void graph_spoil(CUgraph graph);
void graph_spoil_all(void);

/* checkpoint.c */

void *serve_checkpoints(void *unused);
