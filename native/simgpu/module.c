/* Modules and libraries: the kernels and variables in an image, and the memory that it takes.
 *
 * A module is loaded into its context at once. A library belongs to no context, and is loaded into
 * each one when a kernel or a variable of it is first needed there. */
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

enum { NAME_LENGTH = 1024 };
#define NAME_FORMAT "%1023[A-Za-z0-9_$]"
#define FATBIN_MAGIC 0xBA55ED50u
#define FATBIN_WRAPPER_MAGIC 0x466243B1u

struct CUmod_st {
    struct object object;
    uint64_t size;
    bool opaque; /* a fatbin is not opened, so any kernel may be in it */
    struct loaded *loaded;
};

/* One module in one context. */
struct loaded {
    struct object object;
    CUmodule module;
    struct loaded *next;
};

struct variable {
    struct object object;
    struct range range; /* it has no store until its address is asked for */
    char name[];
};

static CUfunction add_function(CUmodule module, const char *name, uint64_t stack) {
    CUfunction function = object_new(FUNCTION, sizeof *function + strlen(name) + 1, module);
    strcpy(function->name, name);
    function->kernel = kernel_named(name);
    function->stack = stack;
    return function;
}

static void variable_free(void *handle) {
    struct range *range = &((struct variable *)handle)->range;
    if (!range->store) return;
    range_remove(range);
    addresses_free(range->address, range->store->size);
    store_drop(range->store);
}

static void add_variable(CUmodule module, const char *name, uint64_t size) {
    struct variable *variable = object_new(VARIABLE, sizeof *variable + strlen(name) + 1, module);
    strcpy(variable->name, name);
    variable->range = (struct range){.size = size, .use = STATIC, .owner = variable};
    variable->object.on_free = variable_free;
}

/* The size of a PTX declaration such as `.global .align 4 .b32 table[100];`, given what follows
 * its first word. It is 0 for an instruction such as `ld.global.u32`. */
static uint64_t declared_size(const char *rest, char name[NAME_LENGTH]) {
    int skipped = 0;
    unsigned bits;
    unsigned long long count = 1;
    if (*rest != ' ' && *rest != '\t') return 0;
    sscanf(rest, " .align %*u%n", &skipped);
    if (sscanf(rest + skipped, " .%*1[bsuf]%u " NAME_FORMAT " [%llu]", &bits, name, &count) < 2) return 0;
    return count * bits / 8;
}

static void read_ptx(CUmodule module, const char *ptx) {
    char name[NAME_LENGTH];
    CUfunction function = NULL;
    module->size = strlen(ptx);
    for (const char *at = ptx; (at = strchr(at, '.')); at++) {
        if (!strncmp(at, ".entry", 6) && sscanf(at + 6, " " NAME_FORMAT, name) == 1) {
            function = add_function(module, name, 0);
        } else if (!strncmp(at, ".local", 6) && function) {
            function->stack += declared_size(at + 6, name);
        } else if (!strncmp(at, ".global", 7)) {
            uint64_t size = declared_size(at + 7, name);
            if (size) add_variable(module, name, size);
            module->size += size;
        }
    }
}

static void read_cubin(CUmodule module, const char *image) {
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)image;
    const Elf64_Shdr *sections = (const Elf64_Shdr *)(image + header->e_shoff);
    for (const Elf64_Shdr *section = sections; section < sections + header->e_shnum; section++) {
        if (section->sh_flags & SHF_ALLOC) module->size += section->sh_size;
        if (section->sh_type != SHT_SYMTAB) continue;
        const Elf64_Sym *symbols = (const Elf64_Sym *)(image + section->sh_offset);
        const char *names = image + sections[section->sh_link].sh_offset;
        for (size_t i = 0; i < section->sh_size / sizeof *symbols; i++) {
            const char *name = names + symbols[i].st_name;
            if (ELF64_ST_TYPE(symbols[i].st_info) == STT_FUNC) add_function(module, name, 0);
            else if (symbols[i].st_size) add_variable(module, name, symbols[i].st_size);
        }
    }
}

static bool begins_with(const char *image, uint32_t magic) { return !strncmp(image, (char *)&magic, sizeof magic); }

static CUresult read_image(CUmodule module, const char *image) {
    if (begins_with(image, FATBIN_WRAPPER_MAGIC)) memcpy(&image, image + 8, sizeof image);
    if (begins_with(image, FATBIN_MAGIC)) {
        memcpy(&module->size, image + 8, sizeof module->size);
        module->opaque = true;
    } else if (!strncmp(image, ELFMAG, SELFMAG)) {
        read_cubin(module, image);
    } else {
        REQUIRE(strstr(image, ".version"), INVALID_IMAGE);
        read_ptx(module, image);
    }
    return CUDA_SUCCESS;
}

static void unload_from_context(void *handle) {
    struct loaded *loaded = handle, **at = &loaded->module->loaded;
    while (*at != loaded) at = &(*at)->next;
    *at = loaded->next;
    driver_memory_give((CUcontext)loaded->object.owner, loaded->module->size);
}

static void unload_everywhere(void *handle) {
    CUmodule module = handle;
    while (module->loaded) object_free(module->loaded);
}

static bool is_loaded(CUmodule module, CUcontext ctx) {
    struct loaded *loaded = module->loaded;
    while (loaded && loaded->object.owner != &ctx->object) loaded = loaded->next;
    return loaded;
}

static CUresult load_into(CUmodule module, CUcontext ctx) {
    REQUIRE(!module->object.owner || module->object.owner == &ctx->object, INVALID_HANDLE);
    if (is_loaded(module, ctx)) return CUDA_SUCCESS;
    TRY(driver_memory_take(ctx, module->size));
    struct loaded *loaded = object_new(LOADED, sizeof *loaded, ctx);
    loaded->object.on_free = unload_from_context;
    loaded->module = module;
    loaded->next = module->loaded;
    module->loaded = loaded;
    return CUDA_SUCCESS;
}

CUresult function_load(CUfunction function, CUcontext ctx) {
    REQUIRE(object_is(FUNCTION, function), INVALID_HANDLE);
    return load_into((CUmodule)function->object.owner, ctx);
}

static CUresult create(CUmodule *out, const void *image, CUcontext owner, CUcontext into) {
    REQUIRE(out && image, INVALID_VALUE);
    CUmodule module = object_new(MODULE, sizeof *module, owner);
    module->object.on_free = unload_everywhere;
    CUresult result = read_image(module, image);
    if (!result && into) result = load_into(module, into);
    if (result) object_free(module);
    else *out = module;
    return result;
}

API cuModuleLoadData(CUmodule *out, const void *image) {
    ENTER_CONTEXT;
    return create(out, image, ctx, ctx);
}

API cuModuleLoadFatBinary(CUmodule *out, const void *image) { return cuModuleLoadData(out, image); }

API cuModuleLoadDataEx(CUmodule *out, const void *image, unsigned count, CUjit_option *options,
                       void **values) {
    REQUIRE(!count || (options && values), INVALID_VALUE);
    return cuModuleLoadData(out, image);
}

API cuModuleLoad(CUmodule *out, const char *path) {
    REQUIRE(path, INVALID_VALUE);
    FILE *file = fopen(path, "re");
    REQUIRE(file, FILE_NOT_FOUND);
    long size = fseek(file, 0, SEEK_END) ? -1 : ftell(file);
    rewind(file);
    char *image = size > 0 ? calloc((size_t)size + 1, 1) : NULL;
    bool whole = image && fread(image, (size_t)size, 1, file) == 1;
    CUresult result = whole ? cuModuleLoadData(out, image) : CUDA_ERROR_INVALID_IMAGE;
    free(image);
    fclose(file);
    return result;
}

static bool loads_eagerly(void) {
    const char *mode = getenv("CUDA_MODULE_LOADING");
    return mode && !strcmp(mode, "EAGER");
}

API cuModuleGetLoadingMode(CUmoduleLoadingMode *mode) {
    ENTER;
    REQUIRE(mode, INVALID_VALUE);
    *mode = loads_eagerly() ? CU_MODULE_EAGER_LOADING : CU_MODULE_LAZY_LOADING;
    return CUDA_SUCCESS;
}

API cuLibraryLoadData(CUlibrary *out, const void *image, CUjit_option *jit_options, void **jit_values,
                      unsigned jit_count, CUlibraryOption *options, void **values, unsigned count) {
    ENTER;
    REQUIRE((!jit_count || (jit_options && jit_values)) && (!count || (options && values)),
            INVALID_VALUE);
    CUcontext ctx;
    bool now = loads_eagerly() && current_context(&ctx) == CUDA_SUCCESS;
    return create((CUmodule *)out, image, NULL, now ? ctx : NULL);
}

API cuModuleUnload(CUmodule module) {
    ENTER;
    if (!queues_empty()) queues_drain(); /* a copy may still be using one of its variables */
    REQUIRE(object_is(MODULE, module), INVALID_HANDLE);
    object_free(module);
    return CUDA_SUCCESS;
}

API cuLibraryUnload(CUlibrary library) { return cuModuleUnload((CUmodule)library); }

API cuLibraryGetModule(CUmodule *out, CUlibrary library) {
    ENTER_CONTEXT;
    REQUIRE(out, INVALID_VALUE);
    REQUIRE(object_is(MODULE, library), INVALID_HANDLE);
    return load_into(*out = (CUmodule)library, ctx);
}

API cuModuleGetFunction(CUfunction *out, CUmodule module, const char *name) {
    ENTER;
    REQUIRE(out && name, INVALID_VALUE);
    REQUIRE(object_is(MODULE, module), INVALID_HANDLE);
    struct object *child = module->object.children;
    while (child && (child->kind != FUNCTION || strcmp(((CUfunction)child)->name, name))) child = child->next;
    REQUIRE(child || module->opaque, NOT_FOUND);
    *out = child ? (CUfunction)child : add_function(module, name, 0);
    return CUDA_SUCCESS;
}

API cuLibraryGetKernel(CUkernel *out, CUlibrary library, const char *name) {
    return cuModuleGetFunction((CUfunction *)out, (CUmodule)library, name);
}

API cuKernelGetFunction(CUfunction *out, CUkernel kernel) {
    ENTER_CONTEXT;
    REQUIRE(out, INVALID_VALUE);
    TRY(function_load((CUfunction)kernel, ctx));
    *out = (CUfunction)kernel;
    return CUDA_SUCCESS;
}

API cuFuncLoad(CUfunction function) {
    ENTER_CONTEXT;
    return function_load(function, ctx);
}

API cuFuncIsLoaded(CUfunctionLoadingState *state, CUfunction function) {
    ENTER_CONTEXT;
    REQUIRE(state, INVALID_VALUE);
    REQUIRE(object_is(FUNCTION, function), INVALID_HANDLE);
    bool loaded = is_loaded((CUmodule)function->object.owner, ctx);
    *state = loaded ? CU_FUNCTION_LOADING_STATE_LOADED : CU_FUNCTION_LOADING_STATE_UNLOADED;
    return CUDA_SUCCESS;
}

API cuModuleGetGlobal_v2(CUdeviceptr *address, size_t *size, CUmodule module, const char *name) {
    ENTER_CONTEXT;
    REQUIRE((address || size) && name, INVALID_VALUE);
    REQUIRE(object_is(MODULE, module), INVALID_HANDLE);
    struct object *child = module->object.children;
    while (child && (child->kind != VARIABLE || strcmp(((struct variable *)child)->name, name))) child = child->next;
    REQUIRE(child, NOT_FOUND);
    TRY(load_into(module, ctx));
    struct range *range = &((struct variable *)child)->range;
    if (!range->store) {
        range->store = store_uncharged(ctx->card, ROUND_UP(range->size, PAGE)); /* the module has paid */
        range->address = addresses_reserve(range->store->size);
        memset(range->store->bytes, 0, ALIGNMENT);
        range_add(range);
    }
    if (address) *address = range->address;
    if (size) *size = range->size;
    return CUDA_SUCCESS;
}

API cuLibraryGetGlobal(CUdeviceptr *address, size_t *size, CUlibrary library, const char *name) {
    return cuModuleGetGlobal_v2(address, size, (CUmodule)library, name);
}
