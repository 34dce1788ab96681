/* Over the hollow driver: within its grant, a launch or an allocation takes no lock and makes no
 * system call, and so sends no message. Prints the locks taken; any system call kills it. */
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "calls.h"

static __thread long locks;
static int (*lock_itself)(pthread_mutex_t *);

int pthread_mutex_lock(pthread_mutex_t *mutex) {
    if (!lock_itself) lock_itself = dlsym(RTLD_NEXT, "pthread_mutex_lock");
    locks++;
    return lock_itself(mutex);
}

static void forbid_system_calls(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_write, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 3, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, STDOUT_FILENO, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) {
        puts("no seccomp");
        exit(0);
    }
}

static void work(long steps) {
    for (long i = 0; i < steps; i++) {
        CUdeviceptr block;
        OK(cuMemAlloc_v2(&block, 512));
        OK(spin_with(cuLaunchKernel, 1, NULL));
        OK(cuMemFree_v2(block));
    }
}

int main(void) {
    start_cuda();
    work(1);
    long at_start = locks;
    forbid_system_calls();
    work(20000000); /* long enough for several of the gate's reports */
    char line[64];
    int length = snprintf(line, sizeof line, "%ld locks to start, %ld to work\n", at_start, locks - at_start);
    _exit(write(STDOUT_FILENO, line, (size_t)length) != length);
}
