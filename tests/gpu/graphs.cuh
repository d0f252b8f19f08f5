/* What the programs of check_graphs.py share. Lines that begin with "= " must not depend on the shim. Those
 * that begin with "# " are measurements. */
#pragma once

#include "safety.cuh"
#include <algorithm>
#include <atomic>
#include <chrono>
#include <numeric>

#define CASE(name) std::make_pair(std::string(#name), name)

enum { WORDS = 1 << 16 };

/* The result depends on the order of every such kernel, and on there being one at a time. */
extern "C" __global__ void stir(unsigned *words, unsigned salt, unsigned ns)
{
    unsigned at = blockIdx.x * blockDim.x + threadIdx.x, word = words[at];
    for (unsigned long long start = now_ns(); ns && now_ns() - start < ns;) {
    }
    words[at] = word * 2654435761U + salt + at;
}

static shared *state;
static unsigned *words;
static cudaStream_t stream, other;

static void queue_stir(cudaStream_t on, unsigned salt, unsigned ns = 0, unsigned part = 0)
{
    stir<<<8, 256, 0, on>>>(words + part * 4096, salt, ns);
}

template <typename Work> static cudaGraph_t capture(Work work, cudaStream_t on = stream)
{
    cudaGraph_t graph;
    MUST(cudaStreamBeginCapture(on, cudaStreamCaptureModeThreadLocal));
    work();
    MUST(cudaStreamEndCapture(on, &graph));
    return graph;
}

static cudaGraph_t chain(int length, unsigned salt, unsigned ns = 0)
{
    return capture([&] {
        for (int i = 0; i < length; i++)
            queue_stir(stream, salt + i, ns);
    });
}

static cudaGraphExec_t instantiate(cudaGraph_t graph, bool destroy = true, unsigned long long flags = 0)
{
    cudaGraphExec_t executable;
    MUST(cudaGraphInstantiate(&executable, graph, flags));
    if (destroy)
        MUST(cudaGraphDestroy(graph));
    return executable;
}

struct stirring {
    unsigned *at;
    unsigned salt, ns;
    void *arguments[3];
    cudaKernelNodeParams parameters;
    stirring(unsigned its_salt, unsigned blocks = 8)
        : at(words), salt(its_salt),
          ns(2000), arguments{&at, &salt, &ns}, parameters{(void *)stir, dim3(blocks), dim3(256), 0,
                                                           arguments}
    {
    }
    operator const cudaKernelNodeParams *() const
    {
        return &parameters;
    }
};

static std::vector<cudaGraphNode_t> nodes_of(cudaGraph_t graph)
{
    size_t count;
    MUST(cudaGraphGetNodes(graph, nullptr, &count));
    std::vector<cudaGraphNode_t> nodes(count);
    MUST(cudaGraphGetNodes(graph, nodes.data(), &count));
    return nodes;
}

/* The graph gets a user object, whose destructor raises the flag. */
static void give_object(cudaGraph_t graph, std::atomic<bool> *released)
{
    cudaUserObject_t object;
    MUST(cudaUserObjectCreate(
        &object, released, [](void *flag) { *(std::atomic<bool> *)flag = true; }, 1,
        cudaUserObjectNoDestructorSync));
    MUST(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));
}

/* Like ncclCommDestroy, it makes no CUDA call while it waits. */
static bool await_release(const std::atomic<bool> &released)
{
    for (int i = 0; i < 1000 && !released; i++)
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return released;
}

static unsigned long long folded(unsigned long long sum, unsigned long long word)
{
    return sum * 1099511628211U + word;
}

static unsigned long long sum_of(const unsigned *anywhere, size_t count)
{
    std::vector<unsigned> copy(count);
    MUST(cudaMemcpy(copy.data(), anywhere, count * sizeof *anywhere, cudaMemcpyDefault));
    return std::accumulate(copy.begin(), copy.end(), 0ULL, folded);
}

static void prepare()
{
    MUST(cudaMalloc(&words, WORDS * sizeof *words) || cudaMemset(words, 1, WORDS * sizeof *words));
    stream = new_stream();
    other = new_stream();
    state = new_mapped<shared>();
    load_kernels();
    queue_stir(stream, 0, 0, 15);
    MUST(cudaDeviceSynchronize());
}

static void run_case(void (*run)())
{
    setlinebuf(stdout);
    prepare();
    run();
    SHOW(cudaDeviceSynchronize());
    unsigned long long sum = sum_of(words, WORDS);
    SHOW(cudaGetLastError());
    printf("= sum %llx, gave up %u\n", sum, state->gave_up);
}
