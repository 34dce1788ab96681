/* The gate: a proxy libcuda.so.1 that enforces, inside one process, what the broker decided.
 *
 * It does nothing until the first CUDA call, and only forwards unless GPUFRAC_CLAIM is set. */
#pragma once
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "cuda_abi.h"
#include "forward.h"

#define API EXPORT CUresult
#define TRY(call)                    \
    do {                             \
        CUresult failed_ = (call);   \
        if (failed_) return failed_; \
    } while (0)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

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
enum { CLOSED = 1, HELD = 2, LOST = 4, RESTING = 8 /* no work since the last report */ };

struct thread {
    _Alignas(64) _Atomic uint32_t inside;
    bool taken;
    CUcontext context; /* the current one, if known, as of `context_era` */
    unsigned context_era;
    struct thread *next;
};

extern __thread struct thread *self __attribute__((tls_model("initial-exec")));
extern _Atomic unsigned signals;

CUresult enter_slowly(uint32_t weight);
uint32_t calls_inside(void);
void forget_other_threads(void);
void say(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Only the thread itself writes `inside`, so this needs no locked instruction. Nor does it need a
 * fence: if a call slips in as the gate closes and then blocks in the driver, the mark is visible
 * long before the broker asks who is inside. */
static inline void mark(struct thread *thread, uint32_t change) {
    uint32_t inside = atomic_load_explicit(&thread->inside, memory_order_relaxed);
    atomic_store_explicit(&thread->inside, inside + change, memory_order_relaxed);
}

static inline CUresult enter(uint32_t weight) {
    unsigned heeded = CLOSED | HELD | LOST | (weight == WORK ? RESTING : 0);
    if (UNLIKELY(!self || atomic_load_explicit(&signals, memory_order_relaxed) & heeded))
        return enter_slowly(weight);
    mark(self, weight);
    return CUDA_SUCCESS;
}

static inline CUresult leave(uint32_t weight, CUresult result) {
    mark(self, -weight);
    return result;
}

/* account.c: what this process may use, and uses */

struct account {
    uint64_t used, grant, peak;
    uint64_t limit, others, context_size; /* `others` is the rest of the claim's charge */
    bool shared;                          /* the claim has other processes */
    bool pinned, closing;
    unsigned captures;
    uint64_t polls, polls_answered;
    struct ask {
        uint64_t id, size;
        bool pin, pending;
        CUresult answer;
    } ask;
};

extern pthread_mutex_t gate_lock; /* guards `account`, and the tables of threads and blocks */
extern pthread_cond_t gate_changed;
extern struct account account;
extern _Atomic bool enforcing;

CUresult account_reserve(uint64_t size);
void account_credit(uint64_t size);
CUresult account_pin(void);
void account_view(size_t *free_bytes, size_t *total);
void capture_begin(void);
void capture_end(void);
/* These two need the lock held. */
void account_answer(CUresult answer);
void account_settle(void);

/* blocks.c: live allocations by address. All need the lock held. */

struct block {
    CUdeviceptr address;
    uint64_t size;
    CUcontext context;
};

void blocks_add(struct block block);
/* A block of size 0 if there is none. */
struct block blocks_take(CUdeviceptr address);
uint64_t blocks_take_all(CUcontext context);

/* link.c: the connection to the broker */

extern bool linked;

/* Join the claim, and give its GPU's UUID. */
CUresult link_start(const char *secret, const char **uuid);
void link_report_soon(void);
void link_drop_in_child(void);
