/* What graphs cost. `graph_costs CHANNEL` takes turns as lockstep.py describes, and `graph_costs alone`
 * replays one graph from the start of the process.
 *
 * A case whose name ends in "_unhooked" is for the turns in which unhook.py has taken gpushim out. It has a
 * stream and graphs of its own, since gpushim must not miss the update of a graph that it knows. */
#include "../bench/serve.h"
#include "graphs.cuh"

enum { NODES = 500, CAPTURED_NODES = 400, EARLY = 8, LATE = 3000 };

static std::map<std::string, std::vector<double>> series;

/* Moves the work to the stream of this side, and returns the series that its times go to. */
template <bool HOOKED> static std::vector<double> &enter(const std::string &name)
{
    static cudaStream_t own = new_stream();
    stream = own;
    return series[HOOKED ? name : name + "_unhooked"];
}

template <typename Work>
static void time_steps(std::vector<double> &times, long count, cudaGraphExec_t executable, Work before)
{
    while (count--) {
        double began = read_ns(CLOCK_MONOTONIC);
        before();
        CHECK(cudaGraphLaunch(executable, stream) || cudaStreamSynchronize(stream));
        times.push_back(read_ns(CLOCK_MONOTONIC) - began);
    }
}

/* Both sides launch one graph, which nothing updates: two would differ by more than the target. */
static cudaGraphExec_t replayed()
{
    static cudaGraphExec_t executable = instantiate(chain(NODES, 0));
    return executable;
}

template <bool HOOKED> static void replay(long count)
{
    auto &times = enter<true>(HOOKED ? "replay" : "replay_unhooked");
    time_steps(times, count, replayed(), [] {});
}

template <bool HOOKED> static void whole_update(long count)
{
    auto &times = enter<HOOKED>("whole_update");
    static cudaGraphExec_t executable = instantiate(chain(NODES, 0));
    time_steps(times, count, executable, [&] {
        cudaGraphExecUpdateResultInfo result;
        cudaGraph_t newer = chain(NODES, times.size());
        CHECK(cudaGraphExecUpdate(executable, newer, &result) || cudaGraphDestroy(newer));
    });
}

template <bool HOOKED> static void node_updates(long count)
{
    auto &times = enter<HOOKED>("node_updates");
    static cudaGraph_t graph = chain(NODES, 0);
    static cudaGraphExec_t executable = instantiate(graph, false);
    static auto nodes = nodes_of(graph);
    time_steps(times, count, executable, [&] {
        stirring newer(times.size());
        newer.ns = 0;
        for (cudaGraphNode_t node : nodes)
            CHECK(cudaGraphExecKernelNodeSetParams(executable, node, newer));
    });
}

template <bool HOOKED> static void capturing(long count)
{
    enter<HOOKED>("capturing");
    while (count--)
        instantiate(chain(CAPTURED_NODES, 0));
}

/* Every other time, a graph is destroyed just before the launches, which would pay for any cache that it
 * emptied. */
template <bool HOOKED> static void destruction(long count)
{
    for (; count--; MUST(cudaStreamSynchronize(stream))) {
        auto &times = enter<HOOKED>(count % 2 ? "launch_after_destruction" : "launch");
        cudaGraphExec_t executable = instantiate(chain(1, 0));
        MUST(count % 2 ? cudaGraphExecDestroy(executable) : 0);
        double began = read_ns(CLOCK_MONOTONIC);
        for (int i = 0; i < 16; i++)
            stir<<<1 + i, 32, 0, stream>>>(words, 0, 0);
        times.push_back((read_ns(CLOCK_MONOTONIC) - began) / 16);
        MUST(count % 2 ? 0 : cudaGraphExecDestroy(executable));
    }
}

static void alone()
{
    prepare();
    for (auto [name, count] : {std::pair("first", 1), {"early", EARLY}, {"between", 100}, {"late", LATE}})
        time_steps(series[name], count, replayed(), [] {});
}

int main(int, char **argv)
{
#define BOTH_SIDES(name)                      \
    bench_case{#name, name<true>}, bench_case \
    {                                         \
#name "_unhooked", name < false>      \
    }
    const bench_case turns[] = {BOTH_SIDES(replay),    BOTH_SIDES(whole_update), BOTH_SIDES(node_updates),
                                BOTH_SIDES(capturing), BOTH_SIDES(destruction),  {}};
    if (argv[1][0] == '/')
        CHECK(serve(argv[1], turns, prepare, [] {}));
    else
        alone();
    for (auto &[name, times] : series) {
        if (times.empty())
            continue;
        std::sort(times.begin(), times.end());
        for (int percent : {0, 50, 99})
            printf("# %s_p%d %f\n", name.c_str(), percent, times[(times.size() - 1) * percent / 100]);
        printf("# %s_mean %f\n", name.c_str(),
               std::accumulate(times.begin(), times.end(), 0.0) / times.size());
    }
}
