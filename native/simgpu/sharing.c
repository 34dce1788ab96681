/* Memory that several processes share. An exported store moves into a file in memory, which the
 * importer opens through /proc. It stays charged to the process that made it. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "driver.h"

/* What the 64 bytes of a handle hold. */
struct ticket {
    int pid, file;
    uint64_t offset, size;
};

int store_export(struct store *store) {
    if (store->file) return store->file;
    queues_drain();
    static const char zeros[4096];
    int file = memfd_create("simulated-gpu-memory", MFD_CLOEXEC);
    if (file < 0 || ftruncate(file, (off_t)store->size)) abort();
    for (size_t at = 0; at < store->size; at += sizeof zeros) {
        bool used = memcmp(store->bytes + at, zeros, sizeof zeros);
        if (used && pwrite(file, store->bytes + at, sizeof zeros, (off_t)at) < 0) abort();
    }
    store_back_with(store, file);
    return file;
}

struct store *store_import(int card, int file) {
    struct stat status;
    if (fstat(file, &status) || !status.st_size || status.st_size % PAGE) return NULL;
    struct store *store = store_uncharged(card, (size_t)status.st_size);
    store_back_with(store, fcntl(file, F_DUPFD_CLOEXEC, 3));
    return store;
}

static void write_ticket(void *handle, struct store *store, uint64_t offset, uint64_t size) {
    struct ticket ticket = {getpid(), store_export(store), offset, size};
    memset(handle, 0, sizeof(CUipcMemHandle));
    memcpy(handle, &ticket, sizeof ticket);
}

void store_export_by_handle(struct store *store, void *handle) { write_ticket(handle, store, 0, store->size); }

struct store *store_import_by_handle(int card, const void *handle) {
    struct ticket ticket;
    char path[64], target[64] = "";
    memcpy(&ticket, handle, sizeof ticket);
    snprintf(path, sizeof path, "/proc/%d/fd/%d", ticket.pid, ticket.file);
    if (readlink(path, target, sizeof target - 1) < 0 || !strstr(target, "simulated-gpu-memory")) return NULL;
    int file = open(path, O_RDWR | O_CLOEXEC);
    struct store *store = store_import(card, file);
    close(file);
    return store;
}

API cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address) {
    ENTER_CONTEXT;
    queues_drain();
    struct range *range = range_at(address);
    REQUIRE(handle && range && range->use == DEVICE, INVALID_VALUE);
    write_ticket(handle, range->store, range->offset, range->size);
    shares_memory = true;
    return CUDA_SUCCESS;
}

API cuIpcOpenMemHandle_v2(CUdeviceptr *out, CUipcMemHandle handle, unsigned flags) {
    ENTER_CONTEXT;
    struct ticket ticket;
    memcpy(&ticket, &handle, sizeof ticket);
    REQUIRE(out && flags <= 1, INVALID_VALUE);
    REQUIRE(ticket.pid != getpid(), INVALID_CONTEXT);
    struct store *store = store_import_by_handle(ctx->card, &handle);
    REQUIRE(store, INVALID_HANDLE);
    struct range *range = malloc(sizeof *range);
    if (!range) abort();
    *out = addresses_reserve(store->size) + ticket.offset;
    *range = (struct range){*out, ticket.size, IMPORTED, store, ticket.offset, NULL, NULL};
    range_add(range);
    shares_memory = true;
    return CUDA_SUCCESS;
}

API cuIpcCloseMemHandle(CUdeviceptr address) {
    ENTER_CONTEXT;
    queues_drain();
    struct range *range = range_at(address);
    REQUIRE(range && range->use == IMPORTED && range->address == address, INVALID_VALUE);
    range_remove(range);
    addresses_free(address - range->offset, range->store->size);
    store_drop(range->store);
    free(range);
    return CUDA_SUCCESS;
}

/* An event is exported once it has happened, so the importer sees no later record of it. */
API cuIpcGetEventHandle(CUipcEventHandle *handle, CUevent event) {
    ENTER;
    REQUIRE(handle, INVALID_VALUE);
    REQUIRE(object_is(EVENT, event) && event->flags & CU_EVENT_INTERPROCESS, INVALID_HANDLE);
    queue_wait(event->ctx->card, event->ticket);
    memset(handle, 0, sizeof *handle);
    return CUDA_SUCCESS;
}

API cuIpcOpenEventHandle(CUevent *out, CUipcEventHandle handle) {
    (void)handle;
    return cuEventCreate(out, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING);
}
