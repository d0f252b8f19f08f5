/* The program's executable graphs, from their instantiation through updates and launches to their end. Any
 * thread, once driver_ready. A launch allocates only the first time, and after a change. */
#pragma once

#include "profiler/collect/count/work_item.h"
#include "profiler/collect/graphs/counts.h"

struct graph;

/* Each of these comes after the driver has done it. */
void graphs_note_instantiation(CUgraphExec handle, CUgraph source, uint64_t flags);
void graphs_note_update(CUgraphExec handle, CUgraph source);

/* An update that the driver has refused may have been carried out in part. */
void graphs_note_refusal(CUgraphExec handle);

/* A change to one node. `parameters` are those of its type, or for a child the new graph. */
void graphs_note_node_update(CUgraphExec handle, CUgraphNode node, CUgraphNodeType type,
                             const void *parameters);
void graphs_note_enabled(CUgraphExec handle, CUgraphNode node, bool enabled);

/* Before the driver destroys it. */
void graphs_forget(CUgraphExec handle);

/* Before the graph is uploaded on this stream. */
void graphs_before_upload(CUgraphExec handle, CUstream stream);

/* Takes the place of work_begin(). Sets *launched if it has launched the graph's twin, so that the driver's
 * call is not to be made. Returns NULL if the driver will refuse the handle, or made it unseen. */
struct graph *graphs_begin_launch(struct thread *thread, struct work_item *item, bool *launched);

/* Comes after work_end(). */
void graphs_after_launch(struct graph *graph, struct thread *thread, const struct work_item *item,
                         bool by_twin, bool succeeded);
