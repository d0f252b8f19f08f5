#include "scenes.h"

#include <cudnn.h>

SCENE(cudnn)
{
    cudnnHandle_t handle;
    cudaStream_t stream;
    OK(cudnnCreate(&handle) || cudnnGetStream(handle, &stream) || stream);
    OK(cudnnSetStream(handle, cudaStreamPerThread) || cudnnDestroy(handle));
}
