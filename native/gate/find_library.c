/* Finds one of NVIDIA's libraries, where the loader would have found it but for our proxy. */
#include "find_library.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "forward.h"

/* Tells any copy of a proxy from the real library. */
EXPORT const char gpufrac_gate[] = "";

static void *try_file(const char *path) {
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library || !dlsym(library, "gpufrac_gate")) return library;
    dlclose(library);
    return NULL;
}

static void *try_folders(const char *list, const char *name) {
    void *library = NULL;
    while (list && *list && !library) {
        int length = (int)strcspn(list, ":");
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%.*s/%s", length, list, name);
        if (length) library = try_file(path);
        list += length + (list[length] == ':');
    }
    return library;
}

static void *try_cache_entries(const char *cache, size_t size, const char *name) {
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
        if (e->name < size && e->path < size && !strcmp(start + e->name, name))
            library = try_file(start + e->path);
    return library;
}

static void *try_loader_cache(const char *name) {
    int fd = open("/etc/ld.so.cache", O_RDONLY | O_CLOEXEC);
    if (fd < 0) return NULL;
    struct stat file;
    void *cache = fstat(fd, &file) ? MAP_FAILED
                                   : mmap(NULL, (size_t)file.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    close(fd);
    if (cache == MAP_FAILED) return NULL;
    void *library = try_cache_entries(cache, (size_t)file.st_size, name);
    munmap(cache, (size_t)file.st_size);
    return library;
}

void *find_library(const char *name) {
    void *library = try_folders(getenv("GPUFRAC_DRIVER_DIR"), name);
    if (!library) library = try_folders(getenv("LD_LIBRARY_PATH"), name);
    if (!library) library = try_loader_cache(name);
    if (!library) library = try_folders("/usr/lib/x86_64-linux-gnu:/usr/lib/aarch64-linux-gnu:/usr/lib64:/usr/lib", name);
    return library;
}
