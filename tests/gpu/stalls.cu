/* Programs whose kernels wait for each other or for the host, which anything added to their streams could
 * stall: `stalls CASE NUMBER...`. Each is at the edge of what the driver allows. */
#include "safety.cuh"

#include <algorithm>
#include <atomic>
#include <unistd.h>
#include <utility>

constexpr int DIFFERENT = 300;
static int numbers[3];
static shared *state;
static unsigned *sum;

template <int> __global__ void different() {}

/* Raises the first flag. Its values are all live at once, so that it needs many registers. */
extern "C" __global__ void wide(shared *state)
{
    unsigned values[40], mixed = 0;
#pragma unroll
    for (int i = 0; i < 40; i++)
        values[i] = state->flags[8 + i];
#pragma unroll
    for (int i = 0; i < 40; i++)
        mixed = mixed * state->flags[7] + values[39 - i];
    state->flags[0] = mixed + 1;
    __threadfence_system();
}

template <int... each> static std::vector<void (*)()> list_kernels(std::integer_sequence<int, each...>)
{
    return {different<each>...};
}

static std::vector<cudaStream_t> new_streams(int count)
{
    std::vector<cudaStream_t> streams;
    while (count--)
        streams.push_back(new_stream());
    return streams;
}

/* Each launch has a new shape, so that it is one of those that are always timed. */
static void wait_on(cudaStream_t stream, int awaited, int raised, dim3 grid = 1, unsigned threads = 0)
{
    static std::atomic<unsigned> shapes;
    MUST(launch("relay", relay, {grid, threads ? threads : 1 + shapes++ % 64, 0, stream}, state, awaited,
                raised, PATIENCE_NS));
}

static void settle()
{
    MUST(cudaDeviceSynchronize());
    SHOW(state->gave_up);
    memset((void *)state, 0, sizeof *state);
}

static cudaGraphExec_t graph_of(void (*queue)(cudaStream_t))
{
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaStream_t stream = new_stream();
    MUST(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    queue(stream);
    MUST(cudaStreamEndCapture(stream, &graph));
    MUST(cudaGraphInstantiate(&executable, graph, 0));
    MUST(cudaGraphUpload(executable, stream));
    MUST(cudaStreamSynchronize(stream));
    return executable;
}

/* KIND: the host queues 960 launches behind a kernel that waits for it. They are the same, different, or
 * long.
 */
static void backlog()
{
    auto kernels = list_kernels(std::make_integer_sequence<int, DIFFERENT>());
    cudaFuncAttributes attributes;
    cudaStream_t stream = new_stream();
    for (auto kernel : kernels)
        MUST(cudaFuncGetAttributes(&attributes, kernel));
    LAUNCH(linger, stream, 5 * MS);
    MUST(cudaStreamSynchronize(stream));
    wait_on(stream, 0, 1);
    for (int i = 0; i < 960; i++)
        if (numbers[0] == 2)
            LAUNCH(linger, stream, i < 100 ? 5 * MS : 0);
        else
            kernels[numbers[0] * i % DIFFERENT]<<<1, 1, 0, stream>>>();
    state->flags[0] = 1;
    settle();
}

/* One thread is blocked on a full queue, behind a kernel that waits for another thread, which waits for the
 * GPU.
 */
static void overfull()
{
    cudaStream_t full = new_stream(), other = new_stream();
    add_often(other, sum, 100);
    wait_on(full, 0, 1);
    on_threads(2, [=](int i) {
        if (i)
            return add_often(full, sum, 1500);
        for (int round = 0; round < 50; round++) {
            usleep(10000);
            MUST(cudaStreamSynchronize(other));
        }
        state->flags[0] = 1;
    });
    settle();
}

/* STREAMS LEGACY: each kernel waits for the one that is launched after it, so all must run at once. Two
 * ordinary launches come first, and the default stream may take part. */
static void each_other()
{
    auto streams = new_streams(numbers[0]);
    add_often(streams[0], sum, 2);
    streams.insert(streams.begin(), numbers[1], cudaStreamLegacy);
    for (int round = 0; round < 3; round++) {
        state->flags[streams.size()] = 1;
        for (size_t i = 0; i < streams.size(); i++)
            wait_on(streams[i], (int)i + 1, (int)i);
        settle();
    }
}

/* THREADS: the same on per-thread streams, and each thread waits for its own kernel. */
static void each_thread()
{
    static std::atomic<int> turn;
    state->flags[numbers[0]] = 1;
    on_threads(numbers[0], [](int i) {
        MUST(cudaStreamSynchronize(cudaStreamPerThread));
        for (turn++; turn != numbers[0] + i;)
            usleep(100);
        wait_on(cudaStreamPerThread, i + 1, i);
        turn++;
        MUST(cudaStreamSynchronize(cudaStreamPerThread));
    });
    settle();
}

/* Two kernels with a block on each multiprocessor, on each pair out of a pool of streams. */
static void large_pair()
{
    int multiprocessors;
    auto pool = new_streams(16);
    MUST(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
    for (size_t i = 1; i < pool.size(); i++) {
        state->flags[2] = 1;
        wait_on(pool[0], 1, 0, multiprocessors, 512);
        usleep(1000);
        wait_on(pool[i], 2, 1, multiprocessors, 512);
        settle();
    }
}

/* LONE DEEP KIND: that many streams hold only a waiting kernel, and that many more have something behind
 * theirs: a kernel, a copy, a dependent launch, a graph, or a copy and a kernel. With MIXED, the last
 * seven have a kernel and the others a dependent launch. A last kernel frees them. */
static void crowd()
{
    enum { KERNEL, COPY, DEPENDENT, GRAPH, COPY_AND_KERNEL, MIXED, BYTES = 1 << 20 };
    void *pinned, *device;
    MUST(cudaMallocHost(&pinned, BYTES));
    MUST(cudaMalloc(&device, BYTES));
    cudaGraphExec_t graphs[64];
    for (int i = 0; i < numbers[1] && numbers[2] == GRAPH; i++)
        graphs[i] = graph_of([](cudaStream_t stream) { LAUNCH(in_graph, stream, sum); });
    cudaLaunchAttribute overlap = {cudaLaunchAttributeProgrammaticStreamSerialization};
    overlap.val.programmaticStreamSerializationAllowed = 1;
    auto streams = new_streams(numbers[0] + numbers[1]);
    cudaStream_t last = new_stream();
    for (int i = 0; i < numbers[0] + numbers[1]; i++) {
        wait_on(streams[i], 0, 2);
        int kind = i < numbers[0] ? -1 : numbers[2];
        if (kind == MIXED) {
            kind = i < numbers[0] + numbers[1] - 7 ? DEPENDENT : KERNEL;
            usleep(20000); /* a dependent launch holds a connection until the kernel ahead has started */
        }
        if (kind == COPY || kind == COPY_AND_KERNEL)
            MUST(cudaMemcpyAsync(device, pinned, BYTES >> i % 3, cudaMemcpyHostToDevice, streams[i]));
        if (kind == KERNEL || kind == COPY_AND_KERNEL)
            MUST(launch("add", add, {dim3(1 + i), dim3(1), 0, streams[i]}, sum));
        if (kind == DEPENDENT)
            MUST(launch("dependent", dependent, {dim3(1 + i), dim3(1), 0, streams[i], &overlap, 1}, sum));
        if (kind == GRAPH)
            MUST(cudaGraphLaunch(graphs[i - numbers[0]], streams[i]));
    }
    state->flags[1] = 1;
    wait_on(last, 1, 0);
    settle();
}

/* WARM_UPS LATE: a kernel that has ended that often now waits for the host, which first waits for more busy
 * streams than there are connections. Those may be made after its launch. */
static void persistent()
{
    auto busy = new_streams(numbers[1] ? 0 : 16);
    cudaStream_t stream = new_stream();
    for (int i = 0; i <= numbers[0]; i++) {
        state->flags[0] = i < numbers[0];
        wait_on(stream, 0, 1, 1, 1);
        MUST(i < numbers[0] ? cudaDeviceSynchronize() : 0);
    }
    busy = numbers[1] ? new_streams(16) : busy;
    for (int i = 0; i < 256; i++)
        LAUNCH(linger, busy[i / 4 % 16], MS / 5);
    for (cudaStream_t each : busy)
        MUST(cudaStreamSynchronize(each));
    state->flags[0] = 1;
    settle();
}

/* KIND: a kernel fills the GPU until a copy, a memset or a graph of a copy sets its flag. */
static void full_gpu()
{
    static shared *on_device, *ones;
    int multiprocessors, blocks;
    ones = new_mapped<shared>();
    ones->flags[0] = 1;
    MUST(cudaMalloc(&on_device, sizeof *on_device));
    MUST(cudaMemset(on_device, 0, sizeof *on_device));
    MUST(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
    MUST(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, fill, 1024, 0));
    auto copy = [](cudaStream_t stream) {
        MUST(cudaMemcpyAsync(on_device, ones, 4, cudaMemcpyDefault, stream));
    };
    cudaGraphExec_t graph = graph_of(copy);
    cudaStream_t stream = new_stream();
    MUST(cudaDeviceSynchronize());
    MUST(launch("fill", fill, {dim3(blocks * multiprocessors), dim3(1024), 0, new_stream()}, on_device,
                state));
    usleep(20000);
    if (numbers[0] == 0)
        copy(stream);
    else
        MUST(numbers[0] == 1 ? cudaMemsetAsync(on_device, 1, 4, stream) : cudaGraphLaunch(graph, stream));
    settle();
}

/* BLOCKS THREADS: that many blocks on each multiprocessor wait for a kernel with many registers, which has
 * the threads that they leave, or 128. */
static void resident()
{
    int multiprocessors, room;
    cudaFuncAttributes attributes;
    MUST(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
    MUST(cudaDeviceGetAttribute(&room, cudaDevAttrMaxThreadsPerMultiProcessor, 0));
    MUST(cudaFuncGetAttributes(&attributes, wide));
    SHOW(attributes.numRegs);
    auto streams = new_streams(2);
    for (int round = 0; round < 3; round++) {
        wait_on(streams[0], 0, 1, numbers[0] * multiprocessors, numbers[1]);
        usleep(20000);
        unsigned threads = std::min(128, room - numbers[0] * numbers[1]);
        MUST(launch("wide", wide, {dim3(1), dim3(threads), 0, streams[1]}, state));
        settle();
    }
}

int main(int argc, char **argv)
{
    const std::map<std::string, void (*)()> cases = {
        {"backlog", backlog},       {"each_other", each_other}, {"each_thread", each_thread},
        {"large_pair", large_pair}, {"crowd", crowd},           {"overfull", overfull},
        {"persistent", persistent}, {"full_gpu", full_gpu},     {"resident", resident}};
    if (argc < 2 || argc > 5 || !cases.count(argv[1]))
        return 2;
    for (int i = 2; i < argc; i++)
        numbers[i - 2] = atoi(argv[i]);
    setlinebuf(stdout);
    state = new_mapped<shared>();
    sum = new_mapped<unsigned>();
    load_kernels();
    cases.at(argv[1])();
    show_launches();
}
