/* The gate: a proxy libcuda.so.1 that enforces, inside one process, what the broker decided.
 *
 * It does nothing until the first CUDA call, and only forwards unless GPUFRAC_CLAIM is set. */
#pragma once
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

#include "cuda_abi.h"
#include "forward.h"

#define API EXPORT CUresult
#define TRY(call)                    \
    do {                             \
        CUresult failed_ = (call);   \
        if (failed_) return failed_; \
    } while (0)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define MS 1000000ull

/* driver.c: the real driver */

enum { SPARES = 256 }; /* for functions that are newer than this build */
enum {
#define FN(name, ...) ID_##name,
#define PT FN
#include "functions.def"
#undef FN
#undef PT
    KNOWN_FUNCTIONS
};

extern void *real[KNOWN_FUNCTIONS + SPARES];
extern void *const stubs[KNOWN_FUNCTIONS + SPARES];

/* The real function, as one that takes these parameter types. */
#define REAL(name, ...) ((CUresult(*)(__VA_ARGS__))real[ID_##name])

bool driver_load(void);
bool driver_has(int id);
void *stub_for(void *real_function);

/* passage.c: the way through for every call */

/* A thread adds one of these to its `inside` for the length of a call. */
enum { QUERY = 1, WORK = 1 << 16 };
/* Reasons to leave the fast path. */
enum {
    CLOSED = 1,
    HELD = 2,
    LOST = 4,
    RESTING = 8, /* no work since the last report */
    PACED = 16,  /* launches need a turn */
    ASKING = 32, /* an allocation waits, and a free may be enough for it */
    OVER_LIMIT = 64,
    A_QUESTION = 128, /* never set: heeded by a call that the gate may answer by itself */
    INTERRUPTIBLE = 256, /* never set: heeded by a call that may fail if its cell is interrupted */
};

enum { BINDING_DEPTH = 16, UNKNOWN_DEPTH = -1 };

struct binding {
    CUcontext stack[BINDING_DEPTH];
    int depth, depth_in_driver;
    int agreed; /* how many contexts at the bottom of the stack are the same in the driver */
    CUstreamCaptureMode capture_mode;
    bool behind; /* the driver has yet to be told of a change */
};

struct thread {
    _Alignas(64) _Atomic uint32_t inside;
    bool taken, paced;
    bool allocating; /* in cuMemAlloc, whose wait for room an interrupt may end */
    _Atomic uint64_t purse; /* the part of the grant that it has freed, and may use again */
    struct binding binding;
    struct thread *next;
};

/* Null before a thread's first call, and while its binding is behind, to send it the slow way. */
extern __thread struct thread *self __attribute__((tls_model("initial-exec")));
extern struct thread *threads; /* records are reused, never freed */
extern _Atomic unsigned signals;
/* For the slow paths. It guards the list of threads, and all state that is not atomic. */
extern pthread_mutex_t gate_lock;
extern pthread_cond_t gate_changed;

CUresult enter_slowly(uint32_t weight, unsigned heeded);
uint32_t calls_inside(void);
void forget_other_threads(void);
bool create_thread(pthread_t *thread, void *(*run)(void *), void *argument);
bool start_thread(void *(*run)(void *));
struct timespec time_of_day_in(uint64_t ns);

/* interrupts.c: ending a wait. These need the lock held. */

extern unsigned interrupts; /* how many the broker has told of */

/* Whether there has been one since `*seen`, and this call may fail for it. It may unlock for a moment. */
bool interrupt_ends_wait(unsigned *seen);
CUresult interrupted(void);

/* say.c: tells the user, and never blocks for long */

void say(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Only the thread itself writes `inside`, so this needs no locked instruction. Nor does it need a
 * fence: if a call slips in as the gate closes and then blocks in the driver, the mark is visible
 * long before the broker asks who is inside. */
static inline void mark(struct thread *thread, uint32_t change) {
    uint32_t inside = atomic_load_explicit(&thread->inside, memory_order_relaxed);
    atomic_store_explicit(&thread->inside, inside + change, memory_order_relaxed);
}

static inline CUresult enter_heeding(uint32_t weight, unsigned heeded) {
    if (UNLIKELY(!self || atomic_load_explicit(&signals, memory_order_relaxed) & heeded))
        return enter_slowly(weight, heeded);
    mark(self, weight);
    return CUDA_SUCCESS;
}

static inline CUresult enter(uint32_t weight) {
    return enter_heeding(weight, CLOSED | HELD | LOST | (weight == WORK ? RESTING : 0));
}

static inline CUresult enter_interruptibly(void) { return enter_heeding(WORK, CLOSED | HELD | LOST | RESTING | INTERRUPTIBLE); }

static inline CUresult leave(uint32_t weight, CUresult result) {
    mark(self, -weight);
    return result;
}

/* Results that never reach the program. */
#define IS_PARKED ((CUresult)10001)
#define NO_ANSWER ((CUresult)10002)

void answering_end(void);

/* Enters for a QUERY. If the gate is closed, `answer` is worked out with the lock held and is
 * returned from the calling function, unless it is NO_ANSWER: the call then wakes the process. */
#define ENTER_OR_ANSWER(answer)                                                      \
    do {                                                                             \
        CUresult entered_ = enter_heeding(QUERY, CLOSED | HELD | LOST | A_QUESTION); \
        if (UNLIKELY(entered_ == IS_PARKED)) {                                       \
            CUresult answer_ = (answer);                                             \
            answering_end();                                                         \
            if (answer_ != NO_ANSWER) return answer_;                                \
            entered_ = enter(QUERY);                                                 \
        }                                                                            \
        TRY(entered_);                                                               \
    } while (0)

/* closing.c: closing the gate for a park. These need the lock held. */

struct closure {
    bool wanted, gathering;
    bool insisted;  /* the captures that are open now no longer keep the gate open */
    bool parked;    /* the broker has said so, which means that all the process's work has run */
    unsigned count; /* how often the gate has closed */
};

extern struct closure closure;

void gate_close(void);
void gate_close_despite_captures(void);
void gate_close_if_wanted(void);
void gate_open(void);
/* Waits without waking the process. False if the park was called off. */
bool wait_until_parked(void);

/* answers.c: what the driver said, for questions that come while the process is parked */

enum { QUESTION_ARGUMENTS = 5 };

void answers_gather(void);
void answers_learn_stream(CUstream stream);
void answers_forget_stream(CUstream stream);
void answers_forget_kernels(void);
void answers_overhear(int id, const uint64_t *arguments);
/* How much of a buffer the driver wrote, given the same call over zeros and over ones. */
size_t bytes_written(const char *over_zeros, const char *over_ones, size_t room);
/* These need the lock held. */
CUresult answer_from_memory(int id, const uint64_t *arguments);
void answers_drop(void);

/* binding.c: the gate's copy of this thread's contexts */

CUcontext binding_current(void);
/* Records what the driver has just done: a pop, a push, or both. */
void binding_follow(bool pops, CUcontext pushes);
void binding_catch_up(void);

/* host_memory.c: page-locked memory */

CUresult host_memory_allocate(void **start, size_t size, unsigned flags);
CUresult host_memory_free(void *start);

/* pointers.c: what the driver said about each allocation, for questions during a park */

extern _Atomic bool has_untracked_host_memory; /* from cuMemCreate, or from a pool */

void pointers_add_pinned(void *start, size_t size);
void pointers_forget_pinned(void *start);
void pointers_describe(void);
void pointers_after_fork(void);

/* events.c */

enum { TIMING_EVENTS = 16 };
struct context;

extern _Atomic(CUevent) timing_events[TIMING_EVENTS]; /* the latest that can measure time */

void event_forget(CUevent event); /* null forgets them all */
void events_stock(struct context *context);

/* exit.c: a process that exits while it is parked */

void exit_find_python(void);
void exit_watch(void);
bool is_exiting(void);
bool exit_is_stuck(void);
bool exits_while_parked(void);

#define SKIP_IF_EXITING()                                                                          \
    do {                                                                                           \
        if (UNLIKELY(atomic_load_explicit(&signals, memory_order_relaxed) & CLOSED) && exits_while_parked()) \
            return CUDA_SUCCESS;                                                                   \
    } while (0)
#define ENTER_UNLESS_EXITING(weight) \
    SKIP_IF_EXITING();               \
    TRY(enter(weight))

/* turns.c: launches while the broker hands out turns. All but the first three need the lock held. */

struct turn {
    enum { NO_TURN, HOLDING, YIELDING } state;
    unsigned waiters;
    uint64_t ended, worked_ns; /* how many turns have, and for how long the last had work in flight */
};

extern struct turn turn;

void turn_launched(void);
void turn_saw_one_thread(void); /* the launch that was just admitted is a kernel of one thread */
void turn_saw_event(void);
/* Whether a launch may go now; if so it is counted, and `turn_launched` must follow. */
bool turn_admit(void);
void turn_pace(bool on);
void turn_limit(uint64_t ppm);
void turn_alone(void);
void turn_begin(uint64_t depth_ns);
void turn_yield(void);
void turn_end(void);

static inline CUresult enter_paced(unsigned also) { return enter_heeding(WORK, CLOSED | HELD | LOST | RESTING | PACED | also); }

static inline CUresult leave_launch(CUresult result) {
    if (UNLIKELY(self->paced)) turn_launched();
    return leave(WORK, result);
}

/* A whole launch. If it needs more room, that is made outside the turn. */
#define LAUNCH(call) WITH_ROOM(enter_paced(INTERRUPTIBLE) ?: leave_launch(call))

/* captures.c: the gate's own driver calls must keep clear of captures, and of contexts that go */

extern _Atomic unsigned captures;

void capture_begin(CUstream stream);
/* Also for a stream that is being destroyed, whether or not it captures. */
void capture_end(CUstream stream);
void captures_end_with_context(unsigned owner);
void disturbance_begin(void);
void disturbance_end(void);
void disturb_for_good(void);
void captures_forget(void);
/* These need the lock held. `observation_begin` is false if this is no time to call the driver. */
bool observation_begin(void);
void observation_end(void);
/* The one observation behind a closed gate. It waits briefly for any disturbance to end. */
bool last_observation_begin(void);

/* account.c: what this process may use, and uses */

enum pin { PIN_MANAGED = 1, PIN_SHARED, PIN_GRAPHICS };

struct account {
    uint64_t grant, peak;
    uint64_t limit, others, context_size; /* `others` is the rest of the claim's charge */
    bool shared;                          /* the claim has other processes */
    bool has_terms;
    uint64_t guarantee, pinnable; /* the most that the claim is sure of, and may hold while pinned */
    uint64_t reach, spare_ram;    /* as of the last poll: the most that it could use, and take of RAM */
    uint64_t most_unasked;        /* during a neighbour's restore, the most that a cache may try for */
    enum pin pinned;
    uint64_t polls, polls_answered;
    struct ask {
        uint64_t id, size;
        enum pin pin;
        bool pending;
        bool quiet; /* a refusal is not explained, because the gate has another way */
        CUresult answer;
    } ask;
};

extern struct account account;
extern _Atomic bool enforcing;
extern _Atomic bool several; /* the claim has several GPUs, each whole: the driver's view is its own */
extern _Atomic bool unbound; /* the node is disabled: the gate counts on, and grants itself all it asks */

/* Within the grant, with no lock. If that fails, `account_reserve` may still succeed. */
bool account_take(uint64_t size);
CUresult account_reserve(uint64_t size);
void account_credit(uint64_t size);
CUresult account_pin(enum pin reason);
CUresult account_pin_quietly(enum pin reason);
/* These need the lock held. */
uint64_t account_used(void);
void account_raise(uint64_t grant);
void account_trim(void);
void account_answer(CUresult answer);
void account_settle(void);

/* view.c: how much is free. These need the lock held. */

/* Has the broker bring `others`, `reach` and `spare_ram` up to date. */
void view_refresh(void);
uint64_t view_free(void);

/* shortage.c: the driver has run out of memory in a call that the grant did not foresee */

bool shortage_make_room(uint64_t *held);

/* The result of `call`, which is made again for as long as it runs out of memory and room can be made. */
#define WITH_ROOM(call)                                                                    \
    __extension__({                                                                        \
        uint64_t held_ = 0;                                                                \
        CUresult result_;                                                                  \
        do result_ = (call);                                                               \
        while (UNLIKELY(result_ == CUDA_ERROR_OUT_OF_MEMORY) && shortage_make_room(&held_)); \
        if (UNLIKELY(held_)) account_credit(held_);                                        \
        result_;                                                                           \
    })

/* managed.c: managed memory, and the host memory that is given in its place */

extern _Atomic uint64_t substituted; /* how many bytes of it there are */

bool is_substitute(CUdeviceptr pointer);
/* NO_ANSWER if the address is not a substitute's. */
CUresult substitute_free(CUdeviceptr address);

/* table.c: a word for each address or handle, with no lock */

typedef _Atomic uint64_t word;
struct table {
    word roots[2];
};

/* Null if it was never used, and is not to be made. */
word *table_word(struct table *table, uint64_t key, bool make);
void table_visit(struct table *table, void (*visit)(uint64_t key, word *, void *), void *argument);

/* memory.c: allocations by address */

#define PAGE (2ull << 20)

/* Whose an allocation is: 0 if we do not know, then the contexts, then the caches. */
enum { MAX_CONTEXTS = 256, MAX_POOLS = 1024, FIRST_CACHE = 1 + MAX_CONTEXTS };

struct block {
    uint64_t size; /* as charged */
    unsigned owner;
};

static inline uint64_t round_up(uint64_t size, uint64_t unit) {
    return size > UINT64_MAX - unit ? UINT64_MAX : (size + unit - 1) / unit * unit;
}

static inline bool is_on_host(CUmemLocation location) {
    return location.type >= CU_MEM_LOCATION_TYPE_HOST && location.type <= CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT;
}

uint64_t charge_for(uint64_t size);
/* Reserve for an allocation in the current context. */
CUresult block_begin(uint64_t size, struct block *block);
/* Keep the block under `*key`, or give it back if the call failed. */
CUresult block_finish(CUresult result, const void *key, struct block block);
void block_keep(uint64_t key, struct block block);
CUresult block_free_with(int id, uint64_t key, CUstream stream);
void blocks_free_all(unsigned owner);
void blocks_visit(void (*visit)(CUdeviceptr));

/* caches.c: pools and graph memory, which are charged for what they hold on to */

struct cache {
    _Atomic(CUmemoryPool) pool; /* null for graph memory, and for a record that is free */
    _Atomic uint64_t charged, live;
    _Atomic bool destroyed;
    bool on_host, managed;
};

/* Something that may make a cache grow, by `least` to `most` unless it has `spare` enough. */
struct growth {
    uint64_t least, most;
    uint64_t (*spare)(void *);
    CUresult (*attempt)(void *);
    void (*undo)(void *);
    void *argument;
};

extern struct cache caches[1 + MAX_POOLS]; /* graph memory is the first */
extern _Atomic unsigned cache_count;
/* A pool or an event must not be destroyed between our look at its record and our question to the driver. */
extern pthread_rwlock_t pools_lock;

/* As `account_reserve`, but the caches are emptied before a refusal stands. */
CUresult reserve_room(uint64_t size);
CUresult cache_grow(struct cache *cache, const struct growth *growth);
/* Charge what it holds now. `held` was reserved for that beforehand. */
CUresult cache_charge(struct cache *cache, uint64_t held);
uint64_t pool_attribute(CUmemoryPool pool, CUmemPool_attribute attribute);
void caches_settle(void);

/* contexts.c */

enum { MARKERS = 4, STOCKED_EVENTS = 32, MAX_GPUS = 16, UUID_ROOM = 48 };

struct context {
    _Atomic(CUcontext) handle; /* null if the record is free */
    uint64_t charge;
    CUevent markers[MARKERS], stock[STOCKED_EVENTS];
    unsigned stocked;
};

extern struct context contexts[MAX_CONTEXTS];
extern _Atomic unsigned context_count;

unsigned owner_of(CUcontext context);
unsigned current_owner(void);

/* markers.c: how far the card has come with this process's work. Only during an observation. */

void marker_record(unsigned marker);
bool marker_reached(unsigned marker);

/* mask.c: starts the driver with those of these GPUs that the user's mask chooses */

CUresult init_with_only(const char *uuids);

/* link.c: the connection to the broker */

extern bool linked;

/* Whether the admin has disabled the node. That holds with no broker too. While memory is still
 * parked there, a new process joins its claim if it can, so that it can be held during a restore. */
enum node_state { NODE_ON, NODE_STILL_RESTORING, NODE_OFF };

enum node_state link_node_state(void);
/* Join the claim, and give its GPU's UUID. If that is `optional`, try once and say nothing. */
CUresult link_start(const char *secret, const char **uuid, bool optional);
void link_report_soon(void);
void link_drop_in_child(void);
