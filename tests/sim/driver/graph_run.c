/* Executable graphs: their making, their updates and their launches. */
#include <stdlib.h>
#include <string.h>

#include "graph.h"

API cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags UNUSED)
{
    CUcontext context;
    void *memory;
    TRY(object_check(graph, GRAPH));
    VALID(executable);
    TRY(context_current(&context));
    TRY(memory_allocate(&memory, (graph->count + 1) * SIM_NODE_BYTES, DEVICE, context));
    LOCKED(&driver_lock);
    CUgraph copy = graph_copy(graph);
    copy->done.flags = CU_EVENT_DISABLE_TIMING;
    copy->memory = memory;
    *executable = (CUgraphExec)copy;
    return CUDA_SUCCESS;
}

API cuGraphExecDestroy(CUgraphExec executable)
{
    CUgraph graph = (CUgraph)executable;
    TRY(object_check(graph, GRAPH));
    timeline_forget(&graph->done);
    memory_free(graph->memory, false);
    return cuGraphDestroy(graph);
}

/* With `apply` false it only tells whether the two are alike. */
static bool update(CUgraph graph, CUgraph newer, bool apply) /* NOLINT(misc-no-recursion) */
{
    bool alike = graph->count == newer->count && graph->edge_count == newer->edge_count;
    for (size_t i = 0; alike && i < graph->count; i++) {
        struct CUgraphNode_st was = *graph->nodes[i], *node = graph->nodes[i];
        alike = was.type == newer->nodes[i]->type &&
                (!was.child || update(was.child, newer->nodes[i]->child, apply));
        if (apply) {
            *node = *newer->nodes[i];
            node->original = was.original;
            node->graph = graph;
            node->child = was.child;
            node->cluster = was.cluster;
            node->disabled = was.disabled;
        }
    }
    return alike;
}

API cuGraphExecUpdate(CUgraphExec executable, CUgraph newer, CUgraphExecUpdateResultInfo *result UNUSED)
{
    CUgraph graph = (CUgraph)executable;
    TRY(object_check(graph, GRAPH));
    TRY(object_check(newer, GRAPH));
    REQUIRE(update(graph, newer, false), CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
    update(graph, newer, true);
    LOCKED(&driver_lock);
    CUgraph holder = graph_copy(newer);
    graph_swap_objects(graph, holder);
    graph_destroy(holder);
    return CUDA_SUCCESS;
}

static CUgraphNode find(CUgraph graph, CUgraphNode original) /* NOLINT(misc-no-recursion) */
{
    CUgraphNode found = NULL;
    for (size_t i = 0; i < graph->count && !found; i++)
        if (graph->nodes[i]->original == original)
            found = graph->nodes[i];
        else if (graph->nodes[i]->child)
            found = find(graph->nodes[i]->child, original);
    return found;
}

/* UPDATES(function, what it does to `node`, further parameters) */
#define UPDATES(name, change, ...)                                      \
    API name(CUgraphExec executable, CUgraphNode original, __VA_ARGS__) \
    {                                                                   \
        TRY(object_check(executable, GRAPH));                           \
        CUgraphNode node = find((CUgraph)executable, original);         \
        VALID(node);                                                    \
        return change;                                                  \
    }

UPDATES(cuGraphExecKernelNodeSetParams, graph_set_kernel(node, parameters),
        const CUDA_KERNEL_NODE_PARAMS *parameters)
UPDATES(cuGraphExecMemcpyNodeSetParams, graph_set_copy(node, parameters), const CUDA_MEMCPY3D *parameters,
        CUcontext context UNUSED)
UPDATES(cuGraphExecMemsetNodeSetParams, graph_set_memset(node, parameters),
        const CUDA_MEMSET_NODE_PARAMS *parameters, CUcontext context UNUSED)
UPDATES(cuGraphExecChildGraphNodeSetParams,
        update(node->child, child, false) && update(node->child, child, true) ? 0 : CUDA_ERROR_INVALID_VALUE,
        CUgraph child)
UPDATES(cuGraphNodeSetEnabled, (node->disabled = !enabled, 0), unsigned enabled)

#if CUDA_VERSION >= 12030
/* Only for a kernel. */
UPDATES(cuGraphExecNodeSetParams, graph_set_kernel(node, (const void *)&parameters->kernel),
        CUgraphNodeParams *parameters)
#endif

static atomic_uint launches, timed_launches; /* the second are of graphs with several event nodes */

void graph_write_truth(FILE *file)
{
    fprintf(file, "%u\n", timed_launches);
}

/* One launch. Its times count from its start. */
struct run {
    CUstream stream;
    uint64_t began, number, furthest;
    bool dispatched;
    unsigned events;
};

static uint64_t run_graph(struct run *run, CUgraph graph, uint64_t start);

/* Returns its end. The stream takes it for only as long as it outlasts all before it. */
static uint64_t run_node(struct run *run, CUgraphNode node, uint64_t start) /* NOLINT(misc-no-recursion) */
{
    struct work work = node->work;
    for (int runs = node->type == NODE_CONDITIONAL ? SIM_BODY_RUNS : 1; node->child && runs--;)
        start = run_graph(run, node->child, start);
    if (node->type == CU_GRAPH_NODE_TYPE_HOST)
        node->host.fn(node->host.userData);
    if (node->type == CU_GRAPH_NODE_TYPE_EVENT_RECORD && !object_check(node->event, EVENT)) {
        node->event->stamp = run->began + start;
        timed_launches += ++run->events == 2;
        return start + SIM_EVENT_NODE_NS;
    }
    work.ns *= node->cluster ?: 1;
    work.ns *= work.name && strstr(work.name->text, "grows") ? run->number : 1;
    if (node->disabled || node->type > CU_GRAPH_NODE_TYPE_MEMSET)
        return start;
    uint64_t ns = work.word || work.ns == SIM_FAULT ? SIM_EMPTY_NS : work.ns, end = start + ns;
    work.hidden_ns =
        (run->dispatched ? SIM_DISPATCH_NS : 0) + MIN(ns, run->furthest - MIN(start, run->furthest));
    run->dispatched = true;
    run->furthest = MAX(run->furthest, end);
    timeline_queue(run->stream, &work, true);
    return end;
}

/* Each node starts when the last of those ahead of it ends. Returns the end of all. */
static uint64_t run_graph(struct run *run, CUgraph graph, uint64_t start) /* NOLINT(misc-no-recursion) */
{
    struct place {
        uint64_t start;
        size_t waits, first_edge, ready; /* an edge's number is 1 more than its index */
    } *places = calloc(graph->count + 1, sizeof *places);
    size_t *next_edge = calloc(graph->edge_count + 1, sizeof *next_edge), ready = 0;
    uint64_t last = start;
    for (size_t i = 0; i < graph->edge_count; i++) {
        places[graph->edges[i].to->index].waits++;
        next_edge[i] = places[graph->edges[i].from->index].first_edge;
        places[graph->edges[i].from->index].first_edge = i + 1;
    }
    for (size_t i = 0; i < graph->count; i++)
        if (!places[i].waits)
            places[ready++].ready = i;
    for (size_t done = 0; done < ready; done++) {
        size_t at = places[done].ready;
        uint64_t end = run_node(run, graph->nodes[at], MAX(start, places[at].start));
        last = MAX(last, end);
        for (size_t edge = places[at].first_edge; edge; edge = next_edge[edge - 1]) {
            size_t to = graph->edges[edge - 1].to->index;
            places[to].start = MAX(places[to].start, end);
            if (!--places[to].waits)
                places[ready++].ready = to;
        }
    }
    free(places);
    free(next_edge);
    return last;
}

CUresult graph_launch(CUgraphExec executable, CUstream stream)
{
    CUgraph graph = (CUgraph)executable;
    VALID(graph);
    TRY(object_check(graph, GRAPH));
    TRY(capture_check_stream(stream));
    tool_show_call("cuGraphLaunch");
    if (graph->last_stream && graph->last_stream != stream->object.id)
        timeline_follow(stream, &graph->done);
    run_graph(&(struct run){stream, MAX(timeline_now(), stream->tail), ++launches}, graph, 0);
    timeline_record(stream, &graph->done);
    graph->last_stream = stream->object.id;
    return CUDA_SUCCESS;
}
