/* The driver functions that we call ourselves. They go straight to the driver, past every wrapper. */
#pragma once

#include "common/cuda_compat.h"
#include <stdbool.h>

/* Newer headers rename this to a version that older drivers lack. Both take the same arguments. */
typedef __typeof__(cuEventElapsedTime) driver_elapsed_time;
#undef cuEventElapsedTime
driver_elapsed_time cuEventElapsedTime;

#define DRIVER_FUNCTIONS(X)                        \
    X(cuArray3DGetDescriptor)                      \
    X(cuCtxFromGreenCtx)                           \
    X(cuCtxGetCurrent)                             \
    X(cuCtxGetDevice)                              \
    X(cuCtxGetFlags)                               \
    X(cuCtxGetId)                                  \
    X(cuCtxPopCurrent)                             \
    X(cuCtxPushCurrent)                            \
    X(cuCtxRecordEvent)                            \
    X(cuCtxSetLimit)                               \
    X(cuCtxSynchronize)                            \
    X(cuDeviceGetAttribute)                        \
    X(cuDeviceGetCount)                            \
    X(cuDeviceGetName)                             \
    X(cuDeviceGetUuid)                             \
    X(cuDevicePrimaryCtxGetState)                  \
    X(cuDevicePrimaryCtxRelease)                   \
    X(cuDevicePrimaryCtxRetain)                    \
    X(cuDeviceTotalMem)                            \
    X(cuDriverGetVersion)                          \
    X(cuEventCreate)                               \
    X(cuEventDestroy)                              \
    X(cuEventElapsedTime)                          \
    X(cuEventQuery)                                \
    X(cuEventRecord)                               \
    X(cuFuncGetAttribute)                          \
    X(cuFuncGetName)                               \
    X(cuFuncGetParamInfo)                          \
    X(cuFuncLoad)                                  \
    X(cuGraphAddEmptyNode)                         \
    X(cuGraphAddEventRecordNode)                   \
    X(cuGraphAddMemsetNode)                        \
    X(cuGraphChildGraphNodeGetGraph)               \
    X(cuGraphClone)                                \
    X(cuGraphCreate)                               \
    X(cuGraphDestroy)                              \
    X(cuGraphDestroyNode)                          \
    X(cuGraphExecDestroy)                          \
    X(cuGraphNodeGetDependencies_v2)               \
    X(cuGraphGetEdges_v2)                          \
    X(cuGraphGetNodes)                             \
    X(cuGraphInstantiateWithFlags)                 \
    X(cuGraphKernelNodeGetAttribute)               \
    X(cuGraphKernelNodeGetParams)                  \
    X(cuGraphKernelNodeSetParams)                  \
    X(cuGraphLaunch)                               \
    X(cuGraphMemcpyNodeGetParams)                  \
    X(cuGraphMemcpyNodeSetParams)                  \
    X(cuGraphMemsetNodeGetParams)                  \
    X(cuGraphMemsetNodeSetParams)                  \
    X(cuGraphNodeFindInClone)                      \
    X(cuGraphNodeGetType)                          \
    X(cuKernelGetFunction)                         \
    X(cuKernelGetName)                             \
    X(cuKernelGetParamInfo)                        \
    X(cuMemAlloc)                                  \
    X(cuMemGetInfo)                                \
    X(cuMemHostAlloc)                              \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessor) \
    X(cuOccupancyMaxPotentialBlockSize)            \
    X(cuPointerGetAttributes)                      \
    X(cuStreamBatchMemOp)                          \
    X(cuStreamCreate)                              \
    X(cuStreamGetAttribute)                        \
    X(cuStreamGetCaptureInfo_v3)                   \
    X(cuStreamGetCtx)                              \
    X(cuStreamGetCtx_v2)                           \
    X(cuStreamGetFlags)                            \
    X(cuStreamGetGreenCtx)                         \
    X(cuStreamGetId)                               \
    X(cuStreamIsCapturing)                         \
    X(cuStreamQuery)                               \
    X(cuStreamWaitEvent)                           \
    X(cuThreadExchangeStreamCaptureMode)

extern struct driver {
#define X(name) __typeof__(name) *(name);
    DRIVER_FUNCTIONS(X)
#undef X
} driver;

/* Fills `driver`, once a cuInit has succeeded. A function that this driver lacks returns NOT_SUPPORTED. */
void driver_load(void);

/* Whether `driver` may be used: it is loaded, and this is not the child of a fork, where CUDA does not work.
 */
extern bool driver_ready;

/* Whether the program may have changed or launched a graph through a function that is newer than our
 * headers. It is set before that function runs, and stays set. */
extern bool driver_has_unseen_graph_calls;

/* Makes `context` current, and puts this thread in relaxed capture mode so that what we ask of the driver
 * cannot break a graph capture on any thread. Pass the result to driver_leave(). */
struct driver_visit {
    CUstreamCaptureMode mode;
    bool pushed;
};
struct driver_visit driver_enter(CUcontext context);
void driver_leave(struct driver_visit visit);
