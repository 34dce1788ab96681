#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "node.h"

#define MiB (1ull << 20)

/* Of the A100 and the H100. Only one instance can have the media engines. */
const struct mig_profile mig_profiles[MIG_PROFILES] = {
    {0, 19, 1, 1, 7, 0x7f, ""}, {7, 20, 1, 1, 1, 0x7f, "+me"}, {9, 15, 1, 2, 4, 0x55, ""},
    {1, 14, 2, 2, 3, 0x15, ""}, {2, 9, 3, 4, 2, 0x11, ""},     {3, 5, 4, 4, 1, 0x01, ""},
    {4, 0, 7, 8, 1, 0x01, ""},
};

bool mig_is_on(int card) { return (cards[card].mig == MIG_STARTS_ON) != node->mig[card].switched; }

bool mig_is_privileged(void) {
    int fd = node_open_file("mig-config");
    return fd >= 0 && !close(fd);
}

struct instance *mig_instance_of(struct mig_device device) { return &node->mig[device.card].at[device.start]; }

bool mig_device_at(int card, int index, struct mig_device *device) {
    for (int start = 0; start < MEMORY_SLICES; start++)
        for (int compute = 0; compute < COMPUTE_SLICES; compute++) {
            *device = (struct mig_device){card, start, compute, node->mig[card].at[start].compute[compute].life};
            if (device->life && !index--) return true;
        }
    return false;
}

bool mig_device_named(const char *uuid, unsigned length, struct mig_device *device) {
    struct card described;
    for (int card = 0; card < card_count; card++)
        for (int index = 0; mig_device_at(card, index, device); index++) {
            mig_describe(*device, &described);
            if (length == strlen(described.uuid) && !strncmp(uuid, described.uuid, length)) return true;
        }
    return false;
}

/* These give an A100's figures: 4,864, 9,856, 19,968 and 40,192 MiB of 40,960. */
uint64_t mig_memory(int card, const struct mig_profile *profile) {
    static const unsigned kept_back[] = {[1] = 256, [2] = 384, [4] = 512, [8] = 768};
    return (cards[card].total / MiB * profile->width / MEMORY_SLICES - kept_back[profile->width]) * MiB;
}

unsigned mig_multiprocessors(int card, unsigned slices) { return slices * (cards[card].major > 8 ? 16 : 14); }

void mig_profile_name(int card, const struct mig_profile *profile, char name[96]) {
    unsigned gigabytes = (unsigned)((cards[card].total >> 30) + 4) / MEMORY_SLICES * profile->width;
    snprintf(name, 96, "MIG %ug.%ugb%s", profile->slices, gigabytes, profile->suffix);
}

/* NVIDIA does not say that an instance made again in the same place has the same UUID. */
void mig_describe(struct mig_device device, struct card *described) {
    const struct card *card = &cards[device.card];
    const struct instance *instance = mig_instance_of(device);
    const struct mig_profile *profile = &mig_profiles[instance->profile];
    struct card made = *card;
    char name[96];
    mig_profile_name(device.card, profile, name);
    snprintf(made.name, sizeof made.name, "%.60s %.30s", card->name, name);
    snprintf(made.uuid, sizeof made.uuid, "MIG-%08x%.28s", (unsigned)device.life, card->uuid + strlen("GPU-01234567"));
    made.total = mig_memory(device.card, profile);
    made.reserved = 0;
    made.context = card->context * (profile->slices + 1) / 8;
    made.multiprocessors = (int)mig_multiprocessors(device.card, instance->compute[device.compute].slices);
    *described = made;
}
