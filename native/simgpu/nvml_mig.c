/* NVML's calls for MIG: the mode, GPU instances, and the compute instances within them. */
#include <stdio.h>
#include <string.h>

#include "management.h"

/* The sizes of NVML_COMPUTE_INSTANCE_PROFILE_*; the A100 and the H100 lack the last four. */
static const unsigned compute_slices[NVML_COMPUTE_INSTANCE_PROFILE_COUNT] = {1, 2, 3, 4, 7};

/* A handle holds a life, so it is never valid again once its instance has been destroyed. */
static void *pack(struct mig_device at) {
    return (void *)((uintptr_t)at.life << 16 | (unsigned)(at.card << 8 | at.start << 4 | at.compute));
}

static bool unpack(const void *handle, bool compute, struct mig_device *at) {
    uintptr_t bits = (uintptr_t)handle;
    *at = (struct mig_device){bits >> 8 & 255, bits >> 4 & 15, bits & 15, (int)(bits >> 16)};
    if (!at->life || at->card >= card_count || at->start >= MEMORY_SLICES || at->compute >= COMPUTE_SLICES)
        return false;
    struct instance *instance = mig_instance_of(*at);
    return at->life == (compute ? instance->compute[at->compute].life : instance->life);
}

static void unlock(const int *fd) { node_unlock(*fd); }
#define EXCLUSIVELY const int lock __attribute__((cleanup(unlock))) = node_take_partitions()

#define ENTER_MIG(arguments_ok)              \
    ENTER_DEVICE(arguments_ok);              \
    REQUIRE(mig_is_on(card), NOT_SUPPORTED); \
    REQUIRE(mig_is_privileged(), NO_PERMISSION)
/* Also declares `at` and `instance`. */
#define ENTER_INSTANCE(handle, is_compute, arguments_ok) \
    ENTER(arguments_ok);                                 \
    EXCLUSIVELY;                                         \
    struct mig_device at;                                \
    REQUIRE(unpack(handle, is_compute, &at), INVALID_ARGUMENT); \
    REQUIRE(mig_is_privileged(), NO_PERMISSION);         \
    struct instance *instance = mig_instance_of(at)

static int profile_with(unsigned id) {
    int profile = MIG_PROFILES - 1;
    while (profile >= 0 && mig_profiles[profile].id != id) profile--;
    return profile;
}

API nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending) {
    ENTER_DEVICE(current && pending);
    REQUIRE(cards[card].mig, NOT_SUPPORTED);
    *current = mig_is_on(card);
    *pending = mig_is_on(card) != node->mig[card].switch_pending;
    return NVML_SUCCESS;
}

API nvmlDeviceSetMigMode(nvmlDevice_t device, unsigned mode, nvmlReturn_t *activation) {
    ENTER_DEVICE(activation && mode <= NVML_DEVICE_MIG_ENABLE);
    REQUIRE(cards[card].mig, NOT_SUPPORTED);
    REQUIRE(mig_is_privileged(), NO_PERMISSION);
    EXCLUSIVELY;
    struct partitions *mig = &node->mig[card];
    node_reap(card);
    bool changes = mode != mig_is_on(card), busy = node_used(card, -1);
    for (int start = 0; start < MEMORY_SLICES; start++) busy |= mig->at[start].life != 0;
    mig->switch_pending = changes && busy;
    if (changes && !busy) mig->switched = !mig->switched;
    *activation = mig->switch_pending ? NVML_ERROR_IN_USE : NVML_SUCCESS;
    return NVML_SUCCESS;
}

API nvmlDeviceGetGpuInstanceProfileInfoV(nvmlDevice_t device, unsigned number,
                                         nvmlGpuInstanceProfileInfo_v2_t *info) {
    ENTER_MIG(info && info->version == nvmlGpuInstanceProfileInfo_v2 && number < NVML_GPU_INSTANCE_PROFILE_COUNT);
    for (const struct mig_profile *p = mig_profiles; p < mig_profiles + MIG_PROFILES; p++) {
        if (p->number != number) continue;
        *info = (nvmlGpuInstanceProfileInfo_v2_t){
            .version = info->version, .id = p->id, .sliceCount = p->slices, .instanceCount = p->most,
            .multiprocessorCount = mig_multiprocessors(card, p->slices), .copyEngineCount = p->slices,
            .memorySizeMB = mig_memory(card, p) >> 20};
        mig_profile_name(card, p, info->name);
        return NVML_SUCCESS;
    }
    return NVML_ERROR_NOT_SUPPORTED;
}

API nvmlDeviceGetGpuInstancePossiblePlacements_v2(nvmlDevice_t device, unsigned id,
                                                  nvmlGpuInstancePlacement_t *placements, unsigned *count) {
    int profile = profile_with(id);
    ENTER_MIG(count && profile >= 0);
    *count = 0;
    for (unsigned start = 0; start < MEMORY_SLICES; start++) {
        if (!(mig_profiles[profile].starts >> start & 1)) continue;
        if (placements) placements[*count] = (nvmlGpuInstancePlacement_t){start, mig_profiles[profile].width};
        ++*count;
    }
    return NVML_SUCCESS;
}

API nvmlDeviceCreateGpuInstanceWithPlacement(nvmlDevice_t device, unsigned id,
                                             const nvmlGpuInstancePlacement_t *placement,
                                             nvmlGpuInstance_t *created) {
    int profile = profile_with(id);
    ENTER_MIG(placement && created && profile >= 0);
    const struct mig_profile *wanted = &mig_profiles[profile];
    unsigned start = placement->start, alike = 0;
    REQUIRE(start < MEMORY_SLICES && wanted->starts >> start & 1 && placement->size == wanted->width,
            INVALID_ARGUMENT);
    EXCLUSIVELY;
    struct instance *at = node->mig[card].at;
    for (unsigned other = 0; other < MEMORY_SLICES; other++) {
        if (!at[other].life) continue;
        bool apart = other >= start + wanted->width || start >= other + mig_profiles[at[other].profile].width;
        REQUIRE(apart && (alike += at[other].profile == profile) < wanted->most, INSUFFICIENT_RESOURCES);
    }
    at[start].profile = profile;
    *created = pack((struct mig_device){card, (int)start, 0, at[start].life = ++node->lives});
    return NVML_SUCCESS;
}

API nvmlDeviceGetGpuInstances(nvmlDevice_t device, unsigned id, nvmlGpuInstance_t *found, unsigned *count) {
    int profile = profile_with(id);
    ENTER_MIG(found && count && profile >= 0);
    EXCLUSIVELY;
    *count = 0;
    for (int start = 0; start < MEMORY_SLICES; start++) {
        const struct instance *instance = &node->mig[card].at[start];
        if (instance->life && instance->profile == profile)
            found[(*count)++] = pack((struct mig_device){card, start, 0, instance->life});
    }
    return NVML_SUCCESS;
}

API nvmlGpuInstanceGetInfo(nvmlGpuInstance_t handle, nvmlGpuInstanceInfo_t *info) {
    ENTER_INSTANCE(handle, false, info);
    const struct mig_profile *profile = &mig_profiles[instance->profile];
    *info = (nvmlGpuInstanceInfo_t){nvml_handle(at.card, -1), instance_id(at.start), profile->id,
                                    {(unsigned)at.start, profile->width}};
    return NVML_SUCCESS;
}

API nvmlGpuInstanceDestroy(nvmlGpuInstance_t handle) {
    ENTER_INSTANCE(handle, false, true);
    for (int i = 0; i < COMPUTE_SLICES; i++) REQUIRE(!instance->compute[i].life, IN_USE);
    instance->life = 0;
    return NVML_SUCCESS;
}

/* A compute profile's id is its number. 0 if this instance does not support it. */
static unsigned slices_of(const struct instance *instance, unsigned id) {
    unsigned slices = id < NVML_COMPUTE_INSTANCE_PROFILE_COUNT ? compute_slices[id] : 0;
    return slices <= mig_profiles[instance->profile].slices ? slices : 0;
}

API nvmlGpuInstanceGetComputeInstanceProfileInfoV(nvmlGpuInstance_t handle, unsigned number, unsigned engines,
                                                  nvmlComputeInstanceProfileInfo_v2_t *info) {
    ENTER_INSTANCE(handle, false, info && info->version == nvmlComputeInstanceProfileInfo_v2 && !engines &&
                                      number < NVML_COMPUTE_INSTANCE_PROFILE_COUNT);
    unsigned slices = slices_of(instance, number);
    REQUIRE(slices, NOT_SUPPORTED);
    *info = (nvmlComputeInstanceProfileInfo_v2_t){
        .version = info->version, .id = number, .sliceCount = slices,
        .instanceCount = mig_profiles[instance->profile].slices / slices,
        .multiprocessorCount = mig_multiprocessors(at.card, slices)};
    snprintf(info->name, sizeof info->name, "MIG %uc", slices);
    return NVML_SUCCESS;
}

API nvmlGpuInstanceCreateComputeInstance(nvmlGpuInstance_t handle, unsigned id, nvmlComputeInstance_t *created) {
    ENTER_INSTANCE(handle, false, created);
    unsigned slices = slices_of(instance, id), taken = 0;
    REQUIRE(slices, NOT_SUPPORTED);
    for (int i = COMPUTE_SLICES - 1; i >= 0; i--) {
        if (instance->compute[i].life) taken += instance->compute[i].slices;
        else at.compute = i;
    }
    REQUIRE(taken + slices <= mig_profiles[instance->profile].slices, INSUFFICIENT_RESOURCES);
    instance->compute[at.compute].slices = slices;
    at.life = instance->compute[at.compute].life = ++node->lives;
    *created = pack(at);
    return NVML_SUCCESS;
}

API nvmlGpuInstanceGetComputeInstances(nvmlGpuInstance_t handle, unsigned id, nvmlComputeInstance_t *found,
                                       unsigned *count) {
    ENTER_INSTANCE(handle, false, found && count);
    REQUIRE(slices_of(instance, id), NOT_SUPPORTED);
    *count = 0;
    for (at.compute = 0; at.compute < COMPUTE_SLICES; at.compute++)
        if ((at.life = instance->compute[at.compute].life) && instance->compute[at.compute].slices == slices_of(instance, id))
            found[(*count)++] = pack(at);
    return NVML_SUCCESS;
}

/* A process is on it from cuInit, with a context or without. */
API nvmlComputeInstanceDestroy(nvmlComputeInstance_t handle) {
    ENTER_INSTANCE(handle, true, true);
    node_reap(at.card);
    for (int i = 0; i < node->slots_seen; i++) REQUIRE(node->slots[i].part.life != at.life, IN_USE);
    instance->compute[at.compute].life = 0;
    return NVML_SUCCESS;
}

API nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *count) {
    ENTER_DEVICE(count);
    *count = mig_is_on(card) ? COMPUTE_SLICES : 0;
    return NVML_SUCCESS;
}

API nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index, nvmlDevice_t *found) {
    ENTER_DEVICE(found && index < COMPUTE_SLICES);
    REQUIRE(mig_is_on(card), NOT_SUPPORTED);
    REQUIRE(mig_device_at(card, (int)index, &part), NOT_FOUND);
    *found = nvml_handle(card, (int)index);
    return NVML_SUCCESS;
}

API nvmlDeviceIsMigDeviceHandle(nvmlDevice_t device, unsigned *answer) {
    ENTER_EITHER(answer);
    *answer = part.life != 0;
    return NVML_SUCCESS;
}

API nvmlDeviceGetDeviceHandleFromMigDeviceHandle(nvmlDevice_t device, nvmlDevice_t *parent) {
    ENTER_EITHER(parent && part.life);
    *parent = nvml_handle(card, -1);
    return NVML_SUCCESS;
}

API nvmlDeviceGetGpuInstanceId(nvmlDevice_t device, unsigned *id) {
    ENTER_EITHER(id);
    REQUIRE(part.life, NOT_SUPPORTED);
    *id = instance_id(part.start);
    return NVML_SUCCESS;
}

API nvmlDeviceGetComputeInstanceId(nvmlDevice_t device, unsigned *id) {
    ENTER_EITHER(id);
    REQUIRE(part.life, NOT_SUPPORTED);
    *id = (unsigned)part.compute;
    return NVML_SUCCESS;
}
