/* The simulated cuBLAS's handle. */
#pragma once

#include <cublas_v2.h>

#include "library.h"

#define API EXPORT cublasStatus_t

struct cublasContext {
    cudaStream_t stream;
    cublasMath_t math_mode;
    cublasPointerMode_t pointer_mode;
    cublasAtomicsMode_t atomics_mode;
    int multiprocessor_target;
    void *own_workspace, *workspace;
};
