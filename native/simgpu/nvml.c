/* The simulated libnvidia-ml.so.1: a view of the cards from outside any CUDA process. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "management.h"

enum { PERIODS_AVERAGED = 5 };
_Atomic int nvml_users;
static _Atomic bool on_host;

/* NVML's pids are the host's, and so of no use in a container. There we list none. */
static unsigned pid_of(const struct slot *slot) { return on_host ? (unsigned)node_pid(slot) : 0; }

static char handles[MAX_DEVICES][1 + COMPUTE_SLICES];

nvmlDevice_t nvml_handle(int card, int index) { return (nvmlDevice_t)&handles[card][1 + index]; }

/* As nvml.h warns, a MIG device's handle may stand for another once instances have changed. */
bool nvml_resolve(nvmlDevice_t device, struct mig_device *part) {
    uintptr_t offset = (uintptr_t)device - (uintptr_t)handles;
    if (offset >= (uintptr_t)card_count * sizeof *handles) return false;
    int card = (int)(offset / sizeof *handles), index = (int)(offset % sizeof *handles) - 1;
    *part = (struct mig_device){.card = card};
    return index < 0 || mig_device_at(card, index, part);
}

static struct card described(struct mig_device part) {
    struct card card = cards[part.card];
    if (part.life) mig_describe(part, &card);
    return card;
}

/* For a sum over all of a card's instances. */
#define REQUIRE_SIGHT REQUIRE(part.life || !mig_is_on(card) || mig_is_privileged(), NO_PERMISSION)

static nvmlReturn_t give_text(char *out, unsigned length, const char *text) {
    REQUIRE(strlen(text) < length, INSUFFICIENT_SIZE);
    strcpy(out, text);
    return NVML_SUCCESS;
}

API nvmlInitWithFlags(unsigned flags) {
    (void)flags;
    REQUIRE(node_open(), DRIVER_NOT_LOADED);
    nvmlReturn_t injected = fault_at("nvmlInit");
    if (injected) return injected;
    on_host = node_is_host();
    nvml_users++;
    return NVML_SUCCESS;
}

API nvmlInit_v2(void) { return nvmlInitWithFlags(0); }

API nvmlShutdown(void) {
    ENTER(true);
    nvml_users--;
    return NVML_SUCCESS;
}

EXPORT const char *nvmlErrorString(nvmlReturn_t result) {
    static __thread char text[32];
    snprintf(text, sizeof text, "NVML error %d", (int)result);
    return text;
}

API nvmlSystemGetDriverVersion(char *version, unsigned length) {
    ENTER(version);
    const char *asked = getenv("GPUFRAC_SIM_DRIVER");
    return give_text(version, length, asked ? asked : "595.45.04");
}

API nvmlSystemGetCudaDriverVersion_v2(int *version) {
    ENTER(version);
    *version = DRIVER_VERSION;
    return NVML_SUCCESS;
}

API nvmlSystemGetCudaDriverVersion(int *version) { return nvmlSystemGetCudaDriverVersion_v2(version); }

API nvmlDeviceGetCount_v2(unsigned *count) {
    ENTER(count);
    *count = (unsigned)card_count;
    return NVML_SUCCESS;
}

API nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    ENTER(device && index < (unsigned)card_count);
    *device = nvml_handle((int)index, -1);
    return NVML_SUCCESS;
}

API nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t *device) {
    return nvmlDeviceGetHandleByIndex_v2(index, device);
}

API nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device) {
    ENTER(uuid && device);
    for (int card = 0; card < card_count; card++) {
        struct mig_device part = {.card = card};
        for (int index = -1; index < 0 || mig_device_at(card, index, &part); index++) {
            struct card found = described(part);
            if (strcmp(found.uuid, uuid)) continue;
            *device = nvml_handle(card, index);
            return NVML_SUCCESS;
        }
    }
    return NVML_ERROR_NOT_FOUND;
}

API nvmlDeviceGetIndex(nvmlDevice_t device, unsigned *index) {
    ENTER_DEVICE(index);
    *index = (unsigned)card;
    return NVML_SUCCESS;
}

/* Of /dev/nvidiaN. NVIDIA does not say that it follows the index. */
API nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned *minor) {
    ENTER_DEVICE(minor);
    *minor = (unsigned)(card_count - 1 - card);
    return NVML_SUCCESS;
}

API nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned length) {
    ENTER_EITHER(name);
    struct card itself = described(part);
    return give_text(name, length, itself.name);
}

API nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned length) {
    ENTER_EITHER(uuid);
    struct card itself = described(part);
    return give_text(uuid, length, itself.uuid);
}

API nvmlDeviceGetPersistenceMode(nvmlDevice_t device, nvmlEnableState_t *mode) {
    ENTER_DEVICE(mode);
    *mode = NVML_FEATURE_DISABLED;
    return NVML_SUCCESS;
}

API nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    ENTER_EITHER(memory);
    REQUIRE(memory->version == nvmlMemory_v2, ARGUMENT_VERSION_MISMATCH);
    REQUIRE_SIGHT;
    node_reap(card);
    struct card itself = described(part);
    uint64_t room = itself.total - itself.reserved, used = node_used(card, part.life ? part.start : -1);
    memory->total = itself.total;
    memory->reserved = itself.reserved;
    memory->used = used < room ? used : room;
    memory->free = room - memory->used;
    return NVML_SUCCESS;
}

API nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    ENTER(memory);
    nvmlMemory_v2_t v2 = {.version = nvmlMemory_v2};
    nvmlReturn_t result = nvmlDeviceGetMemoryInfo_v2(device, &v2);
    if (!result) *memory = (nvmlMemory_t){v2.total, v2.free, v2.used + v2.reserved};
    return result;
}

static nvmlReturn_t give_count(unsigned *count, unsigned found, const void *array) {
    bool fits = found <= (array ? *count : 0);
    *count = found;
    return fits ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

/* Memory that a dead process's children keep on the card is put down to nobody. */
API nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                            nvmlProcessInfo_t *processes) {
    ENTER_EITHER(count);
    REQUIRE_SIGHT;
    unsigned found = 0;
    for (struct slot *slot = node->slots; slot < node->slots + node->slots_seen; slot++) {
        uint64_t bytes = slot->on[card].bytes;
        unsigned pid = bytes ? pid_of(slot) : 0;
        if (!pid || (part.life && slot->part.life != part.life)) continue;
        bool on_mig = slot->part.life;
        if (processes && found < *count)
            processes[found] = (nvmlProcessInfo_t){pid, bytes, on_mig ? instance_id(slot->part.start) : ~0u,
                                                   on_mig ? (unsigned)slot->part.compute : ~0u};
        found++;
    }
    return give_count(count, found, processes);
}

API nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned *count,
                                         nvmlProcessInfo_v1_t *processes) {
    ENTER(count);
    nvmlProcessInfo_t all[MAX_SLOTS];
    unsigned found = MAX_SLOTS;
    nvmlReturn_t result = nvmlDeviceGetComputeRunningProcesses_v3(device, &found, all);
    for (unsigned i = 0; !result && processes && i < found && i < *count; i++)
        processes[i] = (nvmlProcessInfo_v1_t){all[i].pid, all[i].usedGpuMemory};
    return result ? result : give_count(count, found, processes);
}

API nvmlDeviceGetGraphicsRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                             nvmlProcessInfo_t *processes) {
    ENTER_EITHER(count);
    REQUIRE_SIGHT;
    return give_count(count, 0, processes);
}

static uint64_t busy_in(const struct slot *slot, int card, uint64_t period) {
    __auto_type busy = &slot->on[card].busy[period % PERIODS];
    return busy->period == period ? busy->ns : 0;
}

static unsigned percent(uint64_t busy, uint64_t of) {
    return busy < of ? (unsigned)(busy * 100 / of) : 100;
}

API nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
    ENTER_EITHER(rates);
    REQUIRE(!mig_is_on(card), NOT_SUPPORTED);
    uint64_t period = now_ns() / PERIOD_NS, busy = 0;
    for (struct slot *slot = node->slots; slot < node->slots + node->slots_seen; slot++)
        for (int back = 1; back <= PERIODS_AVERAGED; back++) busy += busy_in(slot, card, period - back);
    *rates = (nvmlUtilization_t){.gpu = percent(busy, PERIODS_AVERAGED * PERIOD_NS)};
    return NVML_SUCCESS;
}

/* Only finished periods have samples, and work that rounds down to 0% leaves none. */
API nvmlDeviceGetProcessUtilization(nvmlDevice_t device, nvmlProcessUtilizationSample_t *samples,
                                    unsigned *count, unsigned long long after_us) {
    ENTER_EITHER(count);
    REQUIRE(!mig_is_on(card), NOT_SUPPORTED);
    struct timespec wall;
    clock_gettime(CLOCK_REALTIME, &wall);
    uint64_t now = now_ns(), wall_now = (uint64_t)wall.tv_sec * 1000 * MS + (uint64_t)wall.tv_nsec;
    unsigned found = 0;
    for (struct slot *slot = node->slots; slot < node->slots + node->slots_seen; slot++) {
        for (int back = 1; back < PERIODS; back++) {
            uint64_t period = now / PERIOD_NS - back;
            /* To the millisecond, so that the same sample has the same time in every call. */
            uint64_t ended_us = (wall_now - now + (period + 1) * PERIOD_NS) / MS * 1000;
            unsigned used = percent(busy_in(slot, card, period), PERIOD_NS);
            if (!used || ended_us <= after_us || !pid_of(slot)) continue;
            if (samples && found < *count)
                samples[found] = (nvmlProcessUtilizationSample_t){
                    .pid = pid_of(slot), .timeStamp = ended_us, .smUtil = used};
            found++;
            break;
        }
    }
    REQUIRE(found, NOT_FOUND);
    return give_count(count, found, samples);
}

/* Not NVIDIA's: the card's exact record of how long it has worked for a process, for benchmarks. */
EXPORT uint64_t gpufrac_sim_busy_ns(int card, int pid) {
    for (int i = 0; node_open() && card >= 0 && card < card_count && i < node->slots_seen; i++)
        if (node_pid(&node->slots[i]) == pid) return node->slots[i].on[card].busy_in_all;
    return 0;
}

#ifndef NVIDIA_HEADERS
/* Sensors that monitors ask for. Many real cards lack them too. */
#define ABSENT(name) \
    API name(void) { return nvml_users > 0 ? NVML_ERROR_NOT_SUPPORTED : NVML_ERROR_UNINITIALIZED; }
ABSENT(nvmlDeviceGetDecoderUtilization)
ABSENT(nvmlDeviceGetEncoderUtilization)
ABSENT(nvmlDeviceGetEnforcedPowerLimit)
ABSENT(nvmlDeviceGetFanSpeed)
ABSENT(nvmlDeviceGetPowerUsage)
ABSENT(nvmlDeviceGetTemperature)
#endif
