/* Finds and loads the real driver, where the loader would have found it but for the gate. */
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gate.h"

#define SONAME "libcuda.so.1"

/* Tells any copy of the gate from a driver. */
EXPORT const char gpufrac_gate[] = "";

void *real[KNOWN_FUNCTIONS + SPARES];
static void *driver;

static void *try_file(const char *path) {
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library || !dlsym(library, "gpufrac_gate")) return library;
    dlclose(library);
    return NULL;
}

static void *try_folders(const char *list) {
    void *library = NULL;
    while (list && *list && !library) {
        int length = (int)strcspn(list, ":");
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%.*s/" SONAME, length, list);
        if (length) library = try_file(path);
        list += length + (list[length] == ':');
    }
    return library;
}

static void *try_cache_entries(const char *cache, size_t size) {
    struct header {
        char magic[20];
        uint32_t count, rest[6];
    };
    struct entry {
        uint32_t flags, name, path, rest[3];
    };
    /* Older systems put a table in the old format before this one. */
    const char *start = memmem(cache, size, "glibc-ld.so.cache1.1", 20);
    if (!start || (size -= (size_t)(start - cache)) < sizeof(struct header)) return NULL;
    const struct header *header = (const void *)start;
    const struct entry *entries = (const void *)(header + 1);
    if (header->count > (size - sizeof *header) / sizeof *entries) return NULL;
    void *library = NULL;
    for (const struct entry *e = entries; e < entries + header->count && !library; e++)
        if (e->name < size && e->path < size && !strcmp(start + e->name, SONAME))
            library = try_file(start + e->path);
    return library;
}

static void *try_loader_cache(void) {
    int fd = open("/etc/ld.so.cache", O_RDONLY | O_CLOEXEC);
    if (fd < 0) return NULL;
    struct stat file;
    void *cache = fstat(fd, &file) ? MAP_FAILED
                                   : mmap(NULL, (size_t)file.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    close(fd);
    if (cache == MAP_FAILED) return NULL;
    void *library = try_cache_entries(cache, (size_t)file.st_size);
    munmap(cache, (size_t)file.st_size);
    return library;
}

static CUresult not_in_this_driver(void) { return CUDA_ERROR_NOT_SUPPORTED; }

static void load(void) {
    static const char *const names[] = {
#define FN(name, ...) #name,
#define PT FN
#include "functions.def"
    };
    driver = try_folders(getenv("GPUFRAC_DRIVER_DIR"));
    if (!driver) driver = try_folders(getenv("LD_LIBRARY_PATH"));
    if (!driver) driver = try_loader_cache();
    if (!driver)
        driver = try_folders("/usr/lib/x86_64-linux-gnu:/usr/lib/aarch64-linux-gnu:/usr/lib64:/usr/lib");
    if (!driver) {
        say("NVIDIA's " SONAME " was not found. Set GPUFRAC_DRIVER_DIR to the folder that holds it.");
        return;
    }
    for (int id = 0; id < KNOWN_FUNCTIONS; id++) {
        real[id] = dlsym(driver, names[id]);
        if (!real[id]) real[id] = (void *)not_in_this_driver;
    }
    dlerror(); /* leave the program no error of ours to find */
}

bool driver_load(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return driver != NULL;
}

/* By pointer, not by name: one name gives different exports for different versions and flags. */
void *stub_for(void *real_function) {
    pthread_mutex_lock(&gate_lock);
    int id = 0;
    while (id < KNOWN_FUNCTIONS + SPARES && real[id] && real[id] != real_function) id++;
    void *stub = real_function;
    if (id < KNOWN_FUNCTIONS + SPARES) {
        if (!real[id]) real[id] = real_function;
        stub = stubs[id];
    }
    pthread_mutex_unlock(&gate_lock);
    return stub;
}
