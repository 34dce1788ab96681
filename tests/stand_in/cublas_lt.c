/* A stand-in for libcublasLt.so.13. It offers one algorithm for any product. */
#include <cublasLt.h>
#include <string.h>

#include "library.h"

/* Every kind of descriptor is a table of attributes, which are zero until they are set. */
enum { ATTRIBUTES = 64 };
struct descriptor {
    uint64_t attributes[ATTRIBUTES];
};

static cublasStatus_t create(struct descriptor **descriptor) {
    *descriptor = new_object(sizeof **descriptor);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t destroy(void *object) {
    free(object);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t set_attribute(struct descriptor *descriptor, unsigned name, const void *value, size_t size) {
    if (name >= ATTRIBUTES || size > sizeof(uint64_t)) return CUBLAS_STATUS_INVALID_VALUE;
    memcpy(&descriptor->attributes[name], value, size);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t get_attribute(struct descriptor *descriptor, unsigned name, void *value, size_t size,
                                    size_t *written) {
    if (name >= ATTRIBUTES || size > sizeof(uint64_t)) return CUBLAS_STATUS_INVALID_VALUE;
    memcpy(value, &descriptor->attributes[name], size);
    if (written) *written = size;
    return CUBLAS_STATUS_SUCCESS;
}

SAME_AS(create, cublasLtCreate);
SAME_AS(create, cublasLtMatmulDescCreate);
SAME_AS(create, cublasLtMatmulPreferenceCreate);
SAME_AS(destroy, cublasLtDestroy);
SAME_AS(destroy, cublasLtMatmulDescDestroy);
SAME_AS(destroy, cublasLtMatmulPreferenceDestroy);
SAME_AS(destroy, cublasLtMatrixLayoutDestroy);
SAME_AS(set_attribute, cublasLtMatmulDescSetAttribute);
SAME_AS(set_attribute, cublasLtMatmulPreferenceSetAttribute);
SAME_AS(set_attribute, cublasLtMatrixLayoutSetAttribute);
SAME_AS(get_attribute, cublasLtMatmulDescGetAttribute);
SAME_AS(get_attribute, cublasLtMatrixLayoutGetAttribute);

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading_dimension) {
    struct descriptor *descriptor = new_object(sizeof *descriptor);
    descriptor->attributes[CUBLASLT_MATRIX_LAYOUT_TYPE] = type;
    descriptor->attributes[CUBLASLT_MATRIX_LAYOUT_ROWS] = rows;
    descriptor->attributes[CUBLASLT_MATRIX_LAYOUT_COLS] = columns;
    descriptor->attributes[CUBLASLT_MATRIX_LAYOUT_LD] = leading_dimension;
    descriptor->attributes[CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT] = 1;
    *layout = (cublasLtMatrixLayout_t)descriptor;
    return CUBLAS_STATUS_SUCCESS;
}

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
