/* What the parts of the simulated libnvidia-ml.so.1 share. */
#pragma once
#include "forward.h"
#include "node.h"
#include "nvml_abi.h"

#define API EXPORT nvmlReturn_t
#define REQUIRE(condition, error)                    \
    do {                                             \
        if (!(condition)) return NVML_ERROR_##error; \
    } while (0)
#define ENTER(arguments_ok)                     \
    nvmlReturn_t injected = fault_at(__func__); \
    if (injected) return injected;              \
    REQUIRE(nvml_users > 0, UNINITIALIZED);     \
    REQUIRE(arguments_ok, INVALID_ARGUMENT)
/* For a card or a MIG device. Also declares `card`, and `part`, whose life is 0 for a card. */
#define ENTER_EITHER(arguments_ok)                        \
    struct mig_device part;                               \
    ENTER(nvml_resolve(device, &part) && (arguments_ok)); \
    int card = part.card;                                 \
    REQUIRE(!fell_off_the_bus(card), GPU_IS_LOST)
#define ENTER_DEVICE(arguments_ok) \
    ENTER_EITHER(arguments_ok);    \
    REQUIRE(!part.life, INVALID_ARGUMENT)
/* For a sum over all of a card's instances. */
#define REQUIRE_SIGHT REQUIRE(part.life || !mig_is_on(card) || mig_is_privileged(), NO_PERMISSION)

extern _Atomic int nvml_users;

/* An id says nothing of where an instance is. */
static inline unsigned instance_id(int start) { return (unsigned)(start * 3 % MEMORY_SLICES + 1); }

/* `index` is that of a MIG device, or -1 for the card itself. */
nvmlDevice_t nvml_handle(int card, int index);
bool nvml_resolve(nvmlDevice_t device, struct mig_device *part);
