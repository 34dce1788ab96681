/* Memory that the driver takes by itself, beyond a context's own: for code, graphs and stacks. No
 * allocation call shows it, but NVML does, and a checkpoint moves it. Also a context's other limits. */
#include "driver.h"

enum { LARGEST_STACK = 512 * 1024, STACK_UNIT = 16, LIMITS = CU_LIMIT_PERSISTING_L2_CACHE_SIZE + 1 };

static const size_t default_limits[LIMITS] = {
    [CU_LIMIT_STACK_SIZE] = 1024,
    [CU_LIMIT_PRINTF_FIFO_SIZE] = 1 << 20,
    [CU_LIMIT_MALLOC_HEAP_SIZE] = 8 << 20,
    [CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT] = 2048,
    [CU_LIMIT_MAX_L2_FETCH_GRANULARITY] = 64,
};

/* It is a child of its context, so a context that is reset begins again from the defaults. */
struct settings {
    struct object object;
    size_t limits[LIMITS];
    CUfunc_cache cache;
};

/* The first page is a part of the context. */
static uint64_t pages_for(uint64_t bytes) { return bytes > PAGE ? ROUND_UP(bytes, PAGE) - PAGE : 0; }

CUresult driver_memory_take(CUcontext ctx, uint64_t bytes) {
    REQUIRE(!TOO_LARGE(bytes), OUT_OF_MEMORY);
    uint64_t more = pages_for(ctx->overhead + bytes) - pages_for(ctx->overhead);
    REQUIRE(!more || memory_charge(ctx->card, more), OUT_OF_MEMORY);
    ctx->overhead += bytes;
    return CUDA_SUCCESS;
}

void driver_memory_give(CUcontext ctx, uint64_t bytes) {
    memory_credit(ctx->card, pages_for(ctx->overhead) - pages_for(ctx->overhead - bytes));
    ctx->overhead -= bytes;
}

/* Every thread that the card can run at once has a stack. The default one is a part of the context. */
static uint64_t room_for_stacks(CUcontext ctx, size_t each) {
    size_t included = default_limits[CU_LIMIT_STACK_SIZE];
    uint64_t threads = (uint64_t)cards[ctx->card].multiprocessors * THREADS_PER_MULTIPROCESSOR;
    return each > included ? (each - included) * threads : 0;
}

static void settings_free(void *handle) {
    struct settings *settings = handle;
    CUcontext ctx = (CUcontext)settings->object.owner;
    driver_memory_give(ctx, room_for_stacks(ctx, settings->limits[CU_LIMIT_STACK_SIZE]));
    ctx->settings = NULL;
}

static struct settings *settings_of(CUcontext ctx) {
    if (ctx->settings) return ctx->settings;
    ctx->settings = object_new(SETTINGS, sizeof *ctx->settings, ctx);
    ctx->settings->object.on_free = settings_free;
    for (int limit = 0; limit < LIMITS; limit++) ctx->settings->limits[limit] = default_limits[limit];
    return ctx->settings;
}

static CUresult resize_stacks(CUcontext ctx, size_t each) {
    REQUIRE(each <= LARGEST_STACK, INVALID_VALUE);
    each = ROUND_UP(each, STACK_UNIT);
    size_t *limit = &settings_of(ctx)->limits[CU_LIMIT_STACK_SIZE];
    uint64_t before = room_for_stacks(ctx, *limit), after = room_for_stacks(ctx, each);
    if (after > before) TRY(driver_memory_take(ctx, after - before));
    else driver_memory_give(ctx, before - after);
    *limit = each;
    return CUDA_SUCCESS;
}

CUresult stacks_grow(CUcontext ctx, size_t each) {
    return each > settings_of(ctx)->limits[CU_LIMIT_STACK_SIZE] ? resize_stacks(ctx, each) : CUDA_SUCCESS;
}

API cuCtxSetLimit(CUlimit limit, size_t value) {
    ENTER_CONTEXT;
    REQUIRE((unsigned)limit < LIMITS, UNSUPPORTED_LIMIT);
    if (limit == CU_LIMIT_STACK_SIZE) return resize_stacks(ctx, value);
    settings_of(ctx)->limits[limit] = value;
    return CUDA_SUCCESS;
}

API cuCtxGetLimit(size_t *value, CUlimit limit) {
    ENTER_CONTEXT;
    REQUIRE(value, INVALID_VALUE);
    REQUIRE((unsigned)limit < LIMITS, UNSUPPORTED_LIMIT);
    *value = settings_of(ctx)->limits[limit];
    return CUDA_SUCCESS;
}

API cuCtxSetCacheConfig(CUfunc_cache cache) {
    ENTER_CONTEXT;
    REQUIRE((unsigned)cache <= CU_FUNC_CACHE_PREFER_EQUAL, INVALID_VALUE);
    settings_of(ctx)->cache = cache;
    return CUDA_SUCCESS;
}

API cuCtxGetCacheConfig(CUfunc_cache *cache) {
    ENTER_CONTEXT;
    REQUIRE(cache, INVALID_VALUE);
    *cache = settings_of(ctx)->cache;
    return CUDA_SUCCESS;
}

API cuCtxGetApiVersion(CUcontext ctx, unsigned *version) {
    ENTER;
    TRY(ctx ? context_usable(ctx) : current_context(&ctx));
    REQUIRE(version, INVALID_VALUE);
    *version = 3020;
    return CUDA_SUCCESS;
}

API cuCtxGetId(CUcontext ctx, unsigned long long *id) {
    ENTER;
    TRY(ctx ? context_usable(ctx) : current_context(&ctx));
    REQUIRE(id, INVALID_VALUE);
    *id = settings_of(ctx)->object.number; /* a context that is reset gets a new one */
    return CUDA_SUCCESS;
}
