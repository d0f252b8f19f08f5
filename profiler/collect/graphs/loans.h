/* Keeps hold of the graphs that the program has instantiated, so that one can be cloned if it turns out to be
 * worth a twin. Any thread; allocates, and takes LOCK_LOANS.
 *
 * Cloning each graph at once would cost a fifth of its capture. So the program's own is borrowed. If the
 * program changes it, the loan is void. If the program destroys it, it is kept until the loan ends, or too
 * many are. */
#pragma once

#include "profiler/collect/graphs/nodes.h"

struct loan;

/* Inside the call that gave `nodes`. NULL if memory ran out. */
struct loan *loans_borrow(CUgraph graph, const struct nodes *nodes, const struct context *context);

/* NULL is no loan. */
void loans_end(struct loan *loan);

/* These bracket each call of the program's that may use a graph, since no two calls may do so at once. */
void loans_begin_call(void);
void loans_end_call(void);

/* Before a call that may change the graph with this handle, or the graph of the node with this handle. */
void loans_note_edit(const void *handle);

/* The program is destroying the graph. Returns true if it is kept instead, and the driver must not be told.
 */
bool loans_keep(CUgraph graph);

/* Its executable graph has run, and is likely to be updated before it runs again. */
void loans_note_spare(struct loan *loan);

/* A capture is about to begin. If that loan's graph is kept, it goes, so that the capture gets its memory
 * while that is still in the caches. */
void loans_let_spare_go(void);

/* Sets *clone, and for each node the entry of `copies` that has its index. If it fails for now and may
 * succeed later, the reason is REASON_THREADS. */
enum graph_reason loans_clone(struct loan *loan, const struct nodes *nodes, CUgraph *clone,
                              CUgraphNode *copies);
