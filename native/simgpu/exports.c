/* Every export with a default for it, and the table that cuGetProcAddress searches.
 * The other files replace the defaults that they simulate. */
#include "exports.h"

#include "cuda_abi.h"
#include "forward.h"
#include "node.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

#define FN(name, lookup, since, kind)                                                                  \
    __attribute__((weak)) unsigned simulated_##name(ANY_PARAMS) { return CUDA_ERROR_NOT_SUPPORTED; } \
    EXPORT unsigned name(ANY_PARAMS) {                                                                 \
        unsigned injected = faults_possible ? fault_at(#name) : 0;                                     \
        return injected ? injected : simulated_##name(ANY_ARGS);                                       \
    }
#define PT(...)
#include "functions.def"
#undef FN
#undef PT

/* All of a process's work on a card runs in the order it was submitted, which is a legal order for
 * either default stream. So the per-thread variants only need addresses of their own. */
#define FN(...)
#define PT(name, legacy, lookup, since, kind) \
    EXPORT unsigned name(ANY_PARAMS) { return legacy(ANY_ARGS); }
#include "functions.def"
#undef FN
#undef PT

#define FN(name, lookup, since, kind) {#lookup, since, false, (void *)name},
#define PT(name, legacy, lookup, since, kind) {#lookup, since, true, (void *)name},
const struct export exports[] = {
#include "functions.def"
    {0},
};
