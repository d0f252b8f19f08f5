#include "scenes.h"

#include <cusolverDn.h>

SCENE(cusolver)
{
    cusolverDnHandle_t handle;
    cudaStream_t stream;
    OK(cusolverDnCreate(&handle) || cusolverDnGetStream(handle, &stream) || stream);
    OK(cusolverDnSetStream(handle, cudaStreamPerThread) || cusolverDnDestroy(handle));
}
