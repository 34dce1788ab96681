/* Asks the broker about this process's claim; jupyter_gpufrac/broker/api/nvml_view.py answers. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "view.h"

enum { PATIENCE_SECONDS = 1, QUESTIONS_A_SECOND = 20 };

static const char *socket_path(void) { return getenv("GPUFRAC_SOCKET") ?: "/run/gpufrac/broker.sock"; }

static const char *secret(void) {
    const char *claim = getenv("GPUFRAC_CLAIM"), *show_all = getenv("GPUFRAC_SHOW_ALL_GPUS");
    bool shows_all = show_all && *show_all && strcmp(show_all, "0");
    return claim && *claim && !shows_all ? claim : NULL;
}

static void read_gpus(const char *list, struct share *share) {
    share->gpu_count = 0;
    for (int length; share->gpu_count < MAX_GPUS && sscanf(list, "%47[^, ]%n", share->gpus[share->gpu_count], &length) == 1;) {
        share->gpu_count++;
        if (list[length] != ',') break;
        list += length + 1;
    }
}

static bool fetch(char *answer, size_t room) {
    struct sockaddr_un broker = {.sun_family = AF_UNIX};
    snprintf(broker.sun_path, sizeof broker.sun_path, "%s", socket_path());
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct timeval patience = {PATIENCE_SECONDS, 0};
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    int length = snprintf(answer, room, "GET /nvml/1 HTTP/1.0\r\nAuthorization: Bearer %.*s\r\n\r\n",
                          (int)strnlen(secret(), 128), secret());
    ssize_t got = -1;
    if (!connect(fd, (struct sockaddr *)&broker, sizeof broker) && send(fd, answer, (size_t)length, MSG_NOSIGNAL) == length)
        got = recv(fd, answer, room - 1, MSG_WAITALL);
    close(fd);
    answer[got > 0 ? got : 0] = '\0';
    return !strncmp(answer, "HTTP/1.1 200", strlen("HTTP/1.1 200")) && answer[got - 1] == '\n';
}

static bool ask_broker(struct share *share) {
    char answer[1024 + 32 * MAX_PROCESSES], gpus[MAX_GPUS * UUID_ROOM];
    const char *text = fetch(answer, sizeof answer) ? strstr(answer, "\r\n\r\n") : NULL;
    int length;
    if (!text || sscanf(text, " %767s %llu %llu %llu%n", gpus, &share->limit, &share->used, &share->free, &length) != 4)
        return false;
    read_gpus(gpus, share);
    for (share->process_count = 0; share->process_count < MAX_PROCESSES; share->process_count++) {
        nvmlProcessInfo_v1_t *process = &share->processes[share->process_count];
        text += length;
        if (sscanf(text, " %u %llu%n", &process->pid, &process->usedGpuMemory, &length) != 2) break;
    }
    return true;
}

/* A loop that asks at every step must not wait for the broker each time. */
static bool may_ask(void) {
    static _Atomic time_t second;
    static _Atomic unsigned asked;
    time_t now = time(NULL);
    if (atomic_exchange(&second, now) != now) asked = 0;
    return asked++ < QUESTIONS_A_SECOND;
}

/* If the broker is away or busy, its last answer will do. */
static bool latest_answer(struct share *share) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct share last;
    bool answered = may_ask() && ask_broker(share);
    /* Never waited for, since a fork could leave it locked. */
    if (pthread_mutex_trylock(&lock)) return answered;
    if (answered) last = *share;
    else *share = last;
    pthread_mutex_unlock(&lock);
    return share->gpu_count;
}

static bool node_is_disabled(void) {
    char marker[512];
    snprintf(marker, sizeof marker, "%s.off", socket_path());
    return !access(marker, F_OK);
}

bool share_gpus(struct share *share) {
    const char *claim = secret(), *uuids = getenv("GPUFRAC_GPUS");
    if (!claim) return false;
    /* A claim's GPU can change until its first CUDA call, so the broker is asked which it is now. */
    if (share_now(share)) return true;
    if (!strcmp(claim, "login")) return false;
    if (!strcmp(claim, "none")) uuids = "";
    if (uuids) read_gpus(uuids, share);
    return uuids;
}

bool share_now(struct share *share) {
    const char *claim = secret();
    return claim && strcmp(claim, "none") && !node_is_disabled() && latest_answer(share);
}
