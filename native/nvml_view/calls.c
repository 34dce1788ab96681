/* The calls whose answers change for a claim. Any GPU can still be looked up by its UUID. */
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "view.h"

#define NO_INSTANCE 0xFFFFFFFFu

/* It also uses a private table of NVML's, which we cannot change to match. So only its memory
 * figures are changed. */
static bool is_nvidia_smi(void) { return !strcmp(program_invocation_short_name, "nvidia-smi"); }

static bool renumbers(struct share *share) { return !is_nvidia_smi() && share_gpus(share); }

/* The GPU's number in the claim, or -1. */
static int number_of(nvmlDevice_t device, const struct share *share) {
    char uuid[96];
    if (REAL(nvmlDeviceGetUUID)(device, uuid, sizeof uuid)) return -1;
    for (unsigned i = 0; i < share->gpu_count; i++)
        if (!strcmp(uuid, share->gpus[i])) return (int)i;
    return -1;
}

/* A monitor keeps the handle that it got for its GPU, while the claim may move on to another. */
static _Atomic(nvmlDevice_t) given_out[MAX_GPUS];

static bool was_given_out(nvmlDevice_t device, bool remember) {
    for (int i = 0; i < MAX_GPUS; i++) {
        if (remember) atomic_compare_exchange_strong(&given_out[i], &(nvmlDevice_t){NULL}, device);
        if (given_out[i] == device) return true;
    }
    return false;
}

/* Whether the claim has a part of this GPU. If so, `share` has its figures. */
static bool has_part_of(nvmlDevice_t device, struct share *share) {
    return device && share_now(share) && share->limit && (number_of(device, share) >= 0 || was_given_out(device, false));
}

/* In a share of one GPU, whichever index the user's mask begins with means that GPU. */
static unsigned index_in_mask(const struct share *share) {
    const char *mask = getenv("CUDA_VISIBLE_DEVICES");
    long index = mask && share->gpu_count == 1 ? strtol(mask, NULL, 10) : 0;
    return index > 0 && index < 1024 ? (unsigned)index : 0;
}

/* PyTorch counts devices by calling nvmlInit, which others know as nvmlInit_v2, and then leaving out
 * the mask's indexes that are beyond the count. So that count must cover the index in the mask. */
static __thread bool counting_for_mask;

API nvmlInit(void) {
    counting_for_mask = true;
    return REAL(nvmlInit)();
}

static nvmlReturn_t count_with(nvmlReturn_t (*real)(unsigned *), unsigned *count) {
    struct share share;
    nvmlReturn_t result = real(count);
    if (!result && renumbers(&share)) *count = share.gpu_count + (counting_for_mask ? index_in_mask(&share) : 0);
    counting_for_mask = false;
    return result;
}

API nvmlDeviceGetCount(unsigned *count) { return count_with(REAL(nvmlDeviceGetCount), count); }
API nvmlDeviceGetCount_v2(unsigned *count) { return count_with(REAL(nvmlDeviceGetCount_v2), count); }

static nvmlReturn_t handle_with(nvmlReturn_t (*real)(unsigned, nvmlDevice_t *), unsigned index, nvmlDevice_t *device) {
    struct share share;
    if (!renumbers(&share)) return real(index, device);
    if (index <= index_in_mask(&share)) index = 0;
    if (index >= share.gpu_count) return NVML_ERROR_INVALID_ARGUMENT;
    nvmlReturn_t result = REAL(nvmlDeviceGetHandleByUUID)(share.gpus[index], device);
    if (!result) was_given_out(*device, true);
    return result;
}

API nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t *device) {
    return handle_with(REAL(nvmlDeviceGetHandleByIndex), index, device);
}

API nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    return handle_with(REAL(nvmlDeviceGetHandleByIndex_v2), index, device);
}

API nvmlDeviceGetIndex(nvmlDevice_t device, unsigned *index) {
    struct share share;
    int number = index && renumbers(&share) ? number_of(device, &share) : -1;
    if (number < 0) return REAL(nvmlDeviceGetIndex)(device, index);
    *index = (unsigned)number;
    return NVML_SUCCESS;
}

API nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    struct share share;
    nvmlReturn_t result = REAL(nvmlDeviceGetMemoryInfo)(device, memory);
    if (!result && has_part_of(device, &share)) *memory = (nvmlMemory_t){share.limit, share.free, share.used};
    return result;
}

/* What the limit allows but neighbours hold is shown as reserved. */
API nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    struct share share;
    nvmlReturn_t result = REAL(nvmlDeviceGetMemoryInfo_v2)(device, memory);
    if (!result && has_part_of(device, &share))
        *memory = (nvmlMemory_v2_t){memory->version, share.limit, share.limit - share.used - share.free, share.free, share.used};
    return result;
}

static nvmlReturn_t list_processes(int id, bool first_version, bool computing, nvmlDevice_t device, unsigned *count,
                                   void *processes) {
    struct share share;
    if (!count || is_nvidia_smi() || !has_part_of(device, &share))
        return ((nvmlReturn_t(*)(nvmlDevice_t, unsigned *, void *))real_function(id))(device, count, processes);
    unsigned room = *count;
    *count = computing ? share.process_count : 0;
    if (room < *count) return NVML_ERROR_INSUFFICIENT_SIZE;
    if (*count && !processes) return NVML_ERROR_INVALID_ARGUMENT;
    for (unsigned i = 0; i < *count; i++) {
        nvmlProcessInfo_v1_t own = share.processes[i];
        if (first_version) ((nvmlProcessInfo_v1_t *)processes)[i] = own;
        else ((nvmlProcessInfo_t *)processes)[i] = (nvmlProcessInfo_t){own.pid, own.usedGpuMemory, NO_INSTANCE, NO_INSTANCE};
    }
    return NVML_SUCCESS;
}

#define PROCESS_LIST(name, computing)                                                     \
    API name(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_v1_t *processes) {     \
        return list_processes(ID_##name, true, computing, device, count, processes);      \
    }                                                                                     \
    API name##_v2(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *processes) {   \
        return list_processes(ID_##name##_v2, false, computing, device, count, processes); \
    }                                                                                     \
    API name##_v3(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *processes) {   \
        return list_processes(ID_##name##_v3, false, computing, device, count, processes); \
    }
PROCESS_LIST(nvmlDeviceGetComputeRunningProcesses, true)
PROCESS_LIST(nvmlDeviceGetGraphicsRunningProcesses, false)
PROCESS_LIST(nvmlDeviceGetMPSComputeRunningProcesses, false)

static bool is_own(unsigned pid, const struct share *share) {
    for (unsigned i = 0; i < share->process_count; i++)
        if (share->processes[i].pid == pid) return true;
    return false;
}

API nvmlDeviceGetProcessUtilization(nvmlDevice_t device, nvmlProcessUtilizationSample_t *samples, unsigned *count,
                                    unsigned long long since) {
    struct share share;
    nvmlReturn_t result = REAL(nvmlDeviceGetProcessUtilization)(device, samples, count, since);
    if (result || !samples || is_nvidia_smi() || !has_part_of(device, &share)) return result;
    unsigned kept = 0;
    for (unsigned i = 0; i < *count; i++)
        if (is_own(samples[i].pid, &share)) samples[kept++] = samples[i];
    *count = kept;
    return kept ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}
