/* A context's samples: a few pairs of events, which are read later and never waited for. Any thread.
 *
 * LOCK_SAMPLES guards every timer's lists, and the rows that samples are delivered to. It is never held while
 * anything is queued on a stream of the program's, which can block. */
#pragma once

#include "profiler/collect/count/calls.h"
#include "profiler/collect/cuda/contexts.h"
#include "profiler/collect/sample/budget.h"
#include "profiler/collect/sample/pair.h"
#include <sys/queue.h>

enum { STRETCH_MOST_ROWS = 8 };

/* What lies before a sample (stretches.h). */
struct stretch {
    uint64_t from;      /* the ring_count of the sample at its start */
    uint64_t events;    /* the program's, so far */
    unsigned row_count; /* 0 if it does not count */
    struct stretch_row {
        const struct record_tally *tally;
        unsigned count;
    } rows[STRETCH_MOST_ROWS];
};

/* A reading is trusted if the GPU has waited for the host for at most this share of it. */
#define TIMER_MOST_WAIT 0.01F

/* One timing of one piece of work. */
struct sample {
    /* The sampler's. */
    struct work *work;
    struct call_sample *call;
    struct record_place *place; /* or NULL */
    double weight;
    struct thread *thread; /* that queued it, */
    int32_t thread_id;
    uint64_t ring_count; /* and the count of its ring just after that */
    uint64_t called_ns;  /* these two are for a timeline */
    record_ref line;
    struct stream *stream;
    uint64_t batch;
    struct stretch before;
    bool wants_start;
    bool follows_copy;   /* so its events include the hand-over from a copy engine */
    bool contended;      /* other streams had work for its engine when it was queued */
    double usual_ns;     /* of its work, or 0 */
    double tolerance_ns; /* how much of the host's delay the method's stated error covers */
    bool best_possible;  /* it may be only an upper bound, but no sample of this work would do better */

    /* For the deliverer. */
    struct pair pair;
    enum { SAMPLE_LOST, SAMPLE_UPPER_BOUND, SAMPLE_TRUSTED } quality;
    double ns;
    uint64_t start_ns; /* on clock_ns()'s scale, if it or timer_wants_starts asks for that; else 0 */

    /* Shared with stops.c. */
    struct timer *timer;
    enum {
        SAMPLE_QUEUING, /* a thread is queuing its events, and owns the pair */
        SAMPLE_OPEN,    /* it has an end event, but no stop event yet */
        SAMPLE_CLOSED,
    } state;
    uintptr_t stream_id;
    bool found_idle, stops_later;
    bool is_last;     /* it is open, and nothing that takes time has been queued behind it */
    CUevent follower; /* an event that the program recorded while that was so */
    bool holds;       /* until it starts, or for a copy until it ends, it holds a shared connection */
    bool disturbed;   /* other work may lie between its events */
    bool overtaken;   /* other streams' work may have joined its connection since it was queued */
    bool awaited;     /* it was still running when a thread began to wait for it */
    TAILQ_ENTRY(sample) link;
};

struct timer {
    struct context *context;
    uint64_t life;                                    /* its context's */
    TAILQ_HEAD(sample_list, sample) unfinished, free; /* the first is in the order of each stream */
    unsigned unfinished_count;
    bool suspended, destroyed, distrusted;
    CUstream own_stream;
    struct delay delay;
    struct pair_empty empty;
    unsigned idle_samples; /* of kernels on an idle stream, so far */
    CUevent anchor;        /* an event that happened at anchor_ns */
    double anchor_ns;
    struct timer *next;
    struct sample samples[BUDGET_MOST_UNFINISHED];
};

#define EACH_UNFINISHED(each, timer) \
    for (struct sample *each = TAILQ_FIRST(&(timer)->unfinished); each; each = TAILQ_NEXT(each, link))

/* Gets each sample once, under the lock. */
extern void (*timer_deliver)(struct sample *sample);
extern bool timer_wants_starts;

/* Changes that while the program runs. */
void timer_want_starts(bool wanted);

/* Calibrates, on the first call for a context, which must come before any work is queued in it: pinning
 * memory can wait for running kernels. */
void timer_prepare(struct context *context);

/* These three need the lock. The first gives a sample that is SAMPLE_QUEUING, or NULL. The second ends that
 * state, and the third tells launches which streams need attention after any other change. */
struct sample *timer_take(struct timer *timer, uintptr_t stream_id);
void timer_queued(struct sample *sample, bool open);
void timer_publish(struct timer *timer);

bool timer_has_unfinished(void);

/* Delivers samples that have finished, unless another thread is at it. */
void timer_collect(void);

/* Collects until the open samples of this stream, or with an id of 0 of any, have ended, but not for longer
 * than `patience_ns`. */
void timer_poll(struct timer *timer, uintptr_t stream_id, uint64_t patience_ns);

/* The same for a thread that is about to wait for them anyway: for `event` if that is not NULL, else for
 * `stream` unless the id is 0. If it has asked to sleep, they are collected only once. */
void timer_await(struct context *context, uintptr_t stream_id, CUstream stream, CUevent event);

/* Bracket a call that may destroy the context. If it did, the unfinished samples are lost. */
void timer_suspend(struct context *context);
void timer_resume(struct context *context, bool destroyed);
