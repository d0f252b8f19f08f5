/* The runtime's functions that work on a stream. Compiled twice, once for each meaning of stream 0. */
#include "runtime.h"

#define SHAPE(grid, block) (grid).x, (grid).y, (grid).z, (block).x, (block).y, (block).z

API cudaLaunchKernel(const void *name, dim3 grid, dim3 block, void **parameters, size_t shared,
                     cudaStream_t stream)
{
    CUfunction kernel;
    TRY(runtime_enter());
    TRY(runtime_kernel(name, &kernel));
    TRY(DRIVER(cuLaunchKernel)(kernel, SHAPE(grid, block), shared, stream, parameters, NULL));
    return cudaSuccess;
}

API cudaLaunchCooperativeKernel(const void *name, dim3 grid, dim3 block, void **parameters, size_t shared,
                                cudaStream_t stream)
{
    CUfunction kernel;
    TRY(runtime_enter());
    TRY(runtime_kernel(name, &kernel));
    TRY(DRIVER(cuLaunchCooperativeKernel)(kernel, SHAPE(grid, block), shared, stream, parameters));
    return cudaSuccess;
}

API cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *name, void **parameters)
{
    CUfunction kernel;
    VALID(config);
    TRY(runtime_enter());
    TRY(runtime_kernel(name, &kernel));
    CUlaunchConfig shape = {SHAPE(config->gridDim, config->blockDim), config->dynamicSmemBytes,
                            config->stream, (CUlaunchAttribute *)config->attrs, config->numAttrs};
    TRY(DRIVER(cuLaunchKernelEx)(&shape, kernel, parameters, NULL));
    return cudaSuccess;
}

API cudaMemcpy(void *target, const void *source, size_t bytes, enum cudaMemcpyKind kind)
{
    CUdeviceptr to = (uintptr_t)target, from = (uintptr_t)source;
    TRY(runtime_enter());
    TRY(kind == cudaMemcpyHostToDevice     ? DRIVER(cuMemcpyHtoD)(to, source, bytes)
        : kind == cudaMemcpyDeviceToHost   ? DRIVER(cuMemcpyDtoH)(target, from, bytes)
        : kind == cudaMemcpyDeviceToDevice ? DRIVER(cuMemcpyDtoD)(to, from, bytes)
                                           : DRIVER(cuMemcpy)(to, from, bytes));
    return cudaSuccess;
}

API cudaMemcpyAsync(void *target, const void *source, size_t bytes, enum cudaMemcpyKind kind,
                    cudaStream_t stream)
{
    CUdeviceptr to = (uintptr_t)target, from = (uintptr_t)source;
    TRY(runtime_enter());
    TRY(kind == cudaMemcpyHostToDevice     ? DRIVER(cuMemcpyHtoDAsync)(to, source, bytes, stream)
        : kind == cudaMemcpyDeviceToHost   ? DRIVER(cuMemcpyDtoHAsync)(target, from, bytes, stream)
        : kind == cudaMemcpyDeviceToDevice ? DRIVER(cuMemcpyDtoDAsync)(to, from, bytes, stream)
                                           : DRIVER(cuMemcpyAsync)(to, from, bytes, stream));
    return cudaSuccess;
}

FORWARD(cudaMemset, (void *pointer, int value, size_t bytes), cuMemsetD8, (uintptr_t)pointer, value, bytes)
FORWARD(cudaMemsetAsync, (void *pointer, int value, size_t bytes, cudaStream_t stream), cuMemsetD8Async,
        (uintptr_t)pointer, value, bytes, stream)
FORWARD(cudaMallocAsync, (void **pointer, size_t bytes, cudaStream_t stream), cuMemAllocAsync,
        (CUdeviceptr *)pointer, bytes, stream)
FORWARD(cudaFreeAsync, (void *pointer, cudaStream_t stream), cuMemFreeAsync, (uintptr_t)pointer, stream)

FORWARD(cudaStreamSynchronize, (cudaStream_t stream), cuStreamSynchronize, stream)
FORWARD(cudaStreamQuery, (cudaStream_t stream), cuStreamQuery, stream)
FORWARD(cudaStreamWaitEvent, (cudaStream_t stream, cudaEvent_t event, unsigned flags), cuStreamWaitEvent,
        stream, event, flags)
FORWARD(cudaEventRecord, (cudaEvent_t event, cudaStream_t stream), cuEventRecord, event, stream)

FORWARD(cudaStreamBeginCapture, (cudaStream_t stream, enum cudaStreamCaptureMode mode), cuStreamBeginCapture,
        stream, (CUstreamCaptureMode)mode)
FORWARD(cudaStreamEndCapture, (cudaStream_t stream, cudaGraph_t *graph), cuStreamEndCapture, stream, graph)
FORWARD(cudaStreamIsCapturing, (cudaStream_t stream, enum cudaStreamCaptureStatus *status),
        cuStreamIsCapturing, stream, (CUstreamCaptureStatus *)status)
FORWARD(cudaGraphLaunch, (cudaGraphExec_t executable, cudaStream_t stream), cuGraphLaunch, executable, stream)
