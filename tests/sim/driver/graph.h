/* Graphs inside the simulated libcuda. As in the real one, the program must not use a graph on two threads at
 * once. An executable graph is a copy of its graph, of the same type. */
#pragma once

#include "common/cuda_compat.h"
#include "driver.h"

enum { NODE_CONDITIONAL = 13, GRAPH_MOST_OBJECTS = 8 };

struct CUgraphNode_st {
    int type;
    CUgraph graph;
    size_t index;
    CUgraphNode original; /* of which it is a copy */
    struct work work;
    CUDA_KERNEL_NODE_PARAMS kernel;
    void *arguments[2];
    CUDA_MEMCPY3D copy;
    CUDA_MEMSET_NODE_PARAMS fill;
    CUDA_HOST_NODE_PARAMS host;
    CUgraph child; /* or the body of a conditional node, which runs SIM_BODY_RUNS times */
    CUevent event;
    int priority;
    unsigned cluster; /* its time is multiplied by this, unless it is 0 */
    bool disabled, device_updatable;
};

struct edge {
    CUgraphNode from, to;
    CUgraphEdgeData data;
};

struct CUgraph_st {
    struct object object;
    CUgraphNode *nodes;
    struct edge *edges;
    size_t count, edge_count;
    CUuserObject objects[GRAPH_MOST_OBJECTS];
    size_t object_count;

    /* Of an executable one. */
    struct CUevent_st done; /* its last launch */
    uint64_t last_stream;   /* that one's id */
    void *memory;
};

/* graph.c. These need driver_lock. */
CUgraph graph_new(void);
void graph_destroy(CUgraph graph);
CUgraph graph_copy(CUgraph graph);

/* Moves `from`'s user objects to `to`, and `to`'s to `from`. */
void graph_swap_objects(CUgraph to, CUgraph from);

/* Adds a copy of `model` behind these nodes. */
CUgraphNode graph_add(CUgraph graph, const struct CUgraphNode_st *model, const CUgraphNode *after,
                      size_t count);

/* Each gives the node this work. */
CUresult graph_set_kernel(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *parameters);
CUresult graph_set_copy(CUgraphNode node, const CUDA_MEMCPY3D *parameters);
CUresult graph_set_memset(CUgraphNode node, const CUDA_MEMSET_NODE_PARAMS *parameters);
