/* Contexts: each is charged to the grant, and takes its allocations with it when it goes. */
#include "gate.h"

struct context contexts[MAX_CONTEXTS];
_Atomic unsigned context_count;

static _Atomic unsigned sole_owner; /* while there is only one context, as there mostly is */
/* Two threads that retain the primary context at once must not both be charged for it. */
static pthread_mutex_t primary_lock = PTHREAD_MUTEX_INITIALIZER;
static CUcontext primaries[MAX_GPUS];
/* References that were taken while the process was parked, of which the driver knows nothing. */
static _Atomic unsigned retained_here[MAX_GPUS];

unsigned owner_of(CUcontext context) {
    for (unsigned i = 0; context && i < context_count; i++)
        if (contexts[i].handle == context) return 1 + i;
    return 0;
}

unsigned current_owner(void) {
    unsigned owner = atomic_load_explicit(&sole_owner, memory_order_relaxed);
    CUcontext context;
    return owner || REAL(cuCtxGetCurrent, CUcontext *)(&context) ? owner : owner_of(context);
}

static void find_sole_owner(void) {
    unsigned live = 0, owner = 0;
    for (unsigned i = 0; i < context_count; i++)
        if (contexts[i].handle) live++, owner = 1 + i;
    sole_owner = live == 1 ? owner : 0;
}

static CUresult before_creating(uint64_t *charge) {
    pthread_mutex_lock(&gate_lock);
    uint64_t size = enforcing ? account.context_size : 0;
    pthread_mutex_unlock(&gate_lock);
    CUresult result = size ? reserve_room(size) : CUDA_SUCCESS;
    *charge = result ? 0 : size;
    return result;
}

/* A context beyond our records is left for the broker to see in NVML. */
static CUresult after_creating(CUresult result, const CUcontext *context, uint64_t charge) {
    if (!charge) return result;
    pthread_mutex_lock(&gate_lock);
    unsigned i = 0;
    while (i < context_count && contexts[i].handle) i++;
    bool kept = !result && i < MAX_CONTEXTS;
    if (kept) {
        contexts[i].charge = charge;
        contexts[i].handle = *context;
        if (i == context_count) context_count++;
        find_sole_owner();
    }
    pthread_mutex_unlock(&gate_lock);
    if (!kept) account_credit(charge);
    return result;
}

/* `owner` was looked up before the context went, since another thread may now have its handle. */
static void after_destroying(unsigned owner) {
    answers_forget_kernels();
    event_forget(NULL);
    if (!owner) return;
    captures_end_with_context(owner);
    blocks_free_all(owner);
    struct context *context = &contexts[owner - 1];
    pthread_mutex_lock(&gate_lock);
    uint64_t charge = context->charge;
    for (int i = 0; i < MARKERS; i++) context->markers[i] = NULL;
    context->stocked = 0;
    context->handle = NULL;
    find_sole_owner();
    pthread_mutex_unlock(&gate_lock);
    account_credit(charge);
    caches_settle();
}

#define CREATE(call)                            \
    TRY(enter(WORK));                           \
    uint64_t charge;                            \
    CUresult result = before_creating(&charge); \
    if (!result) result = WITH_ROOM(call);      \
    if (!result) binding_follow(false, *context); \
    return leave(WORK, after_creating(result, context, charge))

API cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device) {
    CREATE(REAL(cuCtxCreate_v2, CUcontext *, unsigned, CUdevice)(context, flags, device));
}

API cuCtxCreate_v3(CUcontext *context, CUexecAffinityParam *affinities, int count, unsigned flags,
                   CUdevice device) {
    CREATE(REAL(cuCtxCreate_v3, CUcontext *, void *, int, unsigned, CUdevice)(context, affinities,
                                                                              count, flags, device));
}

API cuCtxCreate_v4(CUcontext *context, CUctxCreateParams *options, unsigned flags, CUdevice device) {
    CREATE(REAL(cuCtxCreate_v4, CUcontext *, void *, unsigned, CUdevice)(context, options, flags, device));
}

static CUresult destroy_with(int id, CUcontext context) {
    ENTER_UNLESS_EXITING(WORK);
    disturbance_begin();
    unsigned owner = owner_of(context);
    CUresult result = ((CUresult(*)(CUcontext))real[id])(context);
    if (!result && context == binding_current()) binding_follow(true, NULL);
    if (!result) after_destroying(owner);
    disturbance_end();
    return leave(WORK, result);
}

API cuCtxDestroy(CUcontext context) { return destroy_with(ID_cuCtxDestroy, context); }
API cuCtxDestroy_v2(CUcontext context) { return destroy_with(ID_cuCtxDestroy_v2, context); }

/* False too if the driver refuses the question; it will then refuse the caller's own call. */
static bool primary_is_inactive(CUdevice device) {
    unsigned flags;
    int active;
    return !REAL(cuDevicePrimaryCtxGetState, CUdevice, unsigned *, int *)(device, &flags, &active) &&
           !active;
}

static bool is_device(CUdevice device) { return device >= 0 && device < MAX_GPUS; }

static CUresult retain_here(CUcontext *context, CUdevice device) {
    if (!context || !is_device(device) || !owner_of(primaries[device])) return NO_ANSWER;
    retained_here[device]++;
    *context = primaries[device];
    return CUDA_SUCCESS;
}

static bool release_here(CUdevice device) {
    unsigned count = is_device(device) ? retained_here[device] : 0;
    while (count && !atomic_compare_exchange_weak(&retained_here[device], &count, count - 1)) {}
    return count;
}

API cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    ENTER_OR_ANSWER(retain_here(context, device));
    bool counted = enforcing;
    if (counted) pthread_mutex_lock(&primary_lock);
    uint64_t charge = 0;
    CUresult result = counted && primary_is_inactive(device) ? before_creating(&charge) : CUDA_SUCCESS;
    if (!result) result = WITH_ROOM(REAL(cuDevicePrimaryCtxRetain, CUcontext *, CUdevice)(context, device));
    if (!result && counted) primaries[device % MAX_GPUS] = *context;
    after_creating(result, context, charge);
    if (counted) pthread_mutex_unlock(&primary_lock);
    return leave(QUERY, result);
}

static CUresult drop_primary_with(int id, CUdevice device) {
    ENTER_UNLESS_EXITING(QUERY);
    bool counted = enforcing;
    if (counted) pthread_mutex_lock(&primary_lock);
    disturbance_begin();
    CUresult result = ((CUresult(*)(CUdevice))real[id])(device);
    if (!result && counted && primary_is_inactive(device)) after_destroying(owner_of(primaries[device % MAX_GPUS]));
    disturbance_end();
    if (counted) pthread_mutex_unlock(&primary_lock);
    return leave(QUERY, result);
}

static CUresult release_with(int id, CUdevice device) {
    return release_here(device) ? CUDA_SUCCESS : drop_primary_with(id, device);
}

API cuDevicePrimaryCtxRelease(CUdevice device) { return release_with(ID_cuDevicePrimaryCtxRelease, device); }
API cuDevicePrimaryCtxRelease_v2(CUdevice device) { return release_with(ID_cuDevicePrimaryCtxRelease_v2, device); }
API cuDevicePrimaryCtxReset(CUdevice device) { return drop_primary_with(ID_cuDevicePrimaryCtxReset, device); }
API cuDevicePrimaryCtxReset_v2(CUdevice device) { return drop_primary_with(ID_cuDevicePrimaryCtxReset_v2, device); }
