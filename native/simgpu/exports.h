#pragma once
#include <stdbool.h>

struct export {
    const char *lookup; /* null after the last one */
    int since;
    bool per_thread;
    void *address;
};

extern const struct export exports[];
