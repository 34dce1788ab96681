/* Streams and events. */
#include <string.h>

#include "runtime.h"

/* Work that has not finished yet is not a failure, so it does not become the last error. */
static cudaError_t progress(CUresult result) {
    return result == CUDA_ERROR_NOT_READY ? cudaErrorNotReady : noted(result);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority) {
    return WITH_CONTEXT(cuStreamCreateWithPriority(stream, flags, priority));
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    return cudaStreamCreateWithPriority(stream, flags, 0);
}

cudaError_t cudaStreamCreate(cudaStream_t *stream) { return cudaStreamCreateWithFlags(stream, 0); }
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return WITH_DRIVER(cuStreamDestroy(stream)); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return WITH_CONTEXT(cuStreamSynchronize(stream)); }

cudaError_t cudaStreamGetFlags(cudaStream_t stream, unsigned *flags) {
    return WITH_CONTEXT(cuStreamGetFlags(stream, flags));
}

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int *priority) {
    return WITH_CONTEXT(cuStreamGetPriority(stream, priority));
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    TRY(need_context());
    return progress(driver.cuStreamQuery(stream));
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    return WITH_CONTEXT(cuStreamWaitEvent(stream, event, flags));
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void *data) {
    return WITH_CONTEXT(cuLaunchHostFunc(stream, function, data));
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    return WITH_CONTEXT(cuEventCreate(event, flags));
}

cudaError_t cudaEventCreate(cudaEvent_t *event) { return cudaEventCreateWithFlags(event, 0); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return WITH_DRIVER(cuEventDestroy(event)); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return WITH_DRIVER(cuEventSynchronize(event)); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    return WITH_CONTEXT(cuEventRecord(event, stream));
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
    return WITH_CONTEXT(cuEventRecordWithFlags(event, stream, flags));
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    TRY(need_driver());
    return progress(driver.cuEventQuery(event));
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
    return WITH_DRIVER(cuEventElapsedTime(milliseconds, start, end));
}

cudaError_t cudaIpcGetEventHandle(cudaIpcEventHandle_t *handle, cudaEvent_t event) {
    return WITH_DRIVER(cuIpcGetEventHandle((CUipcEventHandle *)handle, event));
}

cudaError_t cudaIpcOpenEventHandle(cudaEvent_t *event, cudaIpcEventHandle_t given) {
    CUipcEventHandle handle;
    memcpy(&handle, &given, sizeof handle);
    return WITH_CONTEXT(cuIpcOpenEventHandle(event, handle));
}
