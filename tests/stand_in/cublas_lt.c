/* A stand-in for libcublasLt.so.13. It offers one algorithm for any product, and keeps no attributes. */
#include <cublasLt.h>

#include "library.h"

static cublasStatus_t create(void **object) {
    *object = new_object(1);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t destroy(void *object) {
    free(object);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t set_attribute(void *object) {
    return object ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

SAME_AS(create, cublasLtCreate);
SAME_AS(create, cublasLtMatmulDescCreate);
SAME_AS(create, cublasLtMatmulPreferenceCreate);
SAME_AS(create, cublasLtMatrixLayoutCreate);
SAME_AS(destroy, cublasLtDestroy);
SAME_AS(destroy, cublasLtMatmulDescDestroy);
SAME_AS(destroy, cublasLtMatmulPreferenceDestroy);
SAME_AS(destroy, cublasLtMatrixLayoutDestroy);
SAME_AS(set_attribute, cublasLtMatmulDescSetAttribute);
SAME_AS(set_attribute, cublasLtMatmulPreferenceSetAttribute);
SAME_AS(set_attribute, cublasLtMatrixLayoutSetAttribute);

size_t cublasLtGetVersion(void) { return CUBLAS_VERSION; }

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[], int *found) {
    if (wanted < 1) return CUBLAS_STATUS_INVALID_VALUE;
    results[0] = (cublasLtMatmulHeuristicResult_t){.state = CUBLAS_STATUS_SUCCESS, .wavesCount = 1};
    *found = 1;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void *alpha,
                              const void *a, cublasLtMatrixLayout_t a_layout, const void *b,
                              cublasLtMatrixLayout_t b_layout, const void *beta, const void *c,
                              cublasLtMatrixLayout_t c_layout, void *d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t *algorithm, void *workspace, size_t workspace_size,
                              cudaStream_t stream) {
    return launch_empty_kernel(stream) ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS;
}
