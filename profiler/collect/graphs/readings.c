#include "profiler/collect/graphs/readings.h"

#include "profiler/collect/sample/delivery.h"
#include <math.h>

static TAILQ_HEAD(, layout) awaited = TAILQ_HEAD_INITIALIZER(awaited); /* in the order of their launches */
static bool any_awaited;

bool readings_have_room(const struct context *context, const struct layout *layout)
{
    enum { MOST_UNREAD = 3 };
    unsigned unread = 0;
    lock_take(LOCK_SAMPLES);
    for (const struct layout *each = TAILQ_FIRST(&awaited); each; each = TAILQ_NEXT(each, link))
        unread += each == layout ? MOST_UNREAD : each->context == context;
    lock_release(LOCK_SAMPLES);
    return unread < MOST_UNREAD;
}

void readings_await(struct layout *layout, uint64_t launches, uint64_t spoken_for)
{
    lock_take(LOCK_SAMPLES);
    layout->is_awaited = true;
    layout->launches = (double)launches;
    layout->spoken_for = (double)spoken_for;
    TAILQ_INSERT_TAIL(&awaited, layout, link);
    PUBLISH(any_awaited, true);
    lock_release(LOCK_SAMPLES);
}

void readings_drop(struct layout *layout)
{
    layout_retire(layout);
    lock_take(LOCK_SAMPLES);
    layout->is_dropped = true;
    bool is_free = !layout->is_awaited;
    lock_release(LOCK_SAMPLES);
    if (is_free)
        layout_free(layout);
}

/* A row's last sample may be several runs ago, since other layouts time other rows. Its first tells nothing
 * of when the row began. */
static void add_run(struct work *work, const struct layout *layout)
{
    double launches =
        work->spoken_for > 0 ? fmax(layout->spoken_for - work->spoken_for, 1) : layout->launches;
    trend_add(&work->row->trend, work->run_ns / work->run_probes, launches);
    work->spoken_for = fmax(work->spoken_for, layout->spoken_for);
    work->run_ns = work->run_probes = 0;
}

static void add_samples(const struct layout *layout)
{
    enum { LEAST_NS = 100 }; /* a node behind a programmatic edge can end before the one ahead of it */
    for (const struct probe *probe = layout->probes; probe < layout->probes + layout->probe_count; probe++) {
        float ms;
        if (!probe->work ||
            driver.cuEventElapsedTime(&ms, layout->events[probe->start], layout->events[probe->end]))
            continue;
        double ns = fmax(ms * 1e6, LEAST_NS);
        record_series_add(&probe->work->row->time, ns, layout->launches * layout->stride);
        probe->work->run_ns += ns;
        probe->work->run_probes++;
        if (probe->is_call)
            delivery_add_call(probe->work->row, ns, layout->launches * layout->stride);
    }
    for (const struct probe *probe = layout->probes; probe < layout->probes + layout->probe_count; probe++)
        if (probe->work && probe->work->run_probes > 0)
            add_run(probe->work, layout);
}

/* Returns false while it runs, or may not be asked about. */
static bool take(struct layout *layout)
{
    const struct timer *timer =
        context_is_alive(layout->context, layout->life) ? layout->context->timer : NULL;
    if (!timer || timer->suspended)
        return !timer;
    struct driver_visit visit = driver_enter(layout->context->handle);
    CUresult result = driver.cuEventQuery(layout->done);
    if (!result && !timer->distrusted)
        add_samples(layout);
    driver_leave(visit);
    return result != CUDA_ERROR_NOT_READY;
}

HOT bool readings_are_awaited(void)
{
    return OBSERVE(any_awaited);
}

HOT void readings_collect(void)
{
    if (LIKELY(!OBSERVE(any_awaited)) || !lock_try(LOCK_SAMPLES))
        return;
    for (struct layout *layout = TAILQ_FIRST(&awaited), *next; layout; layout = next) {
        next = TAILQ_NEXT(layout, link);
        if (!take(layout))
            continue;
        TAILQ_REMOVE(&awaited, layout, link);
        layout->is_awaited = false;
        if (layout->is_dropped)
            layout_free(layout);
    }
    PUBLISH(any_awaited, !TAILQ_EMPTY(&awaited));
    lock_release(LOCK_SAMPLES);
}
