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
};

struct thread {
    _Alignas(64) _Atomic uint32_t inside;
    bool taken, paced;
    _Atomic uint64_t purse; /* the part of the grant that it has freed, and may use again */
    CUcontext context;      /* the current one, if known, as of `context_era` */
    unsigned context_era;
    struct thread *next;
};

extern __thread struct thread *self __attribute__((tls_model("initial-exec")));
extern struct thread *threads; /* records are reused, never freed */
extern _Atomic unsigned signals;
/* For the slow paths. It guards the list of threads, and all state that is not atomic. */
extern pthread_mutex_t gate_lock;
extern pthread_cond_t gate_changed;

CUresult enter_slowly(uint32_t weight, unsigned heeded);
uint32_t calls_inside(void);
void forget_other_threads(void);
bool start_thread(void *(*run)(void *));
struct timespec time_of_day_in(uint64_t ns);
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

static inline CUresult leave(uint32_t weight, CUresult result) {
    mark(self, -weight);
    return result;
}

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

static inline CUresult enter_launch(void) { return enter_heeding(WORK, CLOSED | HELD | LOST | RESTING | PACED); }

static inline CUresult leave_launch(CUresult result) {
    if (UNLIKELY(self->paced)) turn_launched();
    return leave(WORK, result);
}

/* captures.c: the gate's own driver calls must keep clear of captures, and of contexts that go */

extern _Atomic unsigned captures;

void capture_begin(void);
void capture_end(void);
void disturbance_begin(void);
void disturbance_end(void);
void disturb_for_good(void);
void captures_forget(void);
/* These need the lock held. `observation_begin` is false if this is no time to call the driver. */
bool observation_begin(void);
void observation_end(void);
void close_when_clear(bool closing);

/* account.c: what this process may use, and uses */

enum pin { PIN_MANAGED = 1, PIN_SHARED, PIN_GRAPHICS };

struct account {
    uint64_t grant, peak;
    uint64_t limit, others, context_size; /* `others` is the rest of the claim's charge */
    bool shared;                          /* the claim has other processes */
    enum pin pinned;
    uint64_t polls, polls_answered;
    struct ask {
        uint64_t id, size;
        enum pin pin;
        bool pending;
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
void account_view(size_t *free_bytes, size_t *total);
/* These need the lock held. */
uint64_t account_used(void);
void account_raise(uint64_t grant);
void account_trim(void);
void account_answer(CUresult answer);
void account_settle(void);

/* table.c: a word for each address or handle, with no lock */

typedef _Atomic uint64_t word;
struct table {
    word roots[2];
};

/* Null if it was never used, and is not to be made. */
word *table_word(struct table *table, uint64_t key, bool make);
void table_visit(struct table *table, void (*visit)(word *, void *), void *argument);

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

/* Reserve for an allocation in the current context. */
CUresult block_begin(uint64_t size, struct block *block);
/* Keep the block under `*key`, or give it back if the call failed. */
CUresult block_finish(CUresult result, const void *key, struct block block);
void block_keep(uint64_t key, struct block block);
CUresult block_free_with(int id, uint64_t key, CUstream stream);
void blocks_free_all(unsigned owner);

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
/* A pool must not be destroyed between our look at its record and our question to the driver. */
extern pthread_rwlock_t pools_lock;

/* As `account_reserve`, but the caches are emptied before a refusal stands. */
CUresult reserve_room(uint64_t size);
CUresult cache_grow(struct cache *cache, const struct growth *growth);
/* Charge what it holds now. `held` was reserved for that beforehand. */
CUresult cache_charge(struct cache *cache, uint64_t held);
uint64_t pool_attribute(CUmemoryPool pool, CUmemPool_attribute attribute);
void caches_settle(void);

/* contexts.c */

enum { MARKERS = 4, MAX_GPUS = 16, UUID_ROOM = 48 };

struct context {
    _Atomic(CUcontext) handle; /* null if the record is free */
    uint64_t charge;
    CUevent markers[MARKERS];
};

extern struct context contexts[MAX_CONTEXTS];
extern _Atomic unsigned context_count;

unsigned current_owner(void);

/* markers.c: how far the card has come with this process's work. Only during an observation. */

void marker_record(unsigned marker);
bool marker_reached(unsigned marker);

/* link.c: the connection to the broker */

extern bool linked;

/* Whether the admin has disabled the node. That holds with no broker too. */
bool link_is_off(void);
/* Join the claim, and give its GPU's UUID. */
CUresult link_start(const char *secret, const char **uuid);
void link_report_soon(void);
void link_drop_in_child(void);
