/* The parameters that the program last gave to single nodes of an executable graph. They are only copied, and
 * reach a graph of ours when a twin is due. Any thread that holds the graph; allocates. */
#pragma once

#include "profiler/collect/graphs/nodes.h"

/* All zeros is empty. */
struct updates {
    struct update **by_node;
    size_t count;
};

/* `parameters` are of the kind of the node with this index. The second takes them from a node of some graph.
 * Both return false if they cannot be kept. */
bool updates_keep(struct updates *updates, const struct nodes *nodes, size_t index, const void *parameters);
bool updates_keep_like(struct updates *updates, const struct nodes *nodes, size_t index, CUgraphNode like);

/* Gives these copies of the nodes whatever has been kept since the last time. */
bool updates_apply(struct updates *updates, const CUgraphNode *copies);

void updates_free(struct updates *updates);
