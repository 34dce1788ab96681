/* Modules and launches. No PTX runs here: the kernels of jupyter_gpufrac/tour/kernels.ptx are known
 * by name, and launching any other is an error. */
#include <stdio.h>
#include <string.h>

#include "driver.h"

enum { NAME_LENGTH = 1024, WORDS_PER_NS = 250 };

/* Every parameter is eight bytes wide. */
struct kernel {
    const char *name;
    size_t parameters;
    void (*effect)(const struct operation *);
};

struct CUfunc_st {
    struct object object;
    const struct kernel *kernel;
    char name[];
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

static void add_function(void *module, const char *name) {
    CUfunction function = object_new(FUNCTION, sizeof *function + strlen(name) + 1, module);
    strcpy(function->name, name);
    for (size_t i = 0; i < sizeof kernels / sizeof *kernels; i++)
        if (!strcmp(kernels[i].name, name)) function->kernel = &kernels[i];
}

static CUresult load(void *out, const char *ptx, CUcontext owner) {
    REQUIRE(out && ptx, INVALID_VALUE);
    REQUIRE(strstr(ptx, ".version"), INVALID_IMAGE);
    void *module = object_new(MODULE, sizeof(struct object), owner);
    char name[NAME_LENGTH];
    for (const char *at = ptx; (at = strstr(at, ".entry")); at++)
        if (sscanf(at, ".entry %1023[A-Za-z0-9_$]", name) == 1) add_function(module, name);
    memcpy(out, &module, sizeof module);
    return CUDA_SUCCESS;
}

static CUresult unload(void *module) {
    ENTER;
    REQUIRE(object_is(MODULE, module), INVALID_HANDLE);
    object_free(module);
    return CUDA_SUCCESS;
}

static CUresult find_function(void *out, void *module, const char *name) {
    ENTER;
    REQUIRE(out && name, INVALID_VALUE);
    REQUIRE(object_is(MODULE, module), INVALID_HANDLE);
    struct object *child = ((struct object *)module)->children;
    while (child && strcmp(((CUfunction)child)->name, name)) child = child->next;
    REQUIRE(child, NOT_FOUND);
    memcpy(out, &child, sizeof child);
    return CUDA_SUCCESS;
}

API cuModuleLoadData(CUmodule *out, const void *image) {
    ENTER_CONTEXT;
    return load(out, image, ctx);
}

API cuModuleLoadDataEx(CUmodule *out, const void *image, unsigned count, CUjit_option *options,
                       void **values) {
    REQUIRE(!count || (options && values), INVALID_VALUE);
    return cuModuleLoadData(out, image);
}

/* A library is a module that belongs to no context. */
API cuLibraryLoadData(CUlibrary *out, const void *image, CUjit_option *jit_options, void **jit_values,
                      unsigned jit_count, CUlibraryOption *options, void **values, unsigned count) {
    ENTER;
    REQUIRE((!jit_count || (jit_options && jit_values)) && (!count || (options && values)),
            INVALID_VALUE);
    return load(out, image, NULL);
}

API cuModuleUnload(CUmodule module) { return unload(module); }
API cuLibraryUnload(CUlibrary library) { return unload(library); }

API cuModuleGetFunction(CUfunction *out, CUmodule module, const char *name) {
    return find_function(out, module, name);
}

API cuLibraryGetKernel(CUkernel *out, CUlibrary library, const char *name) {
    return find_function(out, library, name);
}

API cuKernelGetFunction(CUfunction *out, CUkernel kernel) {
    ENTER_CONTEXT;
    REQUIRE(out, INVALID_VALUE);
    REQUIRE(object_is(FUNCTION, kernel), INVALID_HANDLE);
    *out = (CUfunction)kernel;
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

API cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters,
                     void **extra) {
    ENTER;
    REQUIRE(config, INVALID_VALUE);
    CUstream stream = config->hStream;
    CUcontext ctx;
    TRY(stream_context(stream, &ctx));
    REQUIRE(object_is(FUNCTION, function), INVALID_HANDLE);
    void *loaded_in = function->object.owner->owner;
    REQUIRE(!loaded_in || loaded_in == ctx, INVALID_HANDLE);
    uint64_t threads = (uint64_t)config->blockDimX * config->blockDimY * config->blockDimZ;
    REQUIRE(config->gridDimX && config->gridDimY && config->gridDimZ && threads && threads <= 1024,
            INVALID_VALUE);
    REQUIRE(function->kernel, NOT_SUPPORTED);
    struct work launch = {.type = CU_GRAPH_NODE_TYPE_KERNEL, .submit = submit, .what = function->kernel};
    TRY(read_arguments(&launch, function->kernel->parameters, parameters, extra));
    return run_or_capture(stream, launch);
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
