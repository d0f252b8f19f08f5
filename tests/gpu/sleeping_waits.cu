/* Waits that the program has asked to sleep, with many streams in use: `sleeping_waits`. For each kind it
 * prints the share of a core that the process used meanwhile. */
#include "../bench/serve.h"
#include "safety.cuh"

enum { STREAMS = 12, ROUNDS = 24 };

static cudaStream_t streams[STREAMS];

template <typename Wait> static void measure(const char *name, Wait wait)
{
    double used = 0, passed = 0;
    for (int round = 0; round < ROUNDS; round++) {
        for (cudaStream_t each : streams)
            linger<<<1, 1, 0, each>>>(15 * MS);
        double cpu = read_ns(CLOCK_PROCESS_CPUTIME_ID), wall = read_ns(CLOCK_MONOTONIC);
        for (int i = 0; i < STREAMS; i++)
            wait(streams[(round + i) % STREAMS]);
        used += read_ns(CLOCK_PROCESS_CPUTIME_ID) - cpu;
        passed += read_ns(CLOCK_MONOTONIC) - wall;
    }
    printf("# %s %f\n", name, used / passed);
}

int main()
{
    cudaEvent_t event;
    cudaStreamAttrValue sleeping = {};
    sleeping.syncPolicy = cudaSyncPolicyBlockingSync;
    load_kernels();
    for (cudaStream_t &each : streams)
        each = new_stream();
    CHECK(cudaEventCreateWithFlags(&event, cudaEventBlockingSync | cudaEventDisableTiming));
    measure("event",
            [&](cudaStream_t on) { CHECK(cudaEventRecord(event, on) || cudaEventSynchronize(event)); });
    for (cudaStream_t each : streams)
        CHECK(cudaStreamSetAttribute(each, cudaStreamAttributeSynchronizationPolicy, &sleeping));
    measure("stream", [](cudaStream_t on) { CHECK(cudaStreamSynchronize(on)); });
}
