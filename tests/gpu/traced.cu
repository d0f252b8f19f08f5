// Programs for check_trace.py. Each line of input names one and a number of rounds, of which 0 runs it until
// the next line comes. The answer is a line of JSON.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <poll.h>
#include <thread>
#include <vector>

#define CHECK(call) check(call, #call)

static std::atomic<long> wrong;
static thread_local double longest_call;

static void check(cudaError_t status, const char *call)
{
    if (status) {
        fprintf(stderr, "%s: %s\n", call, cudaGetErrorName(status));
        _Exit(1);
    }
}

static double now()
{
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

__global__ void stir(unsigned *value)
{
    *value = *value * 33 + 1;
}

__global__ void await_flag(volatile unsigned *flag)
{
    while (!*flag)
        continue;
}

static unsigned stirred(int times)
{
    unsigned value = 0;
    while (times--)
        value = value * 33 + 1;
    return value;
}

struct Worker {
    enum { LAUNCHES = 20, KEPT = 16 };
    cudaStream_t stream, other;
    cudaGraphExec_t lasting;
    std::vector<cudaGraphExec_t> kept;
    double renewed = 0;
    unsigned *value, *pinned;

    Worker()
    {
        CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
        CHECK(cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking));
        CHECK(cudaMalloc(&value, sizeof *value));
        CHECK(cudaMallocHost(&pinned, 2 * sizeof *pinned));
        lasting = capture(0);
        launch();
    }

    void launch()
    {
        for (int i = 0; i < LAUNCHES; i++) {
            double began = now();
            stir<<<1, 1, 0, stream>>>(value);
            longest_call = std::max(longest_call, now() - began);
        }
    }

    cudaGraphExec_t capture(int pause_us)
    {
        cudaGraph_t graph;
        cudaGraphExec_t executable;
        CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
        launch();
        std::this_thread::sleep_for(std::chrono::microseconds(pause_us));
        CHECK(cudaStreamEndCapture(stream, &graph));
        CHECK(cudaGraphInstantiate(&executable, graph));
        CHECK(cudaGraphDestroy(graph));
        return executable;
    }

    void verify(int batches)
    {
        CHECK(cudaMemcpyAsync(pinned, value, sizeof *value, cudaMemcpyDeviceToHost, stream));
        CHECK(cudaStreamSynchronize(stream));
        wrong += *pinned != stirred(batches * LAUNCHES);
    }

    void plain()
    {
        CHECK(cudaMemsetAsync(value, 0, sizeof *value, stream));
        for (int i = 0; i < 10; i++)
            launch();
        verify(10);
    }

    void replay()
    {
        CHECK(cudaMemsetAsync(value, 0, sizeof *value, stream));
        for (int i = 0; i < 10; i++)
            CHECK(cudaGraphLaunch(lasting, stream));
        verify(10);
    }

    void rebuild()
    {
        cudaGraphExec_t fresh = capture(2000);
        CHECK(cudaMemsetAsync(value, 0, sizeof *value, stream));
        CHECK(cudaGraphLaunch(fresh, stream));
        verify(1);
        CHECK(cudaGraphExecDestroy(fresh));
    }

    // Graphs outlive several traces. So some are made, or first launched, with CUPTI and launched without it,
    // and the other way round.
    void renew()
    {
        if (kept.size() < KEPT || now() > renewed + 0.03) {
            kept.push_back(capture(0));
            renewed = now();
        }
        if (kept.size() > KEPT) {
            CHECK(cudaGraphExecDestroy(kept.front()));
            kept.erase(kept.begin());
        }
        int launched = std::min<int>(kept.size(), KEPT - 2);
        CHECK(cudaMemsetAsync(value, 0, sizeof *value, stream));
        for (int i = 0; i < launched; i++)
            CHECK(cudaGraphLaunch(kept[i], stream));
        verify(launched);
    }

    void allocate()
    {
        void *memory;
        cudaStream_t brief;
        CHECK(cudaStreamCreateWithFlags(&brief, cudaStreamNonBlocking));
        CHECK(cudaMallocAsync(&memory, 1 << 20, brief));
        stir<<<1, 1, 0, brief>>>((unsigned *)memory);
        CHECK(cudaFreeAsync(memory, brief));
        CHECK(cudaStreamDestroy(brief));
        plain();
    }

    // As in a collective, a kernel waits for what comes only after later launches. Whoever waits for the GPU
    // meanwhile, and holds those up, has made a deadlock.
    void depend()
    {
        pinned[1] = 0;
        await_flag<<<1, 1, 0, other>>>(pinned + 1);
        for (double began = now(); now() < began + 0.6;)
            plain();
        pinned[1] = 1;
        CHECK(cudaStreamSynchronize(other));
    }
};

static bool has_input()
{
    pollfd input = {0, POLLIN};
    return poll(&input, 1, 0);
}

int main()
{
    using Round = void (Worker::*)();
    const struct {
        const char *name;
        std::vector<Round> threads;
    } programs[] = {
        {"plain", {&Worker::plain}},
        {"replay", {&Worker::replay}},
        {"renew", {&Worker::renew}},
        {"depend", {&Worker::depend}},
        {"threads", {&Worker::plain, &Worker::replay, &Worker::rebuild, &Worker::allocate}},
    };
    std::vector<Worker> workers(4);
    CHECK(cudaDeviceSynchronize());
    setvbuf(stdin, nullptr, _IONBF, 0);
    char line[64], name[32];
    for (long rounds; fgets(line, sizeof line, stdin);)
        for (const auto &program : programs) {
            if (sscanf(line, "%31s %ld", name, &rounds) != 2 || strcmp(name, program.name))
                continue;
            std::vector<std::thread> threads;
            std::vector<double> longest(program.threads.size());
            double began = now();
            for (size_t i = 0; i < program.threads.size(); i++)
                threads.emplace_back([&, i] {
                    for (long done = 0; rounds ? done < rounds : !has_input(); done++)
                        (workers[i].*program.threads[i])();
                    longest[i] = longest_call;
                });
            for (auto &thread : threads)
                thread.join();
            printf("{\"seconds\": %.9f, \"wrong\": %ld, \"longest_launch\": %.6f}\n", now() - began,
                   wrong.load(), *std::max_element(longest.begin(), longest.end()));
            fflush(stdout);
        }
}
