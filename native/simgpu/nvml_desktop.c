/* Stands in for the graphics driver, through which a desktop or display server takes memory. */
#include "management.h"

/* Not NVIDIA's: from now on the caller is a graphics process with this much of the card's memory.
 * False if the card has too little free, or is in MIG mode, which has no graphics. */
EXPORT bool gpufrac_sim_draw(int card, uint64_t bytes) {
    static struct slot *slot;
    if (!node_open() || card < 0 || card >= card_count || mig_is_on(card)) return false;
    if (!slot && !(slot = node_join())) return false;
    slot->graphics = true;
    uint64_t held = slot->on[card].bytes;
    if (bytes > held) return node_charge(slot, card, bytes - held);
    slot->on[card].bytes = bytes;
    return true;
}
