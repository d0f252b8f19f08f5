/* Counts and times the program's calls, each thread in rows of its own. Only a thread's outermost call is
 * counted. The inline functions are the hot path: they allocate only on a thread's first call of a function.
 */
#pragma once

#include "common/clock.h"
#include "common/random.h"
#include "profiler/record/record.h"

/* A function that the program calls. It outlives records, and so forks. */
struct callee {
    const char *name, *library;
    uint32_t id;   /* small, and its own */
    bool is_quick; /* most of its calls are only counted */
    bool is_plain; /* it is the driver's or the runtime's */
};

/* How many launches a thread has queued, gates included. */
struct launch_count {
    uint64_t queued;
    uint64_t at_collect; /* `queued` when the thread last collected: its unfinished samples outlasted those */
};

/* A thread's state. When the thread ends, the next new one takes it over, rows and all. What a launch touches
 * comes first. */
struct thread {
    const struct callee *callee; /* of the call under way, or NULL if it is not being measured */
    struct record_call *row;
    uint64_t started;     /* ticks */
    uint64_t own_ticks;   /* our own slow work inside the call, which is not the call's time */
    record_ref call_size; /* its record_call_size, which a hook may set before the call queues work */
    uint32_t queued;      /* pieces of GPU work that it has queued */
    double draw;          /* its one random draw, against which each piece's chance is held */
    struct call_sample *call_sample; /* the sum of its samples, while every piece has been sampled */

    uint64_t random;
    uint64_t last_work_ticks; /* when its last call that queued work began */
    uint32_t previous_work;
    float worked_ns; /* the working time that it has not yet paid into the budget */
    struct launch_count launches;
    uint64_t collect_at; /* the count at which its latest sample has a backlog behind it, if still running */
    struct routine *routines; /* these two are routine.h's */
    struct routine_launch {
        struct routine *routine;
        struct known_stream *known;
        void *stream;
        uintptr_t stream_id;
    } launch;
    struct record_call **rows; /* by callee id */
    uint32_t row_count;
    int32_t id;             /* the kernel's */
    char error_detail[256]; /* why the call under way failed, if a hook knows */
    struct map tallies, kernels, call_sizes;
    uint32_t kernels_generation;
    void (*on_detach)(void); /* if set, the thread calls it as it gives up this state */
    struct thread *next_free;
};

extern THREAD_LOCAL struct thread *this_thread;

/* How many live threads have made a call. */
extern unsigned calls_threads;

/* False outside cudaProfilerStart and cudaProfilerStop under GPUSHIM_FROM_START=0. */
extern bool calls_measuring;

void calls_set_measuring(bool measuring);

/* Changes when a thread's way to a function or to its row may have: shortcuts hold only while it does not. */
extern HIDDEN uint32_t calls_generation;

void calls_close_shortcuts(void);

/* Sets this_thread, unless memory ran out. The record must be open. */
void calls_attach_thread(void);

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

static inline void calls_begin(struct thread *thread, const struct callee *callee, struct record_call *row)
{
    thread->callee = callee;
    PUBLISH(thread->row, row);
    thread->call_size = thread->queued = 0;
    thread->own_ticks = 0;
    thread->error_detail[0] = 0;
    thread->started = clock_ticks();
    PUBLISH(row->entered_ticks, thread->started);
}

/* Begins the call if it is to be measured. */
static inline void calls_enter(struct thread *thread, const struct callee *callee)
{
    struct record_call *row = calls_row(thread, callee);
    if (LIKELY(OBSERVE(calls_measuring)) && (LIKELY(row) || (row = calls_add_row(thread, callee))))
        calls_begin(thread, callee, row);
}

/* Ends the call under way without counting it. */
static inline void calls_abandon(struct thread *thread)
{
    PUBLISH(thread->row->entered_ticks, 0);
    thread->callee = NULL;
}

/* From this length on, every call is a sample. */
extern HIDDEN uint64_t calls_long_ticks;

void calls_add_sample(struct thread *thread, uint64_t ticks);

/* Every call's time is in its row's total, unless the function is quick. Only samples are in its spread and
 * its histogram, which take six more lines of memory. */
static inline void calls_leave(struct thread *thread)
{
    struct record_call *row = thread->row;
    uint64_t now = clock_ticks(), ticks = now - thread->started - thread->own_ticks;
    PUBLISH(row->last_ticks, now);
    calls_abandon(thread);
    if (LIKELY(ticks < calls_long_ticks && row->skipped.count < row->skipped.due))
        *(volatile record_pair *)&row->skipped.both = row->skipped.both + (record_pair){1, ticks};
    else
        calls_add_sample(thread, ticks);
}

/* When the work that has just been queued was. A call's start is near enough, unless it does more. */
static inline uint64_t calls_launch_ticks(const struct thread *thread)
{
    return thread->callee->is_plain ? thread->started + thread->own_ticks : clock_ticks();
}

/* The host time so far of the call under way. */
static inline double calls_elapsed_ns(const struct thread *thread)
{
    return clock_span_ns(clock_ticks() - thread->started - thread->own_ticks);
}

/* Takes the time since `ticks` out of the call under way, if there is one. */
static inline void calls_exclude_since(uint64_t ticks)
{
    struct thread *thread = this_thread;
    if (!thread || !thread->callee)
        return;
    thread->own_ticks += clock_ticks() - ticks;
    PUBLISH(thread->row->entered_ticks, thread->started + thread->own_ticks);
}

/* The same for time in which we queued something on the program's stream. If that was long, the stream's
 * queue was full, and the call would have had to wait for it. */
static inline void calls_exclude_queuing_since(uint64_t ticks)
{
    enum { LONGEST_OWN_NS = NS_PER_MS };
    if (clock_span_ns(clock_ticks() - ticks) < LONGEST_OWN_NS)
        calls_exclude_since(ticks);
}
