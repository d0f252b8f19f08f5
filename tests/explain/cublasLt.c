#include "scenes.h"

#include <cublasLt.h>

SCENE(matmuls)
{
    cublasLtHandle_t handle;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t plain, transposed, result;
    OK(cublasLtCreate(&handle) ||
       cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F_FAST_TF32, CUDA_R_32F));
    OK(cublasLtMatrixLayoutCreate(&plain, CUDA_R_32F, 256, 64, 256));
    OK(cublasLtMatrixLayoutCreate(&transposed, CUDA_R_32F, 64, 256, 64));
    OK(cublasLtMatrixLayoutCreate(&result, CUDA_R_32F, 256, 128, 256));
    for (int i = 0; i < 2; i++)
        OK(cublasLtMatmul(handle, operation, NULL, NULL, i ? transposed : plain, NULL, NULL, NULL, NULL,
                          result, NULL, result, NULL, NULL, 0, NULL));
}
