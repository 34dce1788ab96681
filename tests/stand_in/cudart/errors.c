/* Each thread's last error, and the names of errors. */
#include "runtime.h"

static __thread cudaError_t last_error;

cudaError_t noted(int result) {
    if (result) last_error = result;
    return result;
}

cudaError_t cudaPeekAtLastError(void) { return last_error; }

cudaError_t cudaGetLastError(void) {
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

static const struct description {
    cudaError_t error;
    const char *name, *text;
} descriptions[] = {
#define ERROR(name, text) {name, #name, text}
    ERROR(cudaSuccess, "no error"),
    ERROR(cudaErrorInvalidValue, "invalid argument"),
    ERROR(cudaErrorMemoryAllocation, "out of memory"),
    ERROR(cudaErrorInitializationError, "initialization error"),
    ERROR(cudaErrorCudartUnloading, "driver shutting down"),
    ERROR(cudaErrorInsufficientDriver, "the driver is missing or too old"),
    ERROR(cudaErrorDevicesUnavailable, "the device is busy or unavailable"),
    ERROR(cudaErrorMissingConfiguration, "the launch has no configuration"),
    ERROR(cudaErrorNoDevice, "no CUDA-capable device is detected"),
    ERROR(cudaErrorInvalidDevice, "invalid device ordinal"),
    ERROR(cudaErrorDeviceUninitialized, "invalid device context"),
    ERROR(cudaErrorOperatingSystem, "a call to the operating system failed"),
    ERROR(cudaErrorInvalidResourceHandle, "invalid resource handle"),
    ERROR(cudaErrorIllegalState, "the operation is not allowed in this state"),
    ERROR(cudaErrorSymbolNotFound, "named symbol not found"),
    ERROR(cudaErrorNotReady, "device not ready"),
    ERROR(cudaErrorIllegalAddress, "illegal memory access"),
    ERROR(cudaErrorNotPermitted, "operation not permitted"),
    ERROR(cudaErrorNotSupported, "operation not supported"),
    ERROR(cudaErrorStreamCaptureUnsupported, "operation not permitted when stream is capturing"),
    ERROR(cudaErrorStreamCaptureInvalidated, "an earlier error has spoiled the capture"),
    ERROR(cudaErrorStreamCaptureUnjoined, "the capture has work that was not joined"),
    ERROR(cudaErrorUnknown, "unknown error"),
};

static const struct description *describe(cudaError_t error) {
    static const struct description other = {0, "unrecognized error code", "unrecognized error code"};
    for (size_t i = 0; i < sizeof descriptions / sizeof *descriptions; i++)
        if (descriptions[i].error == error) return &descriptions[i];
    return &other;
}

const char *cudaGetErrorName(cudaError_t error) { return describe(error)->name; }
const char *cudaGetErrorString(cudaError_t error) { return describe(error)->text; }
