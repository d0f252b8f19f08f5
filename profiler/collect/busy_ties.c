/* What makes one stream's work wait for another's in the prediction: the legacy stream, and events. */
#include "profiler/collect/busy.h"

/* Launches that have no time yet cannot be laid out. Where a turn starts as the last did, but on another
 * stream, the two could have overlapped. The row counts that, and the reader multiplies it by its time. */
static void count_turn(struct busy *busy, const struct queue *queue, struct work *work, bool counts)
{
    if (OBSERVE(busy->turn.is_over)) {
        const struct queue *last = OBSERVE(busy->turn.queue);
        unsigned used = OBSERVE(busy->turn.launches), streams = OBSERVE(busy->blocking_queues);
        if (counts && last && last != queue && OBSERVE(busy->turn.work) == work && used < streams)
            BUSY_ADD(work->row->serialised_percent, 100 - 100 * used / streams);
        PUBLISH(busy->turn.queue, queue);
        PUBLISH(busy->turn.work, work);
        PUBLISH(busy->turn.launches, 0);
        PUBLISH(busy->turn.is_over, false);
    }
    if (OBSERVE(busy->turn.work) == work)
        BUSY_ADD(busy->turn.launches, 1);
}

/* The legacy stream waits for blocking streams, and they for it. Returns when the work starts, and books what
 * that costs against a second timeline in which nothing waits. */
static int64_t tie(struct queue *queue, struct work *work, int64_t now, int64_t start, int64_t ns, bool fills)
{
    struct busy *busy = queue->busy;
    int ties = OBSERVE(queue->ties);
    int64_t until = OBSERVE(busy->row->until_ns);
    if (ties != QUEUE_INDEPENDENT) {
        start = MAX(start, OBSERVE(busy->tied_until_ns[QUEUE_LEGACY + QUEUE_BLOCKING - ties]));
        PUBLISH(busy->tied_until_ns[ties], MAX(start + ns, OBSERVE(busy->tied_until_ns[ties])));
    }
    if (ties == QUEUE_BLOCKING)
        count_turn(busy, queue, work, ns == RECORD_GAP_NS && !fills);
    else if (ties == QUEUE_LEGACY)
        PUBLISH(busy->turn.is_over, true);
    int64_t untied = OBSERVE(busy->untied_until_ns);
    if (now >= until)
        PUBLISH(busy->untied_from_ns, untied);
    int64_t from = MAX(OBSERVE(queue->untied_until_ns), OBSERVE(busy->untied_from_ns));
    int64_t untied_end = (fills ? untied : from) + ns;
    PUBLISH(queue->untied_until_ns, untied_end);
    PUBLISH(busy->untied_until_ns, MAX(untied, untied_end));
    BUSY_ADD(busy->row->serialised_ns, MAX(start + ns - MAX(until, now), 0) - MAX(untied_end - untied, 0));
    return start;
}

int64_t busy_tie(struct queue *queue, struct work *work, int64_t now, int64_t ns, bool fills)
{
    struct busy *busy = queue->busy;
    int64_t ready = MAX(OBSERVE(queue->until_ns), now), until = OBSERVE(busy->row->until_ns);
    int64_t start = MAX(ready, MIN(OBSERVE(queue->joined_ns), until));
    BUSY_ADD(queue->waited_ns, start - ready);
    if (OBSERVE(busy->ties_used) & BUSY_JOINS && OBSERVE(busy->joined_ns) < now)
        __atomic_and_fetch(&busy->ties_used, ~BUSY_JOINS, __ATOMIC_RELAXED);
    return (OBSERVE(busy->ties_used) & BUSY_BOTH_TIES) == BUSY_BOTH_TIES
               ? tie(queue, work, now, start, ns, fills)
               : start;
}

static struct event_time *time_of(struct busy *busy, CUevent event)
{
    return &busy->events[random_slot((uintptr_t)event, COUNT_OF(busy->events))];
}

void busy_note_record(struct busy *busy, const struct queue *queue, CUevent event)
{
    struct event_time *time = time_of(busy, event);
    PUBLISH(time->event, queue ? event : NULL);
    if (!queue)
        return;
    PUBLISH(time->ns, MAX(OBSERVE(queue->until_ns), OBSERVE(queue->joined_ns)));
    PUBLISH(time->untied_ns, OBSERVE(queue->untied_until_ns));
}

void busy_note_join(struct busy *busy, const struct work_item *item)
{
    const struct event_time *time = time_of(busy, item->waits_for);
    int64_t ns = OBSERVE(time->ns);
    if (OBSERVE(time->event) != item->waits_for || ns <= busy_now())
        return;
    struct queue *queue = busy_queue_of(item->context, item->stream, item->stream_id);
    if (!queue)
        return;
    PUBLISH(queue->joined_ns, MAX(ns, OBSERVE(queue->joined_ns)));
    PUBLISH(queue->untied_until_ns, MAX(OBSERVE(time->untied_ns), OBSERVE(queue->untied_until_ns)));
    PUBLISH(busy->joined_ns, MAX(ns, OBSERVE(busy->joined_ns)));
    __atomic_or_fetch(&busy->ties_used, BUSY_JOINS, __ATOMIC_RELAXED);
}
