/* The driver takes memory by itself for modules, stacks and graphs. If the owner's unused guarantee
 * has been lent, the card may be full, and such a call fails far below the claim's limit.
 *
 * The driver does not say how much it needed. So the gate reserves some room and allocates nothing
 * in it, which has the broker clear that room on the card, and the call is made again. Each further
 * failure doubles the room, for as long as the claim can get more. */
#include "gate.h"

#define FIRST_STEP (32ull << 20)

static uint64_t smaller(uint64_t one, uint64_t other) { return one < other ? one : other; }

static uint64_t next_step(uint64_t held) {
    view_refresh();
    uint64_t used = account_used(), charge = used + account.others;
    uint64_t unused = account.grant - used; /* which the call has had already */
    uint64_t size = smaller(unused + (held > FIRST_STEP ? held : FIRST_STEP), view_free());
    /* All of the guarantee is tried before anything is borrowed. */
    if (charge + unused < account.guarantee) size = smaller(size, account.guarantee - charge);
    return size > unused ? size : 0;
}

bool shortage_make_room(uint64_t *held) {
    if (!enforcing || unbound || several) return false;
    pthread_mutex_lock(&gate_lock);
    uint64_t size = next_step(*held);
    pthread_mutex_unlock(&gate_lock);
    if (!size || account_reserve(size)) return false;
    *held += size;
    return true;
}
