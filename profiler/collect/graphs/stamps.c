#include "profiler/collect/graphs/stamps.h"

#include "profiler/collect/sample/pair.h"
#include <stdlib.h>

enum { MOST_BRANCHES = 32, PROGRAMMATIC = 1 /* both the type of such an edge, and its port */ };

/* One node of a level. */
struct place {
    size_t index; /* among all the nodes */
    unsigned ins, outs, waits;
    size_t first_out; /* an edge's number is 1 more than its index */
    const struct place *ahead;
    bool after_kernel;
    uint16_t seen[MOST_BRANCHES]; /* how many nodes of each branch come before it */
    CUgraphNode start, end;       /* its own stamps, or NULL */
};

/* The nodes of one graph, without those of its children. */
struct level {
    CUgraph graph;
    struct place *places, **order;
    size_t count, edge_count;
    CUgraphNode *from, *to;
    CUgraphEdgeData *data;
    size_t *next_out;
    struct map by_copy;
};

struct job {
    const struct node *nodes;
    const CUgraphNode *copies;
    struct stamping *stamping;
    CUfunction stamp, export;
    unsigned threads; /* of the next stamp */
    enum graph_reason reason;
};

static bool fail(struct job *job, enum graph_reason reason)
{
    job->reason = job->reason ?: reason;
    return false;
}

static void free_level(struct level *level)
{
    free(level->places);
    free(level->order);
    free(level->from);
    free(level->to);
    free(level->data);
    free(level->next_out);
    map_clear(&level->by_copy, NULL);
}

/* NVIDIA's libraries and XLA only gain by the overlap of a dependent launch. Other kernels might wait for it.
 */
static bool is_plain(const struct job *job, CUgraphEdgeData data, const struct place *to, bool is_child)
{
    bool optional = job->nodes[to->index].call || (job->stamping->by_compiler && !is_child);
    return !data.to_port && (data.type == PROGRAMMATIC ? optional && data.from_port <= PROGRAMMATIC
                                                       : !data.type && !data.from_port);
}

static bool read_level(struct job *job, struct level *level, size_t first, size_t end)
{
    size_t edges = 0;
    if (driver.cuGraphGetEdges_v2(level->graph, NULL, NULL, NULL, &edges) ||
        !(level->places = calloc(end - first + 1, sizeof *level->places)) ||
        !(level->order = calloc(end - first + 1, sizeof(struct place *))) ||
        !(level->from = calloc(edges + 1, sizeof(CUgraphNode))) ||
        !(level->to = calloc(edges + 1, sizeof(CUgraphNode))) ||
        !(level->data = calloc(edges + 1, sizeof *level->data)) ||
        !(level->next_out = calloc(edges + 1, sizeof *level->next_out)) ||
        (edges && driver.cuGraphGetEdges_v2(level->graph, level->from, level->to, level->data, &edges)))
        return false;
    for (size_t i = first; i < end; i += job->nodes[i].inner + 1) {
        level->places[level->count].index = i;
        if (!map_set_pointer(&level->by_copy, job->copies[i], &level->places[level->count++]))
            return false;
    }
    for (level->edge_count = edges; edges--;) {
        struct place *from = map_find_pointer(&level->by_copy, level->from[edges]);
        struct place *to = map_find_pointer(&level->by_copy, level->to[edges]);
        if (!from || !to)
            return false;
        if (!is_plain(job, level->data[edges], to, first))
            return fail(job, REASON_DEPENDENT);
        level->next_out[edges] = from->first_out;
        from->first_out = edges + 1;
        from->outs++;
        to->waits = ++to->ins;
        to->ahead = from;
    }
    return true;
}

/* Puts each node after those that it waits for, and on a branch whose last node is among those. Returns the
 * number of branches, or 0. */
static unsigned sort_level(struct job *job, struct level *level)
{
    uint16_t lengths[MOST_BRANCHES] = {0};
    unsigned width = 1;
    size_t ready = 0;
    for (struct place *place = level->places; place < level->places + level->count; place++)
        if (!place->ins)
            level->order[ready++] = place;
    for (size_t done = 0; done < ready; done++) {
        struct place *place = level->order[done];
        unsigned branch = 0;
        while (branch < MOST_BRANCHES && place->seen[branch] != lengths[branch])
            branch++;
        if (branch == MOST_BRANCHES)
            return fail(job, REASON_CONNECTIONS);
        place->seen[branch] = ++lengths[branch];
        width = MAX(width, branch + 1);
        for (size_t edge = place->first_out; edge; edge = level->next_out[edge - 1]) {
            struct place *next = map_find_pointer(&level->by_copy, level->to[edge - 1]);
            for (unsigned i = 0; i < width; i++)
                next->seen[i] = MAX(next->seen[i], place->seen[i]);
            next->after_kernel |= place->after_kernel || job->nodes[place->index].key.kind == WORK_KERNEL;
            if (!--next->waits)
                level->order[ready++] = next;
        }
    }
    return ready == level->count ? width : 0;
}

static CUgraphNode add_kernel(struct job *job, CUgraph graph, const CUgraphNode *after, size_t count,
                              CUDA_KERNEL_NODE_PARAMS parameters)
{
    CUgraphNode node = NULL;
    if (job->reason || driver.cuGraphAddKernelNode(&node, graph, after, count, &parameters))
        fail(job, REASON_REFUSED);
    return node;
}

/* It takes the priority of `beside`, or it would wait where that does not. */
static CUgraphNode add_stamp(struct job *job, CUgraph graph, const CUgraphNode *after, size_t count,
                             CUgraphNode beside)
{
    CUdeviceptr to = job->stamping->on_device + job->stamping->count++ * sizeof(uint64_t);
    CUgraphNode stamp =
        add_kernel(job, graph, after, count,
                   (CUDA_KERNEL_NODE_PARAMS){job->stamp, 1, 1, 1, job->threads, 1, 1, 0, (void *[]){&to}});
    CUkernelNodeAttrValue value = {0};
    if (stamp && beside && job->stamping->priorities &&
        !driver.cuGraphKernelNodeGetAttribute(beside, CU_LAUNCH_ATTRIBUTE_PRIORITY, &value) && value.priority)
        driver.cuGraphKernelNodeSetAttribute(stamp, CU_LAUNCH_ATTRIBUTE_PRIORITY, &value);
    return stamp;
}

/* A stamp must fit wherever the kernel behind it does, or if there is none, the last one before it. */
static void size_for(struct job *job, const struct place *place)
{
    const struct node *node = &job->nodes[place->index];
    if (node->key.kind == WORK_KERNEL)
        job->threads = pair_threads_beside(node->function, node->key.block);
}

/* In a chain, one stamp ends a node and starts the next. At a fork or a join that would include the wait for
 * another branch. */
static void stamp_node(struct job *job, const struct level *level, struct place *place)
{
    CUgraphNode copy = job->copies[place->index];
    CUgraphNode kernel = job->nodes[place->index].key.kind == WORK_KERNEL ? copy : NULL;
    struct span *span = &job->stamping->spans[place->index];
    size_for(job, place);
    if (place->ins == 1 && place->ahead->outs == 1 && place->ahead->end) {
        span->start = job->stamping->spans[place->ahead->index].end;
    } else {
        span->start = (uint16_t)job->stamping->count;
        place->start = add_stamp(job, level->graph, NULL, 0, kernel);
    }
    if (place->outs == 1)
        size_for(job, map_find_pointer(&level->by_copy, level->to[place->first_out - 1]));
    span->end = (uint16_t)job->stamping->count;
    place->end = add_stamp(job, level->graph, &copy, 1, kernel);
}

/* Each edge moves to the stamps at its ends. They keep their order, by which the driver lays out branches. */
static bool rewire(const struct job *job, struct level *level)
{
    if (level->edge_count && driver.cuGraphRemoveDependencies_v2(level->graph, level->from, level->to,
                                                                 level->data, level->edge_count))
        return false;
    for (size_t i = 0; i < level->edge_count; i++) {
        const struct place *from = map_find_pointer(&level->by_copy, level->from[i]);
        const struct place *to = map_find_pointer(&level->by_copy, level->to[i]);
        level->from[i] = from->end ?: level->from[i];
        level->to[i] = to->start ?: level->to[i];
    }
    bool good = !level->edge_count || !driver.cuGraphAddDependencies_v2(level->graph, level->from, level->to,
                                                                        NULL, level->edge_count);
    for (const struct place *place = level->places; good && place < level->places + level->count; place++)
        good = !place->start || !driver.cuGraphAddDependencies_v2(level->graph, &place->start,
                                                                  &job->copies[place->index], NULL, 1);
    return good;
}

/* Behind everything: the stamps in a row, and the kernel that hands all the readings to the host. */
static bool add_ending(struct job *job, const struct level *level)
{
    struct stamping *stamping = job->stamping;
    CUgraphNode last[MOST_BRANCHES];
    size_t count = 0;
    for (const struct place *place = level->places; place < level->places + level->count; place++)
        if (!place->outs)
            last[count++] = place->end ?: job->copies[place->index];
    for (int i = 0; i < STAMPS_IN_A_ROW; i++, count = 1)
        last[0] = add_stamp(job, level->graph, last, count, NULL);
    void *arguments[] = {(void *)&stamping->on_host, &stamping->on_device, &stamping->count};
    return add_kernel(job, level->graph, last, 1,
                      (CUDA_KERNEL_NODE_PARAMS){job->export, 1, 1, 1, job->threads, 1, 1, 0, arguments});
}

/* Stamps the nodes from `first` up to `end`, which are `graph` and its children. Returns its width, or 0. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as the program nests graphs */
static unsigned stamp_level(struct job *job, CUgraph graph, size_t first, size_t end, bool after_kernel)
{
    struct level level = {graph};
    bool good = read_level(job, &level, first, end);
    for (size_t i = 0; i < level.count; i++)
        level.places[i].after_kernel = after_kernel;
    unsigned width = good ? sort_level(job, &level) : 0, widest_child = 1;
    for (size_t i = 0; width && i < level.count; i++) {
        struct place *place = level.order[i];
        const struct node *node = &job->nodes[place->index];
        CUgraph child;
        job->stamping->spans[place->index] = (struct span){0};
        if (node->key.kind == WORK_KERNEL || (node->key.kind != WORK_KINDS && place->after_kernel))
            stamp_node(job, &level, place);
        if (!node->inner)
            continue;
        unsigned inner = driver.cuGraphChildGraphNodeGetGraph(job->copies[place->index], &child)
                             ? 0
                             : stamp_level(job, child, place->index + 1, place->index + 1 + node->inner,
                                           place->after_kernel);
        widest_child = MAX(widest_child, inner);
        width = inner ? width : 0;
    }
    good = width && !job->reason && rewire(job, &level) && (first || add_ending(job, &level));
    free_level(&level);
    return good ? MIN(width * widest_child, MOST_BRANCHES) : fail(job, REASON_REFUSED);
}

enum graph_reason stamps_insert(CUgraph clone, const struct nodes *nodes, const CUgraphNode *copies,
                                struct stamping *stamping)
{
    struct job job = {nodes->all, copies, stamping, .threads = PAIR_GATE_THREADS};
    if (!pair_load_stamps(&job.stamp, &job.export))
        return REASON_REFUSED;
    stamping->count = 0;
    stamping->width = stamp_level(&job, clone, 0, nodes->count, false);
    return job.reason;
}
