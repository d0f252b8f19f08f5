/* Counts and times the program's calls, each thread in rows of its own. Only a thread's outermost call is
 * counted. It allocates only on a thread's first call of a function.
 *
 * A call that can block is always timed. Of any other, only a sample is. */
#pragma once

#include "common/random.h"
#include "profiler/collect/count/thread.h"
#include "profiler/collect/sample/draw.h"
#include "profiler/record/record.h"

/* A function that the program calls. It outlives records, and so forks. */
struct callee {
    const char *name, *library;
    uint32_t id;     /* small, and its own */
    bool is_sampled; /* most of its calls are only counted */
};

/* False outside cudaProfilerStart and cudaProfilerStop under GPUSHIM_FROM_START=0. */
extern bool calls_measuring;

void calls_set_measuring(bool measuring);

/* In the child of a fork. Async-signal-safe. */
void calls_after_fork(void);

/* Counts one of the row's calls as failed with this error, and with the thread's error_detail. Returns
 * the error's name as a record text if this is the first such failure, and otherwise 0. */
COLD record_ref calls_fail(struct thread *thread, struct record_call *call, const char *error);

COLD struct record_call *calls_add_row(struct thread *thread, const struct callee *callee);

/* NULL before the thread's first call of the function. */
static inline struct record_call *calls_row(const struct thread *thread, const struct callee *callee)
{
    return callee->id < thread->row_count ? thread->rows[callee->id] : NULL;
}

/* The row's calls that have returned. */
static inline uint64_t calls_count(const struct record_call *row)
{
    return row->head.count + record_series_now(&row->host)->all.samples;
}

static inline void calls_start_clock(struct thread *thread)
{
    thread->own_ticks = 0;
    thread->started = clock_ticks();
    PUBLISH(thread->row->entered_ticks, thread->started);
}

/* Begins the call if it is to be measured. */
static inline void calls_enter(struct thread *thread, const struct callee *callee)
{
    struct record_call *row = calls_row(thread, callee);
    if (UNLIKELY(!OBSERVE(calls_measuring)) || (UNLIKELY(!row) && !(row = calls_add_row(thread, callee))))
        return;
    PUBLISH(thread->row, row);
    thread->weight =
        UNLIKELY(draw_is_due(&row->head.draw, row->head.count)) ? draw_weight(&row->head.draw) : 0;
    if (!callee->is_sampled || thread->weight > 0)
        calls_start_clock(thread);
}

/* The call under way, if there is one, has come to something that may take long, such as loading a kernel. So
 * it is timed from here on, and stands only for itself. */
COLD void calls_expect_delay(void);

/* Ends a call that began by either path. */
void calls_leave(struct thread *thread);

/* Adds to what the row's calls took beyond their samples: `ns` for one that was met at random. */
void calls_add_long(struct record_call *row, double ns);

/* The host time so far of the call under way, or 0 if it is not being timed. */
static inline double calls_elapsed_ns(const struct thread *thread)
{
    return thread->started ? clock_span_ns(clock_ticks() - thread->started - thread->own_ticks) : 0;
}

/* Takes the time since `ticks` out of the call under way, if that is being timed. */
static inline void calls_exclude_since(uint64_t ticks)
{
    struct thread *thread = this_thread;
    if (!thread || !thread->started)
        return;
    thread->own_ticks += clock_ticks() - MAX(ticks, thread->started);
    PUBLISH(thread->row->entered_ticks, thread->started + thread->own_ticks);
}

/* The same for time in which we queued something on the program's stream. If that was long, the stream's
 * queue was full, and the call would have had to wait for it. */
static inline void calls_exclude_queuing_since(uint64_t ticks)
{
    if (clock_span_ns(clock_ticks() - ticks) < RECORD_LONG_CALL_NS)
        calls_exclude_since(ticks);
}
