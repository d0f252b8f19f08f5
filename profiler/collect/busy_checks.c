/* The observations that correct the prediction: probes, queries and waits. */
#include "profiler/collect/busy.h"

#include "profiler/collect/cuda/captures.h"

enum {
    LATENCY_NS = 10 * NS_PER_US,  /* from a launch to its start, and from its end to a wait's return */
    LATE_NS = 50 * NS_PER_US,     /* past its predicted end, work is late */
    RECENT_NS = 10 * LATE_NS,     /* for this long, a wait that blocks can still be laid to it */
    CHECK_NS = 4 * LATE_NS,       /* the least time between two looks at all streams */
    STOPPED_NS = 400 * NS_PER_MS, /* with no check for this long, the process was stopped */
};

/* Probes see a long run only from the first that it holds up to the last. Once one has hidden among launches
 * that left the GPU idle, they are denser for this many times its length. */
enum { WARY_TIMES = 50 };

/* Under LOCK_QUEUES. */
int64_t busy_checked_ns;
static int64_t stopped_ns, resumed_ns;

/* After some queues have been found to end earlier than predicted. */
static void end_earlier(struct busy *busy, int64_t now)
{
    int64_t until = now;
    if (OBSERVE(busy->row->until_ns) > now) /* or none ends later, and a wait need not visit them all */
        EACH_QUEUE (queue, busy)
            until = MAX(until, OBSERVE(queue->until_ns));
    BUSY_ADD(busy->row->underrun_ns, MAX(OBSERVE(busy->row->until_ns) - until, 0));
    busy_lower(&busy->row->until_ns, until);
    busy_lower(&busy->tied_until_ns[QUEUE_BLOCKING], until);
    busy_lower(&busy->tied_until_ns[QUEUE_LEGACY], until);
    for (struct claim *claim = busy->claims; claim < busy->claims + ENGINES; claim++)
        busy_end_claim_by(claim, until);
}

struct overrun {
    int64_t ns;
    bool expected; /* some of the work had no usual time yet */
};

/* Sampling turns to a suspect: it warms up again. */
static bool suspect(struct work *work, void *argument)
{
    struct overrun *overrun = argument;
    BUSY_ADD(work->row->suspect_ns, overrun->ns);
    float_store(&work->budget.warm_up, 1);
    overrun->expected |= float_load(&work->budget.usual_ns) == 0;
    return true;
}

/* The queue is busy at least until then, through one of its launches from `from` up to `to`, and so it was in
 * `revoked` ns that had been booked as idle. */
static void end_later(struct busy *busy, struct queue *queue, int64_t until, int64_t revoked, uint64_t from,
                      uint64_t to)
{
    int64_t own = MAX(until - OBSERVE(queue->until_ns), 0),
            more = MAX(until - OBSERVE(busy->row->until_ns), 0);
    if (own)
        PUBLISH(queue->until_ns, until);
    if (more)
        PUBLISH(busy->row->until_ns, until);
    BUSY_ADD(busy->row->idle_ns, -revoked);
    BUSY_ADD(busy->row->overrun_ns, more + revoked);
    struct overrun overrun = {own + revoked};
    if (overrun.ns > 2 * LATE_NS + (int64_t)(to - from) * RECORD_GAP_NS) {
        queue_visit(queue, from, to, suspect, &overrun);
        BUSY_ADD(busy->row->suspected_ns, overrun.ns);
        BUSY_ADD(busy->row->surprise_ns, overrun.expected ? 0 : more + revoked);
        if (!overrun.expected && revoked > BUDGET_PROBE_NS / 2)
            PUBLISH(busy->wary_until_ns, MAX(OBSERVE(busy->wary_until_ns), until + WARY_TIMES * revoked));
    }
}

/* The launches from `from` up to `to` ran back to back, from the queue's pending_at_ns until then, give or
 * take `doubt_ns`. If they are of one operation, each row gets its share of that time, against which its
 * estimate is held. Beside other streams it would include waiting. */
static void share_out(struct queue *queue, uint64_t from, uint64_t to, int64_t until, int64_t doubt_ns)
{
    if (!queue->pending_at_ns || from >= to || OBSERVE(queue->launches) - from > QUEUE_HISTORY ||
        !streams_is_alone(queue->context, queue->id))
        return;
    const struct work *first = OBSERVE(queue->history[from % QUEUE_HISTORY]);
    float expected = 0;
    for (uint64_t at = from; at < to; at++) {
        const struct work *work = OBSERVE(queue->history[at % QUEUE_HISTORY]);
        if (!first || !work || work->operation != first->operation)
            return;
        expected += float_load(&work->budget.usual_ns) + RECORD_GAP_NS;
    }
    float scale = (float)(until - queue->pending_at_ns) / expected;
    for (uint64_t at = from; at < to; at++) {
        const struct work *work = OBSERVE(queue->history[at % QUEUE_HISTORY]);
        if (!work)
            continue;
        BUSY_ADD(work->row->measured_ns,
                 (int64_t)((float_load(&work->budget.usual_ns) + RECORD_GAP_NS) * scale));
        BUSY_ADD(work->row->measured_launches, 1);
    }

    /* Where two stretches of a row meet, what one gains the other loses. */
    bool continues = queue->shared_row == first && queue->shared_until_ns == queue->pending_at_ns;
    BUSY_ADD(first->row->measured_doubt_ns, doubt_ns + (continues ? -1 : 1) * queue->pending_doubt_ns);
    queue->shared_row = first;
    queue->shared_until_ns = until;
}

/* The per-thread stream has a handle only on its own thread. */
static CUresult query(const struct queue *queue)
{
    if (queue->stream == CU_STREAM_PER_THREAD && queue->id != stream_id_of_thread())
        return CUDA_ERROR_INVALID_HANDLE;
    struct driver_visit visit = driver_enter(queue->context->handle);
    CUresult result = captures_query_stream(queue->stream);
    driver_leave(visit);
    return result;
}

/* The queue has got past a hold. What is left of its work ends then, and the delay was not the GPU's. */
static void end_hold(struct busy *busy, struct queue *queue, int64_t until)
{
    int64_t more = until - OBSERVE(busy->row->until_ns);
    PUBLISH(queue->until_ns, MAX(until, OBSERVE(queue->until_ns)));
    if (more > 0) {
        PUBLISH(busy->row->until_ns, until);
        BUSY_ADD(busy->row->idle_ns, more);
    }
    for (struct probe *probe = queue->probes; probe < queue->probes + QUEUE_PROBES; probe++)
        probe->idle_ns = OBSERVE(busy->row->idle_ns);
}

/* Corrects the queue's end by its probes, or with `asks` by the driver if it has none and is late. */
static void observe(struct busy *busy, struct queue *queue, bool asks)
{
    uint64_t from = queue->finished, launches = OBSERVE(queue->launches);
    if (from == launches)
        return;
    int64_t now = busy_now();
    bool was_held = queue_is_held(queue);
    const struct probe *fired = NULL, *next = queue_poll(queue, &fired);
    int64_t queued = OBSERVE(queue->queued_ns);
    if (was_held && !queue_is_held(queue) && queue->finished < launches)
        end_hold(busy, queue, now + queued - (next ? next->queued_ns : queued));
    int64_t left = fired ? queued - fired->queued_ns + OBSERVE(queue->waited_ns) - fired->waited_ns : 0;
    if (fired && OBSERVE(queue->until_ns) > now + left) {
        PUBLISH(queue->until_ns, now + left);
        end_earlier(busy, now);
    }
    if (!next || was_held) {
        queue->pending_at_ns = 0;
    } else if (fired) {
        int64_t doubt = (next->queued_ns - fired->queued_ns) / 2; /* it is somewhere between two probes */
        share_out(queue, from, queue->finished, now - doubt, doubt);
        queue->pending_at_ns = now - doubt;
        queue->pending_doubt_ns = doubt;
    }
    if (next && !queue_is_held(queue)) {
        int64_t revoked = MAX(OBSERVE(busy->row->idle_ns) - next->idle_ns, 0);
        end_later(busy, queue, now + queued - next->queued_ns, revoked, from, next->launches);
    } else if (!next && asks && queue->finished < launches && OBSERVE(queue->until_ns) + LATE_NS < now &&
               OBSERVE(queue->recorded_ns) + LATE_NS < now) {
        CUresult result = query(queue);
        if (!result) {
            queue->finished = launches;
        } else if (result == CUDA_ERROR_NOT_READY && !queue_is_held(queue)) {
            PUBLISH(queue->overdue_ns, now);
            end_later(busy, queue, now, 0, queue->finished, launches);
        }
    }
    if (queue->finished >= launches)
        busy_end_blindness(busy, now);
}

/* The next probe is due a period from here. */
static void begin_period(struct queue *queue, int64_t now)
{
    PUBLISH(queue->probe_launches, OBSERVE(queue->launches));
    PUBLISH(queue->probe_queued_ns, OBSERVE(queue->queued_ns));
    PUBLISH(queue->probe_at_ns, now);
}

void busy_probe(struct queue *queue, const struct work_item *item)
{
    struct busy *busy = item->context->device->busy;
    uint64_t began = clock_ticks();
    begin_period(queue, busy_time(began));
    if (lock_try(LOCK_QUEUES)) {
        if (queue->id == item->stream_id && !captures_discover(item->stream)) {
            queues_spread_holds(&busy->queues);
            observe(busy, queue, false);
            queue_probe(queue, OBSERVE(busy->row->idle_ns));
        }
        lock_release(LOCK_QUEUES);
    }
    calls_exclude_since(began);
}

void busy_note_hold(struct context *context, CUstream stream, bool joins)
{
    struct queue *queue = busy_queue_of(context, stream, stream_id(context, stream));
    if (!queue)
        return;
    struct queues *queues = &context->device->busy->queues;
    if (joins && !OBSERVE(queues->may_hold))
        return;
    lock_take(LOCK_QUEUES);
    if (!joins || queues_spread_holds(queues))
        queues_hold(queues, queue, !joins);
    lock_release(LOCK_QUEUES);
}

void busy_note_other(const struct work_item *item)
{
    struct busy *busy = OBSERVE(item->context->device->busy);
    struct queue *queue = busy ? queues_find(&busy->queues, item->stream_id) : NULL;
    if (busy && item->records)
        busy_note_record(busy, queue, item->records);
    if (busy && item->waits_for)
        busy_note_join(busy, item);
    if (!queue || OBSERVE(queue->settled) == OBSERVE(queue->launches))
        return;
    bool unmeasured = item->handle || item->bytes;
    int64_t now = busy_now(), late_ns = now - OBSERVE(queue->until_ns);
    if (!unmeasured && late_ns <= LATE_NS)
        return;
    if (!unmeasured && OBSERVE(queue->launched_ns) < OBSERVE(queue->asked_ns) &&
        now - OBSERVE(queue->asked_ns) < 2 * RECENT_NS) /* only holds have come since */
        return;
    if (item->records && late_ns <= RECENT_NS) { /* an event makes the stream look busy only for a moment */
        PUBLISH(queue->recorded_ns, now);
        return;
    }
    uint64_t began = clock_ticks();
    lock_take(LOCK_QUEUES);
    if (queue->id == item->stream_id) {
        queues_spread_holds(&busy->queues);
        observe(busy, queue, true);
        PUBLISH(queue->asked_ns, now);
        if (unmeasured)
            queues_hold(&busy->queues, queue, false);
        if (unmeasured || queue->finished == OBSERVE(queue->launches))
            PUBLISH(queue->settled, OBSERVE(queue->launches));
    }
    lock_release(LOCK_QUEUES);
    calls_exclude_since(began);
}

/* Steps through the queues that a call covers. Start with NULL. */
static struct queue *next_covered(struct context *context, uintptr_t stream_id, struct queue *queue)
{
    struct queues *queues = &context->device->busy->queues;
    if (stream_id)
        return queue ? NULL : queues_find(queues, stream_id);
    for (queue = queue ? queue->next : queues->all; queue && queue->context != context;)
        queue = queue->next;
    return queue;
}

#define EACH_COVERED(queue) \
    for (struct queue *queue = NULL; (queue = next_covered(context, stream_id, queue));)

uint64_t busy_begin_wait(struct context *context, uintptr_t stream_id)
{
    struct busy *busy = OBSERVE(context->device->busy);
    if (!busy)
        return 0;
    lock_take(LOCK_QUEUES);
    queues_spread_holds(&busy->queues);
    if (stream_id || busy->observed_context != context || busy_now() - busy->observed_ns >= CHECK_NS) {
        EACH_COVERED (queue)
            observe(busy, queue, true);
        if (!stream_id) {
            busy->observed_context = context;
            busy->observed_ns = busy_now();
        }
    }
    lock_release(LOCK_QUEUES);
    return clock_ticks();
}

void busy_begin_blocking(struct work_item *item)
{
    busy_queue_of(item->context, item->stream, item->stream_id);
    item->wait_began = busy_begin_wait(item->context, item->stream_id);
}

/* The watcher checks several times a second, unless the whole process is stopped. */
static bool was_stopped(int64_t began, int64_t ended)
{
    return resumed_ns - MAX(began, stopped_ns) > STOPPED_NS ||
           ended - MAX(began, busy_checked_ns) > STOPPED_NS;
}

/* A wait that blocked was held by the unfinished queue that should end last. That one was busy from its
 * predicted end on, if the end was not long past when the wait began: else the driver could not be asked. */
static void blame(struct context *context, uintptr_t stream_id, int64_t began, int64_t ended, bool drained)
{
    struct busy *busy = context->device->busy;
    struct queue *last = NULL;
    EACH_COVERED (queue) {
        if (queue_is_held(queue))
            return;
        if (queue_is_unfinished(queue) && (!last || OBSERVE(queue->until_ns) > OBSERVE(last->until_ns)))
            last = queue;
    }
    int64_t until = last ? OBSERVE(last->until_ns) : 0;
    if (last && drained && ended > began + LATE_NS)
        share_out(last, last->finished, OBSERVE(last->launches), ended - LATENCY_NS, LATENCY_NS);
    if (!last || ended < MAX(until, began) + LATE_NS || until + RECENT_NS < began)
        return;
    BUSY_ADD(busy->row->late_waits, 1);
    end_later(busy, last, ended - LATENCY_NS, 0, last->finished, OBSERVE(last->launches));
}

void busy_end_wait(struct context *context, uintptr_t stream_id, uint64_t began_ticks, bool drained)
{
    struct busy *busy = OBSERVE(context->device->busy);
    if (!busy || !began_ticks)
        return;
    int64_t began = busy_time(began_ticks), now = busy_now();
    lock_take(LOCK_QUEUES);
    PUBLISH(busy->turn.queue, NULL);
    if (!was_stopped(began, now))
        blame(context, stream_id, began, now, drained);
    if (drained) {
        EACH_COVERED (queue)
            if (OBSERVE(queue->launched_ns) <= began) { /* or another thread has queued more */
                busy_lower(&queue->until_ns, now);
                busy_lower(&queue->joined_ns, now);
                queue_drain(queue);
                if (now - queue->drained_ns <= BUDGET_PROBE_NS) /* no long run can hide between such waits */
                    begin_period(queue, now);
                queue->drained_ns = now;
            }
        end_earlier(busy, now);
        busy_end_blindness(busy, now);
    }
    lock_release(LOCK_QUEUES);
}

/* A check that found the stream overdue meanwhile has seen this work run, before it was booked. */
void busy_end_blocking(const struct work_item *item)
{
    struct busy *busy = OBSERVE(item->context->device->busy);
    struct queue *queue = busy ? queues_find(&busy->queues, item->stream_id) : NULL;
    if (queue && OBSERVE(queue->overdue_ns) > busy_time(item->wait_began)) {
        int64_t now = busy_now();
        lock_take(LOCK_QUEUES);
        busy_lower(&queue->until_ns, now);
        end_earlier(busy, now);
        lock_release(LOCK_QUEUES);
    }
    busy_end_wait(item->context, item->stream_id, item->wait_began, false);
}

static void note_check(int64_t now)
{
    if (now - busy_checked_ns > STOPPED_NS) {
        stopped_ns = busy_checked_ns;
        resumed_ns = now;
    }
    PUBLISH(busy_checked_ns, now);
}

void busy_skip_check(void)
{
    lock_take(LOCK_QUEUES);
    note_check(busy_now());
    lock_release(LOCK_QUEUES);
}

void busy_check(void)
{
    int64_t now = busy_now();
    if (now - OBSERVE(busy_checked_ns) < CHECK_NS || !lock_try(LOCK_QUEUES))
        return;
    note_check(now);
    for (size_t i = 0; i < MAX_GPUS; i++) {
        if (!busy_gpus[i])
            continue;
        queues_spread_holds(&busy_gpus[i]->queues);
        EACH_QUEUE (queue, busy_gpus[i])
            if (queue->context)
                observe(busy_gpus[i], queue, true);
    }
    lock_release(LOCK_QUEUES);
}

void busy_forget(struct context *context, uintptr_t stream_id)
{
    struct busy *busy = OBSERVE(context->device->busy);
    if (!busy)
        return;
    lock_take(LOCK_QUEUES);
    EACH_COVERED (queue) {
        /* A stream's work outlives it, and then nothing shows when that ends. */
        if (stream_id && OBSERVE(busy->row->is_blind) && queue_is_unfinished(queue) && query(queue))
            busy->blind.has_lost_stream = true;
        queue_release(queue);
    }
    if (stream_id)
        busy_end_blindness(busy, busy_now());
    lock_release(LOCK_QUEUES);
}
