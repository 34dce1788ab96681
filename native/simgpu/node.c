#include "node.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

struct node *node;
struct card cards[MAX_DEVICES];
int card_count;

static char folder[PATH_MAX - 16];
static int alive_fd = -1; /* never closed: any close would drop this process's lock */

static int open_in_folder(const char *name, int flags) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return open(path, flags | O_CLOEXEC);
}

int node_open_file(const char *name) { return open_in_folder(name, O_RDONLY); }

static void read_cards(void) {
    FILE *file = fdopen(open_in_folder("devices", O_RDONLY), "r");
    if (!file) return;
    for (struct card *c = cards; card_count < MAX_DEVICES; c++, card_count++)
        if (fscanf(file, "%40s %" SCNu64 " %" SCNu64 " %" SCNu64 " %d %d %d %d %95[^\n]", c->uuid,
                   &c->total, &c->reserved, &c->context, &c->major, &c->minor,
                   &c->multiprocessors, &c->mig, c->name) != 9)
            break;
    fclose(file);
}

static void map_node(void) {
    const char *path = getenv("GPUFRAC_SIM");
    if (!path) return;
    snprintf(folder, sizeof folder, "%s", path);
    read_cards();
    int fd = open_in_folder("state", O_RDWR);
    if (fd < 0) return;
    alive_fd = open_in_folder("alive", O_RDWR);
    if (alive_fd >= 0 && ftruncate(fd, sizeof *node) == 0) {
        void *mapped = mmap(NULL, sizeof *node, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        if (mapped != MAP_FAILED) node = mapped;
    }
    close(fd);
}

bool node_open(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, map_node);
    return node != NULL;
}

static bool lock_byte(int fd, int command, short type, off_t byte) {
    struct flock lock = {.l_type = type, .l_start = byte, .l_len = 1};
    int result;
    do result = fcntl(fd, command, &lock);
    while (result < 0 && errno == EINTR);
    return result == 0;
}

void node_unlock(int fd) {
    /* Unlock by hand: a child forked meanwhile would keep the locks through a mere close. */
    fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK});
    close(fd);
}

struct slot *node_join(void) {
    int fd = open_in_folder("state", O_RDWR); /* stays open: it holds the slot */
    for (int i = 0; i < MAX_SLOTS; i++) {
        if (!lock_byte(fd, F_OFD_SETLK, F_WRLCK, i)) continue;
        struct slot *slot = &node->slots[i];
        memset(slot, 0, sizeof *slot);
        lock_byte(alive_fd, F_SETLKW, F_WRLCK, i);
        slot->uid = geteuid();
        slot->life = ++node->lives;
        int seen = node->slots_seen;
        while (seen <= i && !atomic_compare_exchange_weak(&node->slots_seen, &seen, i + 1)) {}
        return slot;
    }
    close(fd);
    return NULL;
}

static struct flock lock_of(const struct slot *slot) {
    struct flock lock = {.l_type = F_WRLCK, .l_start = slot - node->slots, .l_len = 1};
    if (fcntl(alive_fd, F_OFD_GETLK, &lock)) lock.l_type = F_UNLCK;
    return lock;
}

bool node_alive(const struct slot *slot) { return lock_of(slot).l_type != F_UNLCK; }

bool node_is_kept(const struct slot *slot) {
    int fd = open_in_folder("state", O_RDWR);
    struct flock lock = {.l_type = F_WRLCK, .l_start = slot - node->slots, .l_len = 1};
    bool kept = !fcntl(fd, F_OFD_GETLK, &lock) && lock.l_type != F_UNLCK;
    close(fd);
    return kept;
}

int node_pid(const struct slot *slot) {
    struct flock lock = lock_of(slot);
    return lock.l_type == F_UNLCK ? 0 : lock.l_pid;
}

bool node_is_host(void) {
    char own[64] = "", host[64] = "";
    int fd = open_in_folder("namespace", O_RDONLY);
    bool known = read(fd, host, sizeof host - 1) > 0 && readlink("/proc/self/ns/pid", own, sizeof own - 1) > 0;
    close(fd);
    return !known || !strcmp(own, host);
}

void node_reap(int card) {
    int fd = open_in_folder("state", O_RDWR);
    for (int i = 0; i < node->slots_seen; i++) {
        struct slot *slot = &node->slots[i];
        bool there = slot->on[card].bytes || (slot->part.life && slot->part.card == card);
        if (there && lock_byte(fd, F_OFD_SETLK, F_WRLCK, i)) memset(slot, 0, sizeof *slot);
    }
    node_unlock(fd);
}

uint64_t node_used(int card, int start) {
    uint64_t used = 0;
    for (int i = 0; i < node->slots_seen; i++)
        if (start < 0 || node->slots[i].part.start == start) used += node->slots[i].on[card].bytes;
    return used;
}

bool node_admits(const struct slot *slot, int card) {
    if (slot->graphics || node->compute_mode[card] == MODE_DEFAULT) return true;
    if (node->compute_mode[card] == MODE_PROHIBITED) return false;
    node_reap(card);
    for (const struct slot *other = node->slots; other < node->slots + node->slots_seen; other++)
        if (other != slot && !other->graphics && other->on[card].bytes) return false;
    return true;
}

bool node_charge(struct slot *slot, int card, uint64_t bytes) {
    if (!slot->on[card].bytes && !node_admits(slot, card)) return false; /* as for a restore */
    uint64_t room = cards[card].total - cards[card].reserved;
    if (bytes > room) return false;
    if (node_used(card, slot->part.start) + bytes > room) node_reap(card);
    while (node_used(card, slot->part.start) + bytes <= room) {
        slot->on[card].bytes += bytes;
        if (node_used(card, slot->part.start) <= room) return true;
        slot->on[card].bytes -= bytes; /* two processes raced for the last of it */
    }
    return false;
}

int node_take_mailbox(const struct slot *slot) {
    int fd = open_in_folder("state", O_RDWR);
    lock_byte(fd, F_OFD_SETLKW, F_WRLCK, MAX_SLOTS + (slot - node->slots));
    return fd;
}

int node_take_partitions(void) {
    int fd = open_in_folder("state", O_RDWR);
    lock_byte(fd, F_OFD_SETLKW, F_WRLCK, 2 * MAX_SLOTS);
    return fd;
}

uint64_t now_ns(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (uint64_t)t.tv_sec * 1000 * MS + (uint64_t)t.tv_nsec;
}

void sleep_until(uint64_t ns) {
    struct timespec t = {.tv_sec = (time_t)(ns / (1000 * MS)), .tv_nsec = (long)(ns % (1000 * MS))};
    while (now_ns() < ns) clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &t, NULL);
}
