/* cuda.h, and the newer functions that we use where the headers are too old to declare them. They are looked
 * up at run time, so a build from old headers still uses them on a newer driver. */
#pragma once

#include <cuda.h>

#if CUDA_VERSION < 12030
CUresult cuFuncGetName(const char **name, CUfunction function);
CUresult cuKernelGetName(const char **name, CUkernel kernel);
typedef struct {
    unsigned char from_port, to_port, type, reserved[5];
} CUgraphEdgeData;
CUresult cuGraphGetEdges_v2(CUgraph graph, CUgraphNode *from, CUgraphNode *to, CUgraphEdgeData *data,
                            size_t *count);
CUresult cuGraphAddDependencies_v2(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                   const CUgraphEdgeData *data, size_t count);
CUresult cuGraphNodeGetDependencies_v2(CUgraphNode node, CUgraphNode *ahead, CUgraphEdgeData *data,
                                       size_t *count);
CUresult cuStreamGetCaptureInfo_v3(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                   CUgraph *graph, const CUgraphNode **last, const CUgraphEdgeData **edges,
                                   size_t *count);
#endif

#if CUDA_VERSION < 12040
typedef struct CUgreenCtx_st *CUgreenCtx;
CUresult cuCtxFromGreenCtx(CUcontext *context, CUgreenCtx green);
CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size);
CUresult cuKernelGetParamInfo(CUkernel kernel, size_t index, size_t *offset, size_t *size);
CUresult cuFuncLoad(CUfunction function);
CUresult cuStreamGetGreenCtx(CUstream stream, CUgreenCtx *green);
#endif

#if CUDA_VERSION < 12050
CUresult cuCtxRecordEvent(CUcontext context, CUevent event);
CUresult cuStreamGetCtx_v2(CUstream stream, CUcontext *context, CUgreenCtx *green);
#endif
