#include "scenes.h"

#include <cublas_v2.h>
#include <cuda.h>
#include <curand.h>

static cublasHandle_t kept;

static cublasHandle_t create(void)
{
    cublasHandle_t handle;
    OK(cublasCreate(&handle));
    return handle;
}

static void multiply(cublasHandle_t handle, int m)
{
    float one = 1;
    OK(cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, m, 20, 30, &one, NULL, m, NULL, 30, &one, NULL, m));
}

SCENE(keep_handle)
{
    kept = create();
}

SCENE(another_lasting_handle)
{
    cublasHandle_t other;
    OK(cublasCreate(&other));
}

SCENE(use_handle)
{
    multiply(kept, 10);
}

SCENE(destroy_handle)
{
    OK(cublasDestroy(kept));
}

SCENE(generator)
{
    curandGenerator_t generator;
    OK(curandCreateGenerator(&generator, CURAND_RNG_PSEUDO_DEFAULT) || curandDestroyGenerator(generator));
}

/* Checks that a handle is like new, and leaves it as unlike that as it can, with work under way. */
SCENE(dirty_handle)
{
    cublasHandle_t handle = create();
    cudaStream_t stream;
    cublasMath_t math;
    cublasPointerMode_t pointers;
    cublasAtomicsMode_t atomics;
    int target;
    OK(cublasGetStream(handle, &stream) || cublasGetMathMode(handle, &math) ||
       cublasGetPointerMode(handle, &pointers) || cublasGetAtomicsMode(handle, &atomics) ||
       cublasGetSmCountTarget(handle, &target));
    REQUIRE(!stream && !math && !pointers && !atomics && !target);
    multiply(handle, 10);
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) || cublasSetStream(handle, stream));
    OK(cublasSaxpy(handle, 2000000000, &(float){1}, NULL, 1, NULL, 1));
    OK(cublasSetMathMode(handle, CUBLAS_TF32_TENSOR_OP_MATH) || cublasSetSmCountTarget(handle, 8) ||
       cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_DEVICE) ||
       cublasSetAtomicsMode(handle, CUBLAS_ATOMICS_ALLOWED));
    OK(cublasDestroy(handle) || cudaStreamQuery(stream) || cudaStreamDestroy(stream));
}

/* The last work on a stream has a time only if the host is running when it ends. So this work is short. */
SCENE(two_streams)
{
    cublasHandle_t handle = create();
    cudaStream_t stream;
    multiply(handle, 10);
    OK(cudaDeviceSynchronize());
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) || cublasSetStream(handle, stream));
    for (int i = 0; i < 20; i++) /* the first 16 have a time only if the host sees them end */
        OK(cublasSaxpy(handle, 2000000, &(float){1}, NULL, 1, NULL, 1));
    OK(cublasDestroy(handle) || cudaStreamDestroy(stream));
}

SCENE(own_workspace)
{
    static char workspace[256];
    cublasHandle_t handle = create();
    OK(cublasSetWorkspace(handle, workspace, sizeof workspace) || cublasDestroy(handle));
}

#if CUDA_VERSION >= 12050
SCENE(enter_green)
{
    CUgreenCtx green;
    CUcontext context;
    OK(cuGreenCtxCreate(&green, NULL, 0, CU_GREEN_CTX_DEFAULT_STREAM) || cuCtxFromGreenCtx(&context, green) ||
       cuCtxPushCurrent(context));
}

SCENE(leave_green)
{
    OK(cuCtxPopCurrent(&(CUcontext){NULL}));
}

SCENE(visit_green_stream)
{
    CUstream stream;
    scene_enter_green();
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    scene_leave_green();
    OK(cublasSetStream(kept, stream) || cublasSetStream(kept, NULL));
}
#endif

SCENE(many_handles)
{
    cublasHandle_t handles[20];
    for (size_t i = 0; i < COUNT_OF(handles); i++)
        handles[i] = create();
    for (size_t i = 0; i < COUNT_OF(handles); i++)
        OK(cublasDestroy(handles[i]));
}

static void borrow_handles(void)
{
    for (int i = 0; i < 200; i++)
        scene_dirty_handle();
}

SCENE(handles_on_threads)
{
    scenes_on_threads(4, borrow_handles);
}

SCENE(gemms)
{
    multiply(kept, 10);
    multiply(kept, 10);
    OK(cublasZgemm_64(kept, 0, 0, 1LL << 32, 2, 3, NULL, NULL, 0, NULL, 0, NULL, NULL, 0));
    OK(cublasGemmStridedBatchedEx(kept, 0, 0, 8, 4, 2, NULL, NULL, CUDA_R_16BF, 0, 0, NULL, CUDA_R_16BF, 0, 0,
                                  NULL, NULL, CUDA_R_32F, 0, 0, 5, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
    REQUIRE(cublasSgemm(kept, 0, 0, -1, -1, 5, NULL, NULL, 0, NULL, 0, NULL, NULL, 0));
}

SCENE(endless_sizes)
{
    for (int m = 1; m <= 5000; m++)
        multiply(kept, m);
}

#if CUBLAS_VERSION >= 120900
SCENE(grouped_gemm)
{
    OK(cublasDgemmGroupedBatched(kept, NULL, NULL, (int[]){2, 3}, (int[]){5, 7}, (int[]){10, 100}, NULL, NULL,
                                 NULL, NULL, NULL, NULL, NULL, NULL, 2, (int[]){1, 2}));
}

SCENE(lasting_setting)
{
    OK(cublasSetEmulationStrategy(kept, CUBLAS_EMULATION_STRATEGY_EAGER));
}
#endif
