/* What each stream has queued, and when that should end. Any thread. Threads that share a stream update its
 * queue with no lock, since a lost update only blurs an estimate. Times are ns since the record began. */
#pragma once

#include "profiler/collect/count/work_item.h"
#include "profiler/collect/count/work_rows.h"

enum { QUEUE_HISTORY = 2048, QUEUE_PROBES = 32, QUEUES_MOST = 256, QUEUES_WAYS = 8 };

/* An event without timing, which costs the GPU nothing and tells how far a stream has come. */
struct probe {
    CUevent event;
    uint64_t launches;                     /* of the queue, when it was recorded */
    int64_t queued_ns, waited_ns, idle_ns; /* of the queue and of the GPU, the same */
};

struct queue {
    uintptr_t id;      /* its stream_id(), or 0 */
    struct busy *busy; /* its GPU's */
    int64_t launched_ns, until_ns;
    int64_t queued_ns; /* the expected times of all its work so far */
    uint64_t launches;
    uint64_t probe_launches; /* at the last probe or drain, as are the next two */
    int64_t probe_queued_ns, probe_at_ns;
    enum { QUEUE_INDEPENDENT, QUEUE_BLOCKING, QUEUE_LEGACY } ties;
    int64_t recorded_ns; /* when an event was last queued behind work that was late, and not asked about */
    int64_t joined_ns;   /* when the events that it waits for should have fired */
    int64_t waited_ns;   /* how long its work so far was expected to wait for those */
    int64_t untied_until_ns; /* if the legacy stream tied nothing together */

    /* Under LOCK_QUEUES. */
    struct context *context;
    CUstream stream;
    uint64_t finished;     /* launches that are known to have ended */
    uint64_t held_to;      /* until that many have, it may be waiting for something other than the GPU */
    uint64_t holds_to;     /* the same, for a hold of its own, which other streams can inherit */
    uint64_t settled;      /* its launches when busy_note_other() last had nothing left to learn */
    int64_t asked_ns;      /* when that last asked */
    int64_t drained_ns;    /* when a wait last saw all its work end */
    int64_t overdue_ns;    /* when the driver last said that it was running late */
    int64_t pending_at_ns; /* about when those had, if it has been busy ever since; else 0 */
    int64_t pending_doubt_ns;
    int64_t shared_until_ns; /* the end of the last stretch that was shared out, and its first row */
    const struct work *shared_row;
    unsigned first_probe, probe_count;
    struct queue *next;
    struct probe probes[QUEUE_PROBES];

    /* Only what has been written is read, so its pages are not touched ahead of time. */
    struct work *history[QUEUE_HISTORY];
} __attribute__((aligned(64)));

/* A GPU's queues. When more streams are in use than fit, the one that has been idle longest gives way. */
struct queues {
    struct queue *slots[QUEUES_MOST];
    struct busy *busy;
    struct queue *all; /* under LOCK_QUEUES */
    bool may_hold;     /* false if none has a hold of its own */
};

COLD struct queue *queues_add(struct queues *queues, struct context *context, CUstream stream, uintptr_t id);

/* NULL if it has none. */
static inline struct queue *queues_find(const struct queues *queues, uintptr_t id)
{
    size_t first = random_slot(id, QUEUES_MOST);
    for (size_t way = 0; way < QUEUES_WAYS; way++) {
        struct queue *queue = OBSERVE(queues->slots[(first + way) % QUEUES_MOST]);
        if (LIKELY(!queue || OBSERVE(queue->id) == id))
            return queue;
    }
    return NULL;
}

/* The rest need LOCK_QUEUES. */

static inline bool queue_is_unfinished(const struct queue *queue)
{
    return queue->finished < OBSERVE(queue->launches);
}

static inline bool queue_is_held(const struct queue *queue)
{
    return queue->held_to > queue->finished;
}

/* Notes a hold behind all that is queued: its `own`, or one that no other stream inherits. */
void queues_hold(struct queues *queues, struct queue *queue, bool own);

/* Passes holds on to the streams that the legacy stream ties together. Returns whether any has its own. */
bool queues_spread_holds(struct queues *queues);

/* Its stream or its context is about to go. */
void queue_release(struct queue *queue);

/* Records a probe behind all that is queued, on a thread that may use the stream. */
void queue_probe(struct queue *queue, int64_t idle_ns);

/* Drops the probes that have fired, and returns the first that has not, or NULL. If any had, *fired is the
 * last. */
const struct probe *queue_poll(struct queue *queue, const struct probe **fired);

/* Notes that everything queued so far has ended. */
void queue_drain(struct queue *queue);

/* Calls `visit` on each distinct row among the launches from `from` up to `to`, as far as they are
 * remembered, oldest first, until it returns false. */
void queue_visit(struct queue *queue, uint64_t from, uint64_t to, bool (*visit)(struct work *, void *),
                 void *argument);
