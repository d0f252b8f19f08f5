/* More of the simulated cuBLAS: GEMMs that only launch a kernel of 10 us, and a setting with no way back. */
#include "blas.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

/* NOLINTBEGIN(readability-non-const-parameter,misc-unused-parameters) */
static cublasStatus_t launch(cublasHandle_t handle)
{
    return library_launch("gemm", 10000, 1, handle->stream) ? CUBLAS_STATUS_EXECUTION_FAILED
                                                            : CUBLAS_STATUS_SUCCESS;
}

API cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t a_operation,
                               cublasOperation_t b_operation, int m, int n, int k, const void *alpha,
                               const void *a, cudaDataType a_type, int a_lead, long long a_stride,
                               const void *b, cudaDataType b_type, int b_lead, long long b_stride,
                               const void *beta, void *c, cudaDataType c_type, int c_lead, long long c_stride,
                               int batch, cublasComputeType_t compute, cublasGemmAlgo_t algorithm)
{
    return launch(handle);
}

API cublasZgemm_64(cublasHandle_t handle, cublasOperation_t a_operation, cublasOperation_t b_operation,
                   int64_t m, int64_t n, int64_t k, const cuDoubleComplex *alpha, const cuDoubleComplex *a,
                   int64_t a_lead, const cuDoubleComplex *b, int64_t b_lead, const cuDoubleComplex *beta,
                   cuDoubleComplex *c, int64_t c_lead)
{
    return launch(handle);
}

#if CUBLAS_VERSION >= 120900
API cublasDgemmGroupedBatched(cublasHandle_t handle, const cublasOperation_t a_operations[],
                              const cublasOperation_t b_operations[], const int m[], const int n[],
                              const int k[], const double alphas[], const double *const a[],
                              const int a_leads[], const double *const b[], const int b_leads[],
                              const double betas[], double *const c[], const int c_leads[], int groups,
                              const int sizes[])
{
    return launch(handle);
}

API cublasSetEmulationStrategy(cublasHandle_t handle, cublasEmulationStrategy_t strategy)
{
    return CUBLAS_STATUS_SUCCESS;
}
#endif
/* NOLINTEND(readability-non-const-parameter,misc-unused-parameters) */
