#include "profiler/collect/graphs/graphs.h"

#include "profiler/collect/count/work.h"
#include "profiler/collect/graphs/keeper.h"
#include "profiler/collect/graphs/readings.h"
#include "profiler/collect/graphs/repeats.h"
#include "profiler/collect/graphs/twin.h"
#include "profiler/collect/sample/sampler.h"
#include <pthread.h>
#include <stdlib.h>

struct graph {
    pthread_mutex_t lock;    /* guards the rest. CUDA forbids two calls on a graph at once, yet bears them */
    struct context *context; /* the current one at its instantiation, or NULL */
    struct nodes nodes;
    struct map by_handle; /* its nodes; filled at the first update of one */
    struct counts counts;
    uint64_t life; /* its context's */
    struct twin twin;
    unsigned launching;     /* threads that are inside a launch of it */
    enum graph_reason told; /* the reason that is in the record */
};

static struct map graphs; /* by handle, under LOCK_GRAPHS */

static struct graph *find(CUgraphExec handle)
{
    lock_take(LOCK_GRAPHS);
    struct graph *graph = map_find_pointer(&graphs, handle);
    lock_release(LOCK_GRAPHS);
    return graph;
}

static void release(struct graph *graph)
{
    if (graph)
        pthread_mutex_unlock(&graph->lock);
}

/* A reset ends a context's graphs, and their kernels' handles, with no call that names them. */
static bool is_alive(const struct graph *graph)
{
    return !graph->context || context_is_alive(graph->context, graph->life);
}

/* Finds and locks it, if it is alive. */
static HOT struct graph *hold(CUgraphExec handle)
{
    struct graph *graph = find(handle);
    if (!graph)
        return NULL;
    pthread_mutex_lock(&graph->lock);
    if (is_alive(graph))
        return graph;
    release(graph);
    return NULL;
}

/* Frees all that it holds but its name. It may be emptied again. */
static void empty(struct graph *graph)
{
    twin_end(&graph->twin, is_alive(graph));
    map_clear(&graph->by_handle, NULL);
    free(graph->nodes.all);
    graph->nodes = (struct nodes){0};
}

static void destroy(struct graph *graph)
{
    if (!graph)
        return;
    empty(graph);
    lock_take(LOCK_GRAPHS);
    counts_release(&graph->counts);
    lock_release(LOCK_GRAPHS);
    free(graph);
}

/* A graph whose context has ended is only emptied, since another thread may have just found it. Its lock
 * comes before LOCK_GRAPHS, and so can only be tried. */
static void empty_the_dead(void)
{
    static uint32_t swept_in;
    lock_take(LOCK_GRAPHS);
    uint32_t generation = OBSERVE(contexts_generation);
    for (size_t i = 0; swept_in != generation && i < graphs.capacity; i++) {
        struct graph *graph = graphs.slots[i].item;
        if (!graph || is_alive(graph) || pthread_mutex_trylock(&graph->lock))
            continue;
        empty(graph);
        counts_release(&graph->counts);
        release(graph);
    }
    swept_in = generation;
    lock_release(LOCK_GRAPHS);
}

/* Returns the graph that had this handle, or `graph` if there is no room for it. */
static struct graph *replace(CUgraphExec handle, struct graph *graph)
{
    lock_take(LOCK_GRAPHS);
    struct graph *old = map_find_pointer(&graphs, handle);
    bool placed = map_set_pointer(&graphs, handle, graph);
    lock_release(LOCK_GRAPHS);
    return placed ? old : graph;
}

void graphs_note_instantiation(CUgraphExec handle, CUgraph source, uint64_t flags)
{
    empty_the_dead();
    struct graph *graph = malloc(sizeof *graph);
    if (graph) {
        *graph = (struct graph){PTHREAD_MUTEX_INITIALIZER, context_of(NULL), nodes_read(source),
                                .counts.may_repeat = flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH};
        graph->life = graph->context ? OBSERVE(graph->context->life) : 0;
        if (graph->nodes.calls_host && graph->context && sampler_may_time())
            keeper_begin(graph->context);
        twin_begin(&graph->twin, &graph->nodes, graph->context, source, flags);
    }
    repeats_note_use(false);
    if (record && flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH)
        record_note(
            "Graphs that kernels launch are not counted, so the counts of their kernels are too low.");
    destroy(replace(handle, graph));
}

void graphs_forget(CUgraphExec handle)
{
    destroy(replace(handle, NULL));
}

/* Its nodes have come to count as something else. */
static void note_change(struct graph *graph)
{
    counts_note_change(&graph->counts);
    graph->twin.fresh_runs = 0;
}

/* The driver pairs the nodes by their edges, which is their order wherever a graph is built the same way. */
static void read_update(struct graph *graph, CUgraph source)
{
    struct nodes newer = nodes_read(source), *nodes = &graph->nodes;
    bool changed = newer.count != nodes->count;
    if (changed || !nodes_can_follow(nodes->all, nodes->fixed, &newer))
        twin_bar(&graph->twin, changed ? REASON_UNSEEN : REASON_UPDATED);
    if (changed) {
        map_clear(&graph->by_handle, NULL);
    } else {
        struct node *own = nodes->all;
        changed = nodes_update(own, newer.all, newer.count, true);
        nodes->all = newer.all;
        newer.all = own;
    }
    free(nodes->all);
    *nodes = newer;
    if (changed)
        note_change(graph);
}

void graphs_note_update(CUgraphExec handle, CUgraph source)
{
    struct graph *graph = hold(handle);
    if (!graph)
        return;
    bool repeats = nodes_read_again(&graph->nodes, source);
    if (!repeats)
        read_update(graph, source);
    repeats_note_use(repeats);
    twin_note_update(&graph->twin, source);
    graph->twin.is_repeat = repeats;
    release(graph);
}

void graphs_note_refusal(CUgraphExec handle)
{
    struct graph *graph = hold(handle);
    if (graph)
        twin_bar(&graph->twin, REASON_UPDATED);
    release(graph);
}

static struct node *find_node(struct graph *graph, CUgraphNode handle)
{
    if (!graph)
        return NULL;
    for (size_t i = graph->by_handle.count ? graph->nodes.count : 0; i < graph->nodes.count; i++)
        map_set_pointer(&graph->by_handle, graph->nodes.all[i].first, &graph->nodes.all[i]);
    return map_find_pointer(&graph->by_handle, handle);
}

/* The driver pairs a child's nodes by their order. The model would put off the release of the old child's
 * user objects. */
static bool update_child(struct graph *graph, size_t index, CUgraph child)
{
    struct node *node = &graph->nodes.all[index];
    struct twin *twin = &graph->twin;
    struct nodes newer = nodes_read(child);
    bool alike = newer.count == node->inner, kept = alike && nodes_can_follow(node + 1, node->fixed, &newer);
    if (graph->nodes.holds_objects || newer.holds_objects)
        twin_bar(twin, REASON_USER_OBJECT);
    bool follows = twin_note_update(twin, NULL);
    for (size_t i = 0; follows && kept && i < newer.count; i++) {
        twin->model.has_old_kernels |= node[1 + i].function != newer.all[i].function;
        kept = newer.all[i].key.kind == WORK_KINDS ||
               updates_keep_like(&twin->model.updates, &graph->nodes, index + 1 + i, newer.all[i].handle);
    }
    if (!kept || newer.has_others || newer.reason == REASON_DEVICE_SIDE)
        twin_bar(twin, REASON_UPDATED);
    bool changed = alike && nodes_update(node + 1, newer.all, newer.count, false);
    free(newer.all);
    return changed;
}

/* Returns whether the node now counts as something else. */
static bool update_node(struct graph *graph, struct node *node, CUgraphNodeType type, const void *parameters)
{
    size_t index = (size_t)(node - graph->nodes.all);
    struct twin *twin = &graph->twin;
    if (type == CU_GRAPH_NODE_TYPE_GRAPH)
        return update_child(graph, index, (CUgraph)parameters);
    const void *function = node->function;
    bool is_work = type <= CU_GRAPH_NODE_TYPE_MEMSET;
    bool changed = is_work && (type == CU_GRAPH_NODE_TYPE_KERNEL   ? nodes_set_kernel(node, parameters)
                               : type == CU_GRAPH_NODE_TYPE_MEMCPY ? nodes_set_copy(node, parameters)
                                                                   : nodes_set_memset(node, parameters));
    twin->model.has_old_kernels |= node->function != function;
    if (twin_note_update(twin, NULL) &&
        !(is_work && updates_keep(&twin->model.updates, &graph->nodes, index, parameters)))
        twin_bar(twin, REASON_UPDATED);
    return changed;
}

/* A change to a node that is not known ends the graph's twins. */
static struct node *node_to_change(struct graph *graph, CUgraphNode handle)
{
    struct node *node = find_node(graph, handle);
    if (graph && !node)
        twin_bar(&graph->twin, REASON_UPDATED);
    return node;
}

void graphs_note_node_update(CUgraphExec handle, CUgraphNode node, CUgraphNodeType type,
                             const void *parameters)
{
    struct graph *graph = hold(handle);
    struct node *own = node_to_change(graph, node);
    if (own && update_node(graph, own, type, parameters)) {
        graph->nodes.digest = 0;
        note_change(graph);
    }
    release(graph);
}

/* On driver 580, some graphs gave results that did not repeat once a node of theirs had been disabled. */
void graphs_note_enabled(CUgraphExec handle, CUgraphNode node, bool enabled)
{
    struct graph *graph = hold(handle);
    struct node *own = node_to_change(graph, node);
    if (own && own->disabled == enabled) {
        twin_bar(&graph->twin, REASON_UPDATED);
        own->disabled = !enabled;
        note_change(graph);
    }
    release(graph);
}

void graphs_before_upload(CUgraphExec handle, CUstream stream)
{
    struct graph *graph = hold(handle);
    if (graph)
        twin_keep_order(&graph->twin, stream);
    release(graph);
}

/* Being young is only the last of reasons. */
static void tell(struct graph *graph, enum graph_reason reason)
{
    if (reason && reason != graph->told && (reason != REASON_YOUNG || !graph->told))
        PUBLISH(graph->counts.name->row->reason, record_text(reason_text(graph->told = reason)));
}

/* Gives the item its operation, and returns whether the twin is to run. */
static bool prepare_launch(struct graph *graph, struct thread *thread, struct work_item *item)
{
    if (!graph->counts.name)
        counts_name(&graph->counts, &graph->nodes, thread, item->context);
    if (!graph->counts.name)
        return false;
    item->operation = graph->counts.name->operation;
    readings_collect();
    enum graph_reason reason = twin_prepare(&graph->twin, &graph->counts, thread, item);
    tell(graph, reason ?: graph->twin.chosen->skips ? REASON_CHILD : REASON_NONE);
    return !reason;
}

/* The graph stays locked until its twin is queued, so that no other launch of it can come between. */
HOT struct graph *graphs_begin_launch(struct thread *thread, struct work_item *item, bool *launched)
{
    uint64_t began = clock_ticks();
    struct graph *graph = hold(item->handle);
    *launched = false;
    if (!graph) {
        item->operation = thread ? operation_named(WORK_GRAPH, "graph [unseen]") : NULL;
        work_begin(item->operation ? thread : NULL, item);
        return NULL;
    }
    if (graph->launching++)
        twin_bar(&graph->twin, REASON_THREADS);
    twin_keep_order(&graph->twin, item->stream);
    item->untimed = thread && prepare_launch(graph, thread, item);
    calls_exclude_since(began);
    work_begin(item->operation ? thread : NULL, item);
    if (item->untimed && (*launched = twin_launch(&graph->twin, &graph->counts, thread, item)))
        twin_note_launch(&graph->twin, item->stream, true);
    release(graph);
    return graph;
}

HOT void graphs_after_launch(struct graph *graph, struct thread *thread, const struct work_item *item,
                             bool by_twin, bool succeeded)
{
    pthread_mutex_lock(&graph->lock);
    graph->launching--;
    if (succeeded && !by_twin && !item->captured)
        twin_note_launch(&graph->twin, item->stream, false);
    if (succeeded && item->tally && graph->counts.name) {
        counts_add_launch(&graph->counts, &graph->nodes, thread, item->context);
        /* Those calls have their nodes' time, so a sample of the graph is not one of the launching call. */
        thread->queued += graph->counts.in_libraries;
    }
    release(graph);
}
