/* A proxy libnvidia-ml.so.1, which shows a claim its own GPUs, memory and processes.
 *
 * It only forwards without GPUFRAC_CLAIM, or with GPUFRAC_SHOW_ALL_GPUS=1. It enforces nothing. */
#pragma once
#include <stdbool.h>

#include "forward.h"
#include "nvml_abi.h"

#define API EXPORT nvmlReturn_t

/* Called here, but only forwarded. */
nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned length);
nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device);

/* forward.c */

enum {
#define PASS(name) ID_##name,
#define OWN PASS
#include "functions.def"
#undef PASS
#undef OWN
    FUNCTIONS
};

void *real_function(int id);

#define REAL(name) ((__typeof__(&name))real_function(ID_##name))

/* share.c */

enum { MAX_GPUS = 16, UUID_ROOM = 48, MAX_PROCESSES = 256 };

struct share {
    unsigned gpu_count;
    char gpus[MAX_GPUS][UUID_ROOM];
    /* The limit is 0 where NVML's own figures are the claim's: on whole GPUs and MIG instances. */
    unsigned long long limit, used, free;
    unsigned process_count;
    nvmlProcessInfo_v1_t processes[MAX_PROCESSES];
};

/* Both are false if the process is to see the whole node. The first fills in only the GPUs. */
bool share_gpus(struct share *share);
bool share_now(struct share *share);
