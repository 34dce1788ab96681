/* NVML's lists of the processes on a card, with their memory and their use of its time. */
#include <stdlib.h>
#include <time.h>

#include "management.h"

enum { PERIODS_AVERAGED = 5 };

/* The pid under which a process is listed, or 0 if it is not. In another pid namespace none is.
 * GPUFRAC_SIM_PIDS gives the other things that containers and sandboxes show: with `+N` each pid is
 * N higher, with `N` all processes have that one pid, and with `none` the lists are empty. */
static unsigned pid_of(const struct slot *slot) {
    int pid = node_is_host() ? node_pid(slot) : 0;
    const char *asked = getenv("GPUFRAC_SIM_PIDS");
    if (!pid || !asked || !*asked) return (unsigned)pid;
    return (unsigned)(*asked == '+' ? pid + atoi(asked + 1) : atoi(asked));
}

static nvmlReturn_t give_count(unsigned *count, unsigned found, const void *array) {
    bool fits = found <= (array ? *count : 0);
    *count = found;
    return fits ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

/* Memory that a dead process's children keep on the card is put down to nobody. */
static nvmlReturn_t list_processes(struct mig_device part, bool graphics, unsigned *count,
                                   nvmlProcessInfo_t *processes) {
    unsigned found = 0;
    for (struct slot *slot = node->slots; slot < node->slots + node->slots_seen; slot++) {
        uint64_t bytes = slot->on[part.card].bytes;
        unsigned pid = bytes && slot->graphics == graphics ? pid_of(slot) : 0;
        if (!pid || (part.life && slot->part.life != part.life)) continue;
        bool on_mig = slot->part.life;
        if (processes && found < *count)
            processes[found] = (nvmlProcessInfo_t){pid, bytes, on_mig ? instance_id(slot->part.start) : ~0u,
                                                   on_mig ? (unsigned)slot->part.compute : ~0u};
        found++;
    }
    return give_count(count, found, processes);
}

API nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                            nvmlProcessInfo_t *processes) {
    ENTER_EITHER(count);
    REQUIRE_SIGHT;
    return list_processes(part, false, count, processes);
}

API nvmlDeviceGetGraphicsRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                             nvmlProcessInfo_t *processes) {
    ENTER_EITHER(count);
    REQUIRE_SIGHT;
    return list_processes(part, true, count, processes);
}

typedef nvmlReturn_t lister(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *processes);

/* The first version of these calls has shorter entries. */
static nvmlReturn_t list_v1(lister *list, nvmlDevice_t device, unsigned *count,
                            nvmlProcessInfo_v1_t *processes) {
    nvmlProcessInfo_t all[MAX_SLOTS];
    unsigned found = MAX_SLOTS;
    nvmlReturn_t result = list(device, count ? &found : NULL, all);
    for (unsigned i = 0; !result && processes && i < found && i < *count; i++)
        processes[i] = (nvmlProcessInfo_v1_t){all[i].pid, all[i].usedGpuMemory};
    return result ? result : give_count(count, found, processes);
}

#define OLDER_VERSIONS(name)                                                            \
    API name##_v2(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *processes) { \
        return name##_v3(device, count, processes);                                     \
    }                                                                                   \
    API name(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_v1_t *processes) {   \
        return list_v1(name##_v3, device, count, processes);                            \
    }
OLDER_VERSIONS(nvmlDeviceGetComputeRunningProcesses)
OLDER_VERSIONS(nvmlDeviceGetGraphicsRunningProcesses)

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
