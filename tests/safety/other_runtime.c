/* A private copy of the runtime, or another major of it, which IDENTITY tells apart. */
#include "common/macros.h"
#include <cuda.h>
#include <stddef.h>

EXPORT int cudaRuntimeGetVersion(int *version)
{
    *version = IDENTITY;
    return 0;
}

/* A name that the wrapped majors give other parameters. It launches one kernel. */
EXPORT double cudaMalloc(double value)
{
    CUcontext context;
    CUmodule module;
    CUfunction kernel;
    int failed = cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
                 cuModuleLoadData(&module, "") || cuModuleGetFunction(&kernel, module, "foreign") ||
                 cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL);
    return failed ? -1 : 2 * value;
}
