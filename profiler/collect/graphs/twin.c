#include "profiler/collect/graphs/twin.h"

#include "profiler/collect/cuda/captures.h"
#include "profiler/collect/graphs/readings.h"
#include "profiler/collect/sample/sampler.h"
#include "profiler/collect/sample/stops.h"
#include "profiler/collect/sample/stopwatch.h"
#include <stdlib.h>

enum {
    /* A newer one may change graphs through functions that we do not wrap. CUDA 12.3 has all those of 13.0.
     */
    NEWEST_DRIVER = CUDA_VERSION >= 12030 ? MAX(CUDA_VERSION, 13000) : CUDA_VERSION,

    /* What a twin costs, on an H200. */
    BUILD_NS_A_NODE = 13000,
    RUN_NS_A_NODE = 700,
    RUN_NS = 15000,
    LEAST_NS_A_NODE = 2000, /* that the graph itself takes */

    /* In launches of the graph. */
    FIRST_DUE = 3, /* those are timed whole */
    FIRST_RUNS = 2,
    FIRST_GAP = 4,
    GAP_FOR_ALL = 16,
    LEAST_GAP = 160, /* if a twin is much slower, so that it stays out of the 99th percentile */
    PATIENCE = 4,    /* before a twin that is due and cannot run is put off */

    /* The GPU's memory: about 6 KiB for each node of the program's, and 64 MiB in all. */
    MOST_NODES = 9728,
    LEAST_NODES = 32, /* that a twin counts for */
    LEAST_FREE_BYTES = 512 << 20,
};

static size_t nodes_in_twins;
static bool kernels_launch_graphs;

static enum graph_reason judge(const struct twin *twin)
{
    if (twin->barred || twin->nodes->reason)
        return twin->barred ?: twin->nodes->reason;
    for (const struct node *node = twin->nodes->all; node < twin->nodes->all + twin->nodes->count; node++)
        if (node->context && node->context != twin->context->handle)
            return REASON_CONTEXTS;
    return twin->nodes->count > STAMPS_MOST_NODES ? REASON_LARGE : REASON_NONE;
}

/* Unless no sample is ever taken, since a loan keeps the graph's memory. */
static void begin_model(struct twin *twin, CUgraph source)
{
    enum graph_reason reason = judge(twin) ?: sampler_may_time() ? REASON_NONE : REASON_NO_TIMER;
    twin->model = (struct model){.reason = reason};
    if (!reason)
        model_begin(&twin->model, source, twin->nodes, twin->context);
}

void twin_begin(struct twin *twin, const struct nodes *nodes, struct context *context, CUgraph source,
                uint64_t flags)
{
    const uint64_t harmless = CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH |
                              CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD |
                              CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
    CUcontext current = NULL;
    int version = 0;
    driver.cuCtxGetCurrent(&current);
    driver.cuDriverGetVersion(&version);
    *twin = (struct twin){nodes, context, flags & ~(uint64_t)CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD,
                          MAX(nodes->count, LEAST_NODES), .due = FIRST_DUE};
    if (flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH)
        PUBLISH(kernels_launch_graphs, true);
    twin->barred = OBSERVE(kernels_launch_graphs)           ? REASON_DEVICE_SIDE
                   : flags & ~harmless                      ? REASON_FLAGS
                   : !context || context->handle != current ? REASON_CONTEXTS
                   : version > NEWEST_DRIVER                ? REASON_NEW_DRIVER
                                                            : REASON_NONE;
    begin_model(twin, source);
}

/* The executable twin stays, to be updated too when it is next due. */
void twin_note_update(struct twin *twin, CUgraph source)
{
    model_end(&twin->model, true);
    twin->stamping.count = 0;
    twin->is_current = false;
    twin->was_replaced = true;
    begin_model(twin, source);
}

/* After an update of the whole, only the driver knows for certain which node became which. */
uint64_t twin_note_node_update(struct twin *twin)
{
    enum { FIRST_UPDATES = 8, LAUNCHES_AN_UPDATE = 32 };
    twin->is_current = false;
    if (twin->was_replaced)
        twin->model.reason = twin->model.reason ?: REASON_UPDATED;
    if (twin->barred || !sampler_is_timing())
        return 0;
    return twin->launches >= twin->due ? UINT64_MAX : FIRST_UPDATES + twin->launches / LAUNCHES_AN_UPDATE;
}

void twin_end(struct twin *twin, bool alive)
{
    model_end(&twin->model, alive);
    if (twin->executable)
        __atomic_sub_fetch(&nodes_in_twins, twin->size, __ATOMIC_RELAXED);
    if (twin->executable && alive)
        driver.cuGraphExecDestroy(twin->executable);
    if (twin->done && alive)
        driver.cuEventDestroy(twin->done);
    free(twin->stamping.spans);
}

static unsigned long long id_of(CUstream stream)
{
    unsigned long long id = 0;
    return driver.cuStreamGetId(stream, &id) ? 0 : id + 1;
}

void twin_keep_order(const struct twin *twin, CUstream stream)
{
    if (twin->is_last && id_of(stream) != twin->last_stream && !captures_discover(stream))
        driver.cuStreamWaitEvent(stream, twin->done, 0);
}

static float run_ns(const struct twin *twin)
{
    return RUN_NS + (float)twin->nodes->count * RUN_NS_A_NODE;
}

static float build_ns(const struct twin *twin)
{
    return (float)twin->size * BUILD_NS_A_NODE;
}

/* Until the first sample of the whole graph is in, each node stands for the least that a launch does. */
static float usual_ns(const struct twin *twin, const struct counts *counts)
{
    return float_load(&counts->name->operation->latest_ns) ?: (float)twin->nodes->count * LEAST_NS_A_NODE;
}

/* The launches for which a twin of this cost is that share of the graph's time. */
static uint64_t gap_for(const struct twin *twin, const struct counts *counts, float cost_ns, float share)
{
    float usual = usual_ns(twin, counts);
    return (uint64_t)MAX(cost_ns / (usual * share), cost_ns > usual / 50 ? LEAST_GAP : FIRST_GAP);
}

/* A young graph's twin is like a kernel's first launches: it comes at once, while the budget has room and the
 * program is not timing itself. Any other has been paid for by the graph's own work. */
static enum graph_reason pay(const struct twin *twin, const struct counts *counts, float cost_ns)
{
    bool earned = twin->launches - twin->last_run >= gap_for(twin, counts, cost_ns, 0.01F);
    if (sampler_times_all())
        return REASON_NONE;
    if (!earned && OBSERVE(stopwatch_is_running))
        return REASON_STOPWATCH;
    /* One that has not paid for its first build must leave more than half of the account to those that have.
     */
    bool is_paid = twin->runs >= FIRST_RUNS || earned || twin->is_current;
    if (!budget_can_spare(BUDGET_TWINS, is_paid ? 0 : cost_ns, is_paid ? 0 : 0.55F))
        return REASON_YOUNG;
    budget_charge(BUDGET_TWINS, cost_ns);
    return REASON_NONE;
}

static enum graph_reason instantiate(struct twin *twin)
{
    enum graph_reason reason = REASON_NONE;
    if (__atomic_add_fetch(&nodes_in_twins, twin->size, __ATOMIC_RELAXED) > MOST_NODES)
        reason = REASON_LARGE;
    else if ((!twin->done && driver.cuEventCreate(&twin->done, CU_EVENT_DISABLE_TIMING)) ||
             driver.cuGraphInstantiateWithFlags(&twin->executable, twin->model.graph, twin->flags))
        reason = twin->barred = REASON_REFUSED;
    if (reason) {
        twin->executable = NULL;
        __atomic_sub_fetch(&nodes_in_twins, twin->size, __ATOMIC_RELAXED);
    }
    return reason;
}

static enum graph_reason stamp(struct twin *twin)
{
    enum graph_reason reason = model_clone(&twin->model, twin->nodes);
    if (reason || twin->stamping.count)
        return reason;
    struct span *spans = twin->stamping.spans ?: calloc(twin->nodes->count, sizeof *spans);
    struct readings *readings = readings_take(twin->context);
    twin->stamping =
        (struct stamping){.by_compiler = twin->by_compiler,
                          .priorities = twin->flags & CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY,
                          .spans = spans};
    if (!readings)
        return REASON_YOUNG;
    twin->stamping.on_device = readings->on_device;
    twin->stamping.on_host = readings->on_host;
    readings_await(readings, false);
    return twin->barred =
               spans ? stamps_insert(twin->model.graph, twin->nodes, twin->model.copies, &twin->stamping)
                     : REASON_LARGE;
}

static enum graph_reason check_room(const struct twin *twin)
{
    size_t free_bytes = 0, total;
    if (OBSERVE(nodes_in_twins) + twin->size > MOST_NODES)
        return REASON_LARGE;
    return driver.cuMemGetInfo(&free_bytes, &total) || free_bytes < LEAST_FREE_BYTES ? REASON_FULL
                                                                                     : REASON_NONE;
}

/* Makes the executable twin do what the graph does now. */
static enum graph_reason build(struct twin *twin, const struct counts *counts)
{
    struct driver_visit visit = driver_enter(twin->context->handle);
    enum graph_reason reason =
        (twin->executable ? REASON_NONE : check_room(twin)) ?: pay(twin, counts, build_ns(twin)) ?: stamp(twin);
    if (!reason && !twin->executable)
        reason = instantiate(twin);
    else if (!reason &&
             driver.cuGraphExecUpdate(twin->executable, twin->model.graph, &(CUgraphExecUpdateResultInfo){0}))
        reason = twin->barred = REASON_REFUSED;
    driver_leave(visit);
    twin->is_current = twin->was_built = !reason;
    return reason;
}

/* What stands against a twin for this launch, whether or not one is built. Behind a launch on the same stream
 * it follows all earlier ones, as the graph itself would. */
static enum graph_reason check_launch(const struct twin *twin, const struct work_item *item)
{
    const struct timer *timer = item->context->timer;
    return OBSERVE(kernels_launch_graphs) ? REASON_DEVICE_SIDE
           : !sampler_is_timing() || !timer || !timer->has_gate || OBSERVE(timer->distrusted)
               ? REASON_NO_TIMER
           : item->context != twin->context                                       ? REASON_CONTEXTS
           : twin->disabled || twin->model.stale                                  ? REASON_UPDATED
           : !twin->last_stream || id_of(item->stream) != twin->last_stream       ? REASON_STREAMS
           : !streams_have_own_connections(item->context)                         ? REASON_CONNECTIONS
           : captures_discover(item->stream) || !readings_are_free(item->context) ? REASON_YOUNG
                                                                                  : REASON_NONE;
}

/* The launches from a twin's run to its next. In the long run, twins take a thousandth of the graph's time.
 */
static uint64_t next_gap(const struct twin *twin, const struct counts *counts, struct thread *thread)
{
    float cost_ns = run_ns(twin) + (twin->was_built && twin->runs ? build_ns(twin) : 0);
    uint64_t gap = sampler_times_all()           ? GAP_FOR_ALL
                   : twin->runs + 1 < FIRST_RUNS ? FIRST_GAP
                                                 : gap_for(twin, counts, cost_ns, 0.001F);
    return gap + random_next(&thread->random) % (gap / 2);
}

/* A twin is first built early, while the program is likely to be warming up. It runs once the graph is
 * frequent, since a stamp behind a kernel holds a connection as a stop event does. */
enum graph_reason twin_prepare(struct twin *twin, const struct counts *counts, struct thread *thread,
                               const struct work_item *item)
{
    if (twin->barred || twin->model.reason || twin->launches < twin->due)
        return twin->barred ?: twin->model.reason ?: REASON_YOUNG;
    bool is_frequent = stops_has_own_connection(item, twin->launches);
    enum graph_reason reason = check_launch(twin, item);
    if (!reason && !twin->is_current && (is_frequent || !twin->executable))
        reason = build(twin, counts);
    if (!reason && !is_frequent) {
        twin->due = STOPS_FREQUENT_LAUNCHES;
        return REASON_YOUNG;
    }
    if (!reason && (int)twin->stamping.width > streams_spare_connections(item->context))
        reason = REASON_CONNECTIONS;
    reason = reason ?: pay(twin, counts, run_ns(twin));
    if (!reason) {
        twin->due = twin->launches + next_gap(twin, counts, thread);
        twin->was_built = false;
    } else if (twin->launches >= twin->due + PATIENCE) {
        twin->due = twin->launches + MIN(twin->launches / 4, LEAST_GAP);
    }
    return reason;
}

/* How many nodes from this one on are all of one library call. 0 unless it leads that, and all have stamps.
 */
static uint16_t nodes_of_call(const struct twin *twin, size_t first)
{
    const struct node *nodes = twin->nodes->all;
    size_t end = first;
    while (nodes[first].leads && end < twin->nodes->count && nodes[end].call == nodes[first].call &&
           (end == first || !nodes[end].leads)) {
        if (twin->stamping.spans[end].start == twin->stamping.spans[end].end)
            return 0;
        end++;
    }
    return (uint16_t)(end - first);
}

bool twin_launch(struct twin *twin, const struct counts *counts, struct thread *thread,
                 const struct work_item *item)
{
    struct readings *readings = readings_take(twin->context);
    if (!readings)
        return false;
    const struct node *nodes = twin->nodes->all;
    readings->node_count = 0;
    for (size_t i = 0; i < twin->nodes->count; i++) {
        struct span span = twin->stamping.spans[i];
        const struct tally *tally =
            span.start == span.end ? NULL : counts_tally(counts, &nodes[i], thread, item->context);
        if (tally)
            readings->nodes[readings->node_count++] =
                (struct reading_node){tally->work, span, .call_nodes = nodes_of_call(twin, i)};
    }
    readings->stamp_count = twin->stamping.count;
    readings->weight = (double)(twin->launches + 1 - twin->last_run);
    readings->graph = counts->name->row;
    readings_clear(readings);
    bool launched = !driver.cuGraphLaunch(twin->executable, item->stream);
    if (launched)
        driver.cuEventRecord(twin->done, item->stream);
    else
        twin->barred = REASON_REFUSED;
    readings_await(readings, launched);
    return launched;
}

void twin_note_launch(struct twin *twin, CUstream stream, bool by_twin)
{
    twin->launches++;
    twin->last_run = by_twin ? twin->launches : twin->last_run;
    twin->runs += by_twin;
    twin->is_last = by_twin;
    twin->last_stream = twin->barred && !by_twin ? 0 : id_of(stream);
}
