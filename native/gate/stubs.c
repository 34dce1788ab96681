/* The exports that need no logic of their own, one for each line of functions.def. */
#include "gate.h"

#define CALL(id) ((any_function *)real[id])(ANY_ARGS)

#define PASS(id, weight) \
    TRY(enter(weight));  \
    return leave(weight, WITH_ROOM(CALL(id)))

/* A capture that was spoiled still ends; one that belongs to another thread does not. */
static bool ends_capture(CUresult result) {
    return result == CUDA_SUCCESS || result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED ||
           result == CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
}

/* The legacy stream cannot be captured, so the null stream is the per-thread one, which is also 2. */
static CUstream captured_stream(uint64_t handle) { return (CUstream)(handle ? handle : 2); }

static CUresult tell_no_capture(CUstreamCaptureStatus *status) {
    if (!status || captures) return NO_ANSWER;
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

/* A variant for the per-thread default stream gets the answers of the function that it stands for. */
enum {
#define FN(name, ...) LEGACY_##name = ID_##name,
#define PT(name, legacy, ...) LEGACY_##name = ID_##legacy,
#include "functions.def"
#undef FN
#undef PT
};

#define STUB_HOOK(name) API name(void);
#define STUB_QUERY(name) API name(ANY_PARAMS) { PASS(ID_##name, QUERY); }
#define STUB_WORK(name) API name(ANY_PARAMS) { PASS(ID_##name, WORK); }
#define STUB_OPEN(name) \
    API name(ANY_PARAMS) { return driver_load() ? CALL(ID_##name) : CUDA_ERROR_NO_DEVICE; }
#define STUB_ANSWERED(name)                                                      \
    API name(ANY_PARAMS) {                                                       \
        const uint64_t arguments[QUESTION_ARGUMENTS] = {a, b, c, d, e};          \
        ENTER_OR_ANSWER(answer_from_memory(LEGACY_##name, arguments));           \
        CUresult result = WITH_ROOM(CALL(ID_##name));                            \
        if (!result) answers_overhear(LEGACY_##name, arguments);                 \
        return leave(QUERY, result);                                             \
    }
#define STUB_DONE(name)                                                  \
    API name(ANY_PARAMS) {                                               \
        ENTER_OR_ANSWER(wait_until_parked() ? CUDA_SUCCESS : NO_ANSWER); \
        return leave(QUERY, CALL(ID_##name));                            \
    }
#define STUB_UNCAPTURED(name)                                            \
    API name(ANY_PARAMS) {                                               \
        ENTER_OR_ANSWER(tell_no_capture((CUstreamCaptureStatus *)b));    \
        return leave(QUERY, CALL(ID_##name));                            \
    }
#define TIDYING(name, first)                             \
    API name(ANY_PARAMS) {                               \
        ENTER_UNLESS_EXITING(QUERY);                     \
        first;                                           \
        return leave(QUERY, WITH_ROOM(CALL(ID_##name))); \
    }
#define STUB_TIDY(name) TIDYING(name, (void)0)
#define STUB_EVENT(name) TIDYING(name, if (signals & PACED) turn_saw_event())
#define STUB_END_EVENT(name) TIDYING(name, event_forget((CUevent)a))
#define STUB_KERNELS(name) TIDYING(name, answers_forget_kernels())
#define STUB_END_STREAM(name)                  \
    API name(ANY_PARAMS) {                     \
        ENTER_UNLESS_EXITING(QUERY);           \
        answers_forget_stream((CUstream)a);    \
        CUresult result = CALL(ID_##name);     \
        if (!result) capture_end((CUstream)a); \
        return leave(QUERY, result);           \
    }
#define STUB_NEW_STREAM(name)                              \
    API name(ANY_PARAMS) {                                 \
        TRY(enter(QUERY));                                 \
        CUresult result = WITH_ROOM(CALL(ID_##name));      \
        if (!result) answers_learn_stream(*(CUstream *)a); \
        return leave(QUERY, result);                       \
    }
#define STUB_BIND(name)                       \
    API name(ANY_PARAMS) {                    \
        TRY(enter(QUERY));                    \
        self->binding.depth = UNKNOWN_DEPTH;  \
        return leave(QUERY, CALL(ID_##name)); \
    }
#define STUB_LAUNCH(name) API name(ANY_PARAMS) { return LAUNCH(CALL(ID_##name)); }
/* The driver would refuse these for the host memory that stands in for managed memory. */
#define STUB_ADVICE(name) API name(ANY_PARAMS) { if (is_substitute(a)) return CUDA_SUCCESS; PASS(ID_##name, QUERY); }
#define STUB_ATTACH(name) API name(ANY_PARAMS) { if (is_substitute(b)) return CUDA_SUCCESS; PASS(ID_##name, QUERY); }
#define STUB_PREFETCH(name) API name(ANY_PARAMS) { return is_substitute(a) ? CUDA_SUCCESS : LAUNCH(CALL(ID_##name)); }
#define TRIMS(id) (id == ID_cuMemPoolTrimTo || id == ID_cuDeviceGraphMemTrim)
#define STUB_SETTLE(name)                                            \
    API name(ANY_PARAMS) {                                           \
        SKIP_IF_EXITING();                                           \
        TRY(TRIMS(ID_##name) ? enter(WORK) : enter_interruptibly()); \
        CUresult result = CALL(ID_##name);                           \
        caches_settle();                                             \
        return leave(WORK, result);                                  \
    }
#define PINNING(name, reason)                                    \
    API name(ANY_PARAMS) {                                       \
        TRY(enter(WORK));                                        \
        CUresult refused = account_pin(reason);                  \
        return leave(WORK, refused ? refused : CALL(ID_##name)); \
    }
#define STUB_MANAGED(name) PINNING(name, PIN_MANAGED)
#define STUB_SHARED(name) PINNING(name, PIN_SHARED)
#define STUB_GRAPHICS(name) PINNING(name, PIN_GRAPHICS)
#define STUB_CAPTURE(name)                                   \
    API name(ANY_PARAMS) {                                   \
        TRY(enter_paced(0));                                 \
        capture_begin(captured_stream(a));                   \
        CUresult result = CALL(ID_##name);                   \
        if (result) capture_end(captured_stream(a));         \
        return leave_launch(result);                         \
    }
#define STUB_CAPTURED(name)                                        \
    API name(ANY_PARAMS) {                                         \
        TRY(enter(WORK));                                          \
        CUresult result = CALL(ID_##name);                         \
        if (ends_capture(result)) capture_end(captured_stream(a)); \
        return leave(WORK, result);                                \
    }

#define FN(name, lookup, since, kind) STUB_##kind(name)
#define PT(name, legacy, lookup, since, kind) STUB_##kind(name)
#include "functions.def"
#undef FN
#undef PT

/* A function that we do not know is taken for work, so that its caller is never thought idle. */
#define TIMES_4(X, n) X(n##0) X(n##1) X(n##2) X(n##3)
#define TIMES_16(X, n) TIMES_4(X, n##0) TIMES_4(X, n##1) TIMES_4(X, n##2) TIMES_4(X, n##3)
#define TIMES_64(X, n) TIMES_16(X, n##0) TIMES_16(X, n##1) TIMES_16(X, n##2) TIMES_16(X, n##3)
#define EACH_SPARE(X) TIMES_64(X, 0) TIMES_64(X, 1) TIMES_64(X, 2) TIMES_64(X, 3)

#define SPARE_ID(n) ID_spare_##n,
enum { LAST_KNOWN = KNOWN_FUNCTIONS - 1, EACH_SPARE(SPARE_ID) ALL_FUNCTIONS };
_Static_assert(ALL_FUNCTIONS == KNOWN_FUNCTIONS + SPARES, "EACH_SPARE must make SPARES stubs");

#define SPARE_STUB(n) \
    static CUresult spare_##n(ANY_PARAMS) { PASS(ID_spare_##n, WORK); }
EACH_SPARE(SPARE_STUB)

#define FN(name, ...) (void *)name,
#define PT FN
#define SPARE_ADDRESS(n) (void *)spare_##n,
void *const stubs[] = {
#include "functions.def"
    EACH_SPARE(SPARE_ADDRESS)
};
