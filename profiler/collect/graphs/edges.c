#include "profiler/collect/graphs/edges.h"

#include "common/macros.h"
#include "common/random.h"
#include <stdlib.h>

static bool link_edges(struct edges *edges, const CUgraphNode *from, const CUgraphNode *to, size_t nodes)
{
    for (size_t i = 0; i < nodes; i++)
        if (!map_set_pointer(&edges->by_handle, edges->nodes[i], &edges->ends[i]))
            return false;
    for (size_t i = edges->count; i--;) {
        struct edge_ends *start = map_find_pointer(&edges->by_handle, from[i]),
                         *end = map_find_pointer(&edges->by_handle, to[i]);
        if (!start || !end)
            return false;
        edges->all[i] = (struct edge){(uint32_t)(start - edges->ends), (uint32_t)(end - edges->ends),
                                      end->first_in, start->first_out};
        end->first_in = start->first_out = (uint32_t)i + 1;
    }
    return true;
}

bool edges_read(struct edges *edges, CUgraph graph, const CUgraphNode *nodes, size_t count)
{
    *edges = (struct edges){.nodes = nodes};
    if (driver.cuGraphGetEdges_v2(graph, NULL, NULL, NULL, &edges->count))
        return false;
    size_t room = edges->count + 1;
    CUgraphNode *from = calloc(2 * room, sizeof(CUgraphNode));
    CUgraphEdgeData *data = calloc(room, sizeof *data);
    edges->all = calloc(room, sizeof *edges->all);
    edges->ends = calloc(count + 1, sizeof *edges->ends);
    bool good =
        from && data && edges->all && edges->ends &&
        (!edges->count || !driver.cuGraphGetEdges_v2(graph, from, from + room, data, &edges->count)) &&
        link_edges(edges, from, from + room, count);
    free(from);
    free(data);
    return good;
}

void edges_free(struct edges *edges)
{
    free(edges->all);
    free(edges->ends);
    map_clear(&edges->by_handle, NULL);
}

/* The driver pairs the nodes ahead of a join in the order in which the join names them. */
uint64_t edges_hash(const struct edges *edges, size_t nodes)
{
    bool is_chain = edges->count + 1 >= nodes;
    for (size_t i = 0; i < edges->count; i++)
        is_chain &= edges->all[i].to == edges->all[i].from + 1;
    CUgraphNode *ahead = is_chain ? NULL : calloc(edges->count + 1, sizeof(CUgraphNode));
    CUgraphEdgeData *data = ahead ? calloc(edges->count + 1, sizeof *data) : NULL;
    uint64_t hash = is_chain ? 0 : data ? 1 : (uintptr_t)edges->all;
    for (size_t i = 0; data && i < nodes; i++) {
        size_t count = 0;
        EACH_EDGE (edge, edges, i, in)
            ahead[count++] = edges->nodes[edge->from];
        if (count > 1)
            driver.cuGraphNodeGetDependencies_v2(edges->nodes[i], ahead, data, &count);
        while (count--)
            hash =
                random_mix(hash + (i << 32) +
                           (uint64_t)((struct edge_ends *)map_find_pointer(&edges->by_handle, ahead[count]) -
                                      edges->ends));
    }
    free(ahead);
    free(data);
    return hash;
}

/* Each node joins the first branch whose nodes all come before it. */
unsigned edges_sort(const struct edges *edges, size_t nodes, uint32_t *order)
{
    struct place {
        uint32_t waits;
        uint16_t seen[EDGES_MOST_BRANCHES]; /* how many nodes of each branch come before it */
    } *places = calloc(nodes + 1, sizeof *places);
    uint16_t lengths[EDGES_MOST_BRANCHES] = {0};
    unsigned width = places != NULL;
    size_t ready = 0;
    for (size_t i = 0; width && i < edges->count; i++)
        places[edges->all[i].to].waits++;
    for (uint32_t i = 0; width && i < nodes; i++)
        if (!places[i].waits)
            order[ready++] = i;
    for (size_t done = 0; done < ready; done++) {
        struct place *place = &places[order[done]];
        unsigned branch = 0;
        while (branch < EDGES_MOST_BRANCHES && place->seen[branch] != lengths[branch])
            branch++;
        if (branch == EDGES_MOST_BRANCHES) {
            width = 0;
            break;
        }
        place->seen[branch] = ++lengths[branch];
        width = MAX(width, branch + 1);
        EACH_EDGE (edge, edges, order[done], out) {
            struct place *next = &places[edge->to];
            for (unsigned i = 0; i < width; i++)
                next->seen[i] = MAX(next->seen[i], place->seen[i]);
            if (!--next->waits)
                order[ready++] = edge->to;
        }
    }
    free(places);
    return ready == nodes ? width : 0;
}
