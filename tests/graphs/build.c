/* Builds, changes and launches graphs as its arguments say, step by step:
 * `build new kernel add 5000 instantiate launch 100`. Nodes, graphs and executable graphs are numbered from 0
 * in the order of their making, and steps apply to the latest graph and executable graph. */
#include "common/cuda_compat.h"
#include "common/macros.h"
#include "sim.h"
#include <cublas_v2.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#endif

enum { MOST = 1 << 16, STREAMS = 16, BYTES = 1 << 20 };

static char **words;
static CUcontext context;
static CUmodule module, older_module;
static CUstream streams[STREAMS], stream;
static CUdeviceptr memory;
static CUgraph graphs[MOST], graph;
static CUgraphExec executables[MOST], executable;
static CUgraphNode nodes[MOST], last[STREAMS];
static size_t graph_count, executable_count, node_count, last_count;
static unsigned grid = 1, block = 32, released;
static cublasHandle_t blas;
static CUevent stopwatch[2];

#define MUST(call) must((int)(call), __LINE__)

static void must(int status, int line)
{
    if (status) {
        fprintf(stderr, "error %d at line %d\n", status, line);
        exit(1);
    }
}

static uint64_t number(void)
{
    return strtoull(*words++, NULL, 0);
}

/* NAME NS. What it points to lasts until the next call. */
static CUDA_KERNEL_NODE_PARAMS *kernel_parameters(void)
{
    static uint64_t ns;
    static unsigned *word = &released;
    static void *arguments[] = {&ns, (void *)&word};
    static CUDA_KERNEL_NODE_PARAMS parameters;
    parameters = (CUDA_KERNEL_NODE_PARAMS){NULL, grid, 1, 1, block, 1, 1, 0, arguments};
    MUST(cuModuleGetFunction(&parameters.func, module, *words++));
    ns = number();
    return &parameters;
}

static CUDA_MEMCPY3D copy_parameters(void) /* BYTES */
{
    return (CUDA_MEMCPY3D){.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                           .srcDevice = memory,
                           .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                           .dstDevice = memory + BYTES,
                           .WidthInBytes = number(),
                           .Height = 1,
                           .Depth = 1};
}

static void begin(CUgraph begun)
{
    graph = graphs[graph_count++] = begun;
    last_count = 0;
}

/* The first arguments of a function that adds a node. */
#define NEXT &nodes[node_count], graph, last, last_count

static void added(int status)
{
    MUST(status);
    last[0] = nodes[node_count++];
    last_count = 1;
}

static void say(void *text)
{
    puts(text);
}

static void run(void);

/* Steps enter a table by themselves. */
static struct step {
    const char *name;
    void (*run)(void);
} steps[128];
static size_t step_count;

#define STEP(name)                                               \
    static void step_##name(void);                               \
    __attribute__((constructor)) static void enter_##name(void)  \
    {                                                            \
        steps[step_count++] = (struct step){#name, step_##name}; \
    }                                                            \
    static void step_##name(void)

/* Building by hand. Each node follows the one before it. */

STEP(new)
{
    MUST(cuGraphCreate(&graph, 0));
    begin(graph);
}

STEP(after) /* COUNT NODE... */
{
    last_count = number();
    for (size_t i = 0; i < last_count; i++)
        last[i] = nodes[number()];
}

STEP(grid) /* BLOCKS */
{
    grid = (unsigned)number();
}

STEP(block) /* THREADS */
{
    block = (unsigned)number();
}

STEP(kernel) /* NAME NS */
{
    added(cuGraphAddKernelNode(NEXT, kernel_parameters()));
}

STEP(copy) /* BYTES */
{
    CUDA_MEMCPY3D copy = copy_parameters();
    added(cuGraphAddMemcpyNode(NEXT, &copy, context));
}

STEP(memset) /* BYTES */
{
    added(cuGraphAddMemsetNode(NEXT, &(CUDA_MEMSET_NODE_PARAMS){memory, 0, 7, 1, number(), 1}, context));
}

STEP(child) /* GRAPH */
{
    added(cuGraphAddChildGraphNode(NEXT, graphs[number()]));
}

STEP(other) /* empty|host|event|free */
{
    const char *kind = *words++;
    added(*kind == 'h'     ? cuGraphAddHostNode(NEXT, &(CUDA_HOST_NODE_PARAMS){say, "host"})
          : *kind == 'f'   ? cuGraphAddMemFreeNode(NEXT, 0)
          : kind[1] == 'v' ? cuGraphAddEventRecordNode(NEXT, stopwatch[0])
                           : cuGraphAddEmptyNode(NEXT));
}

#if CUDA_VERSION >= 12030
STEP(conditional) /* its body becomes the latest graph */
{
    CUgraphNodeParams parameters = {CU_GRAPH_NODE_TYPE_CONDITIONAL, .conditional.size = 1};
    added(cuGraphAddNode_v2(&nodes[node_count], graph, last, NULL, last_count, &parameters));
    begin(*parameters.conditional.phGraph_out);
}

STEP(set_any) /* NODE NAME NS */
{
    CUgraphNode node = nodes[number()];
    CUgraphNodeParams parameters = {CU_GRAPH_NODE_TYPE_KERNEL};
    memcpy(&parameters.kernel, kernel_parameters(), sizeof parameters.kernel);
    MUST(cuGraphExecNodeSetParams(executable, node, &parameters));
}
#endif

STEP(programmatic) /* FROM TO PORT */
{
    CUgraphNode from = nodes[number()], to = nodes[number()];
    MUST(cuGraphAddDependencies_v2(graph, &from, &to, &(CUgraphEdgeData){(unsigned char)number(), 0, 1}, 1));
}

STEP(attribute) /* NODE ATTRIBUTE VALUE */
{
    CUgraphNode node = nodes[number()];
    int attribute = (int)number();
    MUST(cuGraphKernelNodeSetAttribute(node, attribute, &(CUkernelNodeAttrValue){.priority = (int)number()}));
}

STEP(object) /* prints "released" at its end */
{
    CUuserObject object;
    MUST(cuUserObjectCreate(&object, "released", say, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
    MUST(cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE));
}

STEP(edit) /* NODE NAME NS */
{
    CUgraphNode node = nodes[number()];
    MUST(cuGraphKernelNodeSetParams(node, kernel_parameters()));
}

STEP(clone)
{
    MUST(cuGraphClone(&graph, graph));
    begin(graph);
}

STEP(graph) /* GRAPH */
{
    graph = graphs[number()];
}

STEP(destroy)
{
    MUST(cuGraphDestroy(graph));
}

/* Streams and capture. */

STEP(stream) /* NUMBER */
{
    uint64_t at = number();
    if (!streams[at])
        MUST(cuStreamCreate(&streams[at], CU_STREAM_NON_BLOCKING));
    stream = streams[at];
}

STEP(capture)
{
    MUST(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
}

STEP(end)
{
    MUST(cuStreamEndCapture(stream, &graph));
    begin(graph);
}

STEP(join) /* STREAM: it waits for what the current one has queued, and becomes the current one */
{
    CUevent event;
    MUST(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING) || cuEventRecord(event, stream));
    step_stream();
    MUST(cuStreamWaitEvent(stream, event, 0));
}

STEP(run) /* NAME NS */
{
    const CUDA_KERNEL_NODE_PARAMS *kernel = kernel_parameters();
    MUST(cuLaunchKernel(kernel->func, grid, 1, 1, block, 1, 1, 0, stream, kernel->kernelParams, NULL));
}

STEP(run_cluster) /* SIZE NAME NS */
{
    CUlaunchAttribute cluster = {CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                 .value.clusterDim = {(unsigned)number(), 1, 1}};
    const CUDA_KERNEL_NODE_PARAMS *kernel = kernel_parameters();
    MUST(cuLaunchKernelEx(&(CUlaunchConfig){grid, 1, 1, block, 1, 1, 0, stream, &cluster, 1}, kernel->func,
                          kernel->kernelParams, NULL));
}

STEP(spoil) /* ends a capture that a query has broken, after a launch of `b`; prints "refused" if that is */
{
    CUfunction function;
    MUST(cuModuleGetFunction(&function, module, "b") || !cuStreamQuery(stream));
    if (cuLaunchKernel(function, grid, 1, 1, block, 1, 1, 0, stream, NULL, NULL))
        puts("refused");
    MUST(!cuStreamEndCapture(stream, &(CUgraph){NULL}));
}

STEP(transfer) /* BYTES: a copy and a memset */
{
    size_t bytes = number();
    MUST(cuMemcpyDtoDAsync(memory + BYTES, memory, bytes, stream));
    MUST(cuMemsetD8Async(memory, 0, bytes, stream));
}

STEP(gemm) /* SIDE */
{
    int side = (int)number();
    float one = 1;
    MUST(cublasSetStream(blas, stream));
    MUST(cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, side, side, side, &one, NULL, side, NULL, side, &one,
                     NULL, side));
}

#ifdef NVTX_VERSION
STEP(push) /* NAME */
{
    nvtxRangePushA(*words++);
}

STEP(pop)
{
    nvtxRangePop();
}
#endif

/* Executable graphs. */

STEP(instantiate_with) /* FLAGS */
{
    MUST(cuGraphInstantiateWithFlags(&executable, graph, number()));
    executables[executable_count++] = executable;
}

STEP(instantiate)
{
    MUST(cuGraphInstantiateWithFlags(&executable, graph, 0));
    executables[executable_count++] = executable;
}

STEP(use) /* EXECUTABLE */
{
    executable = executables[number()];
}

STEP(launch) /* COUNT */
{
    for (uint64_t count = number(); count--;)
        MUST(cuGraphLaunch(executable, stream));
}

static void *launch_many(void *count)
{
    CUstream own;
    MUST(cuCtxSetCurrent(context) || cuStreamCreate(&own, CU_STREAM_NON_BLOCKING));
    CUgraphExec mine = executables[__atomic_sub_fetch(&executable_count, 1, __ATOMIC_RELAXED)];
    for (uint64_t left = *(uint64_t *)count; left--;)
        MUST(cuGraphLaunch(mine, own) || cuStreamSynchronize(own));
    MUST(cuGraphExecDestroy(mine));
    return NULL;
}

STEP(threads) /* COUNT: each executable graph gets a thread, which launches it that often and destroys it */
{
    pthread_t threads[STREAMS];
    uint64_t count = number(), many = executable_count;
    for (uint64_t i = 0; i < many; i++)
        MUST(pthread_create(&threads[i], NULL, launch_many, &count));
    for (uint64_t i = 0; i < many; i++)
        MUST(pthread_join(threads[i], NULL));
}

STEP(update) /* prints "refused" if it is */
{
    if (cuGraphExecUpdate(executable, graph, &(CUgraphExecUpdateResultInfo){0}))
        puts("refused");
}

STEP(set) /* NODE NAME NS */
{
    CUgraphNode node = nodes[number()];
    MUST(cuGraphExecKernelNodeSetParams(executable, node, kernel_parameters()));
}

STEP(set_copy) /* NODE BYTES */
{
    CUgraphNode node = nodes[number()];
    CUDA_MEMCPY3D copy = copy_parameters();
    MUST(cuGraphExecMemcpyNodeSetParams(executable, node, &copy, context));
}

STEP(set_memset) /* NODE BYTES */
{
    CUgraphNode node = nodes[number()];
    MUST(cuGraphExecMemsetNodeSetParams(executable, node,
                                        &(CUDA_MEMSET_NODE_PARAMS){memory, 0, 7, 1, number(), 1}, context));
}

STEP(set_child) /* NODE: to the latest graph */
{
    MUST(cuGraphExecChildGraphNodeSetParams(executable, nodes[number()], graph));
}

STEP(enable) /* NODE 0|1 */
{
    CUgraphNode node = nodes[number()];
    MUST(cuGraphNodeSetEnabled(executable, node, (unsigned)number()));
}

STEP(disable_newly) /* NODE: by a function that is newer than the headers */
{
    CUresult (*set)(CUgraphExec, CUgraphNode, unsigned);
    MUST(cuGetProcAddress("cuGraphNodeSetEnabled", (void **)&set, SIM_NEWER_DRIVER, 0, NULL));
    MUST(set(executable, nodes[number()], 0));
}

STEP(drop)
{
    MUST(cuGraphExecDestroy(executable));
}

/* The rest. */

STEP(sync)
{
    MUST(cuCtxSynchronize());
}

STEP(sleep_in_waits) /* of the current stream */
{
    MUST(cuStreamSetAttribute(stream, CU_STREAM_ATTRIBUTE_SYNCHRONIZATION_POLICY,
                              &(CUstreamAttrValue){.syncPolicy = CU_SYNC_POLICY_BLOCKING_SYNC}));
}

STEP(wait_for_event) /* FLAGS */
{
    CUevent event;
    MUST(cuEventCreate(&event, (unsigned)number()) || cuEventRecord(event, stream) ||
         cuEventSynchronize(event));
}

STEP(processor_time) /* prints this thread's, in milliseconds */
{
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    printf("%ld\n", used.tv_sec * 1000 + used.tv_nsec / 1000000);
}

STEP(wait)
{
    MUST(cuStreamSynchronize(stream));
}

STEP(release) /* 0|1: the word that kernels of SIM_HOLD wait for */
{
    __atomic_store_n(&released, (unsigned)number(), __ATOMIC_RELEASE);
}

STEP(query) /* prints whether the stream has work */
{
    puts(cuStreamQuery(stream) ? "busy" : "idle");
}

STEP(tic)
{
    MUST(cuEventRecord(stopwatch[0], stream));
}

STEP(toc) /* prints the microseconds since `tic` */
{
    float ms;
    MUST(cuEventRecord(stopwatch[1], stream) || cuEventSynchronize(stopwatch[1]));
    MUST(cuEventElapsedTime(&ms, stopwatch[0], stopwatch[1]));
    printf("%.0f\n", ms * 1000);
}

STEP(free_memory) /* prints the bytes */
{
    size_t free_bytes, total;
    MUST(cuMemGetInfo(&free_bytes, &total));
    printf("%zu\n", free_bytes);
}

STEP(heap) /* prints the bytes in use */
{
    printf("%zu\n", mallinfo2().uordblks + mallinfo2().hblkhd);
}

static void say_if_memory(const char *place)
{
    if (!strcmp(place, "memory"))
        puts("asked");
}

STEP(watch_memory) /* from now on prints "asked" whenever the driver is asked for its free memory */
{
    CUresult sim_intercept(void (*function)(const char *place));
    sim_intercept(say_if_memory);
}

STEP(load) /* later kernels are of a new module */
{
    older_module = module;
    MUST(cuModuleLoadData(&module, ""));
}

STEP(unload) /* the module before that */
{
    MUST(cuModuleUnload(older_module));
}

STEP(say) /* TEXT */
{
    say(*words++);
}

STEP(pause) /* MICROSECONDS */
{
    usleep((unsigned)number());
}

STEP(die)
{
    raise(SIGKILL);
}

static void start(void)
{
    MUST(cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) || cuModuleLoadData(&module, ""));
    MUST(cuMemAlloc(&memory, (size_t)2 * BYTES) || cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    MUST(cuEventCreate(&stopwatch[0], 0) || cuEventCreate(&stopwatch[1], 0));
    streams[0] = stream;
}

STEP(reset)
{
    MUST(cuDevicePrimaryCtxReset(0));
    start();
}

STEP(repeat) /* COUNT STEP... done */
{
    uint64_t count = number();
    for (char **first = words; count--; run())
        words = first;
}

/* Up to the end, or past the next "done". */
static void run(void)
{
    for (const char *name; *words && strcmp(name = *words++, "done") != 0;) {
        const struct step *step = steps;
        while (step->name && strcmp(step->name, name) != 0)
            step++;
        if (!step->name)
            exit(2);
        step->run();
    }
}

int main(int argc UNUSED, char **argv)
{
    MUST(cuInit(0));
    start();
    MUST(cublasCreate(&blas));
    words = argv + 1;
    run();
    return 0;
}
