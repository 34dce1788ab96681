/* Threads use every way to allocate and launch, at random and near their limit, until a line comes
 * on standard input. Meanwhile the test parks the process and a rival takes turns with it. No call
 * may fail but for want of memory, no capture may be spoiled, and all memory must come back.
 *
 * It needs NVIDIA's header, for the prototypes. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <unistd.h>

#include "calls.h"

enum { THREADS = 6, MiB = 1 << 20 };

static _Atomic bool stop;
static _Atomic long successes, refusals;
/* A context-wide wait is forbidden while any stream is captured, so the program keeps them apart. */
static pthread_rwlock_t whole_context = PTHREAD_RWLOCK_INITIALIZER;

static const CUmemLocation on_card = {.type = CU_MEM_LOCATION_TYPE_DEVICE};

static bool granted(CUresult result) {
    if (result && result != CUDA_ERROR_OUT_OF_MEMORY) fprintf(stderr, "error %d\n", result);
    CHECK(result == CUDA_SUCCESS || result == CUDA_ERROR_OUT_OF_MEMORY);
    (*(result ? &refusals : &successes))++;
    return !result;
}

static void plain(size_t size, CUstream stream) {
    CUdeviceptr small[8], large;
    int count = 0;
    while (count < 8 && granted(cuMemAlloc_v2(&small[count], 512))) count++;
    if (granted(cuMemAlloc_v2(&large, size))) {
        unsigned word = 0;
        OK(cuMemsetD32Async(large, (unsigned)size, 64, stream));
        OK(cuMemcpyDtoHAsync_v2(&word, large, sizeof word, stream));
        OK(cuStreamSynchronize(stream));
        CHECK(word == size);
        OK(cuMemFree_v2(large));
    }
    while (count--) OK(cuMemFree_v2(small[count]));
}

static void array(size_t size, CUstream stream) {
    CUarray made;
    CUDA_ARRAY_DESCRIPTOR shape = {1024, size / 4096, CU_AD_FORMAT_FLOAT, 1};
    OK(spin_with(cuLaunchKernel, 1000, stream));
    if (granted(cuArrayCreate_v2(&made, &shape))) OK(cuArrayDestroy(made));
}

static void mapped(size_t size, CUstream stream) {
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = on_card};
    CUdeviceptr address;
    if (!granted(cuMemCreate(&handle, size, &properties, 0))) return;
    OK(cuMemAddressReserve(&address, size, 0, 0, 0));
    OK(cuMemMap(address, size, 0, handle, 0));
    OK(cuMemRelease(handle));
    OK(spin_with(cuLaunchKernel, 1000, stream));
    OK(cuMemUnmap(address, size));
    OK(cuMemAddressFree(address, size));
}

static void pooled(size_t size, CUstream stream) {
    CUmemoryPool pool;
    CUdeviceptr address;
    if (granted(cuMemAllocAsync(&address, size, stream))) OK(cuMemFreeAsync(address, stream));
    OK(cuMemPoolCreate(&pool, &(CUmemPoolProps){.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = on_card}));
    bool got = granted(cuMemAllocFromPoolAsync(&address, size, pool, stream));
    OK(cuMemPoolDestroy(pool));
    if (got) OK(cuMemFreeAsync(address, stream));
    OK(cuStreamSynchronize(stream));
}

static void graphed(size_t size, CUstream stream) {
    CUgraph graph;
    CUgraphExec executable;
    CUdeviceptr address;
    pthread_rwlock_rdlock(&whole_context);
    OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuMemAllocAsync(&address, size, stream));
    for (int i = 0; i < 20; i++) OK(spin_with(cuLaunchKernel, 1000, stream));
    OK(cuMemFreeAsync(address, stream));
    OK(cuStreamEndCapture(stream, &graph));
    pthread_rwlock_unlock(&whole_context);
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    granted(cuGraphLaunch(executable, stream));
    OK(cuGraphExecDestroy(executable));
    OK(cuGraphDestroy(graph));
}

static void own_context(size_t size, CUstream stream) {
    CUcontext extra;
    CUdeviceptr address;
    OK(cuStreamSynchronize(stream));
    if (!granted(cuCtxCreate_v2(&extra, 0, 0))) return;
    if (granted(cuMemAlloc_v2(&address, size))) OK(cuMemsetD8_v2(address, 1, 64));
    OK(cuCtxDestroy_v2(extra));
}

static void launches(size_t size, CUstream stream) {
    size_t free_bytes, total;
    for (int i = 0; i < 50; i++) OK(spin_with(cuLaunchKernel, size / 256, stream));
    OK(cuMemGetInfo_v2(&free_bytes, &total));
    CHECK(free_bytes <= total);
    pthread_rwlock_wrlock(&whole_context);
    OK(cuCtxSynchronize());
    pthread_rwlock_unlock(&whole_context);
}

static void *work(void *argument) {
    static void (*const steps[])(size_t, CUstream) = {plain, array, mapped, pooled, graphed, own_context, launches};
    unsigned seed = (unsigned)(uintptr_t)argument;
    CUstream stream;
    OK(cuCtxSetCurrent(context));
    OK(cuThreadExchangeStreamCaptureMode(&(CUstreamCaptureMode){CU_STREAM_CAPTURE_MODE_RELAXED}));
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    for (int i = 0; i < 100 || !stop; i++)
        steps[(size_t)rand_r(&seed) % (sizeof steps / sizeof *steps)]((size_t)(1 + rand_r(&seed) % 32) * 2 * MiB, stream);
    OK(cuStreamDestroy_v2(stream));
    return NULL;
}

static void *await_line(void *unused) {
    getchar();
    stop = true;
    return unused;
}

int main(void) {
    size_t before, after, total;
    pthread_t threads[THREADS + 1];
    start_cuda();
    OK(cuMemGetInfo_v2(&before, &total));
    for (uintptr_t i = 0; i <= THREADS; i++) CHECK(!pthread_create(&threads[i], NULL, i ? work : await_line, (void *)i));
    puts("working");
    fflush(stdout);
    for (int i = 0; i <= THREADS; i++) pthread_join(threads[i], NULL);
    OK(cuCtxSynchronize());
    OK(cuDeviceGraphMemTrim(0));
    CHECK(successes && refusals);
    /* The broker's figure for what the driver took by itself may lag. */
    do OK(cuMemGetInfo_v2(&after, &total));
    while (after < before && !usleep(20000));
    CHECK(after == before);
    puts("all came back");
    return 0;
}
