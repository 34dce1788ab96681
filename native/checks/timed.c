/* Times calls for benchmarks/gate.py: as the program finds them, and straight into the driver.
 *
 *     timed first                               nanoseconds from main to the first allocation
 *     timed DRIVER launch|alloc|scatter THREADS LIVE    nanoseconds a call: the driver's, and added
 *
 * The two take turns in one process, a short burst each, and the medians are printed. So neither
 * a noisy machine nor the layout of another process can pass for a difference. */
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "calls.h"

enum { BURST = 256, ROUNDS = 401, MOST_THREADS = 8, SIZE = 512 };

static struct way {
    launch_call *launch;
    alloc_call *alloc;
    free_call *free;
} ways[2] = {{0}, {cuLaunchKernel, cuMemAlloc_v2, cuMemFree_v2}};

static const char *what;
static size_t live_each;
static pthread_barrier_t together;
static double bare[MOST_THREADS * ROUNDS], added[MOST_THREADS * ROUNDS];

static double now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

/* Behind a long kernel, so that the simulator's own thread sleeps meanwhile. */
static double time_launches(const struct way *way) {
    OK(spin_with(ways[0].launch, 500000, NULL));
    double began = now_ns();
    for (int i = 0; i < BURST; i++) OK(spin_with(way->launch, 1, NULL));
    double ended = now_ns();
    OK(cuCtxSynchronize());
    return (ended - began) / BURST;
}

/* Each step frees a live block and allocates another: the oldest, or with "scatter" any. */
static double time_allocations(const struct way *way, CUdeviceptr *blocks, size_t count, size_t *next) {
    size_t stride = strcmp(what, "scatter") ? 1 : 104729 % count;
    double began = now_ns();
    for (int i = 0; i < BURST; i++) {
        if ((*next += stride) >= count) *next -= count;
        OK(way->free(blocks[*next]));
        OK(way->alloc(&blocks[*next], SIZE));
    }
    return (now_ns() - began) / BURST;
}

static void *measure(void *argument) {
    size_t first = (uintptr_t)argument * ROUNDS, next[2] = {0};
    CUdeviceptr *blocks[2];
    OK(cuCtxSetCurrent(context));
    for (int w = 0; w < 2; w++) {
        CUdeviceptr anchor; /* keeps the page, so that the driver does not map it each time */
        CHECK(blocks[w] = calloc(live_each, sizeof(CUdeviceptr)));
        OK(ways[w].alloc(&anchor, SIZE));
        for (size_t i = 0; i < live_each; i++) OK(ways[w].alloc(&blocks[w][i], SIZE));
    }
    pthread_barrier_wait(&together);
    for (size_t round = 0; round < ROUNDS; round++) {
        double times[2];
        for (size_t i = 0, w = round % 2; i < 2; i++, w = !w)
            times[w] = strcmp(what, "launch") ? time_allocations(&ways[w], blocks[w], live_each, &next[w])
                                              : time_launches(&ways[w]);
        bare[first + round] = times[0];
        added[first + round] = times[1] - times[0];
    }
    return NULL;
}

static int by_value(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

static double median(double *values, size_t count) {
    qsort(values, count, sizeof *values, by_value);
    return values[count / 2];
}

/* The peers replace dlsym, so it is taken from the C library itself. */
static void find_driver(const char *path) {
    void *(*find)(void *, const char *) = dlvsym(dlopen("libc.so.6", RTLD_NOW), "dlsym", "GLIBC_2.34");
    void *driver = dlopen(path, RTLD_NOW);
    CHECK(find && driver);
    ways[0] = (struct way){find(driver, "cuLaunchKernel"), find(driver, "cuMemAlloc_v2"), find(driver, "cuMemFree_v2")};
}

int main(int count, char **words) {
    double began = now_ns();
    CUdeviceptr block;
    start_cuda();
    OK(cuMemAlloc_v2(&block, SIZE));
    if (count == 2) return printf("%f\n", now_ns() - began) < 0;
    CHECK(count == 5);
    find_driver(words[1]);
    CHECK(!getenv("LD_PRELOAD") || ways[0].alloc != ways[1].alloc); /* or it was built to export nothing */
    what = words[2];
    size_t threads = strtoul(words[3], NULL, 10);
    CHECK(threads >= 1 && threads <= MOST_THREADS && (live_each = strtoul(words[4], NULL, 10) / threads));
    usleep(200000); /* HAMi-core's limiter starts late */
    pthread_t ids[MOST_THREADS];
    pthread_barrier_init(&together, NULL, (unsigned)threads);
    for (size_t i = 0; i < threads; i++) CHECK(!pthread_create(&ids[i], NULL, measure, (void *)i));
    for (size_t i = 0; i < threads; i++) pthread_join(ids[i], NULL);
    return printf("%f %f\n", median(bare, threads * ROUNDS), median(added, threads * ROUNDS)) < 0;
}
