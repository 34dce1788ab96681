/* A stand-in for libcublas.so.13: handles, and products of real matrices and vectors. */
#include <cublas_v2.h>

#include "library.h"

/* A real handle takes GPU memory too, which is why a full GPU gives CUBLAS_STATUS_ALLOC_FAILED. */
enum { WORKSPACE_BYTES = 4 << 20 };

struct cublasContext {
    cudaStream_t stream;
    cublasMath_t math_mode;
    cublasPointerMode_t pointer_mode;
    void *workspace;
};

cublasStatus_t cublasCreate_v2(cublasHandle_t *handle) {
    void *workspace;
    cudaError_t failed = cudaMalloc(&workspace, WORKSPACE_BYTES);
    if (failed) {
        cudaGetLastError(); /* the status reports it */
        return failed == cudaErrorMemoryAllocation ? CUBLAS_STATUS_ALLOC_FAILED : CUBLAS_STATUS_NOT_INITIALIZED;
    }
    *handle = new_object(sizeof **handle);
    (*handle)->workspace = workspace;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
    cudaFree(handle->workspace);
    free(handle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetVersion_v2(cublasHandle_t handle, int *version) {
    *version = CUBLAS_VERSION;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetProperty(libraryPropertyType part, int *value) {
    *value = part == MAJOR_VERSION ? CUBLAS_VER_MAJOR : part == MINOR_VERSION ? CUBLAS_VER_MINOR : CUBLAS_VER_PATCH;
    return CUBLAS_STATUS_SUCCESS;
}

const char *cublasGetStatusName(cublasStatus_t status) {
    switch (status) {
    case CUBLAS_STATUS_SUCCESS: return "CUBLAS_STATUS_SUCCESS";
    case CUBLAS_STATUS_NOT_INITIALIZED: return "CUBLAS_STATUS_NOT_INITIALIZED";
    case CUBLAS_STATUS_ALLOC_FAILED: return "CUBLAS_STATUS_ALLOC_FAILED";
    case CUBLAS_STATUS_INVALID_VALUE: return "CUBLAS_STATUS_INVALID_VALUE";
    case CUBLAS_STATUS_EXECUTION_FAILED: return "CUBLAS_STATUS_EXECUTION_FAILED";
    case CUBLAS_STATUS_NOT_SUPPORTED: return "CUBLAS_STATUS_NOT_SUPPORTED";
    default: return "an unknown status";
    }
}

SAME_AS(cublasGetStatusName, cublasGetStatusString);

cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void *workspace, size_t size) {
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
    handle->stream = stream;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
    handle->math_mode = mode;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetMathMode(cublasHandle_t handle, cublasMath_t *mode) {
    *mode = handle->math_mode;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetPointerMode_v2(cublasHandle_t handle, cublasPointerMode_t mode) {
    handle->pointer_mode = mode;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetPointerMode_v2(cublasHandle_t handle, cublasPointerMode_t *mode) {
    *mode = handle->pointer_mode;
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t multiply(cublasHandle_t handle) {
    return launch_empty_kernel(handle->stream) ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS;
}

SAME_AS(multiply, cublasSdot_v2);
SAME_AS(multiply, cublasDdot_v2);
SAME_AS(multiply, cublasDotEx);
SAME_AS(multiply, cublasSgemv_v2);
SAME_AS(multiply, cublasDgemv_v2);
SAME_AS(multiply, cublasSgemm_v2);
SAME_AS(multiply, cublasDgemm_v2);
SAME_AS(multiply, cublasSgemmEx);
SAME_AS(multiply, cublasGemmEx);
SAME_AS(multiply, cublasSgemmStridedBatched);
SAME_AS(multiply, cublasDgemmStridedBatched);
SAME_AS(multiply, cublasGemmStridedBatchedEx);
