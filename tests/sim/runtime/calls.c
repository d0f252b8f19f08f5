/* The runtime's functions that do not depend on the meaning of stream 0. Most are one driver call. */
#include <string.h>

#include "runtime.h"

API cudaGetDeviceCount(int *count)
{
    VALID(count);
    *count = 0;
    TRY(runtime_start());
    TRY(DRIVER(cuDeviceGetCount)(count));
    return cudaSuccess;
}

API cudaDriverGetVersion(int *version)
{
    VALID(version);
    *version = 0;
    if (runtime_start() != cudaErrorInsufficientDriver)
        TRY(DRIVER(cuDriverGetVersion)(version));
    return cudaSuccess;
}

API cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device)
{
    TRY(runtime_start());
    TRY(DRIVER(cuDeviceGetAttribute)(value, (CUdevice_attribute)attribute, device));
    return cudaSuccess;
}

API cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device)
{
    VALID(properties);
    memset(properties, 0, sizeof *properties);
    TRY(cudaDeviceGetAttribute(&properties->major, cudaDevAttrComputeCapabilityMajor, device));
    TRY(cudaDeviceGetAttribute(&properties->minor, cudaDevAttrComputeCapabilityMinor, device));
    TRY(cudaDeviceGetAttribute(&properties->multiProcessorCount, cudaDevAttrMultiProcessorCount, device));
    TRY(cudaDeviceGetAttribute(&properties->maxThreadsPerBlock, cudaDevAttrMaxThreadsPerBlock, device));
    TRY(cudaDeviceGetAttribute(&properties->pciBusID, cudaDevAttrPciBusId, device));
    TRY(DRIVER(cuDeviceGetName)(properties->name, sizeof properties->name, device));
    TRY(DRIVER(cuDeviceGetUuid)(&properties->uuid, device));
    TRY(DRIVER(cuDeviceTotalMem)(&properties->totalGlobalMem, device));
    return cudaSuccess;
}

API cudaMalloc(void **pointer, size_t bytes)
{
    TRY(runtime_enter());
    VALID(pointer);
    *pointer = NULL;
    if (bytes)
        TRY(DRIVER(cuMemAlloc)((CUdeviceptr *)pointer, bytes));
    return cudaSuccess;
}

API cudaFree(void *pointer)
{
    TRY(runtime_enter());
    if (pointer)
        TRY(DRIVER(cuMemFree)((uintptr_t)pointer));
    return cudaSuccess;
}

CUresult cuProfilerStart(void);
CUresult cuProfilerStop(void);

FORWARD(cudaProfilerStart, (void), cuProfilerStart)
FORWARD(cudaProfilerStop, (void), cuProfilerStop)
FORWARD(cudaDeviceSynchronize, (void), cuCtxSynchronize)
FORWARD(cudaDeviceSetLimit, (enum cudaLimit limit, size_t value), cuCtxSetLimit, (CUlimit)limit, value)
FORWARD(cudaDeviceGetLimit, (size_t * value, enum cudaLimit limit), cuCtxGetLimit, value, (CUlimit)limit)

FORWARD(cudaMallocManaged, (void **pointer, size_t bytes, unsigned flags), cuMemAllocManaged,
        (CUdeviceptr *)pointer, bytes, flags)
FORWARD(cudaMallocPitch, (void **pointer, size_t *pitch, size_t width, size_t height), cuMemAllocPitch,
        (CUdeviceptr *)pointer, pitch, width, height, 4)
FORWARD(cudaMallocHost, (void **pointer, size_t bytes), cuMemHostAlloc, pointer, bytes, 0)
FORWARD(cudaHostAlloc, (void **pointer, size_t bytes, unsigned flags), cuMemHostAlloc, pointer, bytes, flags)
FORWARD(cudaFreeHost, (void *pointer), cuMemFreeHost, pointer)
FORWARD(cudaHostRegister, (void *pointer, size_t bytes, unsigned flags), cuMemHostRegister, pointer, bytes,
        flags)
FORWARD(cudaHostUnregister, (void *pointer), cuMemHostUnregister, pointer)
FORWARD(cudaMemGetInfo, (size_t * available, size_t *total), cuMemGetInfo, available, total)

FORWARD(cudaStreamCreate, (cudaStream_t * stream), cuStreamCreate, stream, 0)
FORWARD(cudaStreamCreateWithFlags, (cudaStream_t * stream, unsigned flags), cuStreamCreate, stream, flags)
FORWARD(cudaStreamDestroy, (cudaStream_t stream), cuStreamDestroy, stream)

FORWARD(cudaEventCreate, (cudaEvent_t * event), cuEventCreate, event, 0)
FORWARD(cudaEventCreateWithFlags, (cudaEvent_t * event, unsigned flags), cuEventCreate, event, flags)
FORWARD(cudaEventDestroy, (cudaEvent_t event), cuEventDestroy, event)
FORWARD(cudaEventQuery, (cudaEvent_t event), cuEventQuery, event)
FORWARD(cudaEventSynchronize, (cudaEvent_t event), cuEventSynchronize, event)
FORWARD(cudaEventElapsedTime, (float *ms, cudaEvent_t start, cudaEvent_t end), cuEventElapsedTime, ms, start,
        end)

FORWARD(cudaThreadExchangeStreamCaptureMode, (enum cudaStreamCaptureMode * mode),
        cuThreadExchangeStreamCaptureMode, (CUstreamCaptureMode *)mode)
FORWARD(cudaGraphGetNodes, (cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count), cuGraphGetNodes, graph,
        nodes, count)
FORWARD(cudaGraphInstantiate, (cudaGraphExec_t * executable, cudaGraph_t graph, unsigned long long flags),
        cuGraphInstantiateWithFlags, executable, graph, flags)
FORWARD(cudaGraphDestroy, (cudaGraph_t graph), cuGraphDestroy, graph)
FORWARD(cudaGraphExecDestroy, (cudaGraphExec_t executable), cuGraphExecDestroy, executable)
