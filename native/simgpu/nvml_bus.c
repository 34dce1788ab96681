/* NVML's calls for how a card is connected: its place on the PCI bus, and the fabric between nodes. */
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "management.h"

enum { NVIDIA_VENDOR_ID = 0x10de };

/* Card N is on bus N + 1, as the simulated CUDA driver also says. */
API nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci) {
    ENTER_DEVICE(pci);
    *pci = (nvmlPciInfo_t){.bus = (unsigned)card + 1, .pciDeviceId = NVIDIA_VENDOR_ID};
    snprintf(pci->busIdLegacy, sizeof pci->busIdLegacy, "0000:%02hhX:00.0", (unsigned char)pci->bus);
    snprintf(pci->busId, sizeof pci->busId, "00000000:%02X:00.0", pci->bus);
    return NVML_SUCCESS;
}

/* Callers of the older versions have a structure that ends before the longer bus id. */
API nvmlDeviceGetPciInfo_v2(nvmlDevice_t device, nvmlPciInfo_t *pci) {
    nvmlPciInfo_t whole;
    nvmlReturn_t result = nvmlDeviceGetPciInfo_v3(device, pci ? &whole : NULL);
    if (!result) memcpy(pci, &whole, offsetof(nvmlPciInfo_t, busId));
    return result;
}

API nvmlDeviceGetPciInfo(nvmlDevice_t device, nvmlPciInfo_t *pci) { return nvmlDeviceGetPciInfo_v2(device, pci); }

struct address {
    unsigned domain, bus, device, function;
};

/* An address may leave out its domain or its function, but not both. */
static bool parse_address(const char *text, struct address *at) {
    char more;
    *at = (struct address){0};
    if (sscanf(text, "%x:%x.%x%c", &at->bus, &at->device, &at->function, &more) == 3) return true;
    if (sscanf(text, "%x:%x:%x%c", &at->domain, &at->bus, &at->device, &more) == 3) return true;
    return sscanf(text, "%x:%x:%x.%x%c", &at->domain, &at->bus, &at->device, &at->function, &more) == 4;
}

API nvmlDeviceGetHandleByPciBusId_v2(const char *text, nvmlDevice_t *device) {
    struct address at;
    ENTER(text && device && parse_address(text, &at));
    REQUIRE(!at.domain && !at.device && !at.function, NOT_FOUND);
    REQUIRE(at.bus >= 1 && at.bus <= (unsigned)card_count, NOT_FOUND);
    *device = nvml_handle((int)at.bus - 1, -1);
    return NVML_SUCCESS;
}

API nvmlDeviceGetHandleByPciBusId(const char *text, nvmlDevice_t *device) {
    return nvmlDeviceGetHandleByPciBusId_v2(text, device);
}

/* A card with no fabric says so in the state, for which nvml.h has a value. */
API nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t device, nvmlGpuFabricInfoV_t *info) {
    ENTER_DEVICE(info);
    unsigned version = info->version;
    REQUIRE(version == nvmlGpuFabricInfo_v2 || version == nvmlGpuFabricInfo_v3, ARGUMENT_VERSION_MISMATCH);
    nvmlGpuFabricInfo_v3_t answer = {.version = version, .state = NVML_GPU_FABRIC_STATE_NOT_SUPPORTED};
    const char *asked = getenv("GPUFRAC_SIM_FABRIC");
    if (asked && !strcmp(asked, "1")) {
        answer.state = NVML_GPU_FABRIC_STATE_COMPLETED;
        answer.cliqueId = 1;
        memset(answer.clusterUuid, 1, sizeof answer.clusterUuid);
    }
    memcpy(info, &answer, version == nvmlGpuFabricInfo_v2 ? sizeof(nvmlGpuFabricInfo_v2_t) : sizeof answer);
    return NVML_SUCCESS;
}
