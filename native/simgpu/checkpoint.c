/* The process checkpoint API. The caller posts a request in the target's slot, and a thread of the
 * target carries it out. So a stopped target hangs its caller, and a request that has been posted
 * is finished even if the caller dies. */
#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "driver.h"

enum request { LOCK, CHECKPOINT, RESTORE, UNLOCK };

/* The cost of a move: a fixed part, and public figures for each GB. */
#define MOVE_NS (50 * MS)
enum { CHECKPOINT_MS_A_GB = 400, RESTORE_MS_A_GB = 120 };

static bool ruined; /* by a restore into too little memory */

static void futex_wait(_Atomic uint32_t *word, uint32_t value, const struct timespec *timeout) {
    syscall(SYS_futex, word, FUTEX_WAIT, value, timeout, NULL, 0);
}

static void futex_set(_Atomic uint32_t *word, uint32_t value) {
    *word = value;
    syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

static void let_calls_in(CUprocessState state) {
    own_slot->state = state;
    calls_blocked = false;
    pthread_cond_broadcast(&driver_changed);
}

static CUresult lock(uint32_t timeout_ms) {
    REQUIRE(own_slot->state == CU_PROCESS_STATE_RUNNING, ILLEGAL_STATE);
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    uint64_t ns = (uint64_t)deadline.tv_nsec + timeout_ms * MS;
    deadline.tv_sec += (time_t)(ns / (1000 * MS));
    deadline.tv_nsec = (long)(ns % (1000 * MS));
    calls_blocked = true;
    while (calls_in_flight || !queues_empty()) {
        if (!timeout_ms) {
            pthread_cond_wait(&driver_changed, &driver_lock);
        } else if (pthread_cond_timedwait(&driver_changed, &driver_lock, &deadline) == ETIMEDOUT) {
            let_calls_in(CU_PROCESS_STATE_RUNNING);
            return CUDA_ERROR_NOT_READY;
        }
    }
    own_slot->state = CU_PROCESS_STATE_LOCKED;
    return CUDA_SUCCESS;
}

static void move(uint64_t ms_a_gb) {
    uint64_t end = now_ns() + MOVE_NS;
    for (int card = 0; card < card_count; card++) end += footprint[card] * ms_a_gb / 1000;
    stores_move_all();
    sleep_until(end);
}

static void leave_cards(void) {
    for (int card = 0; card < card_count; card++) own_slot->on[card].bytes = 0;
}

static CUresult checkpoint(void) {
    REQUIRE(own_slot->state == CU_PROCESS_STATE_LOCKED, ILLEGAL_STATE);
    bool shared = shares_memory || fabric_shares;
    if (shared || own_slot->part.life) { /* NVIDIA promises no usable process after an error */
        let_calls_in(CU_PROCESS_STATE_FAILED);
        return shared ? CUDA_ERROR_NOT_SUPPORTED : CUDA_ERROR_OUT_OF_MEMORY;
    }
    captures_spoil_all(); /* nor that a capture survives */
    move(CHECKPOINT_MS_A_GB);
    leave_cards();
    own_slot->state = CU_PROCESS_STATE_CHECKPOINTED;
    return CUDA_SUCCESS;
}

static CUresult restore(void) {
    REQUIRE(own_slot->state == CU_PROCESS_STATE_CHECKPOINTED, ILLEGAL_STATE);
    REQUIRE(!ruined, OPERATING_SYSTEM);
    /* The memory is taken last, so whatever a neighbour allocates during the move is fatal too. */
    move(RESTORE_MS_A_GB);
    for (int card = 0; card < card_count && !ruined; card++)
        ruined = footprint[card] && !node_charge(own_slot, card, footprint[card]);
    if (ruined) {
        leave_cards();
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    if (corrupts_restores()) stores_corrupt_all();
    own_slot->state = CU_PROCESS_STATE_LOCKED;
    return CUDA_SUCCESS;
}

static CUresult carry_out(enum request request) {
    if (request == LOCK) return lock(own_slot->timeout_ms);
    if (request == CHECKPOINT) return checkpoint();
    if (request == RESTORE) return restore();
    REQUIRE(own_slot->state == CU_PROCESS_STATE_LOCKED, ILLEGAL_STATE);
    let_calls_in(CU_PROCESS_STATE_RUNNING);
    return CUDA_SUCCESS;
}

void *serve_checkpoints(void *unused) {
    for (struct slot *slot = own_slot;;) {
        uint32_t asked = slot->asked;
        if (asked == slot->answered) {
            futex_wait(&slot->asked, asked, NULL);
            continue;
        }
        static const char *const points[] = {"in-Lock", "in-Checkpoint", "in-Restore", "in-Unlock"};
        CUresult injected = fault_at(points[slot->request]);
        pthread_mutex_lock(&driver_lock);
        if (!injected && lost_a_card()) injected = CUDA_ERROR_UNKNOWN;
        if (injected) let_calls_in(CU_PROCESS_STATE_FAILED);
        slot->result = injected ? injected : carry_out(slot->request);
        pthread_mutex_unlock(&driver_lock);
        futex_set(&slot->answered, asked);
    }
    return unused;
}

static CUresult find_target(int pid, struct slot **target) {
    REQUIRE(pid > 0, INVALID_VALUE);
    for (int i = 0; node_open() && i < node->slots_seen; i++) {
        *target = &node->slots[i];
        if (node_pid(*target) != pid) continue;
        REQUIRE(geteuid() == 0 || geteuid() == (*target)->uid, OPERATING_SYSTEM);
        return CUDA_SUCCESS;
    }
    return kill(pid, 0) == 0 ? CUDA_ERROR_NOT_INITIALIZED : CUDA_ERROR_OPERATING_SYSTEM;
}

/* If the target dies, the caller waits on for as long as a forked child keeps the target's files. */
static CUresult await_answer(struct slot *target, int pid) {
    for (int life = target->life;;) {
        uint32_t answered = target->answered;
        bool done = answered == target->asked;
        bool alive = node_pid(target) == pid;
        REQUIRE(alive || (!done && target->life == life && node_is_kept(target)), OPERATING_SYSTEM);
        if (done) return CUDA_SUCCESS;
        futex_wait(&target->answered, answered, &(struct timespec){.tv_nsec = 20 * MS});
    }
}

static CUresult post(struct slot *target, int pid, enum request request, uint32_t timeout_ms) {
    TRY(await_answer(target, pid)); /* to the request of a caller that died */
    target->request = request;
    target->timeout_ms = timeout_ms;
    futex_set(&target->asked, target->asked + 1);
    TRY(await_answer(target, pid));
    return target->result;
}

static CUresult ask(int pid, enum request request, uint32_t timeout_ms) {
    struct slot *target;
    TRY(find_target(pid, &target));
    int mailbox = node_take_mailbox(target);
    CUresult result = post(target, pid, request, timeout_ms);
    node_unlock(mailbox);
    return result;
}

static bool zero_from(size_t first, const void *options) {
    for (size_t i = first; options && i < 64; i++)
        if (((const char *)options)[i]) return false;
    return true;
}

API cuCheckpointProcessLock(int pid, CUcheckpointLockArgs *options) {
    REQUIRE(zero_from(sizeof options->timeoutMs, options), INVALID_VALUE);
    return ask(pid, LOCK, options ? options->timeoutMs : 0);
}

API cuCheckpointProcessCheckpoint(int pid, CUcheckpointCheckpointArgs *options) {
    REQUIRE(zero_from(0, options), NOT_SUPPORTED);
    return ask(pid, CHECKPOINT, 0);
}

API cuCheckpointProcessRestore(int pid, CUcheckpointRestoreArgs *options) {
    REQUIRE(zero_from(0, options), NOT_SUPPORTED);
    REQUIRE(own_slot, NOT_INITIALIZED); /* the simulated cards are not in persistence mode */
    return ask(pid, RESTORE, 0);
}

API cuCheckpointProcessUnlock(int pid, CUcheckpointUnlockArgs *options) {
    REQUIRE(zero_from(0, options), INVALID_VALUE);
    return ask(pid, UNLOCK, 0);
}

API cuCheckpointProcessGetState(int pid, CUprocessState *state) {
    struct slot *target;
    REQUIRE(state, INVALID_VALUE);
    TRY(find_target(pid, &target));
    *state = target->state;
    return CUDA_SUCCESS;
}
