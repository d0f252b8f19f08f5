/* Accounts for the time in which each GPU has work of ours, with overlapping work counted once. Any thread.
 * The inline functions are the hot path, and take no lock.
 *
 * Each launch moves its stream's predicted end by its row's expected time, after what it waits for, and a GPU
 * is idle while every stream's is in the past. Samples can miss a rare long run, so the prediction is held
 * against what the driver shows: a probe or a stream that is still unfinished, and a wait that blocks. These
 * move the end later, and make the launches in question suspects. One that has finished early moves it back.
 */
#pragma once

#include "profiler/collect/cuda/streams.h"
#include "profiler/collect/queues.h"

/* The streams that have lately queued enough to keep an engine from the others. */
struct claim {
    uintptr_t owner;
    int64_t until_ns, others_until_ns;
    uint32_t changes;
    const struct work *unknown; /* if one launch alone has made those endless: its row, which has no time */
};

/* When an event should fire, on both timelines. */
struct event_time {
    CUevent event;
    int64_t ns, untied_ns;
};

enum { BUSY_BOTH_TIES = 1 << QUEUE_BLOCKING | 1 << QUEUE_LEGACY, BUSY_JOINS = 2 << QUEUE_LEGACY };

struct busy {
    struct record_busy *row;
    unsigned ties_used;    /* a bit for each kind of queue, and BUSY_JOINS until joined_ns */
    int64_t wary_until_ns; /* after a surprise, a stream that has little queued is probed more often */
    struct claim claims[ENGINES];
    int64_t tied_until_ns[QUEUE_LEGACY + 1]; /* by the kind of queue */
    int64_t untied_from_ns, untied_until_ns; /* the timeline on which they are not tied */
    struct queues queues;

    /* A turn is what blocking streams queue between two launches on the legacy stream. */
    struct {
        const struct queue *queue; /* of its first launch, as is the row; NULL after a wait */
        const struct work *work;
        unsigned launches;
        bool is_over;
    } turn;
    unsigned blocking_queues;
    int64_t joined_ns;             /* the latest of its queues' */
    struct event_time events[256]; /* one that is pushed out holds up nothing */

    /* From a launch that has no time yet, until all queues have ended. */
    struct {
        struct work *rows;        /* of such launches, under LOCK_BLIND_ROWS */
        int64_t from_ns, idle_ns; /* when it began, and the idle time then */
        bool is_watched;
        bool has_lost_stream;           /* under LOCK_QUEUES, as is the next */
        const struct queue *unfinished; /* the last that was found so */
    } blind;

    /* Whose queues a wait last looked at, all of them, and when. Under LOCK_QUEUES. */
    const struct context *observed_context;
    int64_t observed_ns;
};

static inline int64_t busy_time(uint64_t ticks)
{
    return (int64_t)clock_span_ns(ticks - record_start_ticks);
}

static inline int64_t busy_now(void)
{
    return busy_time(clock_ticks());
}

/* Set once each, under LOCK_QUEUES. */
extern struct busy *busy_gpus[MAX_GPUS];

/* When busy_check() last ran. It changes under LOCK_QUEUES. */
extern int64_t busy_checked_ns;

/* Needs LOCK_QUEUES. */
#define EACH_QUEUE(queue, busy) for (struct queue *queue = (busy)->queues.all; queue; queue = queue->next)

#define BUSY_ADD(field, amount) PUBLISH(field, OBSERVE(field) + (amount))

static inline void busy_lower(int64_t *time, int64_t limit) /* NOLINT(readability-non-const-parameter) */
{
    if (OBSERVE(*time) > limit)
        PUBLISH(*time, limit);
}

COLD struct queue *busy_add_queue(struct context *context, CUstream stream, uintptr_t id);
COLD int64_t busy_tie(struct queue *queue, struct work *work, int64_t now, int64_t ns, bool fills);
void busy_note_record(struct busy *busy, const struct queue *queue, CUevent event);
void busy_note_join(struct busy *busy, const struct work_item *item);
COLD void busy_note_blind(struct busy *busy, struct work *work, int64_t now);
void busy_end_blindness(struct busy *busy, int64_t now); /* if all queues have ended; needs LOCK_QUEUES */
COLD void busy_claim_endlessly(struct claim *claim, const struct work *work);
void busy_end_claim_by(struct claim *claim, int64_t until);
COLD void busy_change_claim(struct claim *claim, uintptr_t id);

/* NULL if memory ran out. */
static inline struct queue *busy_queue_of(struct context *context, CUstream stream, uintptr_t id)
{
    struct busy *busy = OBSERVE(context->device->busy);
    struct queue *queue = LIKELY(busy) ? queues_find(&busy->queues, id) : NULL;
    return LIKELY(queue) ? queue : busy_add_queue(context, stream, id);
}

enum { BUSY_GAP_BITS = 23 };

/* What a launch leaves to do. */
struct busy_sequel {
    bool probes; /* busy_probe() is due */
    int64_t
        gap_ns; /* the gap that it ends, if the GPU's idle time passed a multiple of 2^BUSY_GAP_BITS in it */
};

/* Books a launch that was queued at `ticks`. */
static inline struct busy_sequel busy_book(struct queue *queue, struct work *work, uint64_t ticks)
{
    enum { PROBE_LAUNCHES = 64, WARY_DENSITY = 5 };
    struct busy *busy = queue->busy;
    struct record_busy *row = busy->row;
    unsigned width = OBSERVE(streams_last_width);
    float waves = float_load(&work->waves);
    bool fills = waves >= 0.5F || waves * (float)width > 1;
    int64_t now = busy_time(ticks), ns = (int64_t)float_load(&work->expected_ns) + RECORD_GAP_NS;

    /* Its stream. */
    int64_t start = MAX(OBSERVE(queue->until_ns), now);
    if (UNLIKELY(OBSERVE(busy->ties_used) >= BUSY_BOTH_TIES))
        start = busy_tie(queue, work, now, ns, fills);
    int64_t end = start + ns, queued_ns = OBSERVE(queue->queued_ns) + ns;
    uint64_t launches = OBSERVE(queue->launches);
    PUBLISH(queue->history[launches++ % QUEUE_HISTORY], work);
    PUBLISH(queue->launches, launches);
    PUBLISH(queue->queued_ns, queued_ns);
    PUBLISH(queue->launched_ns, now);
    PUBLISH(queue->until_ns, end);

    /* The GPU. */
    int64_t until = OBSERVE(row->until_ns), gap_ns = 0;
    if (end > until)
        PUBLISH(row->until_ns, end);
    if (now > until) {
        int64_t idle = OBSERVE(row->idle_ns);
        PUBLISH(row->idle_ns, idle + (now - until));
        if (UNLIKELY((idle ^ (idle + (now - until))) >> BUSY_GAP_BITS))
            gap_ns = now - until;
    }
    if (start < until)
        BUSY_ADD(row->overlap_ns, MIN(end, until) - start);
    else
        BUSY_ADD(row->gaps_ns, RECORD_GAP_NS);
    if (start > now)
        BUSY_ADD(row->backlogged, 1);
    if (UNLIKELY(ns == RECORD_GAP_NS))
        busy_note_blind(busy, work, now);

    /* Its engine. Work that has no time yet may take any. */
    if (fills) {
        struct claim *claim = &busy->claims[work->engine];
        if (UNLIKELY(OBSERVE(claim->owner) != OBSERVE(queue->id)))
            busy_change_claim(claim, OBSERVE(queue->id));
        if (UNLIKELY(ns == RECORD_GAP_NS))
            busy_claim_endlessly(claim, work);
        else
            PUBLISH(claim->until_ns, MAX(end, OBSERVE(claim->until_ns)));
    }

    int64_t period = (int64_t)BUDGET_PROBE_NS * width;
    uint64_t unprobed = launches - OBSERVE(queue->probe_launches);
    bool due = queued_ns - OBSERVE(queue->probe_queued_ns) > period ||
               (unprobed >= PROBE_LAUNCHES &&
                (unprobed >= QUEUE_HISTORY / 8 || now - OBSERVE(queue->probe_at_ns) > period));
    if (UNLIKELY(now < OBSERVE(busy->wary_until_ns)))
        due |= start - now < period && now - OBSERVE(queue->probe_at_ns) > period / WARY_DENSITY;
    return (struct busy_sequel){due || work->is_collective, gap_ns};
}

/* Looks how far the queue has come, and records a probe behind it. */
COLD void busy_probe(struct queue *queue, const struct work_item *item);

/* What has just been queued makes the stream wait for the host or for another GPU. With `joins`, it waits
 * for another stream of its context, and so only for what that does. */
void busy_note_hold(struct context *context, CUstream stream, bool joins);

/* What is about to be queued will not be booked, and must not pass for the launches ahead of it. */
void busy_note_other(const struct work_item *item);

/* These bracket a call that waits for a stream, or with an id of 0 for any or all of the context's. `drained`
 * says that all their work has ended. The first returns what the second takes. */
uint64_t busy_begin_wait(struct context *context, uintptr_t stream_id);
void busy_end_wait(struct context *context, uintptr_t stream_id, uint64_t began_ticks, bool drained);

/* The same for work whose call may block. It is booked between the two, as queued at item->wait_began. */
COLD void busy_begin_blocking(struct work_item *item);
COLD void busy_end_blocking(const struct work_item *item);

/* Looks how far every stream has come, unless that was just done. */
void busy_check(void);

/* How soon that is due for launches that have no time yet, whose end nothing predicts. It may be overdue. */
int64_t busy_check_due_in_ns(void);

/* If set, it is called when that has become sooner. */
extern void (*busy_wake_checker)(void);

/* In place of a check while the driver may not be asked, to show that the process has not been stopped. */
void busy_skip_check(void);

/* The stream, or with an id of 0 the context, may be about to go. */
void busy_forget(struct context *context, uintptr_t stream_id);

/* The row has its first time, which may put an end to its claim. */
COLD void busy_note_first_time(const struct work *work);

/* Whether work that is queued now would share its engine with other streams' work. */
bool busy_is_contended(const struct work_item *item);

/* The busy time up to now. It may step back or jump as it is corrected. */
double busy_so_far_ns(const struct device *device);

/* The oldest work on the device that may be unfinished, each row once. Returns how many. A collective has a
 * probe on each side, so it is told exactly. */
size_t busy_unfinished(const struct device *device, const struct record_work **rows, size_t most);
