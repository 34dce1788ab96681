/* The simulated libnvidia-ml.so.1: a view of the cards from outside any CUDA process. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "management.h"

_Atomic int nvml_users;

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
    nvml_users++;
    return NVML_SUCCESS;
}

API nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
API nvmlInit(void) { return nvmlInitWithFlags(0); }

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

API nvmlDeviceGetCount(unsigned *count) { return nvmlDeviceGetCount_v2(count); }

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

API nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int *major, int *minor) {
    ENTER_DEVICE(major && minor);
    *major = cards[card].major;
    *minor = cards[card].minor;
    return NVML_SUCCESS;
}

/* In MIG mode, nvml.h asks for the handle of a MIG device. */
API nvmlDeviceGetComputeMode(nvmlDevice_t device, nvmlComputeMode_t *mode) {
    ENTER_EITHER(mode);
    REQUIRE(part.life || !mig_is_on(card), NOT_SUPPORTED);
    *mode = (nvmlComputeMode_t)node->compute_mode[card];
    return NVML_SUCCESS;
}

API nvmlDeviceSetComputeMode(nvmlDevice_t device, nvmlComputeMode_t mode) {
    ENTER_EITHER(mode == NVML_COMPUTEMODE_DEFAULT || mode == NVML_COMPUTEMODE_PROHIBITED ||
                 mode == NVML_COMPUTEMODE_EXCLUSIVE_PROCESS);
    REQUIRE(!mig_is_on(card), NOT_SUPPORTED);
    REQUIRE(mig_is_privileged(), NO_PERMISSION);
    node->compute_mode[card] = (int)mode;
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

#ifndef NVIDIA_HEADERS
/* Sensors and links that monitors and frameworks ask about. Many real cards lack them too. */
#define ABSENT(name) \
    API name(void) { return nvml_users > 0 ? NVML_ERROR_NOT_SUPPORTED : NVML_ERROR_UNINITIALIZED; }
ABSENT(nvmlDeviceGetBAR1MemoryInfo)
ABSENT(nvmlDeviceGetClockInfo)
ABSENT(nvmlDeviceGetConfComputeMemSizeInfo)
ABSENT(nvmlDeviceGetDecoderUtilization)
ABSENT(nvmlDeviceGetDisplayActive)
ABSENT(nvmlDeviceGetDisplayMode)
ABSENT(nvmlDeviceGetDriverModel)
ABSENT(nvmlDeviceGetDriverModel_v2)
ABSENT(nvmlDeviceGetEncoderUtilization)
ABSENT(nvmlDeviceGetEnforcedPowerLimit)
ABSENT(nvmlDeviceGetFanSpeed)
ABSENT(nvmlDeviceGetFieldValues)
ABSENT(nvmlDeviceGetMaxClockInfo)
ABSENT(nvmlDeviceGetMaxPcieLinkGeneration)
ABSENT(nvmlDeviceGetMaxPcieLinkWidth)
ABSENT(nvmlDeviceGetNvLinkCapability)
ABSENT(nvmlDeviceGetNvLinkRemoteDeviceType)
ABSENT(nvmlDeviceGetNvLinkRemotePciInfo)
ABSENT(nvmlDeviceGetNvLinkRemotePciInfo_v2)
ABSENT(nvmlDeviceGetNvLinkState)
ABSENT(nvmlDeviceGetNvLinkVersion)
ABSENT(nvmlDeviceGetP2PStatus)
ABSENT(nvmlDeviceGetPcieThroughput)
ABSENT(nvmlDeviceGetPerformanceState)
ABSENT(nvmlDeviceGetPowerManagementLimit)
ABSENT(nvmlDeviceGetPowerUsage)
ABSENT(nvmlDeviceGetSerial)
ABSENT(nvmlDeviceGetTemperature)
ABSENT(nvmlDeviceGetTemperatureV)
ABSENT(nvmlDeviceGetTotalEccErrors)
#endif
