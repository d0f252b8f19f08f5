#include "profiler/collect/graphs/readings.h"

#include "profiler/collect/lasting.h"
#include "profiler/collect/sample/delivery.h"
#include "profiler/collect/sample/timer.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>

static struct readings *all;
static unsigned awaited;

static struct readings *find(const struct context *context)
{
    struct readings *readings = OBSERVE(all);
    while (readings && !context_is_alive(context, readings->life))
        readings = readings->next;
    return readings;
}

bool readings_are_free(const struct context *context)
{
    const struct readings *readings = find(context);
    return !readings || OBSERVE(readings->state) == READINGS_FREE;
}

/* The driver frees its part with the context. Freeing it sooner would wait for the GPU. */
static bool equip(struct readings *readings)
{
    size_t bytes = STAMPS_MOST * sizeof(uint64_t);
    return (readings->nodes || (readings->nodes = calloc(STAMPS_MOST_NODES, sizeof *readings->nodes))) &&
           (readings->on_device || !driver.cuMemAlloc(&readings->on_device, bytes)) &&
           (readings->on_host ||
            !driver.cuMemHostAlloc((void **)&readings->on_host, bytes, CU_MEMHOSTALLOC_DEVICEMAP));
}

struct readings *readings_take(struct context *context)
{
    lock_take(LOCK_SAMPLES);
    struct readings *readings = find(context);
    if (!readings && (readings = lasting_new(sizeof *readings))) {
        *readings = (struct readings){context, OBSERVE(context->life), .next = all};
        PUBLISH(all, readings);
    }
    bool taken = readings && readings->state == READINGS_FREE;
    if (taken)
        PUBLISH(readings->state, READINGS_TAKEN);
    lock_release(LOCK_SAMPLES);
    if (taken && !(taken = equip(readings)))
        readings_await(readings, false);
    return taken ? readings : NULL;
}

void readings_clear(struct readings *readings)
{
    memset(readings->on_host, 0, readings->stamp_count * sizeof(uint64_t));
}

void readings_await(struct readings *readings, bool launched)
{
    lock_take(LOCK_SAMPLES);
    PUBLISH(readings->state, launched ? READINGS_AWAITED : READINGS_FREE);
    PUBLISH(awaited, awaited + launched);
    lock_release(LOCK_SAMPLES);
}

/* The clock never reads 0. */
static bool have_arrived(const struct readings *readings)
{
    for (unsigned i = readings->stamp_count; i--;)
        if (!OBSERVE(readings->on_host[i]))
            return false;
    return true;
}

static int by_start(const void *left, const void *right, void *times)
{
    uint64_t a = ((const uint64_t *)times)[((const struct reading_node *)left)->span.start];
    uint64_t b = ((const uint64_t *)times)[((const struct reading_node *)right)->span.start];
    return (a > b) - (a < b);
}

/* The clock is set now and then, so a twin may have seen it go back. */
static bool are_sound(const struct readings *readings)
{
    const uint64_t *times = readings->on_host, *row = times + readings->stamp_count - STAMPS_IN_A_ROW;
    for (const struct reading_node *node = readings->nodes; node < readings->nodes + readings->node_count;
         node++)
        if (times[node->span.end] < times[node->span.start])
            return false;
    return row[STAMPS_IN_A_ROW - 1] >= row[0];
}

/* What a stamp adds to the time between two others, which changes with the GPU's clocks. Other work can come
 * between two in a row, and a coarse clock reads either 0 or a whole tick. */
static double stamp_ns(const struct readings *readings)
{
    enum { MOST_TICK_NS = 4000 };
    const uint64_t *row = readings->on_host + readings->stamp_count - STAMPS_IN_A_ROW;
    uint64_t least = UINT64_MAX;
    struct moments usual = {0};
    for (int i = 1; i < STAMPS_IN_A_ROW; i++)
        least = MIN(least, row[i] - row[i - 1]);
    for (int i = 1; i < STAMPS_IN_A_ROW; i++)
        if (row[i] - row[i - 1] <= (2 * least ?: MOST_TICK_NS))
            moments_add(&usual, (double)(row[i] - row[i - 1]), 1);
    return usual.mean;
}

static double node_ns(const struct readings *readings, const struct reading_node *node, double stamp)
{
    enum { LEAST_NS = 100 };
    return fmax((double)(readings->on_host[node->span.end] - readings->on_host[node->span.start]) - stamp,
                LEAST_NS);
}

static void add_samples(const struct readings *readings)
{
    const struct reading_node *end = readings->nodes + readings->node_count;
    double stamp = stamp_ns(readings);
    for (const struct reading_node *node = readings->nodes; node < end; node++) {
        record_series_add(&node->work->row->time, node_ns(readings, node, stamp), readings->weight);
        if (!node->call_nodes || node->call_nodes > end - node)
            continue;
        double ns = 0;
        for (const struct reading_node *part = node; part < node + node->call_nodes; part++)
            ns += node_ns(readings, part, stamp);
        delivery_add_call(node->work->row, ns, readings->weight);
    }
}

static void add_overlap(struct readings *readings)
{
    uint64_t *times = readings->on_host, until = 0;
    struct record_graph *graph = readings->graph;
    double summed = graph->summed_ns, covered = graph->covered_ns;
    qsort_r(readings->nodes, readings->node_count, sizeof *readings->nodes, by_start, times);
    for (const struct reading_node *node = readings->nodes; node < readings->nodes + readings->node_count;
         node++) {
        uint64_t start = times[node->span.start], end = times[node->span.end];
        summed += (double)(end - start) * readings->weight;
        covered += (double)(MAX(end, until) - MAX(start, until)) * readings->weight;
        until = MAX(until, end);
    }
    __atomic_store(&graph->covered_ns, &covered, __ATOMIC_RELAXED);
    __atomic_store(&graph->summed_ns, &summed, __ATOMIC_RELAXED);
}

HOT bool readings_are_awaited(void)
{
    return OBSERVE(awaited);
}

void readings_collect(void)
{
    if (LIKELY(!OBSERVE(awaited)))
        return;
    lock_take(LOCK_SAMPLES);
    for (struct readings *readings = all; readings; readings = readings->next) {
        const struct timer *timer = readings->context->timer;
        if (readings->state != READINGS_AWAITED ||
            (!timer->destroyed && (timer->suspended || !have_arrived(readings))))
            continue;
        if (!timer->destroyed && are_sound(readings)) {
            add_samples(readings);
            add_overlap(readings);
        }
        PUBLISH(readings->state, READINGS_FREE);
        PUBLISH(awaited, awaited - 1);
    }
    lock_release(LOCK_SAMPLES);
}
