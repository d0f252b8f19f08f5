/* Programs whose GPU time a sample alone gets wrong: `busy CASE`. Each kernel notes when it ran by the GPU's
 * own clock. The program prints the time in which any did, and then each kernel's total, in ns. */
#include "../bench/serve.h"
#include <algorithm>
#include <map>
#include <random>
#include <string>
#include <unistd.h>
#include <vector>

typedef unsigned long long ns;
constexpr ns US = 1000, MS = 1000 * US;
constexpr ns UNSEEN_NS = 500; /* of each kernel, before its first instruction and after its last */
constexpr int MOST_LAUNCHES = 1000000, KERNELS = 24;

struct span {
    ns start, end;
};

template <int> __global__ void __launch_bounds__(1024, 2) spin(ns length, span *own)
{
    ns start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < length);
    if (!threadIdx.x && !blockIdx.x)
        own->start = start;
    if (!threadIdx.x && blockIdx.x == gridDim.x - 1)
        own->end = now;
}

static span *spans;
static std::vector<int> kernels;
static cudaStream_t streams[32];
static int filling_blocks;
static ns elapsed_ns;

template <int... each> static auto kernel_at(int number, std::integer_sequence<int, each...>)
{
    static void (*const all[])(ns, span *) = {spin<each>...};
    return all[number];
}

static void launch(int number, ns length, cudaStream_t stream = 0, bool fills = false)
{
    auto kernel = kernel_at(number, std::make_integer_sequence<int, KERNELS>());
    kernel<<<fills ? filling_blocks : 1, fills ? 1024 : 1, 0, stream>>>(length, spans + kernels.size());
    kernels.push_back(number);
}

static void spend(ns length)
{
    for (double began = read_ns(CLOCK_MONOTONIC); read_ns(CLOCK_MONOTONIC) - began < length;) {
    }
}

static void one_long()
{
    for (int i = 0; i <= 300; i++)
        launch(0, i < 300 ? 20 * US : 1000 * MS);
}

static void rare()
{
    for (int i = 1; i <= 20000; i++)
        launch(0, i % 500 ? 10 * US : 2 * MS);
}

/* The host sets the pace, and waits now and then. */
static void rare_on_idle_gpu()
{
    for (int i = 1; i <= 5000; i++) {
        launch(0, i % 500 ? 10 * US : 20 * MS);
        spend(40 * US);
        CHECK(i % 777 ? 0 : cudaDeviceSynchronize());
    }
}

/* Each step begins with a long run, which is all but over when the host has queued the short ones. */
static void hidden()
{
    for (int i = 0; i < 24000; i++) {
        launch(0, i % 40 ? 5 * US : 5 * MS);
        spend(100 * US);
        CHECK(i % 40 == 39 ? cudaDeviceSynchronize() : 0);
    }
}

/* Requests of varying size, which the program never waits for in a call. */
template <typename ending> static void serve_sparsely(int stream_count, ending end)
{
    std::mt19937 random(getpid());
    for (double began = read_ns(CLOCK_MONOTONIC); read_ns(CLOCK_MONOTONIC) - began < 3200 * MS;) {
        cudaStream_t stream = streams[random() % stream_count];
        ns size = 1 + random() % 4 * (random() % 8);
        for (int number = 0; number < 4; number++)
            launch(number, size * (5 + 20 * number) * US, stream);
        end(stream);
        usleep(random() % 4000);
    }
}

static void sparse_host_functions()
{
    serve_sparsely(12, [](cudaStream_t stream) {
        CHECK(cudaLaunchHostFunc(
            stream, [](void *) {}, nullptr));
    });
}

static void sparse_polled()
{
    static cudaEvent_t done;
    CHECK(cudaEventCreateWithFlags(&done, cudaEventDisableTiming));
    serve_sparsely(1, [](cudaStream_t stream) {
        for (cudaEventRecord(done, stream); cudaEventQuery(done);)
            usleep(200);
    });
}

/* For ten seconds, twenty kernels with a twentieth of the time each. Some serve three layers of unlike size.
 */
static void steady()
{
    for (int step = 0; step < 8000; step++) {
        for (int i = 0; i < 60; i++)
            launch(i % 20, i % 2 ? 20 * US : (const ns[]){5 * US, 15 * US, 40 * US}[i / 20]);
        CHECK(cudaStreamSynchronize(0));
    }
}

/* Keeps the card a third busy for a minute, beside another case. */
static void neighbour()
{
    void *memory; /* a bare context does not count as a user */
    CHECK(cudaMalloc(&memory, 1 << 30));
    for (int i = 0; i < 60000; i++) {
        launch(0, 300 * US);
        CHECK(cudaDeviceSynchronize());
        usleep(700);
    }
}

/* Steady, rarely long, drifting and alternating kernels, one after the other. */
static void many_kernels()
{
    std::mt19937 random(getpid());
    for (int number = 0; number < KERNELS; number++)
        for (ns i = 0; i < 1500; i++) {
            const ns lengths[] = {20 * US, random() % 200 ? 10 * US : MS, 5 * US + 20 * i,
                                  i % 2 ? 5 * US : 40 * US};
            launch(number, lengths[number % 4]);
        }
}

static void filling()
{
    for (int i = 0; i < 1200; i++)
        launch(0, 500 * US, streams[i % 4], true);
}

static void many_overlapping()
{
    for (int number = 0; number < KERNELS; number++) {
        for (int i = 0; i < 64; i++)
            launch(number, 200 * US, streams[i % 4], number % 2);
        CHECK(cudaDeviceSynchronize());
    }
}

static void side_by_side()
{
    for (int i = 1; i <= 32 * 30; i++) {
        launch(0, 5 * MS, streams[i % 32]);
        CHECK(i % 32 ? 0 : cudaDeviceSynchronize());
    }
}

static void serialised()
{
    for (int i = 0; i < 400; i++) {
        launch(0, MS, streams[i % 4]);
        if (i % 2)
            launch(1, US);
    }
}

/* Each step's second kernel waits for its first, and the host rests until after both. */
static void joined()
{
    cudaEvent_t event;
    CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    for (int i = 0; i < 60; i++) {
        launch(0, 2 * MS, streams[0]);
        CHECK(cudaEventRecord(event, streams[0]) || cudaStreamWaitEvent(streams[1], event));
        launch(1, 3 * MS, streams[1]);
        usleep(8000);
    }
}

/* In these four, all is queued before any time is known. */
static void unseen()
{
    for (int i = 0; i < 50; i++)
        launch(0, 2 * MS);
    usleep(180000);
}

static void unseen_side_by_side()
{
    for (int i = 0; i < 100; i++)
        launch(0, 2 * MS, streams[i % 4]);
    usleep(180000);
}

static void awaited_side_by_side()
{
    for (int i = 0; i < 100; i++)
        launch(0, 2 * MS, streams[i % 4]);
    CHECK(cudaDeviceSynchronize());
    usleep(180000);
}

static void long_firsts()
{
    for (int i = 0; i < 103; i++)
        launch(0, i < 3 ? 30 * MS : 10 * US);
    CHECK(cudaDeviceSynchronize());
    usleep(180000);
}

/* The copies are not seen, but something is always running. */
static void pipeline()
{
    constexpr size_t BYTES = 8 << 20;
    char *pinned, *device;
    CHECK(cudaMallocHost(&pinned, 8 * BYTES) || cudaMalloc(&device, 4 * BYTES));
    double began = 0;
    for (int i = 0; i < 1000; i++) {
        size_t at = i % 4 * BYTES;
        CHECK(cudaMemcpyAsync(device + at, pinned + at, BYTES, cudaMemcpyHostToDevice, streams[i % 4]));
        launch(0, 50 * US, streams[i % 4], true);
        CHECK(cudaMemcpyAsync(pinned + 4 * BYTES + at, device + at, BYTES, cudaMemcpyDeviceToHost,
                              streams[i % 4]));
        began = began ?: read_ns(CLOCK_MONOTONIC);
    }
    CHECK(cudaDeviceSynchronize());
    elapsed_ns = (ns)(read_ns(CLOCK_MONOTONIC) - began);
}

int main(int argc, char **argv)
{
    const std::map<std::string, void (*)()> cases = {{"one_long", one_long},
                                                     {"rare", rare},
                                                     {"rare_on_idle_gpu", rare_on_idle_gpu},
                                                     {"many_kernels", many_kernels},
                                                     {"filling", filling},
                                                     {"many_overlapping", many_overlapping},
                                                     {"side_by_side", side_by_side},
                                                     {"serialised", serialised},
                                                     {"joined", joined},
                                                     {"unseen", unseen},
                                                     {"unseen_side_by_side", unseen_side_by_side},
                                                     {"awaited_side_by_side", awaited_side_by_side},
                                                     {"long_firsts", long_firsts},
                                                     {"hidden", hidden},
                                                     {"sparse_host_functions", sparse_host_functions},
                                                     {"sparse_polled", sparse_polled},
                                                     {"steady", steady},
                                                     {"neighbour", neighbour},
                                                     {"pipeline", pipeline}};
    if (argc != 2 || !cases.count(argv[1]))
        return 2;
    CHECK(cudaMalloc(&spans, MOST_LAUNCHES * sizeof *spans));
    CHECK(cudaDeviceGetAttribute(&filling_blocks, cudaDevAttrMultiProcessorCount, 0));
    filling_blocks *= 2;
    for (cudaStream_t &stream : streams)
        CHECK(cudaStreamCreate(&stream));
    cases.at(argv[1])();
    CHECK(cudaDeviceSynchronize());

    std::vector<span> ran(kernels.size());
    std::map<int, ns> totals;
    CHECK(cudaMemcpy(ran.data(), spans, ran.size() * sizeof *spans, cudaMemcpyDeviceToHost));
    for (size_t i = 0; i < ran.size(); i++)
        totals[kernels[i]] += (ran[i].end += UNSEEN_NS) - ran[i].start;
    std::sort(ran.begin(), ran.end(), [](span a, span b) { return a.start < b.start; });
    ns busy = 0, until = 0;
    for (span each : ran) {
        busy += std::max(each.end, until) - std::max(each.start, until);
        until = std::max(each.end, until);
    }
    printf("%llu\n", elapsed_ns ?: busy);
    for (auto &each : totals)
        printf("spin<%d> %llu\n", each.first, each.second);
}
