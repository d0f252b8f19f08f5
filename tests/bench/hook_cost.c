/* Loops of calls on the simulated machine, where nearly all that the shim adds is its own code. */
#include "serve.h"
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdint.h>

static CUfunction function;

static cudaStream_t own_stream(void)
{
    static __thread cudaStream_t stream;
    if (!stream)
        CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

static void prepare(void)
{
    CUmodule module;
    CHECK(cudaFree(NULL));
    CHECK(cuModuleLoadData(&module, ""));
    CHECK(cuModuleGetFunction(&function, module, "empty"));
}

static void settle(void)
{
    CHECK(cudaDeviceSynchronize());
}

static void driver_launch(long count)
{
    for (cudaStream_t stream = own_stream(); count--;)
        cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL);
}

static void runtime_launch(long count)
{
    for (cudaStream_t stream = own_stream(); count--;)
        cudaLaunchKernel("empty", (dim3){1, 1, 1}, (dim3){1, 1, 1}, NULL, 0, stream);
}

static void getter(long count)
{
    for (int ordinal; count--;)
        cudaGetDevice(&ordinal);
}

int main(int argc, char **argv)
{
    static const struct bench_case cases[] = {{"driver_launch", driver_launch, 1},
                                              {"runtime_launch", runtime_launch, 1},
                                              {"getter", getter, 1},
                                              {"driver_launch_16", driver_launch, 16},
                                              {"getter_16", getter, 16},
                                              {NULL}};
    return argc == 2 ? serve(argv[1], cases, prepare, settle) : 2;
}
