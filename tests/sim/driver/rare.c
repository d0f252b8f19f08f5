/* The rarer ways of queuing work. The copies take their time, and move nothing. */
#include "driver.h"

API cuLaunchGridAsync(CUfunction function, int width, int height, CUstream stream)
{
    CUlaunchConfig shape = {(unsigned)width, (unsigned)height, 1, 32, 1, 1, 0, OR_DEFAULT(stream)};
    return kernel_launch(&shape, function, NULL, false);
}

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

API cuLaunchGrid(CUfunction function, int width, int height)
{
    return cuLaunchGridAsync(function, width, height, NULL);
}

API cuLaunch(CUfunction function)
{
    return cuLaunchGrid(function, 1, 1);
}

API cuLaunchCooperativeKernelMultiDevice(CUDA_LAUNCH_PARAMS *list, unsigned count, unsigned flags UNUSED)
{
    for (const CUDA_LAUNCH_PARAMS *each = list; each < list + count; each++) {
        CUlaunchConfig shape = {each->gridDimX,  each->gridDimY,  each->gridDimZ,       each->blockDimX,
                                each->blockDimY, each->blockDimZ, each->sharedMemBytes, each->hStream};
        TRY(kernel_launch(&shape, each->function, each->kernelParams, true));
    }
    return CUDA_SUCCESS;
}

API cuLaunchHostFunc(CUstream stream, CUhostFn function UNUSED, void *ns)
{
    stream = OR_DEFAULT(stream);
    TRY(stream_resolve(&stream));
    return stream_submit(stream, &(struct work){*(uint64_t *)ns, .is_host_function = true});
}

#if CUDA_VERSION >= 12080
static CUresult pass_time(CUstream stream)
{
    TRY(stream_resolve(&stream));
    return stream_submit(stream, &(struct work){SIM_COPY_NS});
}

API cuMemcpy3DBatchAsync(size_t count UNUSED, CUDA_MEMCPY3D_BATCH_OP *copies UNUSED,
#if CUDA_VERSION < 13000
                         size_t *failed UNUSED, /* NOLINT(readability-non-const-parameter) */
#endif
                         unsigned long long flags UNUSED, CUstream stream)
{
    return pass_time(stream);
}

API cuMemBatchDecompressAsync(CUmemDecompressParams *pieces UNUSED, size_t count UNUSED,
                              unsigned flags UNUSED, size_t *failed UNUSED, CUstream stream)
{
    return pass_time(stream);
}
#endif

#if CUDA_VERSION >= 13050
API cuMemcpyWithAttributesAsync(CUdeviceptr target UNUSED, CUdeviceptr source UNUSED, size_t bytes UNUSED,
                                CUmemcpyAttributes *attributes UNUSED, CUstream stream)
{
    return pass_time(stream);
}

API cuMemcpy3DWithAttributesAsync(CUDA_MEMCPY3D_BATCH_OP *copy UNUSED, unsigned long long flags UNUSED,
                                  CUstream stream)
{
    return pass_time(stream);
}

API cuFabricCpyBatchAsync(size_t count UNUSED, CUDA_FABRIC_COPY_BATCH_OP *copies UNUSED,
                          unsigned long long flags UNUSED, CUstream stream)
{
    return pass_time(stream);
}
#endif

static void (*_Atomic interceptor)(const char *place);

API sim_intercept(void (*function)(const char *place))
{
    interceptor = function;
    return CUDA_SUCCESS;
}

void intercept(const char *place)
{
    void (*function)(const char *) = interceptor;
    if (function)
        function(place);
}
