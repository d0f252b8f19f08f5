/* Graphs of every kind on a real GPU: `graphs CASE`. */
#include "graphs.cuh"
#include <fstream>

enum { LAUNCHES = 900, BRANCH_NS = 100000 };

extern "C" __global__ void count_down(unsigned *left, cudaGraphConditionalHandle handle)
{
    cudaGraphSetConditional(handle, ++*left % 3);
}

/* `before` comes ahead of each launch. */
template <typename Work> static void replay(cudaGraphExec_t executable, Work before)
{
    for (int i = 0; i < LAUNCHES; i++) {
        before(i);
        MUST(cudaGraphLaunch(executable, stream));
        if (i % 3 == 0)
            MUST(cudaStreamSynchronize(stream));
    }
    MUST(cudaGraphExecDestroy(executable));
}

static void replay(cudaGraphExec_t executable)
{
    replay(executable, [](int) {});
}

static cudaGraph_t with_transfers()
{
    return capture([] {
        MUST(cudaMemsetAsync(words + 8192, 3, 4096, stream));
        queue_stir(stream, 1, 3000);
        MUST(cudaMemcpyAsync(words + 100, words + 8192, 400, cudaMemcpyDeviceToDevice, stream));
        MUST(cudaMemsetAsync(words + 300, 5, 40, stream));
        queue_stir(stream, 2, 3000);
    });
}

static void captured()
{
    replay(instantiate(with_transfers()));
}

/* Children within children, and a graph that the program keeps, and edits after it is instantiated. */
static void by_hand()
{
    cudaGraph_t graph, middle, inner = chain(3, 10, 2000);
    cudaGraphNode_t first, empty, child, last;
    MUST(cudaGraphCreate(&graph, 0) || cudaGraphCreate(&middle, 0));
    MUST(cudaGraphAddChildGraphNode(&child, middle, nullptr, 0, inner));
    MUST(cudaGraphAddKernelNode(&first, graph, nullptr, 0, stirring(1)));
    MUST(cudaGraphAddEmptyNode(&empty, graph, &first, 1));
    MUST(cudaGraphAddChildGraphNode(&child, graph, &empty, 1, middle));
    MUST(cudaGraphAddKernelNode(&last, graph, &child, 1, stirring(2)));
    replay(instantiate(graph, false));
    cudaGraphExec_t executable = instantiate(graph, false);
    MUST(cudaGraphKernelNodeSetParams(last, stirring(99)));
    replay(executable);
}

static void node_updates()
{
    cudaGraph_t graph = with_transfers();
    auto nodes = nodes_of(graph);
    cudaGraphExec_t executable = instantiate(graph, false);
    replay(executable, [&](int i) {
        cudaMemsetParams fill = {words + 300 + i % 50, 0, (unsigned)i % 256, 1, 40, 1};
        MUST(cudaGraphExecKernelNodeSetParams(executable, nodes[1], stirring(i, 1 + i % 8)));
        MUST(cudaGraphExecMemcpyNodeSetParams1D(executable, nodes[2], words + i, words + 8192, 400,
                                                cudaMemcpyDeviceToDevice));
        MUST(cudaGraphExecMemsetNodeSetParams(executable, nodes[3], &fill));
        if (i % 100 == 50)
            MUST(cudaGraphExecKernelNodeSetParams(executable, nodes[4], stirring(i)));
        if (i == 300 || i == 400)
            MUST(cudaGraphNodeSetEnabled(executable, nodes[4], i == 400));
    });
}

static void child_updates()
{
    cudaGraph_t graph;
    cudaGraphNode_t child;
    MUST(cudaGraphCreate(&graph, 0) ||
         cudaGraphAddChildGraphNode(&child, graph, nullptr, 0, chain(4, 0, 2000)));
    cudaGraphExec_t executable = instantiate(graph, false);
    replay(executable, [&](int i) {
        cudaGraph_t newer = chain(4, i, 2000);
        MUST(cudaGraphExecChildGraphNodeSetParams(executable, child, newer) || cudaGraphDestroy(newer));
    });
}

static void whole_updates()
{
    cudaGraphExec_t executable = instantiate(chain(6, 0, 2000));
    replay(executable, [&](int i) {
        cudaGraphExecUpdateResultInfo result;
        cudaGraph_t newer = chain(6, i, 2000);
        MUST(cudaGraphExecUpdate(executable, newer, &result) || cudaGraphDestroy(newer));
    });
}

/* Only the driver's order keeps these launches apart. With some of these periods, a twin is last on its
 * stream. */
static void two_streams()
{
    for (int period : {2, 3, 5, 17, 18}) {
        cudaGraphExec_t executable = instantiate(chain(period, period, 20000));
        for (int i = 0; i < 200; i++)
            MUST(cudaGraphLaunch(executable, i / period % 2 ? other : stream));
        MUST(cudaDeviceSynchronize() || cudaGraphExecDestroy(executable));
    }
}

static void threads()
{
    on_threads(3, [](int part) {
        cudaStream_t own = new_stream();
        cudaGraphExec_t executable = instantiate(capture(
            [&] {
                for (int i = 0; i < 4 + part; i++)
                    queue_stir(own, i, 2000, part);
            },
            own));
        for (int i = 0; i < LAUNCHES; i++)
            MUST(cudaGraphLaunch(executable, own) || cudaStreamSynchronize(own));
    });
}

static void fork_and_join(int width, void (*branch)(cudaStream_t, int))
{
    cudaEvent_t event;
    std::vector<cudaStream_t> branches(width);
    MUST(cudaEventCreateWithFlags(&event, cudaEventDisableTiming) || cudaEventRecord(event, stream));
    for (int i = 0; i < width; i++) {
        MUST(cudaStreamWaitEvent(branches[i] = new_stream(), event));
        branch(branches[i], i);
    }
    for (cudaStream_t each : branches)
        MUST(cudaEventRecord(event, each) || cudaStreamWaitEvent(stream, event));
}

static void branches()
{
    cudaGraph_t graph = capture([] {
        queue_stir(stream, 1);
        fork_and_join(3, [](cudaStream_t on, int i) {
            for (int step = 0; step < 2; step++)
                queue_stir(on, step, BRANCH_NS, i);
        });
        queue_stir(stream, 2);
    });
    replay(instantiate(graph, true, cudaGraphInstantiateFlagUseNodePriority));
}

/* Each branch waits for the next, and the last for the host. The graph's first launches queue up behind that.
 */
template <int WIDTH, int BLOCKS = 1, int THREADS = 1> static void waiting()
{
    cudaGraphExec_t executable = instantiate(capture([] {
        fork_and_join(WIDTH, [](cudaStream_t on, int i) {
            relay<<<BLOCKS, THREADS, 0, on>>>(state, i + 1, i, 500 * MS);
        });
    }));
    for (int i = 0; i < 60 && !state->gave_up; i++) {
        std::fill_n(state->flags, WIDTH + 1, 0);
        MUST(cudaGraphLaunch(executable, stream));
        state->flags[WIDTH] = 1;
        MUST(cudaStreamSynchronize(stream));
    }
}

/* All that a twin needs is made, run and destroyed while a kernel waits for the host. */
static void behind_a_waiter()
{
    cudaGraphExec_t executable = instantiate(chain(100, 0)), updated = instantiate(chain(20, 0));
    MUST(cudaGraphUpload(executable, stream) || cudaGraphUpload(updated, stream) || cudaDeviceSynchronize());
    relay<<<1, 1, 0, other>>>(state, 0, 1, 2000 * MS);
    for (int i = 0; i < 40; i++) {
        cudaGraphExecUpdateResultInfo result;
        MUST(cudaGraphExecUpdate(updated, chain(20, i), &result) || cudaGraphLaunch(updated, stream));
        MUST(cudaStreamSynchronize(stream));
    }
    relay<<<1, 1, 0, stream>>>(state, 0, 1, 2000 * MS);
    for (int i = 0; i < 40; i++)
        MUST(cudaGraphLaunch(executable, stream));
    MUST(cudaGraphExecDestroy(updated));
    state->flags[0] = 1;
}

/* Beside a kernel that has 512 threads on every multiprocessor, one with small blocks cannot start. */
static void beside_a_wide_waiter()
{
    cudaGraphExec_t executable = instantiate(chain(5, 0));
    MUST(cudaGraphLaunch(executable, stream) || cudaDeviceSynchronize());
    relay<<<132, 512, 0, other>>>(state, 0, 1, 1000 * MS);
    for (int i = 0; i < 40; i++)
        MUST(cudaGraphLaunch(executable, stream) || cudaStreamSynchronize(stream));
    state->flags[0] = 1;
}

static void memory_nodes()
{
    replay(instantiate(capture([] {
        unsigned *scratch;
        MUST(cudaMallocAsync(&scratch, 8192, stream));
        MUST(cudaMemcpyAsync(scratch, words, 8192, cudaMemcpyDeviceToDevice, stream));
        stir<<<8, 256, 0, stream>>>(scratch, 1, 0);
        MUST(cudaMemcpyAsync(words, scratch, 8192, cudaMemcpyDeviceToDevice, stream));
        MUST(cudaFreeAsync(scratch, stream));
    })));
}

static void host_nodes()
{
    static int calls;
    replay(instantiate(capture([] {
        queue_stir(stream, 1);
        MUST(cudaLaunchHostFunc(
            stream, [](void *) { calls++; }, nullptr));
    })));
    MUST(cudaDeviceSynchronize());
    printf("= %d calls\n", calls);
}

static void event_nodes()
{
    cudaEvent_t event;
    MUST(cudaEventCreate(&event));
    replay(instantiate(capture([&] {
               queue_stir(stream, 1);
               MUST(cudaEventRecordWithFlags(event, stream, cudaEventRecordExternal));
           })),
           [&](int i) { MUST(i && cudaEventSynchronize(event)); });
}

static void conditional_nodes()
{
    cudaGraph_t graph = chain(1, 0);
    cudaGraphNode_t loop;
    cudaGraphNodeParams parameters = {cudaGraphNodeTypeConditional};
    MUST(cudaGraphConditionalHandleCreate(&parameters.conditional.handle, graph, 1,
                                          cudaGraphCondAssignDefault));
    parameters.conditional.type = cudaGraphCondTypeWhile;
    parameters.conditional.size = 1;
    MUST(cudaGraphAddNode(&loop, graph, nodes_of(graph).data(), nullptr, 1, &parameters));
    MUST(cudaStreamBeginCaptureToGraph(stream, parameters.conditional.phGraph_out[0], nullptr, nullptr, 0,
                                       cudaStreamCaptureModeGlobal));
    count_down<<<1, 1, 0, stream>>>(words + 9000, parameters.conditional.handle);
    MUST(cudaStreamEndCapture(stream, nullptr));
    replay(instantiate(graph));
}

static void dependent_launches()
{
    cudaLaunchAttribute attribute = {cudaLaunchAttributeProgrammaticStreamSerialization};
    attribute.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config = {dim3(1), dim3(1), 0, stream, &attribute, 1};
    replay(instantiate(capture([&] {
        for (int i = 0; i < 3; i++)
            MUST(cudaLaunchKernelEx(&config, dependent, words));
    })));
}

static void user_objects()
{
    static std::atomic<bool> released;
    cudaGraph_t graph = chain(3, 0);
    give_object(graph, &released);
    replay(instantiate(graph), [](int) { MUST(released); });
    MUST(cudaDeviceSynchronize());
    printf("= released %d\n", await_release(released));
}

/* It must run alone. */
static void full_gpu()
{
    void *filler, *room;
    MUST(cudaMalloc(&room, 64 << 20));
    for (size_t bytes = 1UL << 37; bytes >= 1 << 20;)
        if (cudaMalloc(&filler, bytes))
            bytes /= 2;
    cudaGetLastError();
    MUST(cudaFree(room));
    replay(instantiate(chain(50, 0)));
}

static double mebibytes(bool on_gpu)
{
    size_t free_bytes, total, pages;
    MUST(cudaMemGetInfo(&free_bytes, &total));
    std::ifstream("/proc/self/statm") >> pages >> pages;
    return (on_gpu ? total - free_bytes : pages * 4096) / 1048576.0;
}

/* It must run alone. */
static void server()
{
    std::vector<cudaGraphExec_t> executables;
    for (int i = 0; i < 500; i++)
        executables.push_back(instantiate(chain(400 + i % 25, i, 1000)));
    for (int i = 0; i < 20 * 60; i++)
        MUST(cudaGraphLaunch(executables[480 + i % 20], stream) || cudaStreamSynchronize(stream));
    printf("# gpu_mib %f\n# host_mib %f\n", mebibytes(true), mebibytes(false));
}

int main(int, char **argv)
{
    const std::map<std::string, void (*)()> cases = {CASE(captured),
                                                     CASE(by_hand),
                                                     CASE(node_updates),
                                                     CASE(child_updates),
                                                     CASE(whole_updates),
                                                     CASE(two_streams),
                                                     CASE(threads),
                                                     CASE(branches),
                                                     {"waiting_3", waiting<3>},
                                                     {"waiting_8", waiting<8>},
                                                     {"waiting_wide", waiting<2, 132, 512>},
                                                     CASE(behind_a_waiter),
                                                     CASE(beside_a_wide_waiter),
                                                     CASE(memory_nodes),
                                                     CASE(host_nodes),
                                                     CASE(event_nodes),
                                                     CASE(conditional_nodes),
                                                     CASE(dependent_launches),
                                                     CASE(user_objects),
                                                     CASE(full_gpu),
                                                     CASE(server)};
    run_case(cases.at(argv[1]));
}
