/* The bytes of device memory, and the addresses that lead to them.
 *
 * Device addresses are a mapping with no access, so host code that follows a device pointer crashes
 * as it would on hardware. The bytes live in another, which costs no RAM until it is touched. */
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"

uint64_t footprint[MAX_DEVICES];
bool shares_memory;
unsigned fabric_shares;

static struct store *stores;
static void *ranges;

bool memory_charge(int card, uint64_t bytes) {
    if (card == ON_HOST) return true;
    if (!node_charge(own_slot, card, bytes)) return false;
    footprint[card] += bytes;
    return true;
}

void memory_credit(int card, uint64_t bytes) {
    if (card == ON_HOST) return;
    footprint[card] -= bytes;
    own_slot->on[card].bytes -= bytes;
}

static char *map(size_t size, int protection) {
    char *mapped = mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapped == MAP_FAILED) abort();
    madvise(mapped, size, MADV_DONTFORK);
    return mapped;
}

struct store *store_uncharged(int card, size_t size) {
    struct store *store = malloc(sizeof *store);
    if (!store) abort();
    *store = (struct store){.bytes = map(size, PROT_READ | PROT_WRITE), .size = size, .card = card,
                            .uncharged = true, .references = 1, .next = stores, .link = &stores};
    memset(store->bytes, 0xA5, ALIGNMENT); /* new memory is not cleared; show that where it is cheap */
    if (stores) stores->link = &store->next;
    return stores = store;
}

struct store *store_new(int card, size_t size) {
    if (!memory_charge(card, size)) return NULL;
    struct store *store = store_uncharged(card, size);
    store->uncharged = false;
    return store;
}

void store_back_with(struct store *store, int file) {
    if (mmap(store->bytes, store->size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) == MAP_FAILED)
        abort();
    madvise(store->bytes, store->size, MADV_DONTFORK);
    store->file = file;
}

void store_drop(struct store *store) {
    if (--store->references) return;
    *store->link = store->next;
    if (store->next) store->next->link = store->link;
    munmap(store->bytes, store->size);
    if (store->file) close(store->file);
    if (!store->uncharged) memory_credit(store->card, store->size);
    free(store);
}

void stores_move_all(void) {
    for (struct store *store = stores; store; store = store->next) {
        if (store->stays) continue;
        store->bytes = mremap(store->bytes, store->size, store->size, MREMAP_MAYMOVE | MREMAP_FIXED,
                              map(store->size, PROT_NONE));
        if (store->bytes == MAP_FAILED) abort();
    }
}

/* Changes the first byte of each page that a checkpoint moves. */
void stores_corrupt_all(void) {
    for (struct store *store = stores; store; store = store->next)
        for (size_t at = 0; !store->stays && at < store->size; at += PAGE) store->bytes[at]++;
}

/* They start on a page of the card, as real ones do. */
uintptr_t addresses_reserve(size_t size) {
    uintptr_t mapped = (uintptr_t)map(size + PAGE, PROT_NONE), address = ROUND_UP(mapped, PAGE);
    if (address > mapped) addresses_free(mapped, address - mapped);
    addresses_free(address + size, mapped + PAGE - address);
    return address;
}

void addresses_free(uintptr_t address, size_t size) { munmap((void *)address, size); }

static int by_span(const void *left, const void *right) {
    const struct range *a = left, *b = right;
    return (a->address >= b->address + b->size) - (b->address >= a->address + a->size);
}

bool range_add(struct range *range) {
    struct range **found = tsearch(range, &ranges, by_span);
    if (!found) abort();
    return *found == range;
}

void range_remove(struct range *range) { tdelete(range, &ranges, by_span); }

struct range *range_at(uintptr_t address) {
    struct range **found = tfind(&(struct range){.address = address, .size = 1}, &ranges, by_span);
    return found ? *found : NULL;
}

char *memory_at(CUdeviceptr address, size_t size) {
    struct range *range = range_at(address);
    if (!range || range->use == FORBIDDEN || size > range->address + range->size - address) return NULL;
    return range->store->bytes + range->offset + (address - range->address);
}
