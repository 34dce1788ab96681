/* A radix tree over 64-bit keys, whose nodes are made on first use and never freed. So it needs no
 * lock, and a look-up takes five loads however many keys there are.
 *
 * Keys are rotated, to pack neighbouring allocations into one leaf: whole pages in one tree, and
 * all else in another. A node costs RAM only where it has been written. */
#include <stdlib.h>
#include <sys/mman.h>

#include "gate.h"

enum { BITS = 13, WORDS = 1 << BITS, LEVELS = 5, NODES_AT_HAND = 1024 };

static word *at_hand;

static word *map_nodes(size_t count) {
    size_t size = count * WORDS * sizeof(word);
    void *nodes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (nodes == MAP_FAILED) abort();
    madvise(nodes, size, MADV_NOHUGEPAGE);
    return nodes;
}

static void map_first_nodes(void) { at_hand = map_nodes(NODES_AT_HAND); }

/* If another thread comes first, our node is left untouched. */
__attribute__((cold)) static uint64_t add_node(word *parent) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static _Atomic size_t taken;
    pthread_once(&once, map_first_nodes);
    size_t index = taken++;
    uint64_t found = 0, made = (uintptr_t)(index < NODES_AT_HAND ? at_hand + index * WORDS : map_nodes(1));
    return atomic_compare_exchange_strong(parent, &found, made) ? made : found;
}

word *table_word(struct table *table, uint64_t key, bool make) {
    bool page = key % PAGE == 0;
    key = page ? key / PAGE : key >> 9 | key << 55;
    word *at = &table->roots[page];
#ifndef __clang__ /* which warns that it cannot */
#pragma GCC unroll 5
#endif
    for (int level = LEVELS - 1; level >= 0; level--) {
        uint64_t node = atomic_load_explicit(at, memory_order_acquire);
        if (UNLIKELY(!node) && !(make && (node = add_node(at)))) return NULL;
        at = (word *)(uintptr_t)node + (key >> level * BITS) % WORDS;
    }
    return at;
}

static uint64_t key_at(bool page, uint64_t path) { return page ? path * PAGE : path << 9 | path >> 55; }

static void visit_below(word *at, bool page, uint64_t path, int levels, void (*visit)(uint64_t, word *, void *),
                        void *argument) {
    uint64_t node = atomic_load_explicit(at, memory_order_acquire);
    if (node && !levels) visit(key_at(page, path), at, argument);
    for (unsigned i = 0; node && levels && i < WORDS; i++)
        visit_below((word *)(uintptr_t)node + i, page, path << BITS | i, levels - 1, visit, argument);
}

void table_visit(struct table *table, void (*visit)(uint64_t, word *, void *), void *argument) {
    for (int page = 0; page < 2; page++) visit_below(&table->roots[page], page, 0, LEVELS, visit, argument);
}
