/* The gate's side of its link to the broker; jupyter_gpufrac/broker/gate/link.py has the protocol.
 *
 * One thread owns the socket. It needs nothing from the program, so a CUDA call that blocks with
 * Python's lock held is still woken. If the broker goes away it keeps trying to connect, and its
 * first report tells the next broker all there is to know. */
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "gate.h"

enum { REPORT_EVERY_MS = 200, RETRY_EVERY_MS = 200, FIRST_TRIES = 25, LINE = 512, LAST_REPORT_MS = 200 };

bool linked;

static struct sockaddr_un broker = {.sun_family = AF_UNIX};
static char claim_secret[128], gpu[MAX_GPUS * UUID_ROOM], denial[LINE], last_report[LINE];
static int socket_fd = -1, bell_fd = -1;
static uint64_t orders_done;
static _Atomic uint64_t highest_peak_sent;
static bool accepted, upgraded, gave_up;
static int first_tries;

void link_report_soon(void) {
    if (bell_fd >= 0) eventfd_write(bell_fd, 1);
}

void link_drop_in_child(void) {
    close(socket_fd);
    close(bell_fd);
    socket_fd = bell_fd = -1;
    linked = false;
}

static bool is(const char *line, const char *verb) {
    size_t length = strlen(verb);
    return !strncmp(line, verb, length) && (line[length] == ' ' || !line[length]);
}

static void refuse(const char *arguments) {
    char *reason;
    if (strtoull(arguments, &reason, 10) != account.ask.id || !account.ask.pending) return;
    if (*reason && !account.ask.quiet) say("%s", reason + 1);
    account_answer(account.ask.pin ? CUDA_ERROR_NOT_PERMITTED : CUDA_ERROR_OUT_OF_MEMORY);
}

static void set_view(const char *arguments) {
    int shared = 0;
    uint64_t limit = account.limit;
    sscanf(arguments, "%767s %" SCNu64 " %" SCNu64 " %" SCNu64 " %d", gpu, &account.limit,
           &account.others, &account.context_size, &shared);
    account.shared = shared;
    if (account.limit != limit) account.reach = UINT64_MAX;
    several = strchr(gpu, ',') != NULL;
    linked = true;
}

static void set_terms(const char *arguments) {
    sscanf(arguments, "%" SCNu64 " %" SCNu64, &account.guarantee, &account.pinnable);
    account.has_terms = true;
}

/* A child that is forked from now on keeps this process's GPU memory after its death. The child
 * also inherits this mapping, by whose name the broker can then find it. */
static void leave_mark(const char *name) {
    static bool marked;
    int fd = marked ? -1 : memfd_create(name, MFD_CLOEXEC);
    if (fd < 0) return;
    marked = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, fd, 0) != MAP_FAILED;
    close(fd);
}

/* An order that this gate does not know is only acknowledged, as `ping` is. */
static void obey(const char *line) {
    const char *arguments = line + strcspn(line, " ");
    uint64_t number = strtoull(arguments, NULL, 10);
    if (is(line, "view")) set_view(arguments);
    if (is(line, "deny")) snprintf(denial, sizeof denial, "%s", arguments + (*arguments != '\0'));
    if (is(line, "say")) say("%s", arguments + (*arguments != '\0'));
    if (is(line, "grant")) account_raise(number);
    if (is(line, "trim")) account_trim();
    if (is(line, "refuse")) refuse(arguments);
    if (is(line, "pin")) account.pinned = (enum pin)number;
    if (is(line, "polled")) account.polls_answered = number;
    if (is(line, "interrupt")) interrupts++;
    if (is(line, "hold")) signals |= HELD;
    if (is(line, "release")) signals &= ~(unsigned)HELD;
    if (is(line, "wary")) account.most_unasked = number ? number : UINT64_MAX;
    if (is(line, "mark") && *arguments) leave_mark(arguments + 1);
    if (is(line, "close")) gate_close();
    if (is(line, "insist")) gate_close_despite_captures();
    if (is(line, "open")) gate_open();
    if (is(line, "parked")) closure.parked = signals & CLOSED;
    if (is(line, "terms")) set_terms(arguments);
    if (is(line, "room")) sscanf(arguments, "%" SCNu64 " %" SCNu64, &account.reach, &account.spare_ram);
    if (is(line, "unbind")) unbound = number;
    if (is(line, "pace")) turn_pace(number);
    if (is(line, "limit")) turn_limit(number);
    if (is(line, "turn")) turn_begin(number * 1000);
    if (is(line, "yield")) turn_yield();
    if (is(line, "lost") && !(atomic_fetch_or(&signals, LOST) & LOST))
        say("the driver could not bring back this process's GPU state. Save your work and restart it.");
    orders_done++;
    account_settle();
}

static void take_line(const char *line) {
    pthread_mutex_lock(&gate_lock);
    if (upgraded) obey(line);
    else if (is(line, "HTTP/1.1 101")) accepted = true;
    else if (!strcmp(line, "\r")) upgraded = accepted;
    else if (is(line, "HTTP/1.1") && !is(line, "HTTP/1.1 429"))
        snprintf(denial, sizeof denial, "the broker runs another version of gpufrac. Restart your server.");
    pthread_cond_broadcast(&gate_changed);
    pthread_mutex_unlock(&gate_lock);
}

static bool send_text(const char *text) {
    return send(socket_fd, text, strlen(text), MSG_NOSIGNAL) == (ssize_t)strlen(text);
}

static bool report(void) {
    char line[LINE];
    pthread_mutex_lock(&gate_lock);
    const struct ask *ask = &account.ask;
    uint32_t inside = calls_inside();
    bool worked = !(atomic_fetch_or(&signals, RESTING) & RESTING) || inside >= WORK;
    bool closed = signals & CLOSED && !closure.gathering;
    bool waiting = closed && (inside || exit_is_stuck());
    /* A gate that asks for memory between the order to close and closing is taken to be capturing. */
    bool wants = ask->pending && !ask->pin && !closure.gathering;
    uint64_t used = account_used();
    const uint64_t fields[] = {
        orders_done, used, account.peak, account.grant,
        ask->id, wants ? used + ask->size : 0, account.polls,
        ask->pending ? ask->pin : 0, account.pinned, closed, waiting, worked,
        turn.waiters && !(signals & (CLOSED | HELD | LOST)), turn.ended, turn.worked_ns,
    };
    char *end = line;
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) end += sprintf(end, "%" PRIu64 " ", fields[i]);
    end[-1] = '\n';
    uint64_t peak = account.peak;
    account.peak = used;
    pthread_mutex_unlock(&gate_lock);
    if (!worked && !strcmp(line, last_report)) return true;
    strcpy(last_report, line);
    bool sent = send_text(line);
    if (peak > highest_peak_sent) highest_peak_sent = peak;
    return sent;
}

/* A job may use the most memory in its last moment, and its owner is told what it needed. */
__attribute__((destructor)) static void report_a_last_peak(void) {
    if (!linked || pthread_mutex_trylock(&gate_lock)) return;
    account_used();
    uint64_t peak = account.peak;
    pthread_mutex_unlock(&gate_lock);
    if (peak > highest_peak_sent) link_report_soon();
    for (int waited = 0; peak > highest_peak_sent && waited < LAST_REPORT_MS; waited++) poll(NULL, 0, 1);
}

static void converse(void) {
    char buffer[8 * LINE];
    size_t filled = 0;
    accepted = upgraded = false;
    orders_done = 0;
    *last_report = '\0';
    snprintf(buffer, sizeof buffer,
             "GET /gate/1?gpu=%s&limit=%" PRIu64 "&others=%" PRIu64
             "&version=2&release=" GPUFRAC_VERSION
             " HTTP/1.1\r\nHost: gpufrac\r\nAuthorization: Bearer %s\r\n\r\n",
             gpu, account.limit, account.others, claim_secret);
    if (!send_text(buffer)) return;
    do {
        struct pollfd fds[] = {{socket_fd, POLLIN, 0}, {bell_fd, POLLIN, 0}};
        if (poll(fds, 2, REPORT_EVERY_MS) < 0 && errno != EINTR) return;
        if (fds[1].revents && eventfd_read(bell_fd, &(eventfd_t){0})) return;
        if (!fds[0].revents) continue;
        ssize_t got = recv(socket_fd, buffer + filled, sizeof buffer - filled, 0);
        if (got <= 0) return;
        filled += (size_t)got;
        char *line = buffer;
        for (char *end; (end = memchr(line, '\n', (size_t)(buffer + filled - line))); line = end + 1) {
            *end = '\0';
            take_line(line);
        }
        memmove(buffer, line, filled -= (size_t)(line - buffer));
    } while (!*denial && (!upgraded || report()));
}

/* Returns whether to try again. A process that has joined its claim always does. */
static bool hang_up(int tries, bool *explained) {
    pthread_mutex_lock(&gate_lock);
    close(socket_fd);
    socket_fd = -1;
    if (linked) *explained = false;
    linked = false;
    account.has_terms = false; /* the next broker may be an older one */
    account.reach = account.most_unasked = UINT64_MAX;
    signals &= ~(unsigned)HELD; /* running work goes on without a broker */
    account_settle();
    turn_alone();
    bool waits = account.ask.pending || (signals & CLOSED && calls_inside());
    if (*denial && account.ask.pending) {
        say("%s", denial);
        account_answer(CUDA_ERROR_OUT_OF_MEMORY);
    } else if (waits && !*explained) {
        say("waiting for the broker at %s to come back. Nothing is lost.", broker.sun_path);
        *explained = true;
    }
    bool again = *gpu || (!*denial && tries < first_tries);
    if (again) *denial = '\0';
    gave_up = !again;
    pthread_cond_broadcast(&gate_changed);
    pthread_mutex_unlock(&gate_lock);
    return again;
}

static void *keep_linked(void *unused) {
    bool explained = false;
    for (int tries = 1;; tries += tries < FIRST_TRIES) {
        pthread_mutex_lock(&gate_lock); /* so that no fork misses the new descriptor */
        socket_fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
        pthread_mutex_unlock(&gate_lock);
        if (!connect(socket_fd, (struct sockaddr *)&broker, sizeof broker)) converse();
        if (!hang_up(tries, &explained)) return unused;
        poll(NULL, 0, RETRY_EVERY_MS);
    }
}

static const char *socket_path(void) {
    const char *path = getenv("GPUFRAC_SOCKET");
    return path ? path : "/run/gpufrac/broker.sock";
}

/* The file is empty once nothing is parked any more. */
enum node_state link_node_state(void) {
    char marker[LINE];
    snprintf(marker, sizeof marker, "%s.off", socket_path());
    struct stat file;
    if (stat(marker, &file)) return NODE_ON;
    return file.st_size ? NODE_STILL_RESTORING : NODE_OFF;
}

CUresult link_start(const char *secret, const char **uuid, bool optional) {
    first_tries = optional ? 1 : FIRST_TRIES;
    snprintf(broker.sun_path, sizeof broker.sun_path, "%s", socket_path());
    snprintf(claim_secret, sizeof claim_secret, "%.*s", (int)strcspn(secret, "\r\n"), secret);
    *denial = '\0';
    gave_up = false;
    if (bell_fd < 0) bell_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (bell_fd < 0 || !start_thread(keep_linked)) return CUDA_ERROR_OPERATING_SYSTEM;
    pthread_mutex_lock(&gate_lock);
    while (!*gpu && !gave_up) pthread_cond_wait(&gate_changed, &gate_lock);
    bool failed = gave_up;
    pthread_mutex_unlock(&gate_lock);
    *uuid = gpu;
    if (!failed) return CUDA_SUCCESS;
    if (optional) return CUDA_ERROR_NO_DEVICE;
    if (*denial) say("%s", denial);
    else say("no broker answers at %s, so there is no GPU. Ask your administrator to start it.", broker.sun_path);
    return CUDA_ERROR_NO_DEVICE;
}
