/* Calls that work before cuInit: finding functions, the version, and the names of errors. */
#include <string.h>

#include "driver.h"
#include "exports.h"

static CUdriverProcAddressQueryResult look_up(const char *symbol, int version, bool per_thread,
                                              void **address) {
    const struct export *bests[2] = {0};
    bool known[2] = {0};
    for (const struct export *e = exports; e->lookup; e++) {
        if (!e->since || e->since > DRIVER_VERSION || strcmp(e->lookup, symbol)) continue;
        known[e->per_thread] = true;
        const struct export **best = &bests[e->per_thread];
        if (e->since <= version && (!*best || e->since > (*best)->since)) *best = e;
    }
    /* Where there are per-thread variants, a version before the first gets no legacy one instead. */
    const struct export *best = bests[per_thread && known[true]];
    *address = best ? best->address : NULL;
    if (best) return CU_GET_PROC_ADDRESS_SUCCESS;
    return known[false] ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT
                        : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
}

API cuGetProcAddress_v2(const char *symbol, void **address, int version, cuuint64_t flags,
                        CUdriverProcAddressQueryResult *status) {
    ENTER_IF(false);
    REQUIRE(symbol && address && version <= DRIVER_VERSION && flags <= 2, INVALID_VALUE);
    CUdriverProcAddressQueryResult found =
        look_up(symbol, version, flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, address);
    if (status) *status = found;
    return CUDA_SUCCESS;
}

API cuGetProcAddress(const char *symbol, void **address, int version, cuuint64_t flags) {
    void *found;
    REQUIRE(address, INVALID_VALUE);
    TRY(cuGetProcAddress_v2(symbol, &found, version, flags, NULL));
    REQUIRE(found, NOT_FOUND);
    *address = found;
    return CUDA_SUCCESS;
}

API cuDriverGetVersion(int *version) {
    ENTER_IF(false);
    REQUIRE(version, INVALID_VALUE);
    *version = DRIVER_VERSION;
    return CUDA_SUCCESS;
}

API cuGetErrorName(CUresult error, const char **text) {
    ENTER_IF(false);
    REQUIRE(text, INVALID_VALUE);
    *text = NULL;
#define NAME_IF_EQUAL(name, value) \
    if (error == name) *text = #name;
    CUDA_RESULTS(NAME_IF_EQUAL)
    return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

API cuGetErrorString(CUresult error, const char **text) { return cuGetErrorName(error, text); }
