#include "profiler/collect/busy.h"

#include "profiler/collect/lasting.h"

struct busy *busy_gpus[MAX_GPUS];

static struct busy *start_gpu(struct device *device)
{
    int64_t now = busy_now();
    struct record_busy row = {.gpu = device->gpu, .first_ns = now, .until_ns = now};
    row.startup_ns = now - (int64_t)clock_span_ns(OBSERVE(record->paused_ticks));
    struct busy *busy = lasting_new(sizeof *busy);
    if (!busy)
        return NULL;
    *busy = (struct busy){record_add(RECORD_BUSY, &row, sizeof row), .queues.busy = busy};
    if (busy->row) {
        PUBLISH(busy_gpus[device->ordinal], busy);
        PUBLISH(device->busy, busy);
    }
    return device->busy;
}

struct queue *busy_add_queue(struct context *context, CUstream stream, uintptr_t id)
{
    if (OBSERVE(record->cut) & RECORD_CUT_MEMORY && !OBSERVE(context->device->busy))
        return NULL;
    lock_take(LOCK_QUEUES);
    struct busy *busy = context->device->busy ?: start_gpu(context->device);
    lock_release(LOCK_QUEUES);
    struct queue *queue = busy ? queues_add(&busy->queues, context, stream, id) : NULL;
    if (queue)
        __atomic_add_fetch(&busy->row->streams, 1, __ATOMIC_RELAXED);
    if (queue && OBSERVE(queue->ties) != QUEUE_INDEPENDENT)
        __atomic_or_fetch(&busy->ties_used, 1U << OBSERVE(queue->ties), __ATOMIC_RELAXED);
    if (queue && OBSERVE(queue->ties) == QUEUE_BLOCKING)
        BUSY_ADD(busy->blocking_queues, 1);
    return queue;
}

void busy_change_claim(struct claim *claim, uintptr_t id)
{
    PUBLISH(claim->others_until_ns, MAX(OBSERVE(claim->others_until_ns), OBSERVE(claim->until_ns)));
    PUBLISH(claim->until_ns, 0);
    PUBLISH(claim->owner, id);
    BUSY_ADD(claim->changes, 1);
}

void busy_claim_endlessly(struct claim *claim, const struct work *work)
{
    bool is_first = MAX(OBSERVE(claim->until_ns), OBSERVE(claim->others_until_ns)) < INT64_MAX;
    PUBLISH(claim->unknown, is_first ? work : NULL);
    PUBLISH(claim->until_ns, INT64_MAX);
}

void busy_end_claim_by(struct claim *claim, int64_t until)
{
    busy_lower(&claim->until_ns, until);
    busy_lower(&claim->others_until_ns, until);
}

void busy_note_first_time(const struct work *work)
{
    for (size_t i = 0; i < MAX_GPUS; i++) {
        struct busy *busy = OBSERVE(busy_gpus[i]);
        struct claim *claim = busy ? &busy->claims[work->engine] : NULL;
        if (!claim || OBSERVE(claim->unknown) != work)
            continue;
        PUBLISH(claim->unknown, NULL);
        busy_end_claim_by(claim, MAX(OBSERVE(busy->row->until_ns), busy_now()));
    }
}

bool busy_is_contended(const struct work_item *item)
{
    const struct busy *busy = OBSERVE(item->context->device->busy);
    if (!busy)
        return false;
    const struct claim *claim = &busy->claims[item->tally->work->engine];
    int64_t until = OBSERVE(claim->others_until_ns);
    return (OBSERVE(claim->owner) == item->stream_id ? until : MAX(until, OBSERVE(claim->until_ns))) >
           busy_now();
}

double busy_so_far_ns(const struct device *device)
{
    const struct busy *busy = OBSERVE(device->busy);
    if (!busy)
        return 0;
    const struct record_busy *row = busy->row;
    struct record_busy copy = {.first_ns = row->first_ns,
                               .until_ns = OBSERVE(row->until_ns),
                               .idle_ns = OBSERVE(row->idle_ns),
                               .gaps_ns = OBSERVE(row->gaps_ns)};
    return record_busy_ns(&copy, (double)busy_now());
}

struct listing {
    const struct record_work **rows;
    size_t count, most;
};

static bool list(struct work *work, void *argument)
{
    struct listing *listing = argument;
    if (listing->count < listing->most)
        listing->rows[listing->count++] = work->row;
    return listing->count < listing->most;
}

size_t busy_unfinished(const struct device *device, const struct record_work **rows, size_t most)
{
    struct busy *busy = OBSERVE(device->busy);
    struct listing listing = {rows, 0, most};
    struct queue *oldest = NULL;
    if (!busy)
        return 0;
    lock_take(LOCK_QUEUES);
    EACH_QUEUE (queue, busy)
        if (queue->context && queue_is_unfinished(queue) &&
            (!oldest || OBSERVE(queue->launched_ns) < OBSERVE(oldest->launched_ns)))
            oldest = queue;
    if (oldest)
        queue_visit(oldest, oldest->finished,
                    oldest->probe_count ? oldest->probes[oldest->first_probe].launches
                                        : OBSERVE(oldest->launches),
                    list, &listing);
    lock_release(LOCK_QUEUES);
    return listing.count;
}
