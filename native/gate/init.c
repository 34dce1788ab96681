/* cuInit joins the claim and hides every other GPU. */
#include <stdlib.h>
#include <string.h>

#include "gate.h"

static pthread_mutex_t init_lock = PTHREAD_MUTEX_INITIALIZER;
static bool joined, started;
static const char *uuids; /* of the claim's GPUs, or null if the process may see them all */

static void before_fork(void) { pthread_mutex_lock(&gate_lock); }
static void after_fork(void) { pthread_mutex_unlock(&gate_lock); }

/* The child has no context and no grant, and the driver will refuse its calls. */
static void in_forked_child(void) {
    enforcing = false;
    signals = 0;
    account.ask.pending = false;
    account.most_unasked = UINT64_MAX;
    cache_count = 0;
    closure = (struct closure){0};
    captures_forget();
    pointers_after_fork();
    link_drop_in_child();
    forget_other_threads();
    pthread_mutex_init(&init_lock, NULL);
    pthread_cond_init(&gate_changed, NULL);
    pthread_mutex_unlock(&gate_lock);
}

static CUresult link_to_broker(const char *secret, bool optional) {
    exit_find_python();
    TRY(link_start(secret, &uuids, optional));
    pthread_atfork(before_fork, after_fork, in_forked_child);
    enforcing = true;
    return CUDA_SUCCESS;
}

static CUresult join_claim(void) {
    const char *secret = getenv("GPUFRAC_CLAIM");
    if (joined || !secret || !*secret) return CUDA_SUCCESS;
    enum node_state node = link_node_state();
    if (!strcmp(secret, "none")) uuids = "";
    else if (node == NODE_ON) TRY(link_to_broker(secret, false));
    else if (node == NODE_OFF || link_to_broker(secret, true))
        uuids = strcmp(secret, "login") ? getenv("GPUFRAC_GPUS") : NULL;
    joined = true;
    return CUDA_SUCCESS;
}

static CUresult start_driver(void) {
    TRY(join_claim());
    CUresult result = uuids ? init_with_only(uuids) : REAL(cuInit, unsigned)(0);
    started = !result;
    return result;
}

API cuInit(unsigned flags) {
    ENTER_OR_ANSWER(flags ? NO_ANSWER : CUDA_SUCCESS);
    pthread_mutex_lock(&init_lock);
    /* The driver refuses any flag. */
    CUresult result = flags || started ? REAL(cuInit, unsigned)(flags) : start_driver();
    pthread_mutex_unlock(&init_lock);
    return leave(QUERY, result);
}
