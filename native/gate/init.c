/* cuInit joins the claim and hides every other GPU; cuGetProcAddress hands out the gate's exports. */
#include <stdlib.h>
#include <string.h>

#include "gate.h"

#define MASK "CUDA_VISIBLE_DEVICES"

static pthread_mutex_t init_lock = PTHREAD_MUTEX_INITIALIZER;
static bool joined;

/* The claim's GPU that this entry of a mask names, by its number from 0 or by its UUID. */
static const char *named_by(const char *entry, size_t length, const char *uuids) {
    char *end;
    unsigned long number = strtoul(entry, &end, 10);
    bool numbered = length && end == entry + length && *entry != '-';
    for (unsigned long i = 0; *uuids; i++) {
        if (numbered ? i == number : length > strlen("GPU-") && !strncmp(entry, uuids, length)) return uuids;
        uuids += strcspn(uuids, ",");
        uuids += *uuids != '\0';
    }
    return NULL;
}

/* The user's own mask chooses within the claim, and in its own order. */
static void choose(const char *mask, const char *uuids, char *chosen) {
    for (size_t length; *mask; mask += length + (mask[length] != '\0')) {
        length = strcspn(mask, ", ");
        const char *named = named_by(mask, length, uuids);
        if (!named || memmem(chosen, strlen(chosen), named, strcspn(named, ","))) continue;
        if (*chosen) strcat(chosen, ",");
        strncat(chosen, named, strcspn(named, ","));
    }
}

static void before_fork(void) { pthread_mutex_lock(&gate_lock); }
static void after_fork(void) { pthread_mutex_unlock(&gate_lock); }

/* The child has no context and no grant, and the driver will refuse its calls. */
static void in_forked_child(void) {
    enforcing = false;
    signals = 0;
    account.ask.pending = false;
    cache_count = 0;
    captures_forget();
    link_drop_in_child();
    forget_other_threads();
    pthread_mutex_init(&init_lock, NULL);
    pthread_cond_init(&gate_changed, NULL);
    pthread_mutex_unlock(&gate_lock);
}

static CUresult join_claim(void) {
    const char *secret = getenv("GPUFRAC_CLAIM"), *uuid = "";
    if (joined || !secret || !*secret) return CUDA_SUCCESS;
    if (strcmp(secret, "none")) {
        if ((joined = link_is_off())) return CUDA_SUCCESS;
        TRY(link_start(secret, &uuid));
        pthread_atfork(before_fork, after_fork, in_forked_child);
        enforcing = true;
    }
    const char *mask = getenv(MASK);
    char chosen[MAX_GPUS * UUID_ROOM] = "";
    if (*uuid && mask) {
        choose(mask, uuid, chosen);
        if (!*chosen && *mask && *mask != '-')
            say(MASK "=%s hides your GPU, which is number 0 here. Unset it, or set it to 0.", mask);
        uuid = chosen;
    }
    joined = true;
    return setenv(MASK, uuid, 1) ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
}

API cuInit(unsigned flags) {
    TRY(enter(QUERY));
    pthread_mutex_lock(&init_lock);
    CUresult result = flags ? CUDA_SUCCESS : join_claim(); /* the driver refuses any flag */
    pthread_mutex_unlock(&init_lock);
    return leave(QUERY, result ? result : REAL(cuInit, unsigned)(flags));
}

static CUresult swap_in_stub(CUresult result, void **address) {
    if (!result && *address) *address = stub_for(*address);
    return leave(QUERY, result);
}

API cuGetProcAddress(const char *symbol, void **address, int version, cuuint64_t flags) {
    TRY(enter(QUERY));
    return swap_in_stub(
        REAL(cuGetProcAddress, const char *, void **, int, cuuint64_t)(symbol, address, version, flags),
        address);
}

API cuGetProcAddress_v2(const char *symbol, void **address, int version, cuuint64_t flags,
                        CUdriverProcAddressQueryResult *status) {
    TRY(enter(QUERY));
    return swap_in_stub(REAL(cuGetProcAddress_v2, const char *, void **, int, cuuint64_t, void *)(
                            symbol, address, version, flags, status),
                        address);
}
