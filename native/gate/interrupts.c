/* An interrupt of a cell ends its wait for the GPU, where that can do no harm.
 *
 * Python acts on an interrupt only once the call has returned, so the call has to fail. It has not
 * reached the driver, and the error is not one that spoils a context. But many libraries end the
 * process on any CUDA error. So a call fails only if it is the main thread's, if it is a launch, a
 * copy, an allocation or a synchronisation, and if every caller between Python and the gate is known
 * to turn errors into exceptions. */
#include <dlfcn.h>
#include <execinfo.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "gate.h"

enum { MOST_FRAMES = 256 };

unsigned interrupts;

/* Parts of the paths of those callers. cuDNN is left out, since PyTorch remembers its failures. */
static const char *const RAISE_ERRORS[] = {
    "/libcuda.so", "/libcudart.", "/libcublas", "/libc10", "/libtorch", "/cuda/bindings/", "/cupy", "/libffi", "/_ctypes.",
};

static bool raises_errors(const char *path) {
    for (size_t i = 0; i < sizeof RAISE_ERRORS / sizeof *RAISE_ERRORS; i++)
        if (strstr(path, RAISE_ERRORS[i])) return true;
    return false;
}

static bool callers_raise_errors(void) {
    Dl_info gate, python, caller;
    void *frames[MOST_FRAMES], *in_python = dlsym(RTLD_DEFAULT, "Py_IsInitialized");
    dlerror(); /* leave the program no error of ours to find */
    if (!in_python || !dladdr(in_python, &python) || !dladdr(&interrupts, &gate)) return false;
    for (int i = 0, count = backtrace(frames, MOST_FRAMES); i < count && dladdr(frames[i], &caller); i++) {
        if (caller.dli_fbase == python.dli_fbase) return true;
        if (caller.dli_fbase != gate.dli_fbase && !raises_errors(caller.dli_fname)) break;
    }
    return false;
}

bool interrupt_ends_wait(unsigned *seen) {
    if (*seen == interrupts) return false;
    *seen = interrupts;
    if (captures || syscall(SYS_gettid) != getpid()) return false;
    pthread_mutex_unlock(&gate_lock); /* the loader has a lock of its own */
    bool is_safe = callers_raise_errors();
    pthread_mutex_lock(&gate_lock);
    return is_safe;
}

CUresult interrupted(void) {
    say("the wait for the GPU was interrupted, so this CUDA call fails. Your data is safe.");
    link_report_soon();
    return CUDA_ERROR_TIMEOUT;
}
