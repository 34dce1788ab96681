/* CUDA_VISIBLE_DEVICES, the mask. Programs expect plain numbers in it, so under a claim it counts
 * the claim's own GPUs from 0. The driver needs their UUIDs, and reads the mask only in cuInit. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gate.h"

#define MASK "CUDA_VISIBLE_DEVICES"

/* The broker gives the UUIDs, both in the mask and in GPUFRAC_GPUS. This runs before the program can
 * read either, and leaves any mask of the user's own as it is. */
__attribute__((constructor)) static void number_the_gpus(void) {
    const char *secret = getenv("GPUFRAC_CLAIM"), *given = getenv("GPUFRAC_GPUS"), *mask = getenv(MASK);
    if (!secret || !*secret || !given || !*given || !mask || strcmp(mask, given)) return;
    if (!strcmp(secret, "login")) {
        if (link_node_state() != NODE_ON) unsetenv(MASK); /* on a node that is disabled, a login sees every GPU */
        return;
    }
    char numbers[4 * MAX_GPUS] = "0";
    for (int count = 1; count < MAX_GPUS && (given = strchr(given + 1, ',')); count++)
        sprintf(numbers + strlen(numbers), ",%d", count);
    setenv(MASK, numbers, 1);
}

/* The claim's GPU that this entry of a mask names, by its number from 0 or by its UUID. */
static const char *named_by(const char *entry, size_t length, const char *uuids) {
    char *end;
    unsigned long number = strtoul(entry, &end, 10);
    bool numbered = length && end == entry + length && *entry != '-';
    /* A script that picks the freest GPU from nvidia-smi must not hide the only one that it has. */
    if (!strchr(uuids, ',')) number = 0;
    /* Nor must one that read the UUID before its claim was moved to another GPU. */
    if (*uuids && !strchr(uuids, ',') && length > strlen("GPU-") && !strncmp(entry, "GPU-", strlen("GPU-"))) return uuids;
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

CUresult init_with_only(const char *uuids) {
    const char *mask = getenv(MASK);
    char *own = mask ? strdup(mask) : NULL, chosen[MAX_GPUS * UUID_ROOM] = "";
    if (own) choose(own, uuids, chosen);
    if (own && *uuids && !*chosen && *own && *own != '-')
        say(MASK "=%s hides your GPU, which is number 0 here. Unset it, or set it to 0.", own);
    CUresult result = setenv(MASK, own ? chosen : uuids, 1) ? CUDA_ERROR_OPERATING_SYSTEM : REAL(cuInit, unsigned)(0);
    if (own) setenv(MASK, own, 1);
    else unsetenv(MASK);
    free(own);
    return result;
}
