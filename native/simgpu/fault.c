/* Injected faults: a file in $GPUFRAC_SIM/faults for each call that is to fail. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "node.h"

bool faults_possible;

static int folder = -1;

__attribute__((constructor)) static void find_folder(void) {
    char path[PATH_MAX];
    const char *machine = getenv("GPUFRAC_SIM");
    snprintf(path, sizeof path, "%s/faults", machine ? machine : "");
    faults_possible = machine && (folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) >= 0;
}

static bool exists(const char *name) { return !faccessat(folder, name, F_OK, 0); }

bool fell_off_the_bus(int card) {
    char name[32];
    snprintf(name, sizeof name, "gpu%d", card);
    return faults_possible && exists(name);
}

bool corrupts_restores(void) { return faults_possible && exists("restored-bytes"); }

unsigned fault_at(const char *point) {
    int fd = faults_possible ? openat(folder, point, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0) return 0;
    char order[64] = "", hit[NAME_MAX];
    bool unread = read(fd, order, sizeof order - 1) <= 0;
    close(fd);
    if (unread || (strstr(order, "once") && unlinkat(folder, point, 0))) return 0;
    snprintf(hit, sizeof hit, "%s.hit", point);
    if ((fd = openat(folder, hit, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) >= 0) {
        dprintf(fd, "%d\n", getpid());
        close(fd);
    }
    unsigned number = 0;
    if (sscanf(order, "error %u", &number) == 1) return number;
    if (sscanf(order, "delay %u", &number) == 1) sleep_until(now_ns() + number * MS);
    while (!strncmp(order, "hang", 4) && exists(point)) sleep_until(now_ns() + 2 * MS);
    return 0;
}
