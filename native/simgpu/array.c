/* CUDA arrays and mipmaps. Only the room that they take is simulated, not their contents. */
#include "driver.h"

enum { ROWS = 8 }; /* an array is laid out in tiles, so it takes more than its elements do */

struct array {
    struct object object;
    int card;
    unsigned flags;
    uint64_t size, charge;
};

static unsigned bytes_of(CUarray_format format) {
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8: return 1;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF: return 2;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT: return 4;
    default: return 0;
    }
}

static uint64_t halved(uint64_t length, unsigned level) { return length >> level ? length >> level : 1; }

static uint64_t size_of(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels) {
    bool layers = shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
    uint64_t element = bytes_of(shape->Format) * shape->NumChannels, size = 0;
    for (unsigned level = 0; level == 0 || (level < levels && shape->Width >> level); level++) {
        uint64_t rows = shape->Height ? ROUND_UP(halved(shape->Height, level), ROWS) : 1;
        uint64_t planes = halved(shape->Depth, layers ? 0 : level);
        size += ROUND_UP(halved(shape->Width, level) * element, ALIGNMENT) * rows * planes;
    }
    return size;
}

static void give_back(void *handle) {
    struct array *array = handle;
    memory_credit(array->card, array->charge);
}

static CUresult create(enum kind kind, void **out, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels) {
    ENTER_CONTEXT;
    REQUIRE(out && shape && bytes_of(shape->Format), INVALID_VALUE);
    REQUIRE(shape->NumChannels == 1 || shape->NumChannels == 2 || shape->NumChannels == 4, INVALID_VALUE);
    REQUIRE(shape->Width && shape->Width <= 131072 && shape->Height <= 65536 && shape->Depth <= 16384,
            INVALID_VALUE);
    TRY(unsafe_call());
    uint64_t size = size_of(shape, levels);
    bool backed = !(shape->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING));
    uint64_t charge = !backed ? 0 : size > PAGE / 2 ? ROUND_UP(size, PAGE) : size;
    REQUIRE(memory_charge(ctx->card, charge), OUT_OF_MEMORY);
    struct array *array = *out = object_new(kind, sizeof *array, ctx);
    *array = (struct array){array->object, ctx->card, shape->Flags, size, charge};
    array->object.on_free = give_back;
    return CUDA_SUCCESS;
}

static CUresult destroy(enum kind kind, void *handle) {
    ENTER_CONTEXT;
    REQUIRE(object_is(kind, handle), INVALID_HANDLE);
    TRY(unsafe_call());
    object_free(handle);
    return CUDA_SUCCESS;
}

static CUresult requirements(enum kind kind, CUDA_ARRAY_MEMORY_REQUIREMENTS *out, void *handle,
                             CUdevice device) {
    ENTER;
    struct array *array = handle;
    int card;
    REQUIRE(out && object_is(kind, array) && array->flags & CUDA_ARRAY3D_DEFERRED_MAPPING, INVALID_VALUE);
    REQUIRE(!card_of(device, &card), INVALID_VALUE);
    *out = (CUDA_ARRAY_MEMORY_REQUIREMENTS){.size = array->size, .alignment = ALIGNMENT};
    return CUDA_SUCCESS;
}

API cuArray3DCreate_v2(CUarray *out, const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    return create(ARRAY, (void **)out, shape, 1);
}

API cuArrayCreate_v2(CUarray *out, const CUDA_ARRAY_DESCRIPTOR *flat) {
    REQUIRE(flat, INVALID_VALUE);
    CUDA_ARRAY3D_DESCRIPTOR shape = {flat->Width, flat->Height, 0, flat->Format, flat->NumChannels, 0};
    return cuArray3DCreate_v2(out, &shape);
}

API cuMipmappedArrayCreate(CUmipmappedArray *out, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels) {
    return create(MIPMAP, (void **)out, shape, levels);
}

API cuArrayDestroy(CUarray array) { return destroy(ARRAY, array); }
API cuMipmappedArrayDestroy(CUmipmappedArray mipmap) { return destroy(MIPMAP, mipmap); }

API cuArrayGetMemoryRequirements(CUDA_ARRAY_MEMORY_REQUIREMENTS *out, CUarray array, CUdevice device) {
    return requirements(ARRAY, out, array, device);
}

API cuMipmappedArrayGetMemoryRequirements(CUDA_ARRAY_MEMORY_REQUIREMENTS *out, CUmipmappedArray mipmap,
                                          CUdevice device) {
    return requirements(MIPMAP, out, mipmap, device);
}
