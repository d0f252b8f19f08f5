/* The graphs that graph_fuzz.cu has alive: making, launching and destroying them, and their outcome. */
#pragma once

#include "graph_building.cuh"
#include <memory>

enum { FAMILIES = 2, MOST_EXECUTABLES = 3, MOST_SOURCES = 4 };

/* A user object's flag, held here by whatever CUDA says holds the object. */
typedef std::shared_ptr<std::atomic<bool>> hold;

struct source {
    cudaGraph_t graph;                  /* null once destroyed */
    std::vector<cudaGraphNode_t> nodes; /* empty once it is good only for destruction */
    hold object;
};

struct executable {
    cudaGraphExec_t handle;
    int round; /* in which it was made. Unlike the handle, that is never reused */
    std::shared_ptr<source> from;
    hold object;
};

/* The graphs of one plan. Families share no data, so they run side by side. */
struct family : plan {
    std::vector<std::shared_ptr<source>> sources;
    std::vector<executable> executables;
    bool has_objects;
    int last_launched; /* that executable's round */
    cudaStream_t last_stream;
};

static family families[FAMILIES];
static std::vector<hold> objects;
static cudaEvent_t handover, before_launch;
static int this_round;
static change deepest;
static struct {
    unsigned accepted, refused, last_refusal;
    unsigned long long digest;
} statuses;

/* For a call that CUDA may refuse. Returns whether it was accepted. */
static bool note(int status)
{
    ++*(status ? &statuses.refused : &statuses.accepted);
    statuses.last_refusal = status ? status : statuses.last_refusal;
    statuses.digest = folded(statuses.digest, status + 1);
    return !status;
}

static change any_change()
{
    return one_in(4) ? deepest : one_in(2) ? SHAPES : ARGUMENTS;
}

static cudaStream_t any_stream()
{
    const cudaStream_t streams[] = {
        stream, stream, stream, other, other, cudaStreamLegacy, cudaStreamPerThread};
    return any_of(streams);
}

/* Deep changes go to a few steps only, or CUDA would refuse nearly every update that has them. */
static plan variant_of(const plan &all, change depth)
{
    plan varied = all;
    for (step &each : varied.steps)
        vary(each, one_in(depth == EVERYTHING ? 8 : 3) ? depth : ARGUMENTS);
    return varied;
}

static std::shared_ptr<source> new_source(family &all, change depth, bool shuffled)
{
    auto made = std::make_shared<source>();
    made->graph = build(variant_of(all, depth), -1, made->nodes, shuffled);
    if (all.has_objects) {
        made->object = objects.emplace_back(new std::atomic<bool>(false), [](std::atomic<bool> *) {});
        give_object(made->graph, made->object.get());
    }
    all.sources.push_back(made);
    return made;
}

static void destroy_source(family &all, size_t index)
{
    MUST(cudaGraphDestroy(all.sources[index]->graph));
    *all.sources[index] = {};
    all.sources.erase(all.sources.begin() + index);
}

static void destroy_executable(family &all, size_t index)
{
    MUST(cudaGraphExecDestroy(all.executables[index].handle));
    all.executables.erase(all.executables.begin() + index);
}

static void add_executable(family &all, std::shared_ptr<source> from)
{
    const unsigned long long flags[] = {0, 0, cudaGraphInstantiateFlagAutoFreeOnLaunch,
                                        cudaGraphInstantiateFlagUseNodePriority};
    cudaGraphInstantiateParams uploading = {cudaGraphInstantiateFlagUpload, other};
    cudaGraphExec_t handle;
    if (note(one_in(5) ? cudaGraphInstantiateWithParams(&handle, from->graph, &uploading)
                       : cudaGraphInstantiate(&handle, from->graph, any_of(flags))))
        all.executables.push_back({handle, this_round, from, from->object});
}

/* Which of the family's events a launch records. */
static void watch_events(family &all, const executable &its, cudaStream_t on)
{
    MUST(cudaDeviceSynchronize() || cudaEventRecord(before_launch, on) ||
         cudaEventSynchronize(before_launch));
    MUST(cudaGraphLaunch(its.handle, on) || cudaStreamSynchronize(on));
    for (cudaEvent_t each : all.recorded) {
        float ms = 0;
        statuses.digest = folded(statuses.digest, cudaEventElapsedTime(&ms, before_launch, each));
        statuses.digest = folded(statuses.digest, ms > 0);
    }
}

/* A run that is long enough for twins. Only CUDA orders the launches of one executable on several streams. */
template <typename Work> static void launch_often(family &all, const executable &its, Work before)
{
    const unsigned periods[] = {1, 3, 7, 100, 100, 100};
    unsigned moves = any_of(periods), waits = any_of(periods), count = 20 + below(25);
    bool watched = one_in(4) && std::any_of(all.steps.begin(), all.steps.end(), [](const step &each) {
                       return each.type == cudaGraphNodeTypeEventRecord;
                   });
    cudaStream_t on = any_stream();
    for (unsigned i = 1; i <= count; i++) {
        before();
        on = i % moves ? on : any_stream();
        if (all.last_launched != its.round && all.last_stream != on)
            MUST(cudaEventRecord(handover, all.last_stream) || cudaStreamWaitEvent(on, handover));
        all.last_launched = its.round;
        all.last_stream = on;
        watched ? watch_events(all, its, on) : MUST(cudaGraphLaunch(its.handle, on));
        if (i % waits == 0)
            MUST(cudaStreamSynchronize(on));
    }
}

/* Objects that nothing holds must be released, and no others. */
static void show_outcome()
{
    int status = cudaDeviceSynchronize(), wrong = 0;
    printf("= %d outcome: status %d, sums", this_round, status);
    std::vector<hold> held;
    for (hold &each : objects)
        if (each.use_count() > 1) {
            wrong += *each;
            held.push_back(each);
        } else {
            wrong += wrong ? 0 : !await_release(*each);
        }
    objects = held;
    for (family &all : families)
        printf(" %llx %llx", sum_of(all.cells, CELLS * CELL_WORDS),
               sum_of(all.host_cells, CELLS * CELL_WORDS));
    printf(", %d objects released early or late\n", wrong);
}

static void destroy_down_to(family &all, size_t executables, size_t sources)
{
    while (all.executables.size() > executables || all.sources.size() > sources)
        if (all.sources.size() > sources && (all.executables.size() <= executables || one_in(2)))
            destroy_source(all, below(all.sources.size()));
        else
            destroy_executable(all, below(all.executables.size()));
}

static void start_family(family &all)
{
    destroy_down_to(all, 0, 0);
    show_outcome();
    draw_plan(all);
    all.has_objects = one_in(3);
    add_executable(all, new_source(all, ARGUMENTS, one_in(4)));
}

static void prepare_families()
{
    capturing::prepare();
    MUST(cudaEventCreateWithFlags(&handover, cudaEventDisableTiming) || cudaEventCreate(&before_launch));
    for (void *each : functions)
        MUST(cudaFuncSetAttribute(each, cudaFuncAttributeMaxDynamicSharedMemorySize, MOST_SHARED));
    for (family &all : families) {
        all.cells = words + (&all - families) * CELLS * CELL_WORDS;
        all.host_cells = *new_mapped<unsigned[CELLS * CELL_WORDS]>();
        all.last_stream = stream;
        for (int i = 0; i < EVENTS; i++) {
            MUST(cudaEventCreate(&all.recorded[i]) || cudaEventRecord(all.recorded[i], stream));
            MUST(cudaEventCreate(&all.awaited[i]) || cudaEventRecord(all.awaited[i], stream));
        }
    }
}
