/* Launches. No GPU code runs here. The kernels of jupyter_gpufrac/tour/kernels.ptx are known by name.
 * Launching any other is an error, unless GPUFRAC_SIM_KERNEL_US says how long it is to take. */
#include <stdlib.h>
#include <string.h>

#include "driver.h"

enum { WORDS_PER_NS = 250 };

/* Every parameter is eight bytes wide. */
struct kernel {
    const char *name;
    size_t parameters;
    void (*effect)(const struct operation *);
};

static void step(const struct operation *op) {
    uint32_t *words = (uint32_t *)op->to, key = (uint32_t)op->value;
    for (uint64_t i = 0, count = op->size; i < count; i++)
        words[i] = words[i] * 1664525u + key + (uint32_t)i;
}

static void checksum(const struct operation *op) {
    const uint32_t *words = (const uint32_t *)op->from;
    uint64_t sum = 0;
    for (uint64_t i = 0; i < op->size; i++) sum += words[i] * (2 * i + 1);
    *(uint64_t *)op->to += sum;
}

static void fault(const struct operation *op) { op->ctx->fault = CUDA_ERROR_ILLEGAL_ADDRESS; }

static const struct kernel kernels[] = {
    {"gpufrac_spin", 1, NULL},
    {"gpufrac_step", 3, step},
    {"gpufrac_checksum", 3, checksum},
};

static CUresult submit(CUstream stream, const struct work *launch) {
    const uint64_t *arguments = launch->arguments;
    const struct kernel *kernel = launch->what;
    struct operation op = {.effect = kernel->effect, .ns = arguments[0] ? arguments[0] : 1};
    if (op.effect) {
        op.size = arguments[1];
        op.ns = op.size / WORDS_PER_NS + 1;
        op.value = arguments[2];
        op.from = op.size >> 40 ? NULL : memory_at(arguments[0], op.size * sizeof(uint32_t));
        op.to = op.effect == step ? (char *)op.from : memory_at(arguments[2], sizeof(uint64_t));
        if (!op.from || !op.to) op = (struct operation){.effect = fault};
    }
    return stream_submit(stream, op, false);
}

const struct kernel *kernel_named(const char *name) {
    for (size_t i = 0; i < sizeof kernels / sizeof *kernels; i++)
        if (!strcmp(kernels[i].name, name)) return &kernels[i];
    return NULL;
}

/* An unknown kernel runs as gpufrac_spin does: it takes time and computes nothing. */
static CUresult spin_instead(struct work *launch) {
    const char *microseconds = getenv("GPUFRAC_SIM_KERNEL_US");
    REQUIRE(microseconds, NOT_SUPPORTED);
    launch->what = kernel_named("gpufrac_spin");
    launch->arguments[0] = 1000 * strtoull(microseconds, NULL, 10);
    return CUDA_SUCCESS;
}

static CUresult read_arguments(struct work *launch, size_t count, void **parameters, void **extra) {
    REQUIRE(!parameters != !extra, INVALID_VALUE);
    for (size_t i = 0; parameters && i < count; i++) {
        REQUIRE(parameters[i], INVALID_VALUE);
        memcpy(&launch->arguments[i], parameters[i], sizeof(uint64_t));
    }
    if (parameters) return CUDA_SUCCESS;
    const void *buffer = NULL;
    const size_t *size = NULL;
    for (; *extra != CU_LAUNCH_PARAM_END; extra += 2) {
        if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = extra[1];
        if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE) size = extra[1];
    }
    REQUIRE(buffer && size && *size == count * sizeof(uint64_t), INVALID_VALUE);
    memcpy(launch->arguments, buffer, *size);
    return CUDA_SUCCESS;
}

CUresult kernel_work(const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra,
                     CUcontext ctx, struct work *launch) {
    REQUIRE(object_is(FUNCTION, function), INVALID_HANDLE);
    uint64_t threads = (uint64_t)config->blockDimX * config->blockDimY * config->blockDimZ;
    REQUIRE(config->gridDimX && config->gridDimY && config->gridDimZ && threads && threads <= THREADS_PER_BLOCK,
            INVALID_VALUE);
    *launch = (struct work){.type = CU_GRAPH_NODE_TYPE_KERNEL, .submit = submit, .what = function->kernel};
    if (function->kernel) TRY(read_arguments(launch, function->kernel->parameters, parameters, extra));
    else TRY(spin_instead(launch));
    TRY(function_load(function, ctx));
    return stacks_grow(ctx, function->stack);
}

API cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters,
                     void **extra) {
    ENTER;
    REQUIRE(config, INVALID_VALUE);
    CUcontext ctx;
    TRY(stream_context(config->hStream, &ctx));
    struct work launch;
    TRY(kernel_work(config, function, parameters, extra, ctx, &launch));
    return run_or_capture(config->hStream, launch);
}

API cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                   CUstream stream, void **parameters, void **extra) {
    CUlaunchConfig config = {grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream, NULL, 0};
    return cuLaunchKernelEx(&config, function, parameters, extra);
}

API cuLaunchCooperativeKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                              unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                              CUstream stream, void **parameters) {
    return cuLaunchKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream,
                          parameters, NULL);
}
