/* Live allocations by address: a hash table with linear probing, at most half full. */
#include <stdlib.h>

#include "gate.h"

static struct block *table;
static size_t capacity, count;

static size_t home(CUdeviceptr address) {
    return (address * 0x9E3779B97F4A7C15ull) >> (64 - __builtin_ctzl(capacity));
}

static size_t find(CUdeviceptr address) {
    size_t at = home(address);
    while (table[at].size && table[at].address != address) at = (at + 1) & (capacity - 1);
    return at;
}

/* Move to a new table, leaving out one context's blocks. Returns their size. */
static uint64_t rebuild(size_t new_capacity, CUcontext without) {
    struct block *old = table, *end = table + capacity;
    if (!(table = calloc(capacity = new_capacity, sizeof *table))) abort();
    uint64_t dropped = 0;
    for (struct block *block = old; block < end; block++) {
        if (!block->size) continue;
        if (without && block->context == without) {
            dropped += block->size;
            count--;
        } else {
            table[find(block->address)] = *block;
        }
    }
    free(old);
    return dropped;
}

void blocks_add(struct block block) {
    if (2 * (count + 1) > capacity) rebuild(capacity ? 2 * capacity : 256, NULL);
    struct block *place = &table[find(block.address)];
    /* The driver reuses an address only once it is free, so its old block went behind our back. */
    if (place->size) account.used -= place->size;
    else count++;
    *place = block;
}

struct block blocks_take(CUdeviceptr address) {
    if (!count) return (struct block){0};
    size_t mask = capacity - 1, hole = find(address);
    struct block taken = table[hole];
    if (!taken.size) return taken;
    count--;
    for (size_t at = (hole + 1) & mask; table[at].size; at = (at + 1) & mask) {
        if (((at - home(table[at].address)) & mask) < ((at - hole) & mask)) continue;
        table[hole] = table[at];
        hole = at;
    }
    table[hole] = (struct block){0};
    return taken;
}

uint64_t blocks_take_all(CUcontext context) { return count ? rebuild(capacity, context) : 0; }
