/* cuGetProcAddress hands out the gate's exports in place of the driver's. */
#include <string.h>

#include "gate.h"

static const struct export {
    const char *lookup;
    int since;
    bool per_thread;
} exports[KNOWN_FUNCTIONS] = {
#define FN(name, lookup, since, kind) {#lookup, since, false},
#define PT(name, legacy, lookup, since, kind) {#lookup, since, true},
#include "functions.def"
};

/* Chooses as the driver would. A name that the gate does not know is left to the driver. */
static CUresult look_up_while_parked(const char *symbol, void **address, int version, cuuint64_t flags,
                                     CUdriverProcAddressQueryResult *status) {
    int driver_version = 0, newest_known = 0, best[2] = {-1, -1};
    answer_from_memory(ID_cuDriverGetVersion, (uint64_t[QUESTION_ARGUMENTS]){(uintptr_t)&driver_version});
    if (!symbol || !address || version > driver_version || flags > CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)
        return NO_ANSWER;
    bool in_driver[2] = {false, false};
    for (int id = 0; id < KNOWN_FUNCTIONS; id++) {
        const struct export *export = &exports[id];
        if (export->since > newest_known) newest_known = export->since;
        if (!export->since || export->since > driver_version || strcmp(export->lookup, symbol)) continue;
        if (!driver_has(id)) continue;
        in_driver[export->per_thread] = true;
        int *chosen = &best[export->per_thread];
        if (export->since <= version && (*chosen < 0 || export->since > exports[*chosen].since)) *chosen = id;
    }
    if (version > newest_known) return NO_ANSWER;
    int id = best[flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM && in_driver[true]];
    *address = id < 0 ? NULL : stubs[id];
    CUdriverProcAddressQueryResult missing =
        in_driver[false] ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    if (status) *status = id < 0 ? missing : CU_GET_PROC_ADDRESS_SUCCESS;
    return CUDA_SUCCESS;
}

static CUresult swap_in_stub(CUresult result, void **address) {
    if (!result && *address) *address = stub_for(*address);
    return leave(QUERY, result);
}

static CUresult look_up_the_old_way(const char *symbol, void **address, int version, cuuint64_t flags) {
    CUresult result = look_up_while_parked(symbol, address, version, flags, NULL);
    return !result && !*address ? CUDA_ERROR_NOT_FOUND : result;
}

API cuGetProcAddress(const char *symbol, void **address, int version, cuuint64_t flags) {
    ENTER_OR_ANSWER(look_up_the_old_way(symbol, address, version, flags));
    return swap_in_stub(
        REAL(cuGetProcAddress, const char *, void **, int, cuuint64_t)(symbol, address, version, flags),
        address);
}

API cuGetProcAddress_v2(const char *symbol, void **address, int version, cuuint64_t flags,
                        CUdriverProcAddressQueryResult *status) {
    ENTER_OR_ANSWER(look_up_while_parked(symbol, address, version, flags, status));
    return swap_in_stub(REAL(cuGetProcAddress_v2, const char *, void **, int, cuuint64_t, void *)(
                            symbol, address, version, flags, status),
                        address);
}
