/* A stand-in for libcudnn.so.9: batch normalisation, and the graph API that runs convolutions.
 * It offers one engine for any graph, which needs no workspace, and its descriptors keep nothing. */
#include <cudnn.h>

#include "library.h"

struct cudnnContext {
    cudaStream_t stream;
};

size_t cudnnGetVersion(void) { return CUDNN_VERSION; }
size_t cudnnGetCudartVersion(void) { return CUDART_VERSION; }

cudnnStatus_t cudnnGetProperty(libraryPropertyType part, int *value) {
    *value = part == MAJOR_VERSION ? CUDNN_MAJOR : part == MINOR_VERSION ? CUDNN_MINOR : CUDNN_PATCHLEVEL;
    return CUDNN_STATUS_SUCCESS;
}

const char *cudnnGetErrorString(cudnnStatus_t status) {
    switch (status) {
    case CUDNN_STATUS_SUCCESS: return "CUDNN_STATUS_SUCCESS";
    case CUDNN_STATUS_NOT_INITIALIZED: return "CUDNN_STATUS_NOT_INITIALIZED";
    case CUDNN_STATUS_BAD_PARAM: return "CUDNN_STATUS_BAD_PARAM";
    case CUDNN_STATUS_NOT_SUPPORTED: return "CUDNN_STATUS_NOT_SUPPORTED";
    case CUDNN_STATUS_EXECUTION_FAILED: return "CUDNN_STATUS_EXECUTION_FAILED";
    default: return "CUDNN_UNKNOWN_STATUS";
    }
}

void cudnnGetLastErrorString(char *message, size_t size) {
    if (size) *message = '\0';
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    if (cudaFree(NULL)) return CUDNN_STATUS_NOT_INITIALIZED; /* this call makes the context */
    *handle = new_object(sizeof **handle);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
    handle->stream = stream;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t *stream) {
    *stream = handle->stream;
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t create(void **descriptor) {
    *descriptor = new_object(1);
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t destroy(void *object) {
    free(object);
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t describe(void *descriptor) { return descriptor ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM; }

static cudnnStatus_t execute(cudnnHandle_t handle) {
    return launch_empty_kernel(handle->stream) ? CUDNN_STATUS_EXECUTION_FAILED : CUDNN_STATUS_SUCCESS;
}

SAME_AS(create, cudnnCreateTensorDescriptor);
SAME_AS(destroy, cudnnDestroy);
SAME_AS(destroy, cudnnDestroyTensorDescriptor);
SAME_AS(destroy, cudnnBackendDestroyDescriptor);
SAME_AS(describe, cudnnSetTensorNdDescriptor);
SAME_AS(describe, cudnnBackendSetAttribute);
SAME_AS(describe, cudnnBackendFinalize);
SAME_AS(execute, cudnnBackendExecute);
SAME_AS(execute, cudnnBatchNormalizationForwardInference);
SAME_AS(execute, cudnnBatchNormalizationForwardTrainingEx);
SAME_AS(execute, cudnnBatchNormalizationBackwardEx);

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, cudnnBackendDescriptor_t *descriptor) {
    return create(descriptor);
}

/* Numbers are zero, and lists are empty, except that there is one engine. */
cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t wanted, int64_t *found,
                                       void *values) {
    int is_engine = name == CUDNN_ATTR_ENGINEHEUR_RESULTS || name == CUDNN_ATTR_ENGINECFG_ENGINE;
    if (found) *found = is_engine || type == CUDNN_TYPE_INT64;
    if (type == CUDNN_TYPE_INT64 && wanted) *(int64_t *)values = name == CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t operations, cudnnTensorDescriptor_t x,
    cudnnTensorDescriptor_t z, cudnnTensorDescriptor_t y, cudnnTensorDescriptor_t scale,
    cudnnActivationDescriptor_t activation, size_t *size) {
    *size = 0;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetBatchNormalizationBackwardExWorkspaceSize(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t operations, cudnnTensorDescriptor_t x,
    cudnnTensorDescriptor_t y, cudnnTensorDescriptor_t dy, cudnnTensorDescriptor_t dz, cudnnTensorDescriptor_t dx,
    cudnnTensorDescriptor_t scale, cudnnActivationDescriptor_t activation, size_t *size) {
    *size = 0;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetBatchNormalizationTrainingExReserveSpaceSize(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t operations,
    cudnnActivationDescriptor_t activation, cudnnTensorDescriptor_t x, size_t *size) {
    *size = 0;
    return CUDNN_STATUS_SUCCESS;
}
