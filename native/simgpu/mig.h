/* MIG: a card's mode, its profiles, and the instances that are on it. */
#pragma once
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum { MEMORY_SLICES = 8, COMPUTE_SLICES = 7, MIG_PROFILES = 7 };
enum mig_support { MIG_ABSENT, MIG_STARTS_OFF, MIG_STARTS_ON };

struct mig_profile {
    unsigned number, id; /* NVML_GPU_INSTANCE_PROFILE_*, and what the later calls take */
    unsigned slices, width, most;
    unsigned starts; /* a bit for each memory slice at which it may begin */
    const char *suffix;
};

/* A `life` numbers something that has been created, and is 0 once it has been destroyed. */
struct instance {
    _Atomic int life;
    int profile;
    struct {
        _Atomic int life;
        unsigned slices;
    } compute[COMPUTE_SLICES];
};

struct partitions {
    _Atomic bool switched, switch_pending;
    struct instance at[MEMORY_SLICES]; /* by its first memory slice */
};

/* A compute instance, which is what CUDA can use. With no `life` it stands for a whole card. */
struct mig_device {
    int card, start, compute, life;
};

extern const struct mig_profile mig_profiles[MIG_PROFILES];

bool mig_is_on(int card);
/* Whether the caller has the capabilities mig/config and mig/monitor. */
bool mig_is_privileged(void);
struct instance *mig_instance_of(struct mig_device device);
/* The card's compute instances are numbered from 0, afresh after each change. */
bool mig_device_at(int card, int index, struct mig_device *device);
/* By its whole UUID. */
bool mig_device_named(const char *uuid, unsigned length, struct mig_device *device);
uint64_t mig_memory(int card, const struct mig_profile *profile);
unsigned mig_multiprocessors(int card, unsigned slices);
void mig_profile_name(int card, const struct mig_profile *profile, char name[96]);
struct card;
/* What a compute instance says of itself. */
void mig_describe(struct mig_device device, struct card *described);
