/* A graph of our own that does what the program's executable graph does now: a clone of the graph that it was
 * last made or updated from, with the updates of single nodes since. Both are put off until a twin is due.
 * Any thread that holds the graph; allocates. */
#pragma once

#include "profiler/collect/graphs/loans.h"
#include "profiler/collect/graphs/updates.h"

/* All zeros is one that has nothing to go by. */
struct model {
    struct loan *loan; /* until it is cloned */
    CUgraph graph;
    CUgraphNode *copies; /* one for each of the program's nodes */
    struct updates updates;
    uint32_t generation;      /* the contexts_generation in which it last did what the executable graph did */
    bool has_old_kernels;     /* in whose place that graph has been given others since */
    enum graph_reason reason; /* why it will never be fit to run */
};

/* Starts afresh from this graph, inside the call that gave `nodes`. */
void model_begin(struct model *model, CUgraph source, const struct nodes *nodes,
                 const struct context *context);

/* Without `alive`, the graph's context is gone and the driver is not called. */
void model_end(struct model *model, bool alive);

/* Makes model->graph do what the executable graph does now. */
enum graph_reason model_complete(struct model *model, const struct nodes *nodes);
