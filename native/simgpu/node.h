/* The simulated machine: its cards, and what each process holds on them.
 *
 * GPUFRAC_SIM names a folder with these files. `devices` describes the cards, and `namespace` names
 * the host's pid namespace. Whoever can read `mig-config` may manage MIG. `state` is mapped by
 * every process, and changed only by atomics, so a process that is killed or stopped blocks nobody.
 * Byte locks tell who is there, since signal 0 would count a zombie as alive:
 *
 *   - on `state`, a lock of the open file holds a slot. Forked children inherit it, and so keep a
 *     dead parent's memory on the card, as they do on hardware;
 *   - on `alive`, a lock of the process says that the slot's owner itself still runs. */
#pragma once
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "mig.h"

enum { MAX_DEVICES = 16, MAX_SLOTS = 1024, PERIODS = 16 };
#define MS 1000000ull
#define PERIOD_NS (200 * MS) /* NVML's sampling period */
#define DRIVER_VERSION 13020

struct card {
    char name[96], uuid[41];
    uint64_t total, reserved, context;
    int major, minor, multiprocessors, mig /* an enum mig_support */;
};

struct usage {
    _Atomic uint64_t bytes, busy_in_all;
    struct {
        _Atomic uint64_t period, ns;
    } busy[PERIODS];
};

struct slot {
    _Atomic int life; /* numbers its owners, whose pids may be equal in different namespaces */
    unsigned uid;
    _Atomic bool graphics; /* it draws, as a desktop does, and has no CUDA context */
    _Atomic uint32_t state; /* a CUprocessState */
    _Atomic uint32_t asked, answered;
    uint32_t request, timeout_ms, result;
    struct mig_device part; /* the one that it sees, if any */
    struct usage on[MAX_DEVICES];
};

/* CUDA and NVML give these the same numbers. */
enum { MODE_DEFAULT = 0, MODE_PROHIBITED = 2, MODE_EXCLUSIVE = 3 };

struct node {
    _Atomic int slots_seen, lives;
    _Atomic int compute_mode[MAX_DEVICES];
    struct {
        _Atomic uint64_t free_at;
        _Atomic int last_life;
    } timeline[MAX_DEVICES][MEMORY_SLICES]; /* one for each instance */
    struct partitions mig[MAX_DEVICES];
    struct slot slots[MAX_SLOTS];
};

extern struct node *node;
extern struct card cards[MAX_DEVICES];
extern int card_count;

/* Map the machine, once. False if GPUFRAC_SIM names none. */
bool node_open(void);
int node_open_file(const char *name);
struct slot *node_join(void);
bool node_alive(const struct slot *slot);
/* Whether its owner, or a child that was forked from its owner, still runs. */
bool node_is_kept(const struct slot *slot);
/* Its pid as the caller's namespace numbers it; 0 if it is dead, or cannot be seen from there. */
int node_pid(const struct slot *slot);
/* Whether the caller is in the pid namespace in which the machine was set up. */
bool node_is_host(void);
/* Give back the memory of this card's processes that have ended. */
void node_reap(int card);
/* In the instance that begins at this memory slice, which is 0 without MIG; or with -1, in all. */
uint64_t node_used(int card, int start);
/* Whether the card's compute mode lets this process come onto it. */
bool node_admits(const struct slot *slot, int card);
bool node_charge(struct slot *slot, int card, uint64_t bytes);
/* Wait to be the only one who sends `slot` checkpoint requests. */
int node_take_mailbox(const struct slot *slot);
/* Wait to be the only one who looks at instances, or changes them. */
int node_take_partitions(void);
void node_unlock(int fd);

/* fault.c: faults that someone has asked for; docs/explanation/simulator.md says how. */

extern bool faults_possible;

/* Delays or hangs if so asked, and returns the error to give, or 0. */
unsigned fault_at(const char *point);
bool fell_off_the_bus(int card);
bool corrupts_restores(void);

uint64_t now_ns(void);
void sleep_until(uint64_t ns);
