#include "profiler/collect/count/calls.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

HOT_DATA bool calls_measuring = true;

static struct map errors; /* under LOCK_ERRORS */

void calls_set_measuring(bool measuring)
{
    if (__atomic_exchange_n(&calls_measuring, measuring, __ATOMIC_RELAXED) != measuring)
        record_pause(!measuring);
    thread_new_generation();
}

void calls_after_fork(void)
{
    calls_measuring = true;
    errors = (struct map){0};
}

struct record_call *calls_add_row(struct thread *thread, const struct callee *callee)
{
    KEEP_ERRNO;
    if (callee->id >= thread->row_count) {
        uint32_t count = 2 * callee->id + 64;
        struct record_call **rows = reallocarray(thread->rows, count, sizeof(void *));
        if (!rows)
            return NULL;
        memset(rows + thread->row_count, 0, (count - thread->row_count) * sizeof(void *));
        thread->rows = rows;
        thread->row_count = count;
    }
    struct record_call fresh = {.head.name = record_text(callee->name),
                                .head.library = record_text(callee->library),
                                .callee = callee,
                                .is_sampled = callee->is_sampled,
                                .thread = thread->id};
    return thread->rows[callee->id] = record_add(RECORD_CALL, &fresh, sizeof fresh);
}

void calls_expect_delay(void)
{
    struct thread *thread = this_thread;
    if (!thread || !thread->row || !thread->row->is_sampled)
        return;
    thread->weight = SAMPLES_UNLIKE;
    thread->has_loose_ends = true;
    if (!thread->started)
        calls_start_clock(thread);
}

void calls_add_long(struct record_call *row, double ns)
{
    __atomic_add_fetch(&row->long_ns, (uint64_t)ns, __ATOMIC_RELAXED);
    __atomic_add_fetch(&row->long_variance_us2, (uint64_t)pow(ns / NS_PER_US, 2), __ATOMIC_RELAXED);
}

/* A short program has all its calls timed. Then each doubling of the count gets some twenty samples, until
 * the chance is so low that they cost nothing beside the counting. */
static float chance_after(uint64_t count)
{
    enum { CERTAIN_CALLS = 256, DENSITY = 32, RAREST = 4096 };
    return count < CERTAIN_CALLS ? 1 : fmaxf(DENSITY / (float)count, 1.0F / RAREST);
}

/* Where every call is timed, those that are no samples are summed, so the total is exact. A sample takes six
 * more lines of memory, for the spread and the histogram. */
static COLD void leave_with_sample(struct thread *thread, struct record_call *row, double ns, bool is_long)
{
    double weight = !is_long ? thread->weight : row->is_sampled ? SAMPLES_UNLIKE : 1;
    if (is_long && row->is_sampled && thread->weight > 1)
        calls_add_long(row, (thread->weight - 1) * RECORD_LONG_CALL_NS);
    record_series_add(&row->host, ns, weight);
}

HOT void calls_leave(struct thread *thread)
{
    enum { WAITED_NS = 250 * NS_PER_US }; /* a call that took this long is worth the cost of a sample */
    struct record_call *row = thread->row;
    uint64_t ticks = 0;
    if (thread->started) {
        uint64_t now = clock_ticks();
        ticks = now - thread->started - thread->own_ticks;
        PUBLISH(row->last_ticks, now);
    }
    double ns = clock_span_ns(ticks);
    bool is_due = draw_is_due(&row->head.draw, row->head.count);
    bool is_long = ns >= (row->is_sampled ? RECORD_LONG_CALL_NS : WAITED_NS);
    PUBLISH(thread->row, NULL);
    PUBLISH(row->entered_ticks, 0);
    if (UNLIKELY(thread->started && (thread->weight > 0 || is_long)))
        leave_with_sample(thread, row, ns, is_long);
    else
        record_pair_store(&row->head.both, row->head.both + (record_pair){1, ticks});
    if (UNLIKELY(is_due))
        draw_plan(&row->head.draw, row->head.count, chance_after(calls_count(row)), &thread->random);
    thread->started = thread->call_size = thread->queued = 0;
    thread->has_loose_ends = false;
    thread->error_detail[0] = '\0';
}

record_ref calls_fail(struct thread *thread, struct record_call *call, const char *error)
{
    uint64_t began = clock_ticks();
    struct record_error fresh = {.call = call->head.name, .name = record_text(error)};
    lock_take(LOCK_ERRORS);
    struct record_error *row =
        record_find_or_add(&errors, RECORD_OF(errors), &fresh, sizeof fresh, 2 * sizeof(record_ref));
    bool first = row && !row->count;
    if (row) {
        if (!row->detail)
            PUBLISH(row->detail, record_text(thread->error_detail));
        PUBLISH(row->count, row->count + 1);
    }
    lock_release(LOCK_ERRORS);
    PUBLISH(call->errors, call->errors + 1);
    calls_exclude_since(began);
    return first ? fresh.name : 0;
}
