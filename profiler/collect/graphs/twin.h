/* A graph's twin, which has stamps between its nodes and now and then runs in its place: when it may, when it
 * is worth its cost, and its order against the program's own launches. Any thread that holds the graph. */
#pragma once

#include "profiler/collect/count/work_item.h"
#include "profiler/collect/graphs/counts.h"
#include "profiler/collect/graphs/model.h"
#include "profiler/collect/graphs/stamps.h"

struct twin {
    const struct nodes *nodes;
    struct context *context;
    uint64_t flags;
    bool by_compiler;         /* as in struct stamping */
    size_t size;              /* the nodes that it counts for, against the limit on memory */
    enum graph_reason barred; /* for good */
    size_t disabled;          /* nodes */
    bool was_replaced;        /* by an update of the whole */

    struct model model;
    struct stamping stamping; /* its count is 0 until the model has its stamps */
    CUgraphExec executable;
    bool is_current; /* that does what the model does */
    bool was_built;  /* since it last ran */
    CUevent done;

    uint64_t launches, last_run, due; /* the other two count launches too */
    unsigned runs;
    unsigned long long last_stream; /* the id of that of the last launch, of either; 0: unknown */
    bool is_last;                   /* the driver does not know that the next launch must follow `done` */
};

/* Inside the call that instantiated `source`, in which `nodes` were read. Both they and the twin stay put. */
void twin_begin(struct twin *twin, const struct nodes *nodes, struct context *context, CUgraph source,
                uint64_t flags);

/* The same for the call that updated the whole graph. */
void twin_note_update(struct twin *twin, CUgraph source);

/* Comes before one node's update is passed to the model. Returns how many of that node's it is to repeat. */
uint64_t twin_note_node_update(struct twin *twin);

/* Without `alive`, the graph's context is gone and the driver is not called. */
void twin_end(struct twin *twin, bool alive);

/* Puts what comes next on this stream behind the twin's last launch, as it would be behind the graph's. */
void twin_keep_order(const struct twin *twin, CUstream stream);

/* Builds the twin if that is due. Returns REASON_NONE if it is to run in place of this launch. */
enum graph_reason twin_prepare(struct twin *twin, const struct counts *counts, struct thread *thread,
                               const struct work_item *item);

/* Returns false if the program's own graph has to run after all. */
bool twin_launch(struct twin *twin, const struct counts *counts, struct thread *thread,
                 const struct work_item *item);

/* After a launch of either, which `by_twin` tells. */
void twin_note_launch(struct twin *twin, CUstream stream, bool by_twin);
