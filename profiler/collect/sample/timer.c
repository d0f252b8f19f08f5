#include "profiler/collect/sample/timer.h"

#include "profiler/collect/cuda/events.h"
#include "profiler/collect/cuda/streams.h"
#include "profiler/collect/lasting.h"
#include <math.h>
#include <string.h>

void (*timer_deliver)(struct sample *sample);
bool timer_wants_starts;

static struct timer *timers, *spares; /* the second are of contexts that have ended */
static unsigned unfinished;           /* of all timers */

static void distrust(struct timer *timer)
{
    timer->distrusted = true;
    record_note("Work on GPU %d is not timed: its events give false times, as under confidential computing.",
                timer->context->device->gpu);
}

/* Under confidential computing, pinned memory is managed memory. */
static bool is_confidential(const void *pinned)
{
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_IS_MANAGED;
    unsigned managed = 0;
    driver.cuPointerGetAttributes(1, &attribute, (void *[]){&managed}, (uintptr_t)pinned);
    return managed;
}

static bool calibrate(struct timer *timer)
{
    _Static_assert((int)PAIR_CALIBRATED <= BUDGET_MOST_UNFINISHED, "calibration borrows the samples' pairs");
    struct pair *pairs[PAIR_CALIBRATED];
    for (size_t i = 0; i < PAIR_CALIBRATED; i++)
        pairs[i] = &timer->samples[i].pair;
    return pair_calibrate(pairs, timer->own_stream, &timer->delay, &timer->empty);
}

/* Its events, its stream and its mapped memory go when the driver destroys the context. */
static bool create(struct timer *timer, struct context *context)
{
    uint32_t *word;
    memset(timer, 0, sizeof *timer);
    timer->context = context;
    timer->life = OBSERVE(context->life);
    TAILQ_INIT(&timer->unfinished);
    TAILQ_INIT(&timer->free);
    if (driver.cuMemHostAlloc((void **)&word, sizeof *word, CU_MEMHOSTALLOC_DEVICEMAP) ||
        driver.cuStreamCreate(&timer->own_stream, CU_STREAM_NON_BLOCKING))
        return false;
    *word = 0;
    delay_create(&timer->delay, word);
    for (size_t i = 0; i < BUDGET_MOST_UNFINISHED; i++) {
        if (!pair_create(&timer->samples[i].pair))
            return false;
        TAILQ_INSERT_TAIL(&timer->free, &timer->samples[i], link);
    }
    if (is_confidential(word) || !calibrate(timer))
        distrust(timer);
    timer->anchor_ns = (double)clock_ns();
    return !driver.cuEventCreate(&timer->anchor, CU_EVENT_DEFAULT) &&
           !driver.cuEventRecord(timer->anchor, timer->own_stream);
}

/* A thread may still be queuing a sample of an ended context's. Until that context has been forgotten, only
 * its suspended timer keeps others from reading its twins' events. */
static struct timer *take_spare(void)
{
    lock_take(LOCK_SAMPLES);
    bool is_free = spares && !spares->unfinished_count && !context_is_alive(spares->context, spares->life);
    struct timer *timer = is_free ? spares : NULL;
    if (timer)
        spares = timer->next;
    lock_release(LOCK_SAMPLES);
    return timer;
}

void timer_prepare(struct context *context)
{
    lock_take(LOCK_NEW_TIMER);
    if (!context->timer_tried) {
        struct timer *timer = take_spare() ?: lasting_new(sizeof *timer);
        struct driver_visit visit = driver_enter(context->handle);
        bool created = timer && create(timer, context);
        driver_leave(visit);
        if (created) {
            lock_take(LOCK_SAMPLES);
            timer->next = timers;
            PUBLISH(context->timer, timers = timer);
            lock_release(LOCK_SAMPLES);
        } else {
            record_note("Work on GPU %d is not timed: the driver refused the timer's events or its memory.",
                        context->device->gpu);
        }
        PUBLISH(context->timer_tried, true);
    }
    lock_release(LOCK_NEW_TIMER);
}

/* Other streams matter to a sample if they share its connection, may wait for its follower, or are tied to it
 * through the legacy stream. */
void timer_publish(struct timer *timer)
{
    uintptr_t legacy = stream_id(timer->context, NULL);
    bool shared = !streams_have_own_connections(timer->context);
    uint64_t watched = 0;
    EACH_UNFINISHED (sample, timer) {
        bool queuing = sample->state == SAMPLE_QUEUING;
        if (sample->is_last)
            watched |= sample->stream_id == legacy || sample->follower ? UINT64_MAX : stream_bit(legacy);
        if (sample->is_last || queuing)
            watched |= shared && (queuing || !sample->overtaken) ? UINT64_MAX : stream_bit(sample->stream_id);
    }
    bool grows = watched & ~timer->context->watched_streams;
    PUBLISH(timer->context->watched_streams, watched);
    if (grows)
        thread_new_epoch();
}

struct sample *timer_take(struct timer *timer, uintptr_t stream_id)
{
    struct sample *sample = timer->suspended || timer->distrusted ? NULL : TAILQ_FIRST(&timer->free);
    if (!sample)
        return NULL;
    TAILQ_REMOVE(&timer->free, sample, link);
    *sample = (struct sample){.pair = sample->pair, .timer = timer, .stream_id = stream_id};
    TAILQ_INSERT_TAIL(&timer->unfinished, sample, link);
    PUBLISH(timer->unfinished_count, timer->unfinished_count + 1);
    PUBLISH(unfinished, unfinished + 1);
    return sample;
}

static void finish(struct sample *sample)
{
    struct timer *timer = sample->timer;
    timer_deliver(sample);
    TAILQ_REMOVE(&timer->unfinished, sample, link);
    TAILQ_INSERT_HEAD(&timer->free, sample, link);
    PUBLISH(timer->unfinished_count, timer->unfinished_count - 1);
    PUBLISH(unfinished, unfinished - 1);
}

void timer_queued(struct sample *sample, bool open)
{
    struct timer *timer = sample->timer;
    sample->state = open ? SAMPLE_OPEN : SAMPLE_CLOSED;
    sample->is_last = open && !sample->disturbed;
    if (timer->destroyed)
        finish(sample);
    timer_publish(timer);
}

static double overhead_of(const struct sample *sample)
{
    bool is_backlogged = OBSERVE(sample->thread->collected_at) >= sample->ring_count + PAIR_BACKLOG;
    return pair_overhead_ns(&sample->timer->empty, &sample->pair, is_backlogged);
}

/* A launch that is slow in the driver, as when it must first set up memory for the kernel, queues the work
 * near its end. An idle GPU has waited until then. */
static double host_wait_of(const struct sample *sample)
{
    enum { END_NS = 15 * NS_PER_US };
    double ns = fdim((double)sample->pair.host_ns, sample->pair.delay_ns + END_NS);
    return sample->found_idle && sample->pair.delay_ns > 0 ? fmin(ns, fdim(sample->ns, END_NS)) : 0;
}

/* A reading is too long by at most the time in which the GPU may have waited for the host. That is held
 * against the work's usual time too, or long runs would be kept more often than short ones. One that ended
 * unseen, or whose stop event was held up, says nothing. */
static void judge(struct sample *sample)
{
    enum { MOST_UNSEEN_NS = NS_PER_MS };
    const struct pair *pair = &sample->pair;
    double unsure = pair->late_ns > 0 ? fdim(pair->unsure_ns, PAIR_SURE_NS) : pair->unsure_ns;
    double waited = pair->is_covered ? 0
                                     : fdim((double)pair->host_ns + (pair->delay_ns > 0 ? PAIR_WAY_NS : 0),
                                            pair->delay_ns + sample->tolerance_ns);
    if (unsure + waited <= TIMER_MOST_WAIT * sample->ns &&
        waited <= TIMER_MOST_WAIT * (sample->usual_ns ?: sample->ns) && !sample->disturbed) {
        sample->quality = SAMPLE_TRUSTED;
        sample->ns -= overhead_of(sample);
    } else if (unsure < MOST_UNSEEN_NS || (sample->awaited && isfinite(unsure))) {
        sample->quality = SAMPLE_UPPER_BOUND;
        sample->ns -= host_wait_of(sample);
    }
    sample->ns = fmax(sample->ns, 1);
}

/* Elapsed times are floats, too coarse for a distant anchor. So each start event becomes the next anchor. */
static void place_in_time(struct timer *timer, struct sample *sample)
{
    float ms;
    sample->start_ns = sample->pair.queued_ns;
    if (driver.cuEventElapsedTime(&ms, timer->anchor, sample->pair.start))
        return;
    timer->anchor_ns = fmax(timer->anchor_ns + ms * 1e6, (double)sample->pair.queued_ns);
    sample->start_ns = (uint64_t)timer->anchor_ns;
    CUevent spare = timer->anchor;
    timer->anchor = sample->pair.start;
    sample->pair.start = spare;
}

/* The GPU's clock drifts from the host's, so an old anchor will not do. No stretch may span the two. */
void timer_want_starts(bool wanted)
{
    lock_take(LOCK_SAMPLES);
    timer_wants_starts = wanted;
    for (struct timer *timer = timers; wanted && timer; timer = timer->next) {
        if (timer->suspended)
            continue;
        struct driver_visit visit = driver_enter(timer->context->handle);
        timer->anchor_ns = (double)clock_ns();
        driver.cuEventRecord(timer->anchor, timer->own_stream);
        driver_leave(visit);
        EACH_UNFINISHED (sample, timer)
            sample->before.row_count = 0;
    }
    lock_release(LOCK_SAMPLES);
}

/* Returns false while the sample is still running. */
static bool advance(struct sample *sample)
{
    struct timer *timer = sample->timer;
    struct pair *pair = &sample->pair;
    if (sample->state == SAMPLE_OPEN) {
        if (!pair_poll(pair, timer->own_stream))
            return false;
        sample->state = SAMPLE_CLOSED;
        sample->is_last = false;
    }
    if (!pair_read(pair, &sample->ns))
        return false;
    if (!(sample->ns >= 0))
        distrust(timer);
    if (!pair->failed && !timer->distrusted) {
        pair_recalibrate(&timer->empty, pair);
        judge(sample);
    }
    if ((timer_wants_starts || sample->wants_start) && sample->quality != SAMPLE_LOST)
        place_in_time(timer, sample);
    return true;
}

/* A stream finishes in order, so once a sample of it is running, its later ones need no asking. */
static void collect(struct timer *timer)
{
    uintptr_t busy[BUDGET_MOST_UNFINISHED];
    size_t busy_count = 0;
    for (struct sample *sample = TAILQ_FIRST(&timer->unfinished), *next; sample; sample = next) {
        next = TAILQ_NEXT(sample, link);
        size_t known = 0;
        while (known < busy_count && busy[known] != sample->stream_id)
            known++;
        if (known < busy_count || sample->state == SAMPLE_QUEUING)
            continue;
        if (advance(sample))
            finish(sample);
        else if (sample->pair.late_ns == 0)
            busy[busy_count++] = sample->stream_id;
    }
    timer_publish(timer);
}

HOT bool timer_has_unfinished(void)
{
    return OBSERVE(unfinished);
}

void timer_collect(void)
{
    if (!OBSERVE(unfinished) || !lock_try(LOCK_SAMPLES))
        return;
    for (struct timer *timer = timers; timer; timer = timer->next) {
        if (timer->suspended || !timer->unfinished_count)
            continue;
        struct driver_visit visit = driver_enter(timer->context->handle); /* the watcher has no context */
        collect(timer);
        driver_leave(visit);
    }
    struct thread *thread = this_thread;
    if (thread && thread->ring)
        PUBLISH(thread->collected_at, thread->ring->count);
    lock_release(LOCK_SAMPLES);
}

/* Whether an open sample from before `began_ns` is on that stream. */
static bool has_open(struct timer *timer, uintptr_t stream_id, uint64_t began_ns, bool waiting)
{
    bool found = false;
    lock_take(LOCK_SAMPLES);
    EACH_UNFINISHED (sample, timer)
        if (sample->state == SAMPLE_OPEN && sample->pair.queued_ns < began_ns &&
            (!stream_id || sample->stream_id == stream_id) && !timer->suspended) {
            sample->awaited |= waiting && sample->pair.running_ns >= began_ns;
            found = true;
        }
    lock_release(LOCK_SAMPLES);
    return found;
}

static void poll_open(struct timer *timer, uintptr_t stream_id, uint64_t patience_ns, bool waiting)
{
    uint64_t began = clock_ns();
    do
        timer_collect();
    while (has_open(timer, stream_id, began, waiting) && clock_ns() - began < patience_ns);
}

void timer_poll(struct timer *timer, uintptr_t stream_id, uint64_t patience_ns)
{
    poll_open(timer, stream_id, patience_ns, false);
}

/* Whether the driver would spin in this wait too. Left to choose, it sleeps on a GPU that is part of the
 * chip. */
static bool would_spin(const struct context *context, uintptr_t stream_id, CUstream stream, CUevent event)
{
    unsigned flags = 0;
    int is_integrated = 0;
    CUstreamAttrValue asked = {.syncPolicy = CU_SYNC_POLICY_AUTO};
    if (stream_id && !event)
        driver.cuStreamGetAttribute(stream, CU_STREAM_ATTRIBUTE_SYNCHRONIZATION_POLICY, &asked);
    driver.cuCtxGetFlags(&flags);
    driver.cuDeviceGetAttribute(&is_integrated, CU_DEVICE_ATTRIBUTE_INTEGRATED, context->device->ordinal);
    flags &= CU_CTX_SCHED_MASK;
    return (flags == CU_CTX_SCHED_SPIN || (flags == CU_CTX_SCHED_AUTO && !is_integrated)) &&
           asked.syncPolicy != CU_SYNC_POLICY_YIELD && asked.syncPolicy != CU_SYNC_POLICY_BLOCKING_SYNC &&
           !(event && events_let_sleep(event));
}

HOT void timer_await(struct context *context, uintptr_t stream_id, CUstream stream, CUevent event)
{
    enum { PATIENCE_NS = 250 * NS_PER_MS };
    struct timer *timer = OBSERVE(context->timer);
    if (timer && OBSERVE(timer->unfinished_count) && has_open(timer, stream_id, UINT64_MAX, false))
        poll_open(timer, stream_id, would_spin(context, stream_id, stream, event) ? PATIENCE_NS : 0, true);
}

void timer_suspend(struct context *context)
{
    struct timer *timer = OBSERVE(context->timer);
    if (!timer)
        return;
    struct driver_visit visit = driver_enter(NULL);
    lock_take(LOCK_SAMPLES);
    if (!timer->suspended)
        collect(timer);
    timer->suspended = true;
    lock_release(LOCK_SAMPLES);
    driver_leave(visit);
}

void timer_resume(struct context *context, bool destroyed)
{
    struct timer *timer = OBSERVE(context->timer);
    if (!timer)
        return;
    lock_take(LOCK_SAMPLES);
    if (destroyed && !timer->destroyed) {
        timer->destroyed = true;
        for (struct sample *sample = TAILQ_FIRST(&timer->unfinished), *next; sample; sample = next) {
            next = TAILQ_NEXT(sample, link);
            if (sample->state != SAMPLE_QUEUING)
                finish(sample);
        }
        struct timer **link = &timers;
        while (*link != timer)
            link = &(*link)->next;
        *link = timer->next;
        timer->next = spares;
        spares = timer;
    }
    timer->suspended = timer->destroyed;
    lock_release(LOCK_SAMPLES);
}
