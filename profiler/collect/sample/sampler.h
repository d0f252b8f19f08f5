/* Decides what is measured of a launch beside its count: its stack, and then perhaps its time. Any thread,
 * inside a call that is being measured. */
#pragma once

#include "profiler/collect/count/work_item.h"
#include "profiler/collect/count/work_rows.h"

/* AUTO, ALL or HOST. Set it before any work. */
void sampler_configure(enum timing timing);

/* CUDA_LAUNCH_BLOCKING is set. */
extern bool sampler_launches_block;

/* While another profiler traces kernels in this process, `auto` adds no GPU work. */
void sampler_yield(bool yielding);

/* While a timeline is asked for, all work is timed. Then the samples in flight still get their starts. While
 * CUPTI does the timing instead, none is. */
enum sampler_trace { SAMPLER_AS_USUAL, SAMPLER_TIMES_ALL, SAMPLER_FINISHES, SAMPLER_STANDS_ASIDE };
void sampler_serve_trace(enum sampler_trace trace);
bool sampler_serves_trace(void);

/* Comes before each call meanwhile. At the first, it makes all of the thread's tallies due. */
void sampler_catch_up(struct thread *thread);

/* Whether GPU work is ever timed in this process, whether it is now, and whether all of it is. */
bool sampler_may_time(void);
bool sampler_is_timing(void);
bool sampler_times_all(void);

/* Gets a context's timer ready. It must come before anything is queued there, measured or not. */
COLD void sampler_prepare(struct context *context);

/* For work whose tally is due, or whose call has had all its work timed so far. Sets item->sample if it is to
 * be timed, and draws which of its tally is next. */
COLD void sampler_visit(struct thread *thread, struct work_item *item, bool is_in_step);

/* After the work of item->sample has been queued. */
COLD void sampler_end(struct thread *thread, struct work_item *item, bool succeeded);

/* Delivers the samples that have finished, outside the time of the call under way. */
void sampler_collect(void);

/* Whether the next work of the call under way is to be timed, so that the whole call is. */
bool sampler_follows_call(const struct thread *thread);
