/* Questions about a pointer, such as PyTorch asks to learn whether a tensor on the CPU is pinned.
 *
 * As the gate closes it asks the driver about the start of each allocation, on the GPU or pinned on
 * the host, and about a variable of its own, which stands for all ordinary memory. While the process
 * is parked it gives those answers for any pointer into the same range. */
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "gate.h"

static const CUpointer_attribute described[] = {
    CU_POINTER_ATTRIBUTE_CONTEXT,          CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
    CU_POINTER_ATTRIBUTE_HOST_POINTER,     CU_POINTER_ATTRIBUTE_IS_MANAGED,  CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
    CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
};
enum { DESCRIBED = sizeof described / sizeof *described, MOST_GPU_RANGES = 1024 };

struct fact {
    bool known;
    CUresult result;
    size_t size;
    uint64_t value;
};

struct range {
    uintptr_t start;
    size_t size;
    struct fact attributes[2][DESCRIBED]; /* from cuPointerGetAttribute, and from cuPointerGetAttributes */
    struct fact host_flags, mapped_at;
    struct range *next;
};

_Atomic bool has_untracked_host_memory;

/* Held while the driver is asked about a range, so that the range is not freed meanwhile. */
static pthread_mutex_t ranges_lock = PTHREAD_MUTEX_INITIALIZER;
static struct range *pinned, *on_gpu, ordinary;
static unsigned gpu_ranges;

void pointers_after_fork(void) { pthread_mutex_init(&ranges_lock, NULL); }

static void add(struct range **list, uintptr_t start, size_t size) {
    struct range *range = malloc(sizeof *range);
    if (!range) abort();
    *range = (struct range){.start = start, .size = size, .next = *list};
    *list = range;
}

static void remove_first(struct range **list) {
    struct range *range = *list;
    *list = range->next;
    free(range);
}

static struct range **find(struct range **list, uintptr_t pointer) {
    while (*list && pointer - (*list)->start >= (*list)->size) list = &(*list)->next;
    return list;
}

void pointers_add_pinned(void *start, size_t size) {
    pthread_mutex_lock(&ranges_lock);
    add(&pinned, (uintptr_t)start, size);
    pthread_mutex_unlock(&ranges_lock);
}

void pointers_forget_pinned(void *start) {
    pthread_mutex_lock(&ranges_lock);
    struct range **link = find(&pinned, (uintptr_t)start);
    if (*link && (*link)->start == (uintptr_t)start) remove_first(link);
    pthread_mutex_unlock(&ranges_lock);
}

static CUresult ask_once(int id, CUpointer_attribute attribute, CUdeviceptr pointer, void *value) {
    if (id == ID_cuPointerGetAttribute)
        return REAL(cuPointerGetAttribute, void *, CUpointer_attribute, CUdeviceptr)(value, attribute, pointer);
    if (id == ID_cuPointerGetAttributes)
        return REAL(cuPointerGetAttributes, unsigned, void *, void **, CUdeviceptr)(1, &attribute, &value, pointer);
    return ((CUresult(*)(void *, CUdeviceptr, unsigned))real[id])(value, pointer, 0);
}

static struct fact ask_driver(int id, CUpointer_attribute attribute, CUdeviceptr pointer) {
    uint64_t over_zeros = 0, over_ones = UINT64_MAX;
    ask_once(id, attribute, pointer, &over_ones);
    CUresult result = ask_once(id, attribute, pointer, &over_zeros);
    return (struct fact){true, result, bytes_written((char *)&over_zeros, (char *)&over_ones, sizeof over_zeros), over_zeros};
}

static void describe(struct range *range) {
    for (int i = 0; i < DESCRIBED; i++) {
        range->attributes[0][i] = ask_driver(ID_cuPointerGetAttribute, described[i], range->start);
        range->attributes[1][i] = ask_driver(ID_cuPointerGetAttributes, described[i], range->start);
    }
    range->host_flags = ask_driver(ID_cuMemHostGetFlags, 0, range->start);
    range->mapped_at = ask_driver(ID_cuMemHostGetDevicePointer_v2, 0, range->start);
}

/* An array's handle is kept among the addresses, and the driver says that it is none. */
static void add_gpu_range(CUdeviceptr address) {
    CUdeviceptr start;
    size_t size;
    if (gpu_ranges++ < MOST_GPU_RANGES &&
        !REAL(cuMemGetAddressRange_v2, CUdeviceptr *, size_t *, CUdeviceptr)(&start, &size, address))
        add(&on_gpu, start, size);
}

void pointers_describe(void) {
    pthread_mutex_lock(&ranges_lock);
    while (on_gpu) remove_first(&on_gpu);
    gpu_ranges = 0;
    blocks_visit(add_gpu_range);
    ordinary.start = (uintptr_t)&ordinary;
    describe(&ordinary);
    for (struct range *range = pinned; range; range = range->next) describe(range);
    for (struct range *range = on_gpu; range; range = range->next) describe(range);
    pthread_mutex_unlock(&ranges_lock);
}

/* The addresses of GPU memory are reserved in the process, but the CPU cannot read them. */
static bool is_readable(CUdeviceptr pointer) {
    char byte;
    return process_vm_readv(getpid(), &(struct iovec){&byte, 1}, 1, &(struct iovec){(void *)pointer, 1}, 1, 0) == 1;
}

/* A copy, in which nothing is known if the pointer is in no range. */
static struct range range_of(CUdeviceptr pointer) {
    pthread_mutex_lock(&ranges_lock);
    const struct range *range = *find(&pinned, pointer) ?: *find(&on_gpu, pointer);
    if (!range && !has_untracked_host_memory && is_readable(pointer)) range = &ordinary;
    struct range copy = range ? *range : (struct range){0};
    pthread_mutex_unlock(&ranges_lock);
    return copy;
}

/* An address in the answer is moved on by `offset`. */
static CUresult tell(struct fact fact, uint64_t offset, void *value) {
    if (!fact.known || !value) return NO_ANSWER;
    if (fact.value) fact.value += offset;
    memcpy(value, &fact.value, fact.size);
    return fact.result;
}

static CUresult tell_attribute(bool plural, CUpointer_attribute attribute, void *value, CUdeviceptr pointer) {
    struct range range = range_of(pointer);
    bool is_address = attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER || attribute == CU_POINTER_ATTRIBUTE_HOST_POINTER;
    for (int i = 0; i < DESCRIBED; i++)
        if (described[i] == attribute) return tell(range.attributes[plural][i], is_address ? pointer - range.start : 0, value);
    return NO_ANSWER;
}

static CUresult tell_attributes(unsigned count, const CUpointer_attribute *attributes, void **values, CUdeviceptr pointer) {
    CUresult result = count && attributes && values ? CUDA_SUCCESS : NO_ANSWER;
    for (unsigned i = 0; !result && i < count; i++) result = tell_attribute(true, attributes[i], values[i], pointer);
    return result;
}

API cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr pointer) {
    ENTER_OR_ANSWER(tell_attribute(false, attribute, value, pointer));
    return leave(QUERY, ask_once(ID_cuPointerGetAttribute, attribute, pointer, value));
}

API cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values, CUdeviceptr pointer) {
    ENTER_OR_ANSWER(tell_attributes(count, attributes, values, pointer));
    return leave(QUERY, REAL(cuPointerGetAttributes, unsigned, void *, void **, CUdeviceptr)(count, attributes, values, pointer));
}

API cuMemHostGetFlags(unsigned *flags, void *host) {
    ENTER_OR_ANSWER(tell(range_of((uintptr_t)host).host_flags, 0, flags));
    return leave(QUERY, REAL(cuMemHostGetFlags, unsigned *, void *)(flags, host));
}

static CUresult tell_mapping(CUdeviceptr *address, CUdeviceptr host) {
    struct range range = range_of(host);
    return tell(range.mapped_at, host - range.start, address);
}

API cuMemHostGetDevicePointer_v2(CUdeviceptr *address, void *host, unsigned flags) {
    ENTER_OR_ANSWER(flags ? NO_ANSWER : tell_mapping(address, (uintptr_t)host));
    return leave(QUERY, REAL(cuMemHostGetDevicePointer_v2, CUdeviceptr *, void *, unsigned)(address, host, flags));
}

static CUresult tell_extent(CUdeviceptr *start, size_t *size, CUdeviceptr pointer) {
    pthread_mutex_lock(&ranges_lock);
    const struct range *range = *find(&on_gpu, pointer);
    if (range && start) *start = range->start;
    if (range && size) *size = range->size;
    pthread_mutex_unlock(&ranges_lock);
    return range ? CUDA_SUCCESS : NO_ANSWER;
}

API cuMemGetAddressRange_v2(CUdeviceptr *start, size_t *size, CUdeviceptr pointer) {
    ENTER_OR_ANSWER(tell_extent(start, size, pointer));
    return leave(QUERY, REAL(cuMemGetAddressRange_v2, CUdeviceptr *, size_t *, CUdeviceptr)(start, size, pointer));
}
