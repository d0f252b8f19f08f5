/* The edges among one graph's own nodes, and an order of those. Any thread; allocates. */
#pragma once

#include "common/map.h"
#include "profiler/collect/cuda/driver.h"

enum { EDGES_MOST_BRANCHES = 32 };

/* Nodes are numbered as they were given. */
struct edges {
    size_t count;
    struct edge {
        uint32_t from, to;
        uint32_t next_in, next_out; /* with the same end: 1 more than its index, or 0 */
    } * all;
    struct edge_ends {
        uint32_t first_in, first_out;
    } * ends; /* for each node */
    const CUgraphNode *nodes;
    struct map by_handle; /* the same ends */
};

#define EACH_EDGE(edge, edges, node, way)                                                  \
    for (const struct edge *edge = edges_at(edges, (edges)->ends[node].first_##way); edge; \
         edge = edges_at(edges, edge->next_##way))

static inline const struct edge *edges_at(const struct edges *edges, uint32_t number)
{
    return number ? &edges->all[number - 1] : NULL;
}

/* They must be freed even if this fails. */
bool edges_read(struct edges *edges, CUgraph graph, const CUgraphNode *nodes, size_t count);
void edges_free(struct edges *edges);

/* Tells apart graphs whose nodes an update might not pair in their order. It is 0 for a chain in that order.
 */
uint64_t edges_hash(const struct edges *edges, size_t nodes);

/* Lists each node after those that it waits for. Returns at least as many branches as can run at once, or 0
 * if they are too many or memory ran out. */
unsigned edges_sort(const struct edges *edges, size_t nodes, uint32_t *order);
