/* Building graphs, and reading them. */
#include <stdlib.h>
#include <string.h>

#include "graph.h"

struct CUuserObject_st {
    void *data;
    CUhostFn destroy;
    unsigned holds;
};

CUgraph graph_new(void)
{
    return object_new(GRAPH, sizeof(struct CUgraph_st), NULL);
}

API cuUserObjectCreate(CUuserObject *object, void *data, CUhostFn destroy, unsigned holds,
                       unsigned flags UNUSED)
{
    *object = malloc(sizeof **object);
    **object = (struct CUuserObject_st){data, destroy, holds};
    return CUDA_SUCCESS;
}

API cuUserObjectRelease(CUuserObject object, unsigned count)
{
    if (!(object->holds -= count)) {
        object->destroy(object->data);
        free(object);
    }
    return CUDA_SUCCESS;
}

API cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count, unsigned flags)
{
    TRY(object_check(graph, GRAPH));
    VALID(count == 1 && graph->object_count < GRAPH_MOST_OBJECTS);
    object->holds += !(flags & CU_GRAPH_USER_OBJECT_MOVE);
    graph->objects[graph->object_count++] = object;
    return CUDA_SUCCESS;
}

void graph_swap_objects(CUgraph to, CUgraph from)
{
    struct CUgraph_st was = *to;
    memcpy(to->objects, from->objects, sizeof to->objects);
    memcpy(from->objects, was.objects, sizeof to->objects);
    to->object_count = from->object_count;
    from->object_count = was.object_count;
}

void graph_destroy(CUgraph graph) /* NOLINT(misc-no-recursion) */
{
    for (size_t i = 0; i < graph->count; i++) {
        if (graph->nodes[i]->child)
            graph_destroy(graph->nodes[i]->child);
        free(graph->nodes[i]);
    }
    for (size_t i = 0; i < graph->object_count; i++)
        cuUserObjectRelease(graph->objects[i], 1);
    free(graph->nodes);
    free(graph->edges);
    object_destroy(graph);
}

static void add_edge(CUgraph graph, struct edge edge)
{
    graph->edges = reallocarray(graph->edges, graph->edge_count + 1, sizeof edge);
    graph->edges[graph->edge_count++] = edge;
}

CUgraphNode graph_add(CUgraph graph, const struct CUgraphNode_st *model, const CUgraphNode *after,
                      size_t count)
{
    CUgraphNode node = malloc(sizeof *node);
    *node = *model;
    node->index = graph->count;
    node->graph = graph;
    graph->nodes = reallocarray(graph->nodes, graph->count + 1, sizeof(CUgraphNode));
    graph->nodes[graph->count++] = node;
    for (size_t i = 0; i < count; i++)
        add_edge(graph, (struct edge){after[i], node});
    return node;
}

CUgraph graph_copy(CUgraph graph) /* NOLINT(misc-no-recursion) */
{
    CUgraph copy = graph_new();
    for (size_t i = 0; i < graph->count; i++) {
        CUgraphNode node = graph_add(copy, graph->nodes[i], NULL, 0);
        node->original = graph->nodes[i];
        node->child = node->child ? graph_copy(node->child) : NULL;
    }
    for (const struct edge *edge = graph->edges; edge && edge < graph->edges + graph->edge_count; edge++)
        add_edge(copy,
                 (struct edge){copy->nodes[edge->from->index], copy->nodes[edge->to->index], edge->data});
    for (size_t i = 0; i < graph->object_count; i++)
        cuGraphRetainUserObject(copy, graph->objects[i], 1, 0);
    return copy;
}

API cuGraphCreate(CUgraph *graph, unsigned flags UNUSED)
{
    TRY(driver_check());
    LOCKED(&driver_lock);
    *graph = graph_new();
    return CUDA_SUCCESS;
}

API cuGraphDestroy(CUgraph graph)
{
    TRY(object_check(graph, GRAPH));
    LOCKED(&driver_lock);
    graph_destroy(graph);
    return CUDA_SUCCESS;
}

API cuGraphClone(CUgraph *clone, CUgraph graph)
{
    TRY(object_check(graph, GRAPH));
    for (size_t i = 0; i < graph->count; i++)
        REQUIRE(graph->nodes[i]->type != NODE_CONDITIONAL && !graph->nodes[i]->device_updatable,
                CUDA_ERROR_NOT_SUPPORTED);
    LOCKED(&driver_lock);
    *clone = graph_copy(graph);
    return CUDA_SUCCESS;
}

CUresult graph_set_kernel(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *parameters)
{
    CUcontext context;
    CUfunction function = parameters->func ?: (CUfunction)parameters->kern;
    VALID(node->type == CU_GRAPH_NODE_TYPE_KERNEL);
    TRY(context_current(&context));
    TRY(module_resolve(&function, context));
    node->work = kernel_work(function->name, parameters->kernelParams);
    node->kernel = *parameters;
    node->kernel.func = function;
    node->kernel.ctx = function->context;
    node->kernel.kernelParams = NULL;
    return CUDA_SUCCESS;
}

CUresult graph_set_copy(CUgraphNode node, const CUDA_MEMCPY3D *parameters)
{
    VALID(node->type == CU_GRAPH_NODE_TYPE_MEMCPY);
    size_t bytes = parameters->WidthInBytes;
    node->copy = *parameters;
    node->work = (struct work){SIM_COPY_NS + bytes / SIM_DEVICE_RATE, NULL, memory_at(parameters->dstDevice),
                               memory_at(parameters->srcDevice), bytes};
    node->work.is_host_copy =
        parameters->srcMemoryType == CU_MEMORYTYPE_HOST || parameters->dstMemoryType == CU_MEMORYTYPE_HOST;
    return CUDA_SUCCESS;
}

CUresult graph_set_memset(CUgraphNode node, const CUDA_MEMSET_NODE_PARAMS *parameters)
{
    VALID(node->type == CU_GRAPH_NODE_TYPE_MEMSET);
    size_t bytes = parameters->width * parameters->elementSize;
    node->fill = *parameters;
    node->work =
        (struct work){SIM_COPY_NS + bytes / SIM_DEVICE_RATE, .target = memory_at(parameters->dst),
                      .bytes = bytes, .pattern = parameters->value, .pattern_bytes = parameters->elementSize};
    return CUDA_SUCCESS;
}

/* ADDS(function, type of node, what fills in `model`, further parameters) */
#define ADDS(name, node_type, fill, ...)                                                              \
    API name(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count, ##__VA_ARGS__) \
    {                                                                                                 \
        struct CUgraphNode_st model = {CU_GRAPH_NODE_TYPE_##node_type};                               \
        TRY(object_check(graph, GRAPH));                                                              \
        TRY(fill);                                                                                    \
        *node = graph_add(graph, &model, after, count);                                               \
        return CUDA_SUCCESS;                                                                          \
    }

ADDS(cuGraphAddKernelNode, KERNEL, graph_set_kernel(&model, parameters),
     const CUDA_KERNEL_NODE_PARAMS *parameters)
ADDS(cuGraphAddMemcpyNode, MEMCPY, graph_set_copy(&model, parameters), const CUDA_MEMCPY3D *parameters,
     CUcontext context UNUSED)
ADDS(cuGraphAddMemsetNode, MEMSET, graph_set_memset(&model, parameters),
     const CUDA_MEMSET_NODE_PARAMS *parameters, CUcontext context UNUSED)
ADDS(cuGraphAddHostNode, HOST, (model.host = *parameters, 0), const CUDA_HOST_NODE_PARAMS *parameters)
ADDS(cuGraphAddChildGraphNode, GRAPH, cuGraphClone(&model.child, child), CUgraph child)
ADDS(cuGraphAddEmptyNode, EMPTY, 0)
ADDS(cuGraphAddEventRecordNode, EVENT_RECORD, object_check(model.event = event, EVENT), CUevent event)
/* These two do nothing when they run. */
ADDS(cuGraphAddEventWaitNode, WAIT_EVENT, 0, CUevent event UNUSED)
ADDS(cuGraphAddMemFreeNode, MEM_FREE, 0, CUdeviceptr pointer UNUSED)

#if CUDA_VERSION >= 12030
/* Only for a conditional node. */
API cuGraphAddNode_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                      const CUgraphEdgeData *data UNUSED, size_t count, CUgraphNodeParams *parameters)
{
    struct CUgraphNode_st model = {NODE_CONDITIONAL};
    VALID(parameters->type == CU_GRAPH_NODE_TYPE_CONDITIONAL && parameters->conditional.size == 1);
    TRY(cuGraphCreate(&model.child, 0));
    *node = graph_add(graph, &model, after, count);
    parameters->conditional.phGraph_out = &(*node)->child;
    return CUDA_SUCCESS;
}
#endif

API cuGraphAddDependencies_v2(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                              const CUgraphEdgeData *data, size_t count)
{
    TRY(object_check(graph, GRAPH));
    for (size_t i = 0; i < count; i++)
        add_edge(graph, (struct edge){from[i], to[i], data ? data[i] : (CUgraphEdgeData){0}});
    return CUDA_SUCCESS;
}

API cuGraphDestroyNode(CUgraphNode node)
{
    CUgraph graph = node->graph;
    VALID(!node->child);
    size_t kept = 0;
    for (size_t i = 0; i < graph->edge_count; i++)
        if (graph->edges[i].from != node && graph->edges[i].to != node)
            graph->edges[kept++] = graph->edges[i];
    graph->edge_count = kept;
    graph->count--;
    for (size_t i = node->index; i < graph->count; i++)
        (graph->nodes[i] = graph->nodes[i + 1])->index = i;
    free(node);
    return CUDA_SUCCESS;
}

API cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count)
{
    TRY(object_check(graph, GRAPH));
    VALID(count);
    *count = nodes ? MIN(*count, graph->count) : graph->count;
    for (size_t i = 0; nodes && i < *count; i++)
        nodes[i] = graph->nodes[i];
    return CUDA_SUCCESS;
}

API cuGraphNodeGetDependencies_v2(CUgraphNode node, CUgraphNode *ahead, CUgraphEdgeData *data UNUSED,
                                  size_t *count)
{
    size_t found = 0;
    for (size_t i = 0; i < node->graph->edge_count; i++)
        if (node->graph->edges[i].to == node && found++ < *count && ahead)
            ahead[found - 1] = node->graph->edges[i].from;
    *count = found;
    return CUDA_SUCCESS;
}

API cuGraphGetEdges_v2(CUgraph graph, CUgraphNode *from, CUgraphNode *to, CUgraphEdgeData *data,
                       size_t *count)
{
    TRY(object_check(graph, GRAPH));
    REQUIRE(!driver.is_old, CUDA_ERROR_NOT_SUPPORTED);
    *count = from ? MIN(*count, graph->edge_count) : graph->edge_count;
    for (size_t i = 0; from && i < *count; i++) {
        from[i] = graph->edges[i].from;
        to[i] = graph->edges[i].to;
        data[i] = graph->edges[i].data;
    }
    return CUDA_SUCCESS;
}

API cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type)
{
    *type = node->type;
    return CUDA_SUCCESS;
}

#define GETS(name, node_type, pointer_type, field)           \
    API name(CUgraphNode node, pointer_type answer)          \
    {                                                        \
        VALID(node->type == CU_GRAPH_NODE_TYPE_##node_type); \
        *answer = node->field;                               \
        return CUDA_SUCCESS;                                 \
    }

GETS(cuGraphMemcpyNodeGetParams, MEMCPY, CUDA_MEMCPY3D *, copy)
GETS(cuGraphMemsetNodeGetParams, MEMSET, CUDA_MEMSET_NODE_PARAMS *, fill)
GETS(cuGraphChildGraphNodeGetGraph, GRAPH, CUgraph *, child)

API cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS *answer)
{
    VALID(node->type == CU_GRAPH_NODE_TYPE_KERNEL);
    node->arguments[0] = &node->work.ns;
    node->arguments[1] = (void *)&node->work.word;
    *answer = node->kernel;
    answer->kernelParams = node->arguments;
    return CUDA_SUCCESS;
}

API cuGraphKernelNodeSetParams(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *parameters)
{
    return graph_set_kernel(node, parameters);
}

API cuGraphMemcpyNodeSetParams(CUgraphNode node, const CUDA_MEMCPY3D *parameters)
{
    return graph_set_copy(node, parameters);
}

API cuGraphMemsetNodeSetParams(CUgraphNode node, const CUDA_MEMSET_NODE_PARAMS *parameters)
{
    return graph_set_memset(node, parameters);
}

API cuGraphNodeFindInClone(CUgraphNode *found, CUgraphNode original, CUgraph clone)
{
    TRY(object_check(clone, GRAPH));
    VALID(original->index < clone->count && clone->nodes[original->index]->original == original);
    *found = clone->nodes[original->index];
    return CUDA_SUCCESS;
}

enum { ATTRIBUTE_DEVICE_UPDATABLE = 13 };

API cuGraphKernelNodeGetAttribute(CUgraphNode node, CUkernelNodeAttrID attribute,
                                  CUkernelNodeAttrValue *value)
{
    VALID(node->type == CU_GRAPH_NODE_TYPE_KERNEL);
    *value = (CUkernelNodeAttrValue){0};
    if (attribute == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION && node->cluster)
        *value = (CUkernelNodeAttrValue){.clusterDim = {node->cluster, 1, 1}};
    else if (attribute == CU_LAUNCH_ATTRIBUTE_PRIORITY)
        value->priority = node->priority;
    else if ((int)attribute == ATTRIBUTE_DEVICE_UPDATABLE)
        value->priority = node->device_updatable;
    return CUDA_SUCCESS;
}

/* Each value begins with an int. */
API cuGraphKernelNodeSetAttribute(CUgraphNode node, CUkernelNodeAttrID attribute,
                                  const CUkernelNodeAttrValue *value)
{
    VALID(node->type == CU_GRAPH_NODE_TYPE_KERNEL);
    if (attribute == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
        node->cluster = value->clusterDim.x;
    else if (attribute == CU_LAUNCH_ATTRIBUTE_PRIORITY)
        node->priority = value->priority;
    else if ((int)attribute == ATTRIBUTE_DEVICE_UPDATABLE)
        node->device_updatable = value->priority;
    return CUDA_SUCCESS;
}
