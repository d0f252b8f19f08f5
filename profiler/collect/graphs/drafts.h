/* What is known of the program's graphs before they are instantiated. Some of it the driver cannot be asked:
 * the call that each node was captured in, the bodies of conditional nodes, and user objects. The rest spares
 * us asking about each kernel. Any thread; allocates, and takes LOCK_DRAFTS. */
#pragma once

#include "profiler/collect/count/work_item.h"
#include "profiler/collect/graphs/traits.h"

/* How one node came to be. */
struct origin {
    CUgraphNode node;
    struct work_key key; /* a kernel's shape, and the callee, phase and size of any work */
    void *function;      /* of a kernel */
    CUcontext context;
    struct traits traits;
    const struct record_call *call; /* NULL unless it was a library's */
    record_ref stack;
    bool leads; /* it was the first work of that call */
    unsigned body_count;
    CUgraph *bodies; /* of a conditional node */
};

struct draft {
    CUgraph handle;
    struct origin *origins; /* in the order of their nodes */
    size_t count, capacity;
    uint64_t digest; /* of its capture, with `digested` nodes on one stream; or 0 */
    size_t digested;
    bool is_brief;  /* its capture left no origins */
    bool is_forked; /* some node does not simply follow the one before it */
    uintptr_t stream_id;
    bool holds_objects;
    bool is_part; /* of another graph, which will destroy it */
    struct draft *whole, *first_part, *next_part;
};

/* Whether the program has ever changed a node or an edge of a graph. Origins then no longer tell those. */
extern bool drafts_were_edited;

/* This stream has begun to be captured into a new graph. */
void drafts_begin_capture(CUstream stream);

/* The thread has ended the capture of this stream. */
void drafts_end_capture(struct thread *thread, uintptr_t stream_id, CUgraph graph);

/* After the item has become a node of its stream's capture. */
void drafts_note_capture(struct thread *thread, const struct work_item *item);

void drafts_note_user_object(CUgraph graph);
void drafts_note_bodies(CUgraph graph, CUgraphNode node, const CUgraph *bodies, unsigned count);

/* `copy` has just been cloned from `original`. */
void drafts_note_clone(CUgraph copy, CUgraph original);

/* A node of `graph` now holds `child`, or a clone of it. */
void drafts_note_child(CUgraph graph, CUgraphNode node, CUgraph child);

/* The program has been handed a graph that a node owns. */
void drafts_note_part(CUgraph part);

/* The graph is being destroyed, or is new. The driver destroys that of a broken capture unseen, and may give
 * its handle and those of its nodes to the next. */
void drafts_forget(CUgraph graph);

/* These two give NULL if nothing is known. They are for use inside a call of the program's on that graph,
 * beside which it may make no other. The second takes the nodes in their order, with a *cursor that starts at
 * 0.
 */
const struct draft *drafts_find(CUgraph graph);
const struct origin *drafts_origin(const struct draft *draft, CUgraphNode node, size_t *cursor);

/* Graphs with the same digest are chains of the same work, made in the same calls. 0 if that is not known. */
uint64_t drafts_digest(const struct draft *draft, size_t nodes);

/* A graph's own nodes, in the order in which they were added. Allocated; NULL on any failure. */
CUgraphNode *drafts_list_nodes(CUgraph graph, size_t *count);
