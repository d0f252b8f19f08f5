#include "profiler/collect/sample/stops.h"

#include "profiler/collect/count/work_rows.h"
#include "profiler/collect/cuda/captures.h"
#include <sched.h>

bool stops_is_idle(const struct work_item *item)
{
    struct driver_visit visit = driver_enter(NULL);
    bool idle = !driver.cuStreamQuery(item->stream);
    driver_leave(visit);
    return idle;
}

/* A program that only gains by an overlap can do without the connection that it would leave free. */
static bool counts_as_serial(const struct work_item *item)
{
    return item->serial || (item->may_be_serial && streams_have_own_connections(item->context));
}

static bool may_hold_connection(const struct work_item *item, uint64_t launches)
{
    bool legacy = item->stream_id == stream_id(item->context, NULL);
    return streams_have_own_connections(item->context) &&
           (launches >= STOPS_FREQUENT_LAUNCHES || (legacy && streams_are_few()));
}

bool stops_has_own_connection(const struct work_item *item, uint64_t launches)
{
    return may_hold_connection(item, launches) && streams_is_used(item->context, item->stream_id);
}

/* One sample of a stream is queued at a time, and one of a context `holds`. Needs the lock. */
static struct sample *take(struct timer *timer, uintptr_t stream_id, bool holds)
{
    EACH_UNFINISHED (other, timer) {
        bool queuing = other->state == SAMPLE_QUEUING;
        if ((queuing && other->stream_id == stream_id) ||
            (holds && other->holds && (queuing || !other->stops_later || !pair_has_started(&other->pair))))
            return NULL;
    }
    struct sample *sample = timer_take(timer, stream_id);
    if (sample)
        sample->holds = holds;
    timer_publish(timer);
    return sample;
}

/* A delay on a stream that is far behind would only slow it. So a busy stream goes without, until that has
 * left a sample uncovered. */
static bool needs_delay(struct stream *stream)
{
    unsigned owed = OBSERVE(stream->delays_owed);
    if (owed)
        PUBLISH(stream->delays_owed, owed - 1);
    return owed;
}

/* On an idle stream, one more event takes no place that the program needs. Needs the lock. */
static bool gets_blank(struct timer *timer)
{
    enum { EVERY = 8 };
    return timer->idle_samples++ % EVERY == 0;
}

struct sample *stops_begin(const struct work_item *item, float queuing_ns, bool is_precious)
{
    enum { HAND_OVER_NS = 5000 };
    struct timer *timer = item->context->timer;
    bool own = stops_has_own_connection(item, item->tally->row->count),
         idle = item->was_idle || stops_is_idle(item);
    /* A start event waits for what is ahead of it, as only serial work would have done by itself. */
    bool holds = !own && (idle || may_hold_connection(item, item->tally->row->count));
    if (!own && !holds && !counts_as_serial(item))
        return NULL;
    lock_take(LOCK_SAMPLES);
    struct sample *sample = take(timer, item->stream_id, holds);
    bool with_blank = sample && idle && item->kernel && gets_blank(timer);
    lock_release(LOCK_SAMPLES);
    if (!sample)
        return NULL;
    sample->found_idle = idle;
    sample->stops_later = item->handle && !own;
    sample->best_possible = !sample->stops_later && (queuing_ns <= 0 || timer->delay.wait_ns <= 0);
    sample->usual_ns = float_load(&item->tally->work->usual_ns);
    sample->tolerance_ns =
        item->pinned ? HAND_OVER_NS + pair_overhead_ns(&timer->empty, &(struct pair){0}, false) : 0;
    pair_begin(&sample->pair, item->stream, &timer->delay,
               idle || is_precious || needs_delay(item->pending) ? queuing_ns : 0, with_blank);
    return sample;
}

float stops_end(struct sample *sample, bool succeeded)
{
    enum { SHORT_NS = 50 * NS_PER_US, DELAYS_AFTER_A_MISS = 12 };
    struct timer *timer = sample->timer;
    struct pair *pair = &sample->pair;
    uintptr_t id = sample->stream_id;
    pair_end(pair, sample->stops_later);
    pair->failed |= !succeeded;
    if (!pair->is_covered)
        PUBLISH(sample->stream->delays_owed, DELAYS_AFTER_A_MISS);
    /* Longer work is watched only until its delay has let go of the connection. */
    float host_ns = (float)pair->host_ns;
    float watch_ns = pair->delay_ns + (sample->usual_ns < SHORT_NS ? 2 * SHORT_NS : 0);
    bool watch = sample->stops_later && sample->holds;
    lock_take(LOCK_SAMPLES);
    timer_queued(sample, sample->stops_later);
    lock_release(LOCK_SAMPLES);
    if (watch)
        timer_poll(timer, id, (uint64_t)watch_ns);
    return host_ns;
}

/* Notes what the item does to the samples around it, and returns the one that it is to close, if any. Needs
 * the lock. */
static struct sample *meet(struct timer *timer, const struct work_item *item, bool before)
{
    uintptr_t legacy = stream_id(item->context, NULL);
    bool shared = !streams_have_own_connections(item->context);
    struct sample *closing = NULL;
    EACH_UNFINISHED (sample, timer) {
        bool same = sample->stream_id == item->stream_id, queuing = sample->state == SAMPLE_QUEUING;
        sample->disturbed |= queuing && (same || shared);
        if (!sample->is_last)
            continue;
        if (!same && item->records && item->records == sample->follower)
            sample->follower = NULL;
        /* A program that has a stream wait for the work has given up a connection for as long. */
        bool awaited =
            item->waits_for && item->waits_for == sample->follower && sample->thread == this_thread;
        if (before && !closing && ((same && counts_as_serial(item)) || (awaited && !shared)))
            closing = sample;
        else if (same && item->records && !item->serial)
            sample->follower = item->records;
        else if (same || sample->stream_id == legacy || item->stream_id == legacy)
            sample->is_last = false;
        else
            sample->overtaken |= shared;
    }
    return timer->suspended ? NULL : closing;
}

static void close_sample(struct sample *sample)
{
    struct driver_visit visit = driver_enter(NULL);
    bool open = captures_discover(sample->pair.stream);
    if (!open)
        pair_stop(&sample->pair);
    driver_leave(visit);
    lock_take(LOCK_SAMPLES);
    timer_queued(sample, open);
    lock_release(LOCK_SAMPLES);
}

static void note_work(const struct work_item *item, bool before)
{
    struct timer *timer = item->context->timer;
    uint64_t began = clock_ticks();
    lock_take(LOCK_SAMPLES);
    struct sample *closing = meet(timer, item, before);
    if (closing) {
        closing->state = SAMPLE_QUEUING;
        closing->is_last = false;
        closing->disturbed |= closing->overtaken;
    }
    timer_publish(timer);
    lock_release(LOCK_SAMPLES);
    if (closing)
        close_sample(closing);
    calls_exclude_queuing_since(began);
}

void stops_before_work(const struct work_item *item)
{
    note_work(item, true);
}

void stops_after_work(const struct work_item *item)
{
    note_work(item, false);
}

uintptr_t stops_stream_of(struct context *context, CUevent event)
{
    struct timer *timer = OBSERVE(context->timer);
    uintptr_t id = 0;
    if (!timer || !OBSERVE(context->watched_streams))
        return 0;
    lock_take(LOCK_SAMPLES);
    EACH_UNFINISHED (sample, timer)
        if (sample->is_last && sample->follower == event)
            id = sample->stream_id;
    lock_release(LOCK_SAMPLES);
    return id;
}

/* A thread that has another stream wait for this one's event may be queuing a stop event here. Needs the
 * lock. */
static bool is_being_closed(struct timer *timer, uintptr_t stream_id)
{
    EACH_UNFINISHED (sample, timer)
        if (sample->stream_id == stream_id && sample->state == SAMPLE_QUEUING && sample->follower)
            return true;
    return false;
}

void stops_leave_stream(struct context *context, uintptr_t stream_id, bool for_good)
{
    struct timer *timer = OBSERVE(context->timer);
    if (!timer)
        return;
    for (lock_take(LOCK_SAMPLES); is_being_closed(timer, stream_id); lock_take(LOCK_SAMPLES)) {
        lock_release(LOCK_SAMPLES);
        sched_yield();
    }
    EACH_UNFINISHED (sample, timer)
        if (sample->stream_id == stream_id && sample->state != SAMPLE_QUEUING) {
            sample->is_last = false;
            if (for_good) /* its handle may come to mean another */
                sample->stream_id = (uintptr_t)sample;
        }
    timer_publish(timer);
    lock_release(LOCK_SAMPLES);
}
