/* Builds a graph from one of graph_plans.cuh's plans, by capture or by hand. */
#pragma once

#include "graph_plans.cuh"
#include <deque>

/* A step's parameters. They are spoiled at the end of their life, since CUDA keeps no pointer to them. */
struct described {
    cudaGraphNodeParams node = {};
    folding arguments;
    size_t size = sizeof arguments;
    void *pointers[4] = {&arguments.cells, &arguments.readable, &arguments.own, &arguments.salt};
    void *extra[5] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &arguments, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                      CU_LAUNCH_PARAM_END};

    described(const plan &all, unsigned index, const step &its, cudaGraph_t child = nullptr)
        : arguments{all.cells, its.readable, index, its.salt}
    {
        static auto *host_calls = new std::deque<folding>;
        unsigned *from = its.direction == cudaMemcpyHostToDevice ? all.host_cells : all.cells;
        unsigned *to = its.direction == cudaMemcpyDeviceToHost ? all.host_cells : all.cells;
        node.type = its.type;
        if (its.type == cudaGraphNodeTypeKernel) {
            bool packed = one_in(4);
            node.kernel = {
                functions[its.function],     dim3(its.grid),          dim3(its.block), its.shared_bytes,
                packed ? nullptr : pointers, packed ? extra : nullptr};
        } else if (its.type == cudaGraphNodeTypeMemcpy) {
            node.memcpy.copyParams.srcPtr = {from + its.source * CELL_WORDS, its.bytes, its.bytes, 1};
            node.memcpy.copyParams.dstPtr = {to + index * CELL_WORDS, its.bytes, its.bytes, 1};
            node.memcpy.copyParams.extent = {its.bytes, 1, 1};
            node.memcpy.copyParams.kind = its.direction;
        } else if (its.type == cudaGraphNodeTypeMemset) {
            node.memset = {all.cells + index * CELL_WORDS, 0, its.salt % 256, 1, its.bytes, 1};
        } else if (its.type == cudaGraphNodeTypeHost) {
            host_calls->push_back({all.host_cells, its.readable, index, its.salt});
            node.host = {fold_on_host, &host_calls->back()};
        } else if (its.type == cudaGraphNodeTypeGraph) {
            node.graph.graph = child;
        } else if (its.type == cudaGraphNodeTypeEventRecord) {
            node.eventRecord.event = all.recorded[its.event];
        } else if (its.type == cudaGraphNodeTypeWaitEvent) {
            node.eventWait.event = all.awaited[its.event];
        }
    }
    described(const described &) = delete;
    ~described()
    {
        *(volatile unsigned *)&arguments.salt = 0;
    }
};

static std::vector<cudaLaunchAttribute> attributes_of(const step &its)
{
    std::vector<cudaLaunchAttribute> list;
    auto add = [&](cudaLaunchAttributeID id) -> auto &
    {
        return list.emplace_back(cudaLaunchAttribute{id}).val;
    };
    if (its.cluster)
        add(cudaLaunchAttributeClusterDimension).clusterDim = {its.cluster, 1, 1};
    if (its.priority)
        add(cudaLaunchAttributePriority).priority = its.priority;
    if (its.cooperative)
        add(cudaLaunchAttributeCooperative).cooperative = 1;
    return list;
}

static cudaGraphNode_t add_by_hand(cudaGraph_t graph, const step &its, described &what,
                                   const std::vector<cudaGraphNode_t> &after)
{
    cudaGraphEdgeData edge = {cudaGraphKernelNodePortProgrammatic, 0, cudaGraphDependencyTypeProgrammatic};
    cudaGraphNode_t node = nullptr;
    if (its.type == cudaGraphNodeTypeEmpty)
        MUST(cudaGraphAddEmptyNode(&node, graph, after.data(), after.size()));
    else
        MUST(cudaGraphAddNode(&node, graph, after.data(), its.programmatic ? &edge : nullptr, after.size(),
                              &what.node));
    for (auto &each : attributes_of(its))
        if (its.type == cudaGraphNodeTypeKernel)
            if (int status = cudaGraphKernelNodeSetAttribute(node, each.id, &each.val))
                printf("= attribute %d refused: %d\n", each.id, status);
    return node;
}

/* Returns false for a type that no call on a stream makes. */
static bool queue(cudaStream_t on, const step &its, described &what)
{
    const cudaGraphNodeParams &node = what.node;
    const cudaMemcpy3DParms &copy = node.memcpy.copyParams;
    if (its.type == cudaGraphNodeTypeKernel) {
        auto list = attributes_of(its);
        if (its.programmatic)
            list.emplace_back(cudaLaunchAttribute{cudaLaunchAttributeProgrammaticStreamSerialization})
                .val.programmaticStreamSerializationAllowed = 1;
        cudaLaunchConfig_t config = {dim3(its.grid), dim3(its.block),      its.shared_bytes, on,
                                     list.data(),    (unsigned)list.size()};
        MUST(cudaLaunchKernelExC(&config, node.kernel.func, what.pointers));
    } else if (its.type == cudaGraphNodeTypeMemcpy) {
        MUST(cudaMemcpyAsync(copy.dstPtr.ptr, copy.srcPtr.ptr, its.bytes, copy.kind, on));
    } else if (its.type == cudaGraphNodeTypeMemset) {
        MUST(cudaMemsetAsync(node.memset.dst, node.memset.value, its.bytes, on));
    } else if (its.type == cudaGraphNodeTypeHost) {
        MUST(cudaLaunchHostFunc(on, node.host.fn, node.host.userData));
    } else if (its.type == cudaGraphNodeTypeEventRecord) {
        MUST(cudaEventRecordWithFlags(node.eventRecord.event, on, cudaEventRecordExternal));
    } else if (its.type == cudaGraphNodeTypeWaitEvent) {
        MUST(cudaStreamWaitEvent(on, node.eventWait.event, cudaEventWaitExternal));
    } else {
        return false;
    }
    return true;
}

/* A capture on several streams, which fork and join through events. */
struct capturing {
    static inline cudaStream_t lanes[LANES];
    static inline cudaEvent_t ends[CELLS], fork;
    int last[LANES];

    static void prepare()
    {
        for (auto &each : lanes)
            each = new_stream();
        for (auto &each : ends)
            MUST(cudaEventCreateWithFlags(&each, cudaEventDisableTiming));
        MUST(cudaEventCreateWithFlags(&fork, cudaEventDisableTiming));
    }

    void begin()
    {
        std::fill_n(last, LANES, -1);
        MUST(cudaStreamBeginCapture(lanes[0], cudaStreamCaptureModeGlobal) ||
             cudaEventRecord(fork, lanes[0]));
        for (int i = 1; i < LANES; i++)
            MUST(cudaStreamWaitEvent(lanes[i], fork));
    }

    cudaGraphNode_t add(int index, const step &its, described &what,
                        const std::vector<cudaGraphNode_t> &after)
    {
        cudaStream_t on = lanes[its.lane];
        if (its.after != std::vector<int>{last[its.lane]}) {
            MUST(cudaStreamUpdateCaptureDependencies(on, nullptr, nullptr, 0,
                                                     cudaStreamSetCaptureDependencies));
            for (int each : its.after)
                MUST(cudaStreamWaitEvent(on, ends[each]));
        }
        bool queued = queue(on, its, what);
        cudaStreamCaptureStatus status;
        cudaGraph_t graph = nullptr;
        const cudaGraphNode_t *newest;
        const cudaGraphEdgeData *edges;
        size_t count = 0;
        MUST(cudaStreamGetCaptureInfo(on, &status, nullptr, &graph, &newest, &edges, &count));
        cudaGraphNode_t node = !queued ? add_by_hand(graph, its, what, after) : count ? *newest : nullptr;
        if (!queued)
            MUST(
                cudaStreamUpdateCaptureDependencies(on, &node, nullptr, 1, cudaStreamSetCaptureDependencies));
        MUST(cudaEventRecord(ends[last[its.lane] = index], on));
        return node;
    }

    cudaGraph_t end()
    {
        cudaGraph_t graph = nullptr;
        for (int i = 1; i < LANES; i++)
            MUST(cudaEventRecord(fork, lanes[i]) || cudaStreamWaitEvent(lanes[0], fork));
        MUST(cudaStreamEndCapture(lanes[0], &graph));
        return graph;
    }
};

/* The steps of one graph, each after those that it depends on. */
static std::vector<int> order_of(const plan &all, int parent, bool shuffled)
{
    std::vector<int> order;
    for (int i = 0; i < (int)all.steps.size(); i++) {
        if (all.steps[i].parent != parent)
            continue;
        size_t first = order.size();
        while (shuffled && first && !(all.steps[i].earlier >> order[first - 1] & 1))
            first--;
        order.insert(order.begin() + first + below(order.size() - first + 1), i);
    }
    return order;
}

/* Turns the handles of some steps into those of a clone, or into null where CUDA does not tell them. */
static void find_in_clone(std::vector<cudaGraphNode_t> &nodes, step_set which, cudaGraph_t clone)
{
    for (size_t i = 0; i < nodes.size(); i++)
        if (which >> i & 1 && nodes[i] && cudaGraphNodeFindInClone(&nodes[i], nodes[i], clone))
            nodes[i] = nullptr;
}

/* The graph of a child step, or the whole for -1. `nodes` gets the handle of each step that has one. */
static cudaGraph_t build(const plan &all, int parent, std::vector<cudaGraphNode_t> &nodes,
                         bool shuffled = false)
{
    nodes.resize(all.steps.size());
    std::vector<int> order = order_of(all, parent, shuffled);
    std::vector<cudaGraph_t> children(all.steps.size());
    for (int index : order)
        if (all.steps[index].type == cudaGraphNodeTypeGraph)
            children[index] = build(all, index, nodes);
    bool by_capture = one_in(2);
    capturing streams;
    cudaGraph_t graph = nullptr;
    by_capture ? streams.begin() : MUST(cudaGraphCreate(&graph, 0));
    for (int index : order) {
        step its = all.steps[index];
        if (shuffled && one_in(2))
            std::reverse(its.after.begin(), its.after.end());
        std::vector<cudaGraphNode_t> after;
        for (int each : its.after)
            after.push_back(nodes[each]);
        described what(all, index, its, children[index]);
        bool moved = children[index] && all.moves_children;
        if (moved)
            what.node.graph.ownership = cudaGraphChildGraphOwnershipMove;
        nodes[index] =
            by_capture ? streams.add(index, its, what, after) : add_by_hand(graph, its, what, after);
        if (children[index] && !moved) {
            cudaGraph_t embedded = nullptr;
            MUST(cudaGraphChildGraphNodeGetGraph(nodes[index], &embedded));
            find_in_clone(nodes, its.holds & ~(1ULL << index), embedded);
            MUST(cudaGraphDestroy(children[index]));
        }
    }
    return by_capture ? streams.end() : graph;
}
