#include "profiler/collect/graphs/twin.h"

#include "profiler/collect/cuda/captures.h"
#include "profiler/collect/graphs/readings.h"
#include "profiler/collect/sample/draw.h"
#include "profiler/collect/sample/sampler.h"
#include "profiler/collect/sample/stops.h"
#include "profiler/collect/sample/stopwatch.h"
#include <math.h>
#include <stdlib.h>

enum {
    /* What a twin costs the host, beside an H200. */
    BUILD_NS_A_NODE = 12000,
    RUN_NS_AN_EVENT = 1500,
    RUN_NS = 20000,
    LEAST_NS_A_NODE = 2000, /* that the graph itself takes */

    /* The GPU's memory: 3 KiB for each node of a layout that is kept, and 48 MiB in all. */
    MOST_KEPT_NODES = 16384,
    LEAST_NODES = 32, /* that a layout counts for */
    LEAST_FREE_BYTES = 512 << 20,
};

static size_t kept_nodes;
static bool kernels_launch_graphs;

static size_t size_of(const struct twin *twin)
{
    return MAX(twin->nodes->count, LEAST_NODES);
}

static float build_ns(const struct twin *twin)
{
    return (float)size_of(twin) * BUILD_NS_A_NODE;
}

static float run_ns(const struct twin *twin)
{
    return RUN_NS + (float)layout_events(twin->nodes->count) * RUN_NS_AN_EVENT;
}

/* What stands against any twin in this process. */
static enum graph_reason judge_process(void)
{
    return OBSERVE(kernels_launch_graphs)           ? REASON_DEVICE_SIDE
           : OBSERVE(driver_has_unseen_graph_calls) ? REASON_NEW_DRIVER
           : sampler_may_time()                     ? REASON_NONE
                                                    : REASON_NO_TIMER;
}

static enum graph_reason judge(const struct twin *twin)
{
    for (const struct node *node = twin->nodes->all; node < twin->nodes->all + twin->nodes->count; node++)
        if (node->context && twin->context && node->context != twin->context->handle)
            return REASON_CONTEXTS;
    return twin->nodes->reason ?: twin->nodes->count > LAYOUT_MOST_NODES ? REASON_LARGE : judge_process();
}

static void begin_model(struct twin *twin, CUgraph source)
{
    if (!(twin->model.reason = twin->barred ?: judge(twin)))
        model_begin(&twin->model, source, twin->nodes, twin->context);
}

static bool has_all_layouts(const struct twin *twin)
{
    return twin->kept_count && twin->kept[twin->kept_count - 1]->ends_round;
}

static bool has_room_to_keep(const struct twin *twin)
{
    return twin->kept_count < TWIN_MOST_LAYOUTS && OBSERVE(kept_nodes) + size_of(twin) <= MOST_KEPT_NODES;
}

static void drop_layouts(struct twin *twin)
{
    while (twin->kept_count) {
        readings_drop(twin->kept[--twin->kept_count]);
        __atomic_sub_fetch(&kept_nodes, size_of(twin), __ATOMIC_RELAXED);
    }
    twin->turn = 0;
}

/* Chooses the round's next layout. One that cannot be kept takes the others with it, or their nodes would be
 * timed more often than the rest. */
static enum graph_reason build(struct twin *twin)
{
    size_t free_bytes = 0, total;
    bool keeps = !twin->was_outdated && has_room_to_keep(twin) && (twin->kept_count || !twin->round.timed);
    struct driver_visit visit = driver_enter(twin->context->handle);
    enum graph_reason reason = driver.cuMemGetInfo(&free_bytes, &total) || free_bytes < LEAST_FREE_BYTES
                                   ? REASON_FULL
                                   : model_complete(&twin->model, twin->nodes);
    if (!reason && !twin->done && driver.cuEventCreate(&twin->done, CU_EVENT_DISABLE_TIMING))
        reason = REASON_REFUSED;
    if (!reason && (reason = layout_build(&twin->chosen, &twin->round, twin->context, twin->model.graph,
                                          twin->nodes, twin->model.copies, twin->flags)))
        twin_bar(twin, reason);
    driver_leave(visit);
    if (reason) {
        twin->failed_at = twin->launches;
        return reason;
    }
    budget_charge(BUDGET_TWINS, build_ns(twin));
    twin->last_build = twin->launches;
    if (!keeps) {
        drop_layouts(twin);
        return REASON_NONE;
    }
    twin->kept[twin->kept_count++] = twin->chosen;
    __atomic_add_fetch(&kept_nodes, size_of(twin), __ATOMIC_RELAXED);
    return REASON_NONE;
}

/* A layout that is not kept goes with its one run. */
static void put_back(struct twin *twin)
{
    if (twin->chosen && !twin->kept_count)
        readings_drop(twin->chosen);
    twin->chosen = NULL;
}

/* The first graphs get their layouts at once, since no benchmark times an instantiation. */
void twin_begin(struct twin *twin, const struct nodes *nodes, struct context *context, CUgraph source,
                uint64_t flags)
{
    const uint64_t harmless = CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH |
                              CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD |
                              CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
    *twin = (struct twin){nodes, context, flags & ~(uint64_t)CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD};
    if (flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH)
        PUBLISH(kernels_launch_graphs, true);
    twin->barred = OBSERVE(kernels_launch_graphs)                          ? REASON_DEVICE_SIDE
                   : flags & ~harmless                                     ? REASON_FLAGS
                   : !context || context->handle != contexts_ask_current() ? REASON_CONTEXTS
                                                                           : REASON_NONE;
    begin_model(twin, source);
    bool builds = !twin->model.reason && record && OBSERVE(calls_measuring) && sampler_is_timing();
    while (builds && !has_all_layouts(twin) && has_room_to_keep(twin) &&
           budget_can_spare(BUDGET_TWINS, build_ns(twin), 0.65F)) {
        builds = !build(twin) && twin->kept_count; /* another thread may have taken the room */
        put_back(twin);
    }
}

void twin_bar(struct twin *twin, enum graph_reason reason)
{
    twin->barred = twin->barred ?: reason;
    drop_layouts(twin);
    model_end(&twin->model, true);
}

bool twin_note_update(struct twin *twin, CUgraph source)
{
    twin->was_outdated = true;
    drop_layouts(twin);
    if (source) {
        model_end(&twin->model, true);
        begin_model(twin, source);
    }
    return !twin->barred && !twin->model.reason;
}

void twin_end(struct twin *twin, bool alive)
{
    drop_layouts(twin);
    model_end(&twin->model, alive);
    if (twin->done && alive)
        driver.cuEventDestroy(twin->done);
    free(twin->round.is_timed);
    *twin = (struct twin){0};
}

static unsigned long long id_of(CUstream stream)
{
    unsigned long long id = 0;
    return driver.cuStreamGetId(stream, &id) ? 0 : id + 1;
}

static bool ran_last(const struct twin *twin)
{
    return twin->runs && twin->last_run == twin->launches;
}

/* The driver does not know that the graph's next launch must follow the twin's. */
HOT void twin_keep_order(const struct twin *twin, CUstream stream)
{
    if (ran_last(twin) && id_of(stream) != twin->last_stream && !captures_discover(stream))
        driver.cuStreamWaitEvent(stream, twin->done, 0);
}

/* What stands against a twin for this launch, whether or not one is built. Behind a launch on the same stream
 * it follows all earlier ones, as the graph itself would. */
static enum graph_reason check_launch(const struct twin *twin, const struct work_item *item)
{
    const struct timer *timer = item->context->timer;
    return !sampler_is_timing() || !timer || OBSERVE(timer->distrusted)     ? REASON_NO_TIMER
           : item->context != twin->context                                 ? REASON_CONTEXTS
           : !twin->last_stream || id_of(item->stream) != twin->last_stream ? REASON_STREAMS
           : !streams_have_own_connections(item->context)                   ? REASON_CONNECTIONS
           : sampler_serves_trace() || captures_discover(item->stream)      ? REASON_YOUNG
                                                                            : judge_process();
}

/* Builds a layout unless one that is kept will do. While the program times itself, only one that the graph's
 * own work has paid for is built or run. */
static enum graph_reason choose(struct twin *twin, float usual_ns)
{
    bool all = sampler_times_all(), is_watched = OBSERVE(stopwatch_is_running) && !all;
    bool has_paid = budget_has_paid(usual_ns * (float)(twin->launches - twin->last_build), build_ns(twin));
    bool builds =
        !twin->kept_count || (!has_all_layouts(twin) && twin->turn == twin->kept_count &&
                              (all || has_paid || budget_can_spare(BUDGET_TWINS, build_ns(twin), 0.5F)));
    if (is_watched &&
        !(builds ? has_paid
                 : budget_has_paid(usual_ns * (float)(twin->launches - twin->last_run), run_ns(twin))))
        return REASON_STOPWATCH;
    unsigned turn = builds || twin->turn < twin->kept_count ? twin->turn : 0;
    twin->chosen = builds ? NULL : twin->kept[turn];
    /* Instantiating may wait for a collective that this very thread has yet to launch on another GPU. */
    if (builds && twin->nodes->holds_objects && contexts_are_several())
        return REASON_CONTEXTS;
    if (!readings_have_room(twin->context, twin->chosen))
        return REASON_YOUNG;
    enum graph_reason reason = builds ? build(twin) : REASON_NONE;
    twin->turn = reason ? twin->turn : MIN(turn + 1, twin->kept_count);
    return reason;
}

/* Until the first sample of the whole graph is in, each node stands for the least that a launch does. */
static float usual_ns(const struct twin *twin, const struct counts *counts)
{
    return float_load(&counts->name->operation->latest_ns) ?: (float)twin->nodes->count * LEAST_NS_A_NODE;
}

static void plan(struct twin *twin, const struct counts *counts, struct thread *thread)
{
    struct budget_twin facts = {twin->launches + 1, twin->runs, usual_ns(twin, counts),
                                run_ns(twin) + (twin->kept_count ? 0 : build_ns(twin)),
                                float_load(&counts->name->operation->latest_spread)};
    float chance =
        sampler_times_all() ? BUDGET_TWIN_CHANCE : budget_twin_chance(facts, budget_left(BUDGET_TWINS));
    draw_plan(&twin->draw, facts.launches, chance, &thread->random);
}

/* New nodes get a round of layouts for certain, as far as the budget goes. A layout that is at hand also runs
 * whenever the launches have doubled since the last run, so that a drift is soon seen. A build that has
 * failed, as on a full GPU, waits for such a doubling too. */
static bool is_certain(const struct twin *twin)
{
    bool is_owed = twin->fresh_runs < MAX(twin->kept_count, LAYOUT_LEAST_STRIDE);
    if (ran_last(twin) || twin->launches < 2 * twin->failed_at)
        return false;
    if (twin->kept_count)
        return is_owed || twin->launches >= 2 * twin->last_run;
    return (is_owed || twin->round.timed) &&
           budget_can_spare(BUDGET_TWINS, build_ns(twin), twin->runs ? 0.5F : 0);
}

/* A twin runs only once the graph is frequent, since its events hold a connection as a stop event does. */
HOT enum graph_reason twin_prepare(struct twin *twin, const struct counts *counts, struct thread *thread,
                                   const struct work_item *item)
{
    if (twin->barred || twin->model.reason)
        return twin->barred ?: twin->model.reason;
    bool is_due = draw_is_due(&twin->draw, twin->launches);
    bool is_drawn = is_due && draw_weight(&twin->draw) > 0;
    if (is_due)
        plan(twin, counts, thread);
    if (!(is_drawn || is_certain(twin)) || twin->launches < budget_first_launches(0))
        return REASON_YOUNG;
    enum graph_reason reason = check_launch(twin, item);
    if (!reason && !stops_has_own_connection(item, twin->launches))
        reason = REASON_YOUNG;
    reason = reason ?: choose(twin, usual_ns(twin, counts));
    if (!reason && (int)twin->chosen->width > streams_spare_connections(item->context))
        reason = REASON_CONNECTIONS;
    if (reason)
        put_back(twin);
    return reason;
}

static bool is_whole_call(const struct nodes *nodes, size_t index)
{
    const struct node *node = &nodes->all[index];
    return node->leads && (index + 1 == nodes->count || node[1].call != node->call || node[1].leads);
}

/* The driver queues the events one by one, after the first nodes. A delay lets them get ahead. */
bool twin_launch(struct twin *twin, const struct counts *counts, struct thread *thread,
                 const struct work_item *item)
{
    enum { MOST_DELAY_NS = 100 * NS_PER_US };
    struct layout *layout = twin->chosen;
    for (struct probe *probe = layout->probes; probe < layout->probes + layout->probe_count; probe++) {
        const struct tally *tally =
            counts_tally(counts, twin->nodes, &twin->nodes->all[probe->node], thread, item->context);
        probe->work = tally ? tally->work : NULL;
        probe->is_call = is_whole_call(twin->nodes, probe->node);
    }
    batches_note_delay(item->context->device, delay_queue(&item->context->timer->delay, item->stream,
                                                          fminf(run_ns(twin), MOST_DELAY_NS)));
    bool launched = !driver.cuGraphLaunch(layout->executable, item->stream);
    if (launched) {
        driver.cuEventRecord(twin->done, item->stream);
        driver.cuEventRecord(layout->done, item->stream);
        uint64_t launches = twin->launches + 1 - twin->last_run;
        struct record_graph *row = counts->name->row;
        readings_await(layout, launches, __atomic_add_fetch(&row->spoken_for, launches, __ATOMIC_RELAXED));
        float_store(&row->spoken_ns, float_load(&counts->name->operation->latest_ns));
        budget_charge(BUDGET_TWINS, run_ns(twin));
        PUBLISH(row->has_branches, layout->has_branches);
        twin->was_outdated = false;
    }
    put_back(twin);
    if (!launched)
        twin_bar(twin, REASON_REFUSED);
    return launched;
}

HOT void twin_note_launch(struct twin *twin, CUstream stream, bool by_twin)
{
    if (twin->is_repeat)
        loans_note_spare(twin->model.loan);
    twin->is_repeat = false;
    twin->launches++;
    twin->last_run = by_twin ? twin->launches : twin->last_run;
    twin->runs += by_twin;
    twin->fresh_runs += by_twin;
    twin->last_stream = twin->barred && !by_twin ? 0 : id_of(stream);
}
