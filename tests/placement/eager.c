/* A library that starts CUDA in its constructor, so while dlopen holds the loader's lock. */
#include <cuda.h>

__attribute__((constructor)) static void start(void)
{
    CUcontext context;
    CUdeviceptr memory;
    if (!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxSetCurrent(context))
        cuMemAlloc(&memory, 1);
}
