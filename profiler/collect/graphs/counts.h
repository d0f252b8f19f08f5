/* Counts a graph's nodes at each of its launches, in work rows of that graph. Any thread that holds the
 * graph, inside a call that is being measured.
 *
 * A launch raises one counter, that of a *mix*: an entry of the record that lists what one launch adds to
 * each row. Only the first launch after a change, or in a new phase, goes through the nodes. */
#pragma once

#include "profiler/collect/count/work_rows.h"
#include "profiler/collect/graphs/nodes.h"

/* What graphs of one name share. Never freed. */
struct graph_name {
    struct operation *operation;
    struct record_graph *row;
    uint32_t number;  /* small, and its own */
    unsigned holders; /* the graphs that have it now, under LOCK_GRAPHS */
};

/* All zeros is a graph that has not been counted yet. */
struct counts {
    struct graph_name *name;
    bool in_libraries; /* some of its nodes belong to library calls */
    bool may_repeat;   /* kernels can launch it too, unseen */
    bool is_placed;    /* its nodes' rows have their stacks */
    unsigned next;
    struct counts_recent {
        uint32_t callee; /* of the launch, plus 1 */
        record_ref phase;
        struct record_mix *mix; /* NULL until a second launch */
    } recent[8];
};

/* Names the graph after its nodes' names and shapes, so that another run gives it the same name. It keeps
 * that through updates. Leaves counts->name NULL if memory ran out. */
void counts_name(struct counts *counts, const struct nodes *nodes, struct thread *thread,
                 struct context *context);

/* After a launch in this context. */
void counts_add_launch(struct counts *counts, const struct nodes *nodes, struct thread *thread,
                       struct context *context);

/* The thread's tally for this node in the launch under way, or NULL if it is no work or does not run. */
struct tally *counts_tally(const struct counts *counts, const struct nodes *nodes, const struct node *node,
                           struct thread *thread, struct context *context);

/* After the nodes have come to count as something else. */
void counts_note_change(struct counts *counts);

/* The graph is gone, so another may have its name. Needs LOCK_GRAPHS. */
void counts_release(struct counts *counts);
