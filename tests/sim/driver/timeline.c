/* When queued work runs. Nothing executes it: a stream only keeps the time at which its last work ends. Work
 * behind a blocker is laid out as if the blocker ended at once, and moves later when it turns out to have
 * lasted. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "common/clock.h"
#include "driver.h"
#include "tests/sim/steady.h"

enum { POLL_NS = 20 * NS_PER_US };
/* A sleep overshoots, so a real wait spins through its end, as the real driver's does. */
enum { SPIN_NS = 100 * NS_PER_US };

static _Atomic uint64_t offset __attribute__((aligned(64)));
/* Where this thread last queued a delay, and that stream's id: it may have been destroyed since. */
static __thread CUstream delayed_stream;
static __thread uint64_t delayed_stream_id;

uint64_t timeline_now(void)
{
    return clock_ns() + offset;
}

static void pause_for(uint64_t ns)
{
    nanosleep(&(struct timespec){(time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S)}, NULL);
}

void timeline_reach(uint64_t time)
{
    if (steady_reach)
        steady_reach(time);
    for (uint64_t seen = offset, real; (real = clock_ns()) + seen < time;)
        if (!driver.realtime && atomic_compare_exchange_weak(&offset, &seen, time - real))
            return;
        else if (driver.realtime && time - real > SPIN_NS)
            pause_for(time - real - SPIN_NS);
}

enum caller { QUEUING, POLLING, BLOCKING, ABANDONING };

static bool has_ended(const struct blocker *blocker, enum caller caller)
{
    if (caller == ABANDONING)
        return true;
    if (blocker->word)
        return __atomic_load_n(blocker->word, __ATOMIC_ACQUIRE);
    if (blocker->is_complete || caller == QUEUING)
        return blocker->is_complete;
    uint64_t passed = clock_ns() - blocker->queued_at;
    if (!pthread_equal(blocker->owner, pthread_self()))
        return passed > (uint64_t)SIM_DELAY_PATIENCE_S * NS_PER_S;
    if (caller == BLOCKING)
        pause_for(blocker->limit_ns); /* so that the caller's own clock shows it too */
    return caller == BLOCKING || passed > blocker->limit_ns;
}

/* A stream's first blocker lasts at least until `now`. Moves all that is behind it. */
static void prolong(CUstream stream, struct blocker *blocker, uint64_t now)
{
    uint64_t delay = now - MIN(now, blocker->ends_at);
    blocker->was_prolonged |= delay > 0;
    if (driver.realtime && blocker->name && delay)
        busy_add(stream, (struct span){blocker->ends_at, now});
    if (driver.truth && blocker->name)
        blocker->name->ns += delay;
    for (; blocker; blocker = TAILQ_NEXT(blocker, link))
        blocker->ends_at += delay;
    for (CUevent event = LIST_FIRST(&stream->waiting); event; event = LIST_NEXT(event, link))
        event->stamp += delay;
    stream->tail += delay;
}

static void pass(CUstream stream, struct blocker *blocker)
{
    if (blocker->word)
        prolong(stream, blocker, timeline_now());
    TAILQ_REMOVE(&stream->blockers, blocker, link);
    for (CUevent event = LIST_FIRST(&stream->waiting), next; event; event = next) {
        next = LIST_NEXT(event, link);
        if (event->blocker == blocker->number) {
            LIST_REMOVE(event, link);
            event->behind = NULL;
        }
    }
    if (stream->holds_for == blocker->word)
        stream->holds_for = NULL;
    atomic_compare_exchange_strong(&stream->object.context->filled_for, &(unsigned *){blocker->word}, NULL);
    if (driver.realtime) {
        for (size_t i = 0; i < blocker->behind.count; i++) {
            struct span span = blocker->behind.all[i];
            busy_add(stream, (struct span){blocker->ends_at + span.start, blocker->ends_at + span.end,
                                           span.is_host_copy});
        }
        free(blocker->behind.all);
    }
    free(blocker);
}

/* Passes the blockers that have ended, and returns the first that has not. Needs the stream's lock. */
static struct blocker *settle(CUstream stream, enum caller caller)
{
    struct blocker *blocker = TAILQ_FIRST(&stream->blockers);
    while (blocker && has_ended(blocker, caller)) {
        struct blocker *next = TAILQ_NEXT(blocker, link);
        pass(stream, blocker);
        blocker = next;
    }
    if (blocker && !blocker->word)
        prolong(stream, blocker, timeline_now());
    return blocker;
}

void timeline_catch_up(CUstream stream)
{
    for (; pthread_mutex_trylock(&stream->lock); pause_for(POLL_NS))
        if (stream->is_full)
            return;
    struct blocker *blocker = settle(stream, QUEUING);
    if (blocker)
        prolong(stream, blocker, timeline_now());
    pthread_mutex_unlock(&stream->lock);
}

void timeline_block(void)
{
    CUstream stream = delayed_stream;
    if (!stream)
        return;
    delayed_stream = NULL;
    pthread_mutex_lock(&driver_lock);
    if (!stream->object.dead && stream->object.id == delayed_stream_id) {
        LOCKED(&stream->lock);
        settle(stream, BLOCKING);
    }
    pthread_mutex_unlock(&driver_lock);
}

/* The end of the work on other streams that this one implicitly waits for. */
static uint64_t implicit_tail(CUstream stream)
{
    CUcontext context = stream->object.context;
    if (!(stream->flags & CU_STREAM_NON_BLOCKING))
        return context->legacy->tail;
    if (stream != context->legacy || !context->blocking_streams)
        return 0;
    LOCKED(&driver_lock);
    uint64_t tail = 0;
    for (struct object *each = TAILQ_FIRST(&context->owned[STREAM]); each; each = TAILQ_NEXT(each, link))
        if (!(((CUstream)each)->flags & CU_STREAM_NON_BLOCKING))
            tail = MAX(tail, ((CUstream)each)->tail);
    return tail;
}

static void add_blocker(CUstream stream, const struct work *work)
{
    struct blocker *blocker = malloc(sizeof *blocker);
    *blocker = (struct blocker){.word = work->word,
                                .owner = pthread_self(),
                                .number = ++stream->blockers_queued,
                                .limit_ns = work->ns,
                                .queued_at = clock_ns(),
                                .ends_at = stream->tail,
                                .name = work->name};
    TAILQ_INSERT_TAIL(&stream->blockers, blocker, link);
    if (work->is_delay) {
        delayed_stream = stream;
        delayed_stream_id = stream->object.id;
    }
}

/* The release word of the last held kernel among a locked stream's blockers up to this number, or NULL. */
static unsigned *last_held(CUstream stream, uint64_t number)
{
    unsigned *word = NULL;
    for (struct blocker *each = settle(stream, QUEUING); each; each = TAILQ_NEXT(each, link))
        if (each->word && each->number <= number)
            word = each->word;
    return word;
}

/* Takes a place in a locked stream's queue, and waits for one if that is full behind a held kernel. */
static void take_place(CUstream stream)
{
    bool held;
    while ((held = last_held(stream, UINT64_MAX)) && stream->places == SIM_QUEUE_PLACES) {
        pthread_mutex_unlock(&stream->lock);
        pause_for(POLL_NS);
        pthread_mutex_lock(&stream->lock);
    }
    stream->places = held ? stream->places + 1 : 0;
}

/* The card counts a little more than the `ns` that work takes of its stream. No `work` means a timing event.
 */
static void count_busy(CUstream stream, const struct work *work, uint64_t start, uint64_t ns)
{
    if (!ns || (work && (work->is_host_function || work->is_delay)))
        return;
    ns += work ? SIM_LAUNCH_GAP_NS - SIM_DISPATCH_NS : SIM_EVENT_BUSY_NS - SIM_EVENT_NS;
    struct blocker *last = TAILQ_LAST(&stream->blockers, blockers);
    start -= last ? last->ends_at : 0;
    struct span span = {start, start + ns, work && work->is_host_copy};
    if (last)
        busy_append(&last->behind, span);
    else
        busy_add(stream, span);
}

/* Now and then, waits until work that was queued a whole queue ago has begun. */
static void limit_depth(CUstream stream, uint64_t start)
{
    if (++stream->queued % (SIM_QUEUE_PLACES / COUNT_OF(stream->starts)))
        return;
    uint64_t *oldest = &stream->starts[stream->next_start++ % COUNT_OF(stream->starts)];
    atomic_store_explicit(&stream->is_full, true, memory_order_release);
    timeline_reach(*oldest);
    atomic_store_explicit(&stream->is_full, false, memory_order_release);
    *oldest = start;
}

/* Gives the next `ns` of a locked stream to `work`, or else to an event or a wait, and returns their start.
 */
static uint64_t occupy(CUstream stream, struct obstacle obstacle, bool connected, const struct work *work,
                       uint64_t ns)
{
    if (connected || ns) /* an event without timing takes none */
        take_place(stream);
    if (obstacle.word && obstacle.word != last_held(stream, UINT64_MAX))
        add_blocker(stream, &(struct work){.word = obstacle.word});
    uint64_t start = MAX(obstacle.until, stream->tail);
    if (connected) {
        atomic_store_explicit(&stream->holds_until, start, memory_order_release);
        atomic_store_explicit(&stream->holds_for, last_held(stream, UINT64_MAX), memory_order_release);
    }
    bool blocked = settle(stream, QUEUING);
    start = MAX(start, stream->tail);
    if (!blocked) {
        uint64_t now = timeline_now();
        start = MAX(start, now + (work && stream->tail <= now + SIM_EVENT_NS ? SIM_HOST_DELAY_NS : 0));
    }
    if (UNLIKELY(driver.realtime))
        count_busy(stream, work, start, ns);
    if (!blocked)
        limit_depth(stream, start);
    atomic_store_explicit(&stream->tail, start + ns, memory_order_release);
    return start;
}

/* Copies have connections of their own, and an event without timing needs none. */
static struct obstacle obstacle_of(CUstream stream, bool connected)
{
    struct obstacle obstacle = connected ? connection_obstacle(stream) : (struct obstacle){0};
    uint64_t implicit = implicit_tail(stream);
    obstacle.until = MAX(obstacle.until, implicit);
    return obstacle;
}

static void move_bytes(const struct work *work)
{
    if (work->source)
        memmove(work->target, work->source, work->bytes);
    else if (work->pattern_bytes == 1)
        memset(work->target, (int)work->pattern, work->bytes);
    else
        for (size_t at = 0; at < work->bytes; at += work->pattern_bytes)
            memcpy((char *)work->target + at, &work->pattern, work->pattern_bytes);
}

/* Marks the event that this launch leaves with a backlog behind it, unless it has run already. */
static void count_backlog(CUstream stream)
{
    struct recent *oldest = &stream->recent[++stream->launches % SIM_BACKLOG_DEPTH];
    CUevent event = oldest->event;
    oldest->event = NULL;
    /* The event may have been destroyed since. That lock comes before the stream's, and so can only be tried.
     */
    if (!event || pthread_rwlock_tryrdlock(&object_reuse))
        return;
    if (event->recordings == oldest->recording && (event->behind || timeline_now() < event->stamp))
        event->backlogged = true;
    pthread_rwlock_unlock(&object_reuse);
}

/* The delay that has yet to cover what is being queued on a locked stream, or NULL. */
static struct blocker *open_delay(CUstream stream)
{
    struct blocker *each = TAILQ_LAST(&stream->blockers, blockers);
    while (each && each->word)
        each = TAILQ_PREV(each, blockers, link);
    return each && !each->is_complete ? each : NULL;
}

void timeline_note_record(CUstream stream)
{
    enum { GRACE_NS = 100 * NS_PER_US };
    LOCKED(&stream->lock);
    struct blocker *delay = open_delay(stream);
    if (!delay || !(delay->is_complete = ++delay->events == 2 || delay->has_work))
        return;
    if (delay->was_prolonged)
        prolong(stream, delay, timeline_now() + GRACE_NS);
    settle(stream, QUEUING);
}

void timeline_queue(CUstream stream, const struct work *work, bool in_graph)
{
    static _Atomic uint64_t delays;
    CUcontext context = stream->object.context;
    bool connected = work->is_delay || (work->name && !in_graph && !work->is_dependent);
    struct obstacle obstacle = obstacle_of(stream, connected);
    bool fills = work->name && work->name->fills;
    if (fills)
        obstacle.until = MAX(obstacle.until, context->filled_until);
    unsigned *filled_for = context->filled_for;
    if (work->name && filled_for && !__atomic_load_n(filled_for, __ATOMIC_ACQUIRE))
        obstacle.word = filled_for;
    else if (fills)
        context->filled_for = work->word;
    uint64_t ns = work->word || work->ns == SIM_FAULT ? SIM_EMPTY_NS : work->ns;
    if (work->bytes)
        move_bytes(work);
    if (work->ns == SIM_FAULT)
        context->sticky = CUDA_ERROR_ILLEGAL_ADDRESS;
    if (work->name && driver.truth) {
        work->name->launches[in_graph]++;
        work->name->ns += ns;
    }
    if (UNLIKELY(driver.realtime))
        busy_make_room(stream);
    LOCKED(&stream->lock);
    uint64_t hand_over_ns = work->name && stream->was_copying ? driver.hand_over_ns : 0;
    stream->was_copying = work->is_delay ? stream->was_copying : work->is_host_copy;
    occupy(stream, obstacle, connected, work, SIM_DISPATCH_NS + hand_over_ns + ns - work->hidden_ns);
    tool_show_work(stream, work, in_graph, (struct span){stream->tail - ns, stream->tail});
    if (fills)
        context->filled_until = stream->tail;
    if (!work->is_delay && work->hidden_ns < SIM_DISPATCH_NS) /* a graph counts once */
        count_backlog(stream);
    struct blocker *delay = open_delay(stream);
    if (delay)
        delay->has_work = true;
    bool is_new_delay = work->is_delay && !delay;
    if (is_new_delay && driver.delay_timeout_period && ++delays % driver.delay_timeout_period == 0)
        pause_for(work->ns + SIM_HOST_DELAY_NS + SIM_DISPATCH_NS);
    else if (work->word || is_new_delay)
        add_blocker(stream, work);
}

void timeline_forget(CUevent event)
{
    CUstream stream = event->behind;
    if (!stream)
        return;
    LOCKED(&stream->lock);
    if (event->behind == stream) {
        LIST_REMOVE(event, link);
        event->behind = NULL;
    }
}

void timeline_record(CUstream stream, CUevent event)
{
    bool timing = !(event->flags & CU_EVENT_DISABLE_TIMING);
    struct obstacle obstacle = obstacle_of(stream, timing);
    timeline_forget(event);
    if (UNLIKELY(driver.realtime))
        busy_make_room(stream);
    if (driver.delay_timeout_period && timing) /* a host that slow does not get ahead by events either */
        pause_for(SIM_EVENT_NS);
    LOCKED(&stream->lock);
    event->stamp = occupy(stream, obstacle, timing, NULL, timing ? SIM_EVENT_NS : 0);
    event->backlogged = false;
    event->recordings++;
    struct recent *newest = &stream->recent[stream->launches % SIM_BACKLOG_DEPTH];
    if (!newest->event && timing)
        *newest = (struct recent){event, event->recordings};
    if (!TAILQ_EMPTY(&stream->blockers)) {
        event->blocker = stream->blockers_queued;
        LIST_INSERT_HEAD(&stream->waiting, event, link);
        event->behind = stream;
    }
}

/* The release word of the last held kernel that an event waits for, or NULL. */
static unsigned *holder_of(CUevent event)
{
    CUstream stream = event->behind;
    if (!stream)
        return NULL;
    LOCKED(&stream->lock);
    return last_held(stream, event->blocker);
}

void timeline_follow(CUstream stream, CUevent event)
{
    unsigned *word = holder_of(event);
    LOCKED(&stream->lock);
    take_place(stream);
    occupy(stream, (struct obstacle){event->stamp, word}, false, NULL, 0);
}

/* Raises `tail` to the stream's, and says whether work queued by the real time `since` is still blocked. */
static bool is_blocked(CUstream stream, uint64_t since, enum caller caller, uint64_t *tail)
{
    LOCKED(&stream->lock);
    struct blocker *blocker = settle(stream, caller);
    *tail = MAX(*tail, stream->tail);
    return blocker && blocker->queued_at <= since;
}

static bool is_past(uint64_t time, bool wait)
{
    if (wait)
        timeline_reach(time);
    return wait || timeline_now() >= time;
}

bool timeline_stream_done(CUstream stream, bool wait)
{
    uint64_t since = clock_ns(), tail = implicit_tail(stream);
    if (wait)
        timeline_block();
    for (; is_blocked(stream, since, wait ? BLOCKING : POLLING, &tail); pause_for(POLL_NS))
        if (!wait)
            return false;
    return is_past(tail, wait);
}

bool timeline_event_done(CUevent event, bool wait)
{
    if (wait)
        timeline_block();
    while (event->behind) {
        pthread_rwlock_rdlock(&object_reuse);
        CUstream stream = event->behind;
        if (stream) {
            LOCKED(&stream->lock);
            settle(stream, wait ? BLOCKING : POLLING);
        }
        pthread_rwlock_unlock(&object_reuse);
        if (event->behind && !wait)
            return false;
        if (event->behind)
            pause_for(POLL_NS);
    }
    return is_past(event->stamp, wait);
}

static bool is_any_blocked(CUcontext context, uint64_t since, uint64_t *tail)
{
    LOCKED(&driver_lock);
    bool blocked = false;
    *tail = context->retired_tail;
    for (struct object *each = TAILQ_FIRST(&context->owned[STREAM]); each; each = TAILQ_NEXT(each, link))
        blocked |= is_blocked((CUstream)each, since, BLOCKING, tail);
    return blocked;
}

void timeline_finish(CUcontext context)
{
    timeline_block();
    uint64_t since = clock_ns(), tail;
    while (is_any_blocked(context, since, &tail))
        pause_for(POLL_NS);
    timeline_reach(tail);
}

CUstream timeline_last_stream(CUcontext context, bool *is_idle)
{
    LOCKED(&driver_lock);
    CUstream last = context->legacy;
    uint64_t latest = 0;
    for (struct object *each = TAILQ_FIRST(&context->owned[STREAM]); each; each = TAILQ_NEXT(each, link)) {
        uint64_t tail = 0;
        tail = is_blocked((CUstream)each, UINT64_MAX, POLLING, &tail) ? UINT64_MAX : tail;
        last = tail > latest ? (CUstream)each : last;
        latest = MAX(latest, tail);
    }
    *is_idle = latest <= timeline_now();
    return last;
}

void timeline_abandon(CUstream stream)
{
    LOCKED(&stream->lock);
    settle(stream, ABANDONING);
}
