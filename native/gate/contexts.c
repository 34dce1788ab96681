/* Contexts: each is charged to the grant, and takes its allocations with it when it goes.
 *
 * Also the few questions that a memory monitor asks. While the process is parked they are answered
 * from what each thread last saw, so that polling wakes nothing. */
#include "gate.h"

struct context contexts[MAX_CONTEXTS];
_Atomic unsigned context_count;

static _Atomic unsigned sole_owner; /* while there is only one context, as there mostly is */
/* Two threads that retain the primary context at once must not both be charged for it. */
static pthread_mutex_t primary_lock = PTHREAD_MUTEX_INITIALIZER;
static CUcontext primaries[MAX_GPUS];
static _Atomic unsigned context_era;

static void remember(CUcontext context) {
    self->context = context;
    self->context_era = context_era;
}

static CUcontext remembered(void) {
    return enforcing && self && self->context_era == context_era ? self->context : NULL;
}

static CUcontext remembered_if_parked(void) {
    return (signals & (CLOSED | LOST)) == CLOSED && !several ? remembered() : NULL;
}

static unsigned owner_of(CUcontext context) {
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
    context_era++;
    if (!owner) return;
    blocks_free_all(owner);
    struct context *context = &contexts[owner - 1];
    pthread_mutex_lock(&gate_lock);
    uint64_t charge = context->charge;
    for (int i = 0; i < MARKERS; i++) context->markers[i] = NULL;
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
    if (!result) result = (call);               \
    if (!result) remember(*context);            \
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
    TRY(enter(WORK));
    disturbance_begin();
    unsigned owner = owner_of(context);
    CUresult result = ((CUresult(*)(CUcontext))real[id])(context);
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

API cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    TRY(enter(QUERY));
    bool counted = enforcing;
    if (counted) pthread_mutex_lock(&primary_lock);
    uint64_t charge = 0;
    CUresult result = counted && primary_is_inactive(device) ? before_creating(&charge) : CUDA_SUCCESS;
    if (!result) result = REAL(cuDevicePrimaryCtxRetain, CUcontext *, CUdevice)(context, device);
    if (!result && counted) primaries[device % MAX_GPUS] = *context;
    after_creating(result, context, charge);
    if (counted) pthread_mutex_unlock(&primary_lock);
    return leave(QUERY, result);
}

static CUresult drop_primary_with(int id, CUdevice device) {
    TRY(enter(QUERY));
    bool counted = enforcing;
    if (counted) pthread_mutex_lock(&primary_lock);
    disturbance_begin();
    CUresult result = ((CUresult(*)(CUdevice))real[id])(device);
    if (!result && counted && primary_is_inactive(device)) after_destroying(owner_of(primaries[device % MAX_GPUS]));
    disturbance_end();
    if (counted) pthread_mutex_unlock(&primary_lock);
    return leave(QUERY, result);
}

#define DROP_PRIMARY(name) \
    API name(CUdevice device) { return drop_primary_with(ID_##name, device); }
DROP_PRIMARY(cuDevicePrimaryCtxRelease)
DROP_PRIMARY(cuDevicePrimaryCtxRelease_v2)
DROP_PRIMARY(cuDevicePrimaryCtxReset)
DROP_PRIMARY(cuDevicePrimaryCtxReset_v2)

API cuCtxGetCurrent(CUcontext *context) {
    if (context && (*context = remembered_if_parked())) return CUDA_SUCCESS;
    TRY(enter(QUERY));
    CUresult result = REAL(cuCtxGetCurrent, CUcontext *)(context);
    if (!result) remember(*context);
    return leave(QUERY, result);
}

API cuCtxSetCurrent(CUcontext context) {
    if (context && context == remembered_if_parked()) return CUDA_SUCCESS;
    TRY(enter(QUERY));
    CUresult result = REAL(cuCtxSetCurrent, CUcontext)(context);
    remember(result ? NULL : context);
    return leave(QUERY, result);
}

static CUresult get_device_with(int id, CUdevice *device, CUcontext context) {
    CUcontext current = remembered_if_parked();
    if (device && current && (!context || context == current)) {
        *device = 0;
        return CUDA_SUCCESS;
    }
    TRY(enter(QUERY));
    return leave(QUERY, ((CUresult(*)(CUdevice *, CUcontext))real[id])(device, context));
}

API cuCtxGetDevice(CUdevice *device) { return get_device_with(ID_cuCtxGetDevice, device, NULL); }

API cuCtxGetDevice_v2(CUdevice *device, CUcontext context) {
    return get_device_with(ID_cuCtxGetDevice_v2, device, context);
}

API cuMemGetInfo_v2(size_t *free_bytes, size_t *total) {
    if (!remembered_if_parked()) {
        TRY(enter(QUERY));
        CUresult result = REAL(cuMemGetInfo_v2, size_t *, size_t *)(free_bytes, total);
        CUcontext context;
        if (!result && !REAL(cuCtxGetCurrent, CUcontext *)(&context)) remember(context);
        caches_settle();
        TRY(leave(QUERY, result));
        if (unbound || several) return CUDA_SUCCESS;
    }
    if (enforcing) account_view(free_bytes, total);
    return CUDA_SUCCESS;
}

API cuDeviceTotalMem_v2(size_t *total, CUdevice device) {
    if (!total || device != 0 || !remembered_if_parked()) {
        TRY(enter(QUERY));
        TRY(leave(QUERY, REAL(cuDeviceTotalMem_v2, size_t *, CUdevice)(total, device)));
        if (unbound || several) return CUDA_SUCCESS;
    }
    if (enforcing) account_view(NULL, total);
    return CUDA_SUCCESS;
}
