/* CUDA arrays and mipmaps. Only the driver knows their layout, and it tells the size only of one
 * that has no memory yet: so such a twin is made, measured and destroyed first. */
#include "gate.h"

/* `levels` is null for a plain array. 0 if it takes no memory, or the driver will not say. */
static uint64_t size_of(const CUDA_ARRAY3D_DESCRIPTOR *shape, const unsigned *levels) {
    if (!enforcing || !shape || shape->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)) return 0;
    CUDA_ARRAY3D_DESCRIPTOR deferred = *shape;
    deferred.Flags |= CUDA_ARRAY3D_DEFERRED_MAPPING;
    void *twin;
    if (levels ? REAL(cuMipmappedArrayCreate, void *, void *, unsigned)(&twin, &deferred, *levels)
               : REAL(cuArray3DCreate_v2, void *, void *)(&twin, &deferred))
        return 0;
    CUDA_ARRAY_MEMORY_REQUIREMENTS needs = {0};
    int measure = levels ? ID_cuMipmappedArrayGetMemoryRequirements : ID_cuArrayGetMemoryRequirements;
    ((CUresult(*)(void *, void *, CUdevice))real[measure])(&needs, twin, 0);
    ((CUresult(*)(void *))real[levels ? ID_cuMipmappedArrayDestroy : ID_cuArrayDestroy])(twin);
    return needs.size;
}

#define CREATE(shape, levels, call)                                \
    TRY(enter(WORK));                                              \
    struct block block;                                            \
    CUresult result = block_begin(size_of(shape, levels), &block); \
    return block_finish(result ? result : WITH_ROOM(call), array, block)

API cuArrayCreate_v2(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *flat) {
    CUDA_ARRAY3D_DESCRIPTOR shape = {0};
    if (flat) shape = (CUDA_ARRAY3D_DESCRIPTOR){flat->Width, flat->Height, 0, flat->Format, flat->NumChannels, 0};
    CREATE(&shape, NULL, REAL(cuArrayCreate_v2, void *, const void *)(array, flat));
}

API cuArray3DCreate_v2(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    CREATE(shape, NULL, REAL(cuArray3DCreate_v2, void *, const void *)(array, shape));
}

API cuMipmappedArrayCreate(CUmipmappedArray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels) {
    CREATE(shape, &levels, REAL(cuMipmappedArrayCreate, void *, const void *, unsigned)(array, shape, levels));
}

API cuArrayDestroy(CUarray array) { return block_free_with(ID_cuArrayDestroy, (uintptr_t)array, NULL); }

API cuMipmappedArrayDestroy(CUmipmappedArray array) {
    return block_free_with(ID_cuMipmappedArrayDestroy, (uintptr_t)array, NULL);
}
