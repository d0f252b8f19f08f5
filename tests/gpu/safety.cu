/* The ways of using CUDA that a profiler is most likely to break: `safety CASE [NUMBER]`. */
#include "safety.cuh"

#include <atomic>
#include <chrono>
#include <sys/wait.h>
#include <unistd.h>

static void simple(int)
{
    unsigned *sum = new_sum();
    add_often(0, sum, 200);
    add_often(new_stream(), sum, 200);
    SHOW(value_of(sum));
}

static void capture_once(cudaStream_t stream, int mode, unsigned *sum)
{
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    MUST(cudaStreamBeginCapture(stream, (cudaStreamCaptureMode)mode));
    for (int i = 0; i < 20; i++) {
        LAUNCH(in_graph, stream, sum);
        usleep(50);
    }
    MUST(cudaMemsetAsync(sum + 1, 0, sizeof *sum, stream));
    MUST(cudaStreamEndCapture(stream, &graph));
    MUST(cudaGraphInstantiate(&executable, graph, 0));
    MUST(cudaGraphLaunch(executable, stream));
    MUST(cudaGraphLaunch(executable, stream));
    MUST(cudaGraphExecDestroy(executable));
    MUST(cudaGraphDestroy(graph));
}

/* The process's first work comes during a capture. The other threads only launch, which every mode allows. */
static void capture(int mode)
{
    unsigned *sum;
    MUST(cudaMalloc(&sum, 4 * sizeof *sum));
    load_kernels();
    cudaStream_t streams[] = {new_stream(), new_stream(), new_stream(), new_stream()};
    capture_once(streams[0], mode, sum);
    MUST(cudaDeviceSynchronize());
    MUST(cudaMemset(sum, 0, 4 * sizeof *sum));
    MUST(cudaDeviceSynchronize());
    on_threads(4, [&](int i) {
        for (int round = 0; round < 30; round++) {
            if (i == 0) {
                capture_once(streams[0], mode, sum);
            } else {
                add_often(streams[i], sum + 2, 20);
                usleep(1000);
            }
        }
    });
    SHOW(value_of(sum));
    SHOW(value_of(sum + 2));
}

/* A capture that the program breaks must fail in the same way. */
static void broken_capture(int)
{
    unsigned *sum = new_sum();
    cudaStream_t stream;
    cudaGraph_t graph;
    load_kernels();
    MUST(cudaStreamCreate(&stream));
    add_often(stream, sum, 50);
    MUST(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    LAUNCH(in_graph, stream, sum);
    SHOW(launch("add", add, plain(cudaStreamLegacy), sum));
    SHOW(launch("in_graph", in_graph, plain(stream), sum));
    SHOW(cudaStreamEndCapture(stream, &graph));
    SHOW(cudaGetLastError());
    add_often(stream, sum, 50);
    SHOW(value_of(sum));
}

/* Threads end with samples in flight on their own streams, while others block in the driver. */
static void per_thread(int)
{
    unsigned *sum = new_sum();
    for (int round = 0; round < 5; round++) {
        on_threads(8, [&](int i) {
            add_often(i % 2 ? cudaStreamPerThread : 0, sum, 100);
            void *memory;
            MUST(cudaMalloc(&memory, 1 << 20));
            MUST(cudaFree(memory));
            add_often(cudaStreamPerThread, sum, 10);
        });
    }
    SHOW(value_of(sum));
}

static CUgreenCtx new_green()
{
    CUdevResource whole, part;
    CUdevResourceDesc description;
    CUgreenCtx context;
    unsigned parts = 1;
    MUST(cuDeviceGetDevResource(0, &whole, CU_DEV_RESOURCE_TYPE_SM));
    MUST(cuDevSmResourceSplitByCount(&part, &parts, &whole, NULL, 0, 16));
    MUST(cuDevResourceGenerateDesc(&description, &part, 1));
    MUST(cuGreenCtxCreate(&context, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
    return context;
}

static CUcontext new_context()
{
    CUcontext context;
#if CUDA_VERSION >= 13000
    MUST(cuCtxCreate(&context, NULL, 0, 0));
#else
    MUST(cuCtxCreate(&context, 0, 0));
#endif
    return context;
}

/* Without the runtime, which would hold the primary context. */
static void add_by_driver(CUstream stream)
{
    const char *code = ".version 7.0\n.target sm_70\n.address_size 64\n"
                       ".visible .entry plus(.param .u64 sum) { .reg .u64 a; ld.param.u64 a, [sum];"
                       "red.add.u32 [a], 1; ret; }";
    CUmodule module;
    CUfunction function;
    CUdeviceptr sum;
    unsigned value = 0;
    void *arguments[] = {&sum};
    MUST(cuModuleLoadData(&module, code) || cuModuleGetFunction(&function, module, "plus"));
    MUST(cuMemAlloc(&sum, sizeof value) || cuMemsetD32Async(sum, 0, 1, stream));
    for (int i = 0; i < 250; i++)
        MUST(count("plus", cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL)));
    MUST(cuMemcpyDtoHAsync(&value, sum, sizeof value, stream) || cuStreamSynchronize(stream));
    SHOW(value);
    /* Its end is never waited for. */
    MUST(count("plus", cuLaunchKernel(function, 2, 1, 1, 1, 1, 1, 0, stream, arguments, NULL)));
}

/* Destroying the green context ends the primary one, unless that is `held`. Then the stream is left instead,
 * and the watcher has time to ask about it. */
static void green_alone(int held)
{
    CUcontext context;
    MUST(cuInit(0) || (held && cuDevicePrimaryCtxRetain(&context, 0)));
    for (int round = 0; round < 3; round++) {
        CUgreenCtx green = new_green();
        CUstream stream;
        unsigned flags;
        int active;
        MUST(cuGreenCtxStreamCreate(&stream, green, CU_STREAM_NON_BLOCKING, 0));
        MUST(cuCtxFromGreenCtx(&context, green) || cuCtxPushCurrent(context));
        add_by_driver(round == 2 ? NULL : stream);
        MUST(cuCtxPopCurrent(&context) || (!held && cuStreamDestroy(stream)));
        MUST(cuGreenCtxDestroy(green) || cuDevicePrimaryCtxGetState(0, &flags, &active));
        SHOW(active);
        usleep(300000);
    }
}

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#pragma nv_diag_suppress 1215, 1444
static void detach(int)
{
    MUST(cuInit(0));
    for (int round = 0; round < 2; round++) {
        CUcontext context = new_context(), current;
        MUST(cuCtxAttach(&context, 0));
        for (int holds = 2; holds; holds--) {
            add_by_driver(NULL);
            MUST(cuCtxDetach(context) || cuCtxGetCurrent(&current));
            SHOW(current == context);
        }
        usleep(300000);
    }
}

/* The thread has that many KiB. It starts CUDA, and the report is written from it. */
static void small_stack(int kibibytes)
{
    pthread_t thread;
    pthread_attr_t attributes;
    auto run = [](void *) -> void * {
        simple(0);
        show_launches();
        exit(0);
    };
    MUST(pthread_attr_init(&attributes) || pthread_attr_setstacksize(&attributes, kibibytes << 10));
    MUST(pthread_create(&thread, &attributes, run, NULL) || pthread_join(thread, NULL));
}

static void green(int first)
{
    unsigned *sum = first ? new_mapped<unsigned>() : new_sum();
    for (int round = 0; round < 3; round++) {
        CUgreenCtx context = new_green();
        CUcontext converted;
        CUstream stream;
        MUST(cuGreenCtxStreamCreate(&stream, context, CU_STREAM_NON_BLOCKING, 0));
        add_often(stream, sum, 50);
        MUST(cuCtxFromGreenCtx(&converted, context));
        MUST(cuCtxPushCurrent(converted));
        add_often(0, sum, 50);
        add_often(stream, sum, 50);
        MUST(cuCtxSynchronize());
        MUST(cuCtxPopCurrent(&converted));
        MUST(cuStreamSynchronize(stream));
        MUST(cuStreamDestroy(stream));
        MUST(cuGreenCtxDestroy(context));
        add_often(0, sum, 50);
        SHOW(value_of(sum));
    }
}

static void cooperative(int)
{
    unsigned *sums = new_sum();
    int multiprocessors, blocks;
    MUST(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
    MUST(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, together, 128, 0));
    void *arguments[] = {&sums};
    for (int i = 0; i < 50; i++)
        MUST(count("together",
                   cudaLaunchCooperativeKernel(together, blocks * multiprocessors, 128, arguments)));
    SHOW(cudaLaunchCooperativeKernel(together, blocks * multiprocessors + 1, 128, arguments));
    SHOW(cudaGetLastError());
    SHOW(value_of(sums + 1));
}

static void programmatic(int)
{
    unsigned *value = new_sum();
    cudaLaunchAttribute overlap = {cudaLaunchAttributeProgrammaticStreamSerialization};
    overlap.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config = {dim3(1), dim3(1), 0, new_stream(), &overlap, 1};
    for (int i = 0; i < 2000; i++)
        MUST(launch("dependent", dependent, config, value));
    SHOW(value_of(value));
}

/* The first kernel of the process runs until the host has done other work. */
static void persistent(int)
{
    shared *state = new_mapped<shared>();
    unsigned *sum = new_mapped<unsigned>();
    cudaStream_t held = new_stream(), other = new_stream();
    load_kernels();
    LAUNCH(relay, held, state, 0, 1, PATIENCE_NS);
    add_often(held, sum, 100);
    for (int round = 0; round < 10; round++) {
        add_often(other, sum, 100);
        MUST(cudaStreamSynchronize(other));
    }
    SHOW(cudaStreamQuery(held));
    state->flags[0] = 1;
    SHOW(value_of(sum));
    SHOW(state->gave_up);
}

static void running_at_exit(int)
{
    load_kernels();
    LAUNCH(linger, new_stream(), 3000 * MS);
    add_often(new_stream(), new_mapped<unsigned>(), 10);
}

static void host_function(int)
{
    static std::atomic<bool> released, in_time;
    shared *state = new_mapped<shared>();
    unsigned *sum = new_mapped<unsigned>();
    cudaStream_t first = new_stream(), second = new_stream();
    load_kernels();
    auto wait = [](void *) {
        for (int ms = 0; ms < 4000 && !(in_time = released.load()); ms++)
            usleep(1000);
    };
    MUST(cudaLaunchHostFunc(first, wait, NULL));
    MUST(cuStreamWaitValue32(second, (CUdeviceptr)state->flags, 1, CU_STREAM_WAIT_VALUE_EQ));
    std::thread watchdog([&] {
        wait(NULL);
        state->flags[0] = 1;
    });
    add_often(first, sum, 50);
    add_often(second, sum, 50);
    released = true;
    watchdog.join();
    SHOW(value_of(sum));
    SHOW(in_time.load());
}

static void full(int work_first)
{
    unsigned *sum = new_mapped<unsigned>();
    cudaStream_t stream = new_stream();
    load_kernels();
    add_often(stream, sum, work_first);
    void *memory;
    for (size_t size = (size_t)16 << 30; size >= 4096;)
        size /= cudaMalloc(&memory, size) ? 2 : 1;
    SHOW(cudaGetLastError());
    add_often(stream, sum, 3000);
    SHOW(cudaStreamSynchronize(stream));
    SHOW(cudaGetLastError());
    SHOW(*sum);
}

static void call_with_nulls()
{
    SHOW(cuLaunchKernel(NULL, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
    SHOW(cuLaunchCooperativeKernel(NULL, 1, 1, 1, 1, 1, 1, 0, NULL, NULL));
    SHOW(cuGraphLaunch(NULL, NULL));
    SHOW(cuGraphExecDestroy(NULL));
    SHOW(cuMemAlloc(NULL, 1));
    SHOW(cuMemFree(0));
    SHOW(cuMemcpyHtoD(0, NULL, 16));
    SHOW(cuMemsetD8(0, 0, 16));
    SHOW(cuCtxDestroy(NULL));
    SHOW(cuModuleUnload(NULL));
    SHOW(cuModuleGetFunction(NULL, NULL, NULL));
    SHOW(cuEventQuery(NULL));
    SHOW(cuDevicePrimaryCtxRetain(NULL, 0));
    SHOW(cuDevicePrimaryCtxRelease(99));
    SHOW(cuMemcpy2D(NULL));
    SHOW(cuMemcpy3D(NULL));
}

/* Before cuInit, with a context, and on a thread that has none. */
static void nulls(int)
{
    call_with_nulls();
    unsigned *sum = new_sum();
    call_with_nulls();
    on_threads(1, [](int) { call_with_nulls(); });
    SHOW(cudaLaunchKernel((void *)NULL, 1, 1, NULL));
    SHOW(cudaMalloc((void **)NULL, 1));
    SHOW(launch("add", add, {dim3(0), dim3(1)}, sum));
    SHOW(launch("add", add, {dim3(1), dim3(2048)}, sum));
    SHOW(launch("add", add, {dim3(1), dim3(1), 1 << 20}, sum));
    SHOW(cudaSetDevice(99));
    void *arguments[] = {&sum};
    MUST(count("add", cudaLaunchKernel(add, 1, 1, arguments)));
    SHOW(value_of(sum));
    SHOW(cudaGetLastError());
    SHOW(cudaGetLastError());
}

static void sticky(int)
{
    unsigned *sum = new_sum();
    add_often(0, sum, 50);
    SHOW(launch("fault", fault, plain(0), 0));
    SHOW(cudaDeviceSynchronize());
    SHOW(cudaGetLastError());
    SHOW(launch("add", add, plain(0), sum));
    SHOW(cudaMemset(sum, 0, sizeof *sum));
    SHOW(cudaFree(sum));
    SHOW(cudaDeviceReset());
    SHOW(cudaFree(NULL));
}

static void destroyed(int)
{
    for (int round = 0; round < 2; round++) {
        unsigned *sum = new_sum();
        for (int i = 0; i < 20; i++) {
            cudaStream_t stream = new_stream();
            LAUNCH(linger, stream, MS);
            add_often(stream, sum, 5);
            MUST(cudaStreamDestroy(stream));
        }
        SHOW(value_of(sum));
        LAUNCH(linger, 0, 50 * MS);
        add_often(0, sum, 5);
        MUST(cudaDeviceReset());
    }
    for (int round = 0; round < 2; round++) {
        CUcontext context = new_context();
        simple(0);
        LAUNCH(linger, 0, 50 * MS);
        MUST(cuCtxDestroy(context));
    }
    simple(0);
}

static void lifetime(int)
{
    atexit([] { SHOW(cudaDeviceSynchronize()); }); /* it runs after the runtime has shut down */
    simple(0);
    atexit([] { SHOW(cudaDeviceSynchronize()); });
    LAUNCH(linger, 0, 20 * MS);
    int status;
    if (!fork()) {
        SHOW(cuInit(0));
        SHOW(cuCtxSynchronize());
        _exit(0);
    }
    wait(&status);
    SHOW(status);
    simple(0);
}

int main(int argc, char **argv)
{
#define CASE(name)  \
    {               \
#name, name \
    }
    const std::map<std::string, void (*)(int)> cases = {
        CASE(simple),        CASE(capture),     CASE(broken_capture),  CASE(per_thread),
        CASE(green),         CASE(cooperative), CASE(programmatic),    CASE(persistent),
        CASE(host_function), CASE(full),        CASE(nulls),           CASE(sticky),
        CASE(destroyed),     CASE(lifetime),    CASE(running_at_exit), CASE(green_alone),
        CASE(detach),        CASE(small_stack)};
    if (argc < 2 || !cases.count(argv[1]))
        return 2;
    setlinebuf(stdout);
    cases.at(argv[1])(argc > 2 ? atoi(argv[2]) : 0);
    show_launches();
    std::chrono::duration<double> now = std::chrono::steady_clock::now().time_since_epoch();
    printf("main ends at %f\n", now.count());
}
