/* Contexts, and each thread's stack of them. A context takes memory on its card. */
#include "driver.h"

enum { STACK_DEPTH = 64 };
static __thread CUcontext stack[STACK_DEPTH];
static __thread int depth;
static CUcontext primaries[MAX_DEVICES];
static int active_on[MAX_DEVICES];

static CUcontext top(void) { return depth ? stack[depth - 1] : NULL; }

CUresult context_usable(CUcontext ctx) {
    REQUIRE(ctx && object_is(CONTEXT, ctx), INVALID_CONTEXT);
    REQUIRE(ctx->active, CONTEXT_IS_DESTROYED);
    return ctx->fault;
}

CUresult current_context(CUcontext *ctx) { return context_usable(*ctx = top()); }

/* Contexts are never freed: one that was destroyed may still be current to another thread. */
static CUresult new_context(CUdevice device, CUcontext *out) {
    int card;
    TRY(card_of(device, &card));
    *out = object_new(CONTEXT, sizeof **out, NULL);
    (*out)->device = device;
    (*out)->card = card;
    return CUDA_SUCCESS;
}

static CUresult activate(CUcontext ctx) {
    if (ctx->active) return CUDA_SUCCESS;
    int mode = node->compute_mode[ctx->card];
    REQUIRE(mode != MODE_PROHIBITED, UNKNOWN);
    REQUIRE(mode != MODE_EXCLUSIVE || !active_on[ctx->card], DEVICE_UNAVAILABLE);
    REQUIRE(node_admits(own_slot, ctx->card), DEVICE_UNAVAILABLE);
    REQUIRE(memory_charge(ctx->card, cards[ctx->card].context), OUT_OF_MEMORY);
    ctx->active = true;
    active_on[ctx->card]++;
    return CUDA_SUCCESS;
}

static void deactivate(CUcontext ctx) {
    if (!ctx->active) return;
    ctx->active = false;
    active_on[ctx->card]--;
    queues_drain();
    memory_free_all(ctx);
    object_free_children(ctx);
    memory_credit(ctx->card, cards[ctx->card].context);
    ctx->fault = CUDA_SUCCESS;
}

static CUresult find_primary(CUdevice device, CUcontext *ctx) {
    REQUIRE(device >= 0 && device < MAX_DEVICES, INVALID_DEVICE);
    if (!primaries[device]) TRY(new_context(device, &primaries[device]));
    *ctx = primaries[device];
    (*ctx)->primary = true;
    return CUDA_SUCCESS;
}

#define ENTER_PRIMARY \
    ENTER;            \
    CUcontext ctx;    \
    TRY(find_primary(device, &ctx))

API cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice device) {
    ENTER_PRIMARY;
    REQUIRE(out, INVALID_VALUE);
    TRY(activate(ctx));
    ctx->retained++;
    *out = ctx;
    return CUDA_SUCCESS;
}

API cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    ENTER_PRIMARY;
    REQUIRE(ctx->retained, INVALID_CONTEXT);
    if (--ctx->retained == 0) deactivate(ctx);
    return CUDA_SUCCESS;
}

API cuDevicePrimaryCtxReset_v2(CUdevice device) {
    ENTER_PRIMARY;
    deactivate(ctx);
    return CUDA_SUCCESS;
}

API cuDevicePrimaryCtxRelease(CUdevice device) { return cuDevicePrimaryCtxRelease_v2(device); }
API cuDevicePrimaryCtxReset(CUdevice device) { return cuDevicePrimaryCtxReset_v2(device); }

API cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
    ENTER_PRIMARY;
    REQUIRE(flags && active, INVALID_VALUE);
    *flags = ctx->flags;
    *active = ctx->active;
    return CUDA_SUCCESS;
}

API cuDevicePrimaryCtxSetFlags_v2(CUdevice device, unsigned flags) {
    ENTER_PRIMARY;
    ctx->flags = flags;
    return CUDA_SUCCESS;
}

API cuCtxCreate_v2(CUcontext *out, unsigned flags, CUdevice device) {
    ENTER;
    REQUIRE(out && depth < STACK_DEPTH, INVALID_VALUE);
    CUcontext ctx;
    TRY(new_context(device, &ctx));
    TRY(activate(ctx));
    ctx->flags = flags;
    *out = stack[depth++] = ctx;
    return CUDA_SUCCESS;
}

API cuCtxCreate_v3(CUcontext *out, CUexecAffinityParam *affinities, int count, unsigned flags,
                   CUdevice device) {
    REQUIRE(!affinities || !count, NOT_SUPPORTED);
    return cuCtxCreate_v2(out, flags, device);
}

API cuCtxCreate_v4(CUcontext *out, CUctxCreateParams *options, unsigned flags, CUdevice device) {
    (void)options;
    return cuCtxCreate_v2(out, flags, device);
}

API cuCtxDestroy_v2(CUcontext ctx) {
    ENTER;
    REQUIRE(ctx, INVALID_VALUE);
    REQUIRE(object_is(CONTEXT, ctx) && ctx->active && !ctx->primary, INVALID_CONTEXT);
    deactivate(ctx);
    if (top() == ctx) depth--;
    return CUDA_SUCCESS;
}

API cuCtxPushCurrent_v2(CUcontext ctx) {
    ENTER;
    REQUIRE(object_is(CONTEXT, ctx), INVALID_CONTEXT);
    REQUIRE(depth < STACK_DEPTH, INVALID_VALUE);
    stack[depth++] = ctx;
    return CUDA_SUCCESS;
}

API cuCtxPopCurrent_v2(CUcontext *out) {
    ENTER;
    REQUIRE(depth, INVALID_CONTEXT);
    if (out) *out = top();
    depth--;
    return CUDA_SUCCESS;
}

API cuCtxSetCurrent(CUcontext ctx) {
    ENTER;
    REQUIRE(!ctx || object_is(CONTEXT, ctx), INVALID_CONTEXT);
    if (depth) depth--;
    if (ctx) stack[depth++] = ctx;
    return CUDA_SUCCESS;
}

API cuCtxGetCurrent(CUcontext *out) {
    ENTER;
    REQUIRE(out, INVALID_VALUE);
    *out = top();
    return CUDA_SUCCESS;
}

API cuCtxGetDevice_v2(CUdevice *device, CUcontext ctx) {
    ENTER;
    TRY(context_usable(ctx = ctx ? ctx : top()));
    REQUIRE(device, INVALID_VALUE);
    *device = ctx->device;
    return CUDA_SUCCESS;
}

API cuCtxGetDevice(CUdevice *device) { return cuCtxGetDevice_v2(device, NULL); }

API cuCtxGetFlags(unsigned *flags) {
    ENTER_CONTEXT;
    REQUIRE(flags, INVALID_VALUE);
    *flags = ctx->flags;
    return CUDA_SUCCESS;
}

API cuCtxGetStreamPriorityRange(int *least, int *greatest) {
    ENTER_CONTEXT;
    if (least) *least = 0;
    if (greatest) *greatest = -5;
    return CUDA_SUCCESS;
}

API cuCtxSynchronize_v2(CUcontext ctx) {
    ENTER;
    TRY(context_usable(ctx = ctx ? ctx : top()));
    TRY(context_not_capturing(ctx));
    queue_drain(ctx->card);
    pools_synchronised(ctx->card);
    return ctx->fault;
}

API cuCtxSynchronize(void) { return cuCtxSynchronize_v2(NULL); }
