/* The simulated cuBLAS. Sgemm takes 2 us and its operations at 50 TFLOP/s, and launches a second kernel
 * of 1.5 us if k >= 4096. Saxpy and Sdot take 2 us and a ns for every 200 elements. A call with the user's
 * workspace names its kernel differently, so that tests can see that state. */
#include "blas.h"

#include <stdlib.h>

enum { BASE_NS = 2000, FLOP_PER_NS = 50000, ELEMENTS_PER_NS = 200, WORKSPACE_BYTES = 8 << 20 };

API cublasCreate(cublasHandle_t *handle)
{
    void *workspace;
    if (!handle || cudaFree(NULL))
        return CUBLAS_STATUS_NOT_INITIALIZED;
    if (cudaMalloc(&workspace, WORKSPACE_BYTES))
        return CUBLAS_STATUS_ALLOC_FAILED;
    *handle = calloc(1, sizeof **handle);
    (*handle)->own_workspace = (*handle)->workspace = workspace;
    return CUBLAS_STATUS_SUCCESS;
}

API cublasDestroy(cublasHandle_t handle)
{
    if (!handle)
        return CUBLAS_STATUS_NOT_INITIALIZED;
    cudaFree(handle->own_workspace);
    free(handle);
    return CUBLAS_STATUS_SUCCESS;
}

#define STATE(setter, getter, type, field, after_setting)      \
    API setter(cublasHandle_t handle, type value)              \
    {                                                          \
        if (!handle)                                           \
            return CUBLAS_STATUS_NOT_INITIALIZED;              \
        handle->field = value;                                 \
        after_setting;                                         \
        return CUBLAS_STATUS_SUCCESS;                          \
    }                                                          \
    API getter(cublasHandle_t handle, __typeof__(type) *value) \
    {                                                          \
        if (!handle)                                           \
            return CUBLAS_STATUS_NOT_INITIALIZED;              \
        if (!value)                                            \
            return CUBLAS_STATUS_INVALID_VALUE;                \
        *value = handle->field;                                \
        return CUBLAS_STATUS_SUCCESS;                          \
    }

STATE(cublasSetStream, cublasGetStream, cudaStream_t, stream, handle->workspace = handle->own_workspace)
STATE(cublasSetMathMode, cublasGetMathMode, cublasMath_t, math_mode, )
STATE(cublasSetPointerMode, cublasGetPointerMode, cublasPointerMode_t, pointer_mode, )
STATE(cublasSetAtomicsMode, cublasGetAtomicsMode, cublasAtomicsMode_t, atomics_mode, )
STATE(cublasSetSmCountTarget, cublasGetSmCountTarget, int, multiprocessor_target, )

API cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t bytes UNUSED)
{
    if (!handle)
        return CUBLAS_STATUS_NOT_INITIALIZED;
    handle->workspace = workspace;
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t launch(cublasHandle_t handle, const char *name, uint64_t ns, size_t elements)
{
    return library_launch(name, ns, elements, handle->stream) ? CUBLAS_STATUS_EXECUTION_FAILED
                                                              : CUBLAS_STATUS_SUCCESS;
}

static float element(const float *matrix, cublasOperation_t operation, size_t lead, size_t row, size_t column)
{
    return operation == CUBLAS_OP_N ? matrix[column * lead + row] : matrix[row * lead + column];
}

static const char *gemm_kernel(cublasHandle_t handle)
{
    if (handle->workspace != handle->own_workspace)
        return "sm90_xmma_gemm_f32f32_f32f32_f32_nn_n_tilesize128x128x8_workspace_kernel";
    if (handle->math_mode == CUBLAS_TF32_TENSOR_OP_MATH)
        return "sm90_xmma_gemm_f32f32_tf32f32_f32_nn_n_tilesize128x128x32_execute_kernel";
    return "_ZN7cutlass7Kernel2I43cutlass_80_simt_sgemm_128x128_8x4_nn_align1EEvNT_6ParamsE";
}

API cublasSgemm(cublasHandle_t handle, cublasOperation_t a_operation, cublasOperation_t b_operation, int m,
                int n, int k, const float *alpha, const float *a, int a_lead, const float *b, int b_lead,
                const float *beta, float *c, int c_lead)
{
    if (!handle)
        return CUBLAS_STATUS_NOT_INITIALIZED;
    if (m < 0 || n < 0 || k < 0 || !alpha || !beta || c_lead < m || a_lead < (a_operation ? k : m) ||
        b_lead < (b_operation ? n : k))
        return CUBLAS_STATUS_INVALID_VALUE;
    for (size_t column = 0; a && b && c && column < (size_t)n; column++)
        for (size_t row = 0; row < (size_t)m; row++) {
            float sum = 0, *result = &c[column * c_lead + row];
            for (int i = 0; i < k; i++)
                sum += element(a, a_operation, a_lead, row, i) * element(b, b_operation, b_lead, i, column);
            *result = *alpha * sum + (*beta != 0 ? *beta * *result : 0);
        }
    size_t elements = (size_t)m * n;
    cublasStatus_t status =
        launch(handle, gemm_kernel(handle), BASE_NS + 2 * elements * k / FLOP_PER_NS, elements);
    return status || k < 4096 ? status
                              : launch(handle, "_Z19splitKreduce_kernelIfEvPKT_PS0_", 1500, elements);
}

API cublasSaxpy(cublasHandle_t handle, int n, const float *alpha, const float *x, int x_step, float *y,
                int y_step)
{
    if (!handle)
        return CUBLAS_STATUS_NOT_INITIALIZED;
    if (n <= 0)
        return CUBLAS_STATUS_SUCCESS;
    for (long i = 0; x && y && i < n; i++)
        y[i * y_step] += *alpha * x[i * x_step];
    return launch(handle, "_Z15axpy_kernel_valIffEv19cublasAxpyParamsValIT_S1_T0_E",
                  BASE_NS + n / ELEMENTS_PER_NS, n);
}

/* With the host pointer mode this blocks for its answer, as the real one does. */
API cublasSdot(cublasHandle_t handle, int n, const float *x, int x_step, const float *y, int y_step,
               float *answer)
{
    if (!handle)
        return CUBLAS_STATUS_NOT_INITIALIZED;
    if (n < 0 || !answer)
        return CUBLAS_STATUS_INVALID_VALUE;
    float *sum = handle->own_workspace;
    *sum = 0;
    for (long i = 0; x && y && i < n; i++)
        *sum += x[i * x_step] * y[i * y_step];
    cublasStatus_t status = launch(handle, "_Z10dot_kernelIfEvPKT_S2_PS0_", BASE_NS + n / ELEMENTS_PER_NS, n);
    if (!status && cudaMemcpyAsync(answer, sum, sizeof *sum, cudaMemcpyDefault, handle->stream))
        return CUBLAS_STATUS_EXECUTION_FAILED;
    return status;
}
