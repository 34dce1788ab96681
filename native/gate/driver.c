/* Loads the real driver. */
#include <dlfcn.h>

#include "find_library.h"
#include "gate.h"

#define SONAME "libcuda.so.1"

void *real[KNOWN_FUNCTIONS + SPARES];
static void *driver;

static CUresult not_in_this_driver(void) { return CUDA_ERROR_NOT_SUPPORTED; }

static void load(void) {
    static const char *const names[] = {
#define FN(name, ...) #name,
#define PT FN
#include "functions.def"
    };
    driver = find_library(SONAME);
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

bool driver_has(int id) { return real[id] != (void *)not_in_this_driver; }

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
