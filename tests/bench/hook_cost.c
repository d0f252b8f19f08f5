/* Loops of calls on the simulated machine, where nearly all that the shim adds is its own code. */
#include "serve.h"
#include <cublas_v2.h>
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>

static CUfunction function;
static __typeof__(cuDevicePrimaryCtxGetState) *get_state;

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
    CHECK(cuGetProcAddress("cuDevicePrimaryCtxGetState", (void **)&get_state, 12000, 0, NULL));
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

/* The same, after captures that repeat, the last of which a query breaks. */
static void launch_after_captures(long count)
{
    enum { CAPTURES = 9 };
    CUgraph graph;
    CUgraphExec executable;
    for (int i = 1; i <= CAPTURES; i++) {
        CHECK(cuStreamBeginCapture(own_stream(), CU_STREAM_CAPTURE_MODE_GLOBAL));
        driver_launch(2);
        if (i == CAPTURES) {
            CHECK(!cuStreamQuery(own_stream()) || !cuStreamEndCapture(own_stream(), &graph));
            break;
        }
        CHECK(cuStreamEndCapture(own_stream(), &graph));
        CHECK(i == 1 ? cuGraphInstantiateWithFlags(&executable, graph, 0)
                     : cuGraphExecUpdate(executable, graph, &(CUgraphExecUpdateResultInfo){0}));
    }
    driver_launch(count);
}

static void runtime_launch(long count)
{
    for (cudaStream_t stream = own_stream(); count--;)
        cudaLaunchKernel("empty", (dim3){1, 1, 1}, (dim3){1, 1, 1}, NULL, 0, stream);
}

static void streams_32(long count)
{
    static cudaStream_t streams[32];
    for (int i = 0; i < 32; i++)
        CHECK(streams[i] ? 0 : cudaStreamCreateWithFlags(&streams[i], cudaStreamNonBlocking));
    while (count--)
        cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, streams[count % 32], NULL, NULL);
}

static void getter(long count)
{
    for (int ordinal; count--;)
        cudaGetDevice(&ordinal);
}

/* The calls of one small PyTorch operation: a launch, and ten getters, of which two go by pointer. */
static void operation(long count)
{
    unsigned flags;
    for (int value; count--;) {
        for (int i = 0; i < 7; i++)
            cudaGetDevice(&value);
        get_state(0, &flags, &value);
        get_state(0, &flags, &value);
        cudaLaunchKernel("empty", (dim3){1, 1, 1}, (dim3){1, 1, 1}, NULL, 0, NULL);
        cudaGetLastError();
    }
}

/* A step of a small CuPy program: a launch, a result's download, and a wait. */
static void download(long count)
{
    static void *result;
    static float value;
    CHECK(result ? 0 : cudaMalloc(&result, sizeof value));
    while (count--) {
        driver_launch(1);
        cuMemcpyDtoHAsync(&value, (CUdeviceptr)result, sizeof value, own_stream());
        cuStreamSynchronize(own_stream());
    }
}

/* One of XLA's, which learns of the work's end by a host function on another stream. */
static void notice(long count)
{
    static CUstream other;
    static CUevent event;
    CHECK(other ? 0 : cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking));
    CHECK(event ? 0 : cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    while (count--) {
        driver_launch(1);
        cuEventRecord(event, own_stream());
        cuStreamWaitEvent(other, event, 0);
        cuLaunchHostFunc(other, NULL, &(uint64_t){0}); /* the simulated one only takes that long */
    }
}

static void replay(long count)
{
    static CUgraphExec executable;
    if (!executable) {
        CUgraph graph;
        CHECK(cuStreamBeginCapture(own_stream(), CU_STREAM_CAPTURE_MODE_GLOBAL));
        driver_launch(2);
        CHECK(cuStreamEndCapture(own_stream(), &graph));
        CHECK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    }
    while (count--) {
        cudaGraphLaunch(executable, own_stream());
        cudaDeviceSynchronize();
    }
}

static void node_update(long count)
{
    static CUgraphExec executable;
    static CUgraphNode node;
    CUDA_KERNEL_NODE_PARAMS parameters = {function, 1, 1, 1, 1, 1, 1, 0, (void *[]){&(uint64_t){0}}};
    own_stream(); /* which gives the thread a context */
    if (!executable) {
        CUgraph graph;
        CHECK(cuGraphCreate(&graph, 0));
        CHECK(cuGraphAddKernelNode(&node, graph, NULL, 0, &parameters));
        CHECK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    }
    while (count--)
        CHECK(cuGraphExecKernelNodeSetParams(executable, node, &parameters));
}

static void new_shapes(long count)
{
    static unsigned blocks;
    for (cudaStream_t stream = own_stream(); count--;)
        cuLaunchKernel(function, ++blocks, 1, 1, 1, 1, 1, 0, stream, NULL, NULL);
}

static void clock_reading(long count)
{
    while (count--)
        read_ns(CLOCK_MONOTONIC);
}

static void setter(long count)
{
    static cublasHandle_t handle;
    if (!handle)
        CHECK(cublasCreate(&handle));
    for (cudaStream_t stream = own_stream(); count--;)
        cublasSetStream(handle, stream);
}

/* Valgrind counts what this does. */
static __attribute__((noinline, noclone)) void counted(void (*run)(long count))
{
    run(1);
    __asm__ volatile("");
}

static void run_counted(void (*run)(long count), long count, bool is_cold)
{
    static volatile char evicting[1 << 20];
    while (count--) {
        for (size_t i = 0; is_cold && i < sizeof evicting; i += 64)
            evicting[i]++;
        counted(run);
    }
}

#define COUNTABLE(X) X(driver_launch) X(operation) X(download) X(notice) X(replay) X(node_update)

#define X(name)                            \
    static void counted_##name(long count) \
    {                                      \
        run_counted(name, count, false);   \
    }                                      \
    static void cold_##name(long count)    \
    {                                      \
        run_counted(name, count, true);    \
    }
COUNTABLE(X)
#undef X

#define X(name) {#name, name, 1}, {"counted_" #name, counted_##name, 1}, {"cold_" #name, cold_##name, 1},

int main(int argc, char **argv)
{
    static const struct bench_case cases[] = {COUNTABLE(X){"launch_after_captures", launch_after_captures, 0},
                                              {"counted_launch_after_captures", counted_driver_launch, 0},
                                              {"runtime_launch", runtime_launch, 1},
                                              {"streams_32", streams_32, 1},
                                              {"getter", getter, 1},
                                              {"setter", setter, 1},
                                              {"new_shapes", new_shapes, 1},
                                              {"clock_reading", clock_reading, 1},
                                              {"driver_launch_16", driver_launch, 16},
                                              {"getter_16", getter, 16},
                                              {NULL}};
    return argc == 2 ? serve(argv[1], cases, prepare, settle) : 2;
}
