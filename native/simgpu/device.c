/* Which cards a process sees, and what they say of themselves. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

static int visible[MAX_DEVICES];
static int visible_count;
static struct mig_device part;

/* The card that one entry of CUDA_VISIBLE_DEVICES names, by index or unique UUID prefix, or -1. */
static int card_named(const char *entry, size_t length) {
    int found = -1;
    if (length > 4 && !strncmp(entry, "GPU-", 4)) {
        for (int card = 0; card < card_count; card++) {
            if (strncmp(cards[card].uuid, entry, length)) continue;
            if (found >= 0) return -1;
            found = card;
        }
        return found;
    }
    char *end;
    long index = strtol(entry, &end, 10);
    return length && end == entry + length && index >= 0 && index < card_count ? (int)index : -1;
}

/* A process sees one MIG device at most, and then nothing else, not even a card without MIG. */
static CUresult see_only(struct mig_device device) {
    part = device;
    visible[0] = device.card;
    visible_count = 1;
    return CUDA_SUCCESS;
}

static CUresult read_mask(void) {
    REQUIRE(node_open(), NO_DEVICE);
    const char *mask = getenv("CUDA_VISIBLE_DEVICES");
    struct mig_device device;
    for (int card = 0; !mask && card < card_count; card++) {
        if (mig_device_at(card, 0, &device)) return see_only(device);
        if (!mig_is_on(card)) visible[visible_count++] = card;
    }
    while (mask) {
        size_t length = strcspn(mask, ",");
        if (mig_device_named(mask, (unsigned)length, &device)) return see_only(device);
        int card = card_named(mask, length);
        if (card < 0) break; /* the entries before an invalid one still count */
        if (mig_device_at(card, 0, &device)) return see_only(device);
        for (int i = 0; i < visible_count; i++) REQUIRE(visible[i] != card, INVALID_DEVICE);
        if (!mig_is_on(card)) visible[visible_count++] = card;
        mask = mask[length] ? mask + length + 1 : NULL;
    }
    return visible_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

/* From here on, this process knows the card only as that part of it. */
CUresult enter_mig_device(struct slot *slot) {
    if (!part.life) return CUDA_SUCCESS;
    int lock = node_take_partitions();
    bool still_there = mig_instance_of(part)->compute[part.compute].life == part.life;
    if (still_there) {
        slot->part = part;
        mig_describe(part, &cards[part.card]);
    }
    node_unlock(lock);
    return still_there ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

/* The first answer stands: changing the variable after cuInit does nothing. */
CUresult find_visible_cards(void) {
    static bool read;
    static CUresult result;
    if (!read) result = read_mask();
    read = true;
    return result;
}

CUresult card_of(CUdevice device, int *card) {
    REQUIRE(device >= 0 && device < visible_count, INVALID_DEVICE);
    *card = visible[device];
    return CUDA_SUCCESS;
}

CUdevice device_for(int card) {
    for (CUdevice device = 0; device < visible_count; device++)
        if (visible[device] == card) return device;
    return 0;
}

bool has_fabric(void) {
    const char *setting = getenv("GPUFRAC_SIM_FABRIC");
    return setting && !strcmp(setting, "1");
}

CUresult card_at(CUmemLocation location, int *card) {
    if (location.type == CU_MEM_LOCATION_TYPE_DEVICE) return card_of(location.id, card);
    REQUIRE(location.type == CU_MEM_LOCATION_TYPE_HOST || location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA,
            INVALID_VALUE);
    *card = ON_HOST;
    return CUDA_SUCCESS;
}

#define ENTER_DEVICE(out) \
    ENTER;                \
    int card;             \
    TRY(card_of(device, &card)); \
    REQUIRE(out, INVALID_VALUE)

API cuDeviceGetCount(int *count) {
    ENTER;
    REQUIRE(count, INVALID_VALUE);
    *count = visible_count;
    return CUDA_SUCCESS;
}

API cuDeviceGet(CUdevice *out, int device) {
    ENTER_DEVICE(out);
    *out = device;
    return CUDA_SUCCESS;
}

API cuDeviceGetName(char *name, int length, CUdevice device) {
    ENTER_DEVICE(name && length > 0);
    snprintf(name, (size_t)length, "%s", cards[card].name);
    return CUDA_SUCCESS;
}

API cuDeviceGetPCIBusId(char *text, int length, CUdevice device) {
    ENTER_DEVICE(text && length > 0);
    snprintf(text, (size_t)length, "0000:%02X:00.0", card + 1);
    return CUDA_SUCCESS;
}

API cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
    ENTER_DEVICE(uuid);
    const char *digits = cards[card].uuid + strlen("GPU");
    for (size_t i = 0; i < sizeof uuid->bytes; i++, digits += 2) {
        if (*digits == '-') digits++;
        sscanf(digits, "%2hhx", (unsigned char *)&uuid->bytes[i]);
    }
    return CUDA_SUCCESS;
}

API cuDeviceGetUuid(CUuuid *uuid, CUdevice device) { return cuDeviceGetUuid_v2(uuid, device); }

API cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) {
    ENTER_DEVICE(bytes);
    *bytes = cards[card].total - cards[card].reserved;
    return CUDA_SUCCESS;
}

static int attribute_of(int card, CUdevice_attribute attribute) {
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: return THREADS_PER_BLOCK;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return 64;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return INT32_MAX;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return 65535;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return SHARED_PER_BLOCK;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return MOST_SHARED_PER_BLOCK;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return SHARED_PER_MULTIPROCESSOR;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR: return BLOCKS_PER_MULTIPROCESSOR;
    case CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY:
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR: return 65536;
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE: return 1410000;
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return 1215000;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return 5120;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return 40 << 20;
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED: return has_fabric();
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return WARP;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return cards[card].multiprocessors;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE: return node->compute_mode[card];
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID: return card + 1;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return THREADS_PER_MULTIPROCESSOR;
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_DEFERRED_MAPPING_CUDA_ARRAY_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY: return 1;
    case CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES: return CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return cards[card].major;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return cards[card].minor;
    default: return 0; /* a feature that is not simulated is reported as absent */
    }
}

API cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    ENTER_DEVICE(value && (int)attribute > 0 && (int)attribute < 160);
    *value = attribute_of(card, attribute);
    return CUDA_SUCCESS;
}

/* The simulated cards reach each other only through the host. */
API cuDeviceCanAccessPeer(int *possible, CUdevice device, CUdevice peer) {
    ENTER_DEVICE(possible);
    TRY(card_of(peer, &card));
    *possible = 0;
    return CUDA_SUCCESS;
}

API cuDeviceGetByPCIBusId(CUdevice *out, const char *text) {
    ENTER;
    unsigned bus;
    REQUIRE(out && text && sscanf(text, "%*x:%x:", &bus) == 1, INVALID_VALUE);
    *out = device_for((int)bus - 1);
    return visible[*out] == (int)bus - 1 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}
