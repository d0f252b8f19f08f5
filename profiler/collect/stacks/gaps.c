#include "profiler/collect/stacks/gaps.h"

#include "profiler/collect/busy.h"
#include "profiler/collect/sample/stopwatch.h"
#include "profiler/collect/stacks/idle.h"
#include "profiler/collect/stacks/recall.h"
#include "profiler/collect/stacks/stack_text.h"
#include "profiler/collect/stacks/stacks.h"
#include "profiler/profile/frames.h"
#include <stdlib.h>

static record_ref mark_as_before(record_ref stack)
{
    struct stack_text *text = stack ? stack_text_new() : NULL;
    if (!text)
        return 0;
    stack_text_add(text, FRAMES_BEFORE);
    stack_text_add(text, record_text_at(stack));
    record_ref marked = stack_text_keep(text->text);
    free(text);
    return marked;
}

/* A pause lies within a gap, and is no part of the run. */
static int64_t paused_since_last(const struct device *device)
{
    static uint64_t seen_ticks[MAX_GPUS];
    uint64_t paused = OBSERVE(record->paused_ticks);
    uint64_t seen = __atomic_exchange_n(&seen_ticks[device->ordinal], paused, __ATOMIC_RELAXED);
    return paused > seen ? (int64_t)clock_span_ns(paused - seen) : 0;
}

/* Whether the work between this gap and the last is long beside a stack. A server that mostly idles would
 * otherwise pay for one on each request. */
static bool is_paid_for(const struct device *device)
{
    enum { TIMES_ITS_COST = 50 };
    static int64_t seen_ns[MAX_GPUS];
    int64_t busy_ns = (int64_t)busy_so_far_ns(device);
    int64_t since_ns = busy_ns - __atomic_exchange_n(&seen_ns[device->ordinal], busy_ns, __ATOMIC_RELAXED);
    return (float)since_ns > TIMES_ITS_COST * stacks_cost_ns();
}

/* Gaps are thinned to as many as the watcher's looks would be, and each that is kept stands for the rest. */
void gaps_add(const struct device *device, int64_t ns)
{
    ns -= paused_since_last(device);
    if (ns <= 0 || python_presence() == PYTHON_KNOWN || stopwatch_wants_quiet())
        return;
    uint64_t weight = MAX((uint64_t)ns, 1U << BUSY_GAP_BITS), mean = idle_mean_rest_ns();
    bool in_call = calls_elapsed_ns(this_thread) > (double)ns / 2;
    const char *cause = idle_plain_cause(ns, in_call ? this_thread->row : NULL);
    if (!is_paid_for(device))
        mean = MAX(mean, IDLE_LONGEST_REST_NS);
    bool kept = random_next(&this_thread->random) % mean < weight;
    record_ref stack = kept ? recall_stack() : 0;
    uint64_t began = clock_ticks();
    weight = MAX(weight, mean);
    if ((stack = mark_as_before(stack)))
        stacks_add("idle", (struct record_stack){.stack = stack,
                                                 .name = record_text(cause),
                                                 .gpu = device->gpu,
                                                 .count = weight / mean,
                                                 .ns = weight});
    calls_exclude_since(began);
}
