/* The exports that need no logic of their own, one for each line of functions.def. */
#include "gate.h"

#define CALL(id) ((any_function *)real[id])(ANY_ARGS)

#define PASS(id, weight) \
    TRY(enter(weight));  \
    return leave(weight, CALL(id))

/* A capture that was spoiled still ends; one that belongs to another thread does not. */
static bool ends_capture(CUresult result) {
    return result == CUDA_SUCCESS || result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED ||
           result == CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
}

#define STUB_HOOK(name) API name(void);
#define STUB_QUERY(name) API name(ANY_PARAMS) { PASS(ID_##name, QUERY); }
#define STUB_WORK(name) API name(ANY_PARAMS) { PASS(ID_##name, WORK); }
#define STUB_OPEN(name) \
    API name(ANY_PARAMS) { return driver_load() ? CALL(ID_##name) : CUDA_ERROR_NO_DEVICE; }
#define STUB_BIND(name)                       \
    API name(ANY_PARAMS) {                    \
        TRY(enter(QUERY));                    \
        self->context = NULL;                 \
        return leave(QUERY, CALL(ID_##name)); \
    }
#define STUB_EVENT(name)                       \
    API name(ANY_PARAMS) {                     \
        if (signals & PACED) turn_saw_event(); \
        PASS(ID_##name, QUERY);                \
    }
#define STUB_LAUNCH(name)                     \
    API name(ANY_PARAMS) {                    \
        TRY(enter_launch());                  \
        return leave_launch(CALL(ID_##name)); \
    }
#define STUB_SETTLE(name)                  \
    API name(ANY_PARAMS) {                 \
        TRY(enter(WORK));                  \
        CUresult result = CALL(ID_##name); \
        caches_settle();                   \
        return leave(WORK, result);        \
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
#define STUB_CAPTURE(name)                 \
    API name(ANY_PARAMS) {                 \
        TRY(enter_launch());               \
        capture_begin();                   \
        CUresult result = CALL(ID_##name); \
        if (result) capture_end();         \
        return leave_launch(result);       \
    }
#define STUB_CAPTURED(name)                      \
    API name(ANY_PARAMS) {                       \
        TRY(enter(WORK));                        \
        CUresult result = CALL(ID_##name);       \
        if (ends_capture(result)) capture_end(); \
        return leave(WORK, result);              \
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
