/* Loads NVIDIA's NVML, and forwards the calls that need no change. */
#include <dlfcn.h>
#include <pthread.h>

#include "../gate/find_library.h"
#include "view.h"

static void *real[FUNCTIONS];

static nvmlReturn_t no_library(void) { return NVML_ERROR_DRIVER_NOT_LOADED; }
static nvmlReturn_t no_function(void) { return NVML_ERROR_FUNCTION_NOT_FOUND; }
static const char *no_error_string(void) { return "NVIDIA's libnvidia-ml.so.1 was not found"; }

static void load(void) {
    static const char *const names[] = {
#define PASS(name) #name,
#define OWN PASS
#include "functions.def"
#undef PASS
#undef OWN
    };
    void *library = find_library("libnvidia-ml.so.1");
    for (int id = 0; id < FUNCTIONS; id++)
        real[id] = library ? dlsym(library, names[id]) ?: (void *)no_function : (void *)no_library;
    if (!library) real[ID_nvmlErrorString] = no_error_string;
    dlerror(); /* leave the program no error of ours to find */
}

void *real_function(int id) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return real[id];
}

EXPORT const char *nvmlErrorString(nvmlReturn_t result) { return REAL(nvmlErrorString)(result); }

/* The assembler name lets these stand beside the prototypes of the few that we call ourselves. */
#define PASS(name)                                         \
    EXPORT unsigned pass_##name(ANY_PARAMS) __asm__(#name); \
    unsigned pass_##name(ANY_PARAMS) { return ((any_function *)real_function(ID_##name))(ANY_ARGS); }
#define OWN(name)
#include "functions.def"
