/* What is known of the program's graphs before they are instantiated, and the driver cannot be asked: the
 * call that each node was captured in, the bodies of conditional nodes, and user objects. Any thread;
 * allocates, and takes LOCK_DRAFTS. */
#pragma once

#include "profiler/collect/count/work_item.h"

/* How one node came to be. */
struct origin {
    bool is_kernel;
    const struct record_call *call; /* NULL unless it was a library's */
    uint32_t callee;
    record_ref phase, call_size, stack;
    bool leads; /* it was the first work of that call */
    unsigned body_count;
    CUgraph bodies[]; /* of a conditional node */
};

struct draft {
    CUgraph handle;
    struct map origins; /* by node */
    bool holds_objects;
    bool is_part; /* of another graph, which will destroy it */
    struct draft *whole, *first_part, *next_part;
};

/* After the item has become a node of its stream's capture. */
COLD void drafts_note_capture(struct thread *thread, const struct work_item *item);

void drafts_note_user_object(CUgraph graph);
void drafts_note_bodies(CUgraph graph, CUgraphNode node, const CUgraph *bodies, unsigned count);

/* `copy` has just been cloned from `original`. */
void drafts_note_clone(CUgraph copy, CUgraph original);

/* A node of `graph` now holds `child`, or a clone of it. */
void drafts_note_child(CUgraph graph, CUgraphNode node, CUgraph child);

/* The program has been handed a graph that a node owns. */
void drafts_note_part(CUgraph part);

/* The graph is being destroyed. */
void drafts_forget(CUgraph graph);

/* These two give NULL if nothing is known. They are for use inside a call of the program's on that graph,
 * beside which it may make no other. */
const struct draft *drafts_find(CUgraph graph);
const struct origin *drafts_origin(const struct draft *draft, CUgraphNode node);

/* A graph's own nodes, in the order in which they were added. Allocated; NULL on any failure. */
CUgraphNode *drafts_list_nodes(CUgraph graph, size_t *count);
