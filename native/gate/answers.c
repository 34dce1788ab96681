/* The driver blocks every call of a parked process, so the gate keeps answers to give in its place.
 * They are the driver's own, and each topic of questions.def gets them at a different time:
 *
 *   DEVICE, CONTEXT  every possible question is asked as the gate closes
 *   STREAM           every question is asked when the stream is created
 *   ASKED_BEFORE     the answer is kept when the program asks, until any kernel changes
 *
 * So the gate never hands the driver a stream or a kernel that the program may have destroyed.
 * A question with no answer here wakes the process. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gate.h"

enum topic { DEVICE, CONTEXT, STREAM, ASKED_BEFORE };
enum { OUTPUTS = 2, OUTPUT_ROOM = 128, OVERHEARD_ANSWERS = 64 };

static const struct question {
    const char *shape;
    enum topic topic;
    unsigned choices;
} questions[KNOWN_FUNCTIONS] = {
#define QUESTION(name, topic, shape, choices) [ID_##name] = {shape, topic, choices},
#include "questions.def"
};

struct key {
    uint64_t id;
    CUcontext context; /* null unless the answer depends on the current context */
    uint64_t inputs[QUESTION_ARGUMENTS];
};

struct answer {
    struct key key;
    CUresult result;
    struct {
        size_t size;
        char bytes[OUTPUT_ROOM];
    } outputs[OUTPUTS];
};

struct shelf {
    struct answer *answers;
    size_t count, capacity;
};

static struct shelf for_this_park, about_streams, overheard;

static bool is_output(char letter) { return strchr("o48t", letter); }

/* FNV-1a. */
static uint64_t digest(const char *bytes, size_t size) {
    uint64_t hash = 0xcbf29ce484222325;
    while (size--) hash = (hash ^ (unsigned char)*bytes++) * 0x100000001b3;
    return hash;
}

static struct key key_of(int id, const uint64_t *arguments, CUcontext current) {
    const struct question *question = &questions[id];
    struct key key = {.id = (uint64_t)id};
    if (question->topic == CONTEXT || question->topic == STREAM) key.context = current;
    for (int i = 0; question->shape[i]; i++) {
        char letter = question->shape[i];
        if (strchr("adDi", letter)) key.inputs[i] = (uint32_t)arguments[i];
        if (strchr("cemsp", letter)) key.inputs[i] = arguments[i];
        if (letter == 'z' && arguments[i]) key.inputs[i] = digest((char *)arguments[i], strlen((char *)arguments[i]));
        if (letter == 'A' && arguments[i]) key.inputs[i] = digest((char *)arguments[i], sizeof(CUmemAllocationProp));
        if (letter == 's' && (CUstream)arguments[i] == CU_STREAM_LEGACY) key.inputs[i] = 0;
        if (strchr("cs", letter) && key.inputs[i]) key.context = NULL;
    }
    return key;
}

static struct answer *find(const struct shelf *shelf, const struct key *key) {
    for (size_t i = 0; i < shelf->count; i++)
        if (!memcmp(&shelf->answers[i].key, key, sizeof *key)) return &shelf->answers[i];
    return NULL;
}

static void add(struct shelf *shelf, const struct answer *answer) {
    if (shelf->count == shelf->capacity) {
        shelf->capacity = 2 * shelf->capacity + 16;
        if (!(shelf->answers = realloc(shelf->answers, shelf->capacity * sizeof *answer))) abort();
    }
    shelf->answers[shelf->count++] = *answer;
}

static void empty(struct shelf *shelf) {
    free(shelf->answers);
    *shelf = (struct shelf){0};
}

CUresult answer_from_memory(int id, const uint64_t *arguments) {
    if (self->binding.depth == UNKNOWN_DEPTH) return NO_ANSWER;
    struct key key = key_of(id, arguments, binding_current());
    const struct answer *answer = find(&overheard, &key);
    if (!answer) answer = find(&about_streams, &key);
    if (!answer) answer = find(&for_this_park, &key);
    if (!answer) return NO_ANSWER;
    const char *shape = questions[id].shape;
    for (int i = 0, output = 0; shape[i]; i++) {
        if (!is_output(shape[i])) continue;
        char *destination = (char *)arguments[i];
        const char *bytes = answer->outputs[output].bytes;
        size_t size = answer->outputs[output++].size;
        if (!destination || !size) continue;
        if (shape[i] != 't') memcpy(destination, bytes, size);
        else if ((int)arguments[i + 1] > 0) snprintf(destination, (uint32_t)arguments[i + 1], "%s", bytes);
    }
    return answer->result;
}

size_t bytes_written(const char *over_zeros, const char *over_ones, size_t room) {
    size_t size = 0;
    while (size < room && over_zeros[size] == over_ones[size]) size++;
    return size;
}

static struct answer ask_driver(int id, const uint64_t *inputs, CUcontext current) {
    typedef CUresult function(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);
    const char *shape = questions[id].shape;
    struct answer answer = {.key = key_of(id, inputs, current)};
    _Alignas(16) char written[2][OUTPUTS][OUTPUT_ROOM];
    for (int attempt = 0; attempt < 2; attempt++) {
        memset(written[attempt], attempt ? 0xff : 0, sizeof written[attempt]);
        uint64_t with[QUESTION_ARGUMENTS];
        memcpy(with, inputs, sizeof with);
        for (int i = 0, output = 0; shape[i]; i++) {
            if (is_output(shape[i])) with[i] = (uintptr_t)written[attempt][output++];
            if (shape[i] == 'n') with[i] = OUTPUT_ROOM - 1;
        }
        answer.result = ((function *)real[id])(with[0], with[1], with[2], with[3], with[4]);
    }
    for (int output = 0; output < OUTPUTS; output++) {
        size_t size = bytes_written(written[0][output], written[1][output], OUTPUT_ROOM);
        /* A figure such as the free memory may differ between the two attempts. */
        if (id == ID_cuMemGetInfo_v2 && !answer.result) size = sizeof(size_t);
        answer.outputs[output].size = size;
        memcpy(answer.outputs[output].bytes, written[0][output], OUTPUT_ROOM);
    }
    return answer;
}

/* Asks one question with every choice for the arguments from `index` on. */
static void ask_every_way(struct shelf *shelf, int id, uint64_t *inputs, int index, CUcontext current, int devices) {
    char letter = questions[id].shape[index];
    if (!letter) {
        struct answer answer = ask_driver(id, inputs, current);
        if (answer.result != CUDA_ERROR_NOT_READY) add(shelf, &answer); /* or it would go out of date */
        return;
    }
    unsigned choices = 1;
    if (letter == 'a') choices = questions[id].choices;
    if (letter == 'd' || letter == 'D') choices = letter == 'd' || cache_count ? (unsigned)devices : 0;
    if (letter == 'c' && current) choices = 2;
    if (letter == 'm') choices = cache_count;
    if (letter == 'e') choices = TIMING_EVENTS;
    for (unsigned choice = 0; choice < choices; choice++) {
        inputs[index] = choice;
        if (letter == 'c' && choice) inputs[index] = (uintptr_t)current;
        if (letter == 'e' && !(inputs[index] = (uintptr_t)timing_events[choice])) continue;
        if (letter == 'm') {
            if (!caches[choice].pool || caches[choice].destroyed) continue;
            inputs[index] = (uintptr_t)caches[choice].pool;
        }
        ask_every_way(shelf, id, inputs, index + 1, current, devices);
    }
}

static void ask_about(struct shelf *shelf, enum topic topic, CUcontext current, int devices) {
    for (int id = 0; id < KNOWN_FUNCTIONS; id++)
        if (questions[id].shape && questions[id].topic == topic)
            ask_every_way(shelf, id, (uint64_t[QUESTION_ARGUMENTS]){0}, 0, current, devices);
}

void answers_gather(void) {
    struct shelf shelf = {0};
    int devices = 0;
    REAL(cuDeviceGetCount, int *)(&devices);
    pthread_rwlock_rdlock(&pools_lock);
    ask_about(&shelf, DEVICE, NULL, devices);
    pthread_rwlock_unlock(&pools_lock);
    ask_about(&shelf, CONTEXT, NULL, devices);
    ask_about(&shelf, STREAM, NULL, devices);
    for (struct context *context = contexts; context < contexts + context_count; context++) {
        CUcontext handle = context->handle;
        if (!handle || REAL(cuCtxPushCurrent_v2, CUcontext)(handle)) continue;
        ask_about(&shelf, CONTEXT, handle, devices);
        ask_about(&shelf, STREAM, handle, devices);
        pointers_describe();
        events_stock(context);
        REAL(cuCtxPopCurrent_v2, CUcontext *)(&handle);
    }
    pthread_mutex_lock(&gate_lock);
    empty(&for_this_park);
    for_this_park = shelf;
    pthread_mutex_unlock(&gate_lock);
}

void answers_drop(void) { empty(&for_this_park); }

void answers_forget_stream(CUstream stream) {
    if (!enforcing) return;
    pthread_mutex_lock(&gate_lock);
    struct answer *answers = about_streams.answers;
    for (size_t i = about_streams.count; i--;)
        if (answers[i].key.inputs[0] == (uintptr_t)stream) answers[i] = answers[--about_streams.count];
    pthread_mutex_unlock(&gate_lock);
}

void answers_learn_stream(CUstream stream) {
    if (!enforcing) return;
    answers_forget_stream(stream); /* one that went with its context may have had this handle */
    for (int id = 0; id < KNOWN_FUNCTIONS; id++) {
        if (!questions[id].shape || questions[id].topic != STREAM) continue;
        struct answer answer = ask_driver(id, (uint64_t[QUESTION_ARGUMENTS]){(uintptr_t)stream}, NULL);
        pthread_mutex_lock(&gate_lock);
        add(&about_streams, &answer);
        pthread_mutex_unlock(&gate_lock);
    }
}

void answers_forget_kernels(void) {
    if (!enforcing) return;
    pthread_mutex_lock(&gate_lock);
    overheard.count = 0;
    pthread_mutex_unlock(&gate_lock);
}

void answers_overhear(int id, const uint64_t *arguments) {
    if (questions[id].topic != ASKED_BEFORE || !enforcing) return;
    const char *shape = questions[id].shape;
    struct answer answer = {.key = key_of(id, arguments, NULL)};
    for (int i = 0, output = 0; shape[i]; i++) {
        if (!is_output(shape[i])) continue;
        if (!arguments[i]) return;
        answer.outputs[output].size = (size_t)(shape[i] - '0');
        memcpy(answer.outputs[output].bytes, (void *)arguments[i], answer.outputs[output].size);
        output++;
    }
    static size_t replaced;
    pthread_mutex_lock(&gate_lock);
    struct answer *old = find(&overheard, &answer.key);
    if (!old && overheard.count == OVERHEARD_ANSWERS) old = &overheard.answers[replaced++ % OVERHEARD_ANSWERS];
    if (old) *old = answer;
    else add(&overheard, &answer);
    pthread_mutex_unlock(&gate_lock);
}
