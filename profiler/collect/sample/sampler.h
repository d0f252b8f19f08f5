/* Chooses the work to time, within the budget, and adds finished samples to their rows. Any thread, inside a
 * call that is being measured. The inline function is the hot path. */
#pragma once

#include "profiler/collect/count/work_item.h"
#include "profiler/collect/count/work_rows.h"
#include "profiler/collect/log/trace.h"
#include "profiler/collect/sample/pair.h"
#include "profiler/collect/sample/stopwatch.h"

/* What the hot path reads. */
extern HIDDEN struct sampler {
    bool enabled, tries_all;
    struct budget_allowance allowance;
} sampler;

/* AUTO, ALL or HOST. Set it before any work. */
void sampler_configure(enum timing timing);

/* While another profiler traces kernels in this process, `auto` adds no GPU work. */
void sampler_yield(bool yielding);

/* If set, it sees each timed piece of work, under LOCK_SAMPLES. Set it before sampler_configure(). */
extern void (*sampler_observer)(const struct timed_work *work);

/* Gets a context's timer ready. It must come before anything is queued there, measured or not. */
COLD void sampler_prepare(struct context *context, CUstream stream);

/* Whether GPU work is ever timed in this process. */
bool sampler_may_time(void);

/* Adds that many samples to the debt, and returns true, if it is below `most`. */
bool sampler_spend(float samples, float most);

/* Adds a sample of the whole call that this row belongs to. Needs LOCK_SAMPLES. */
void sampler_add_call(const struct record_work *row, double ns, double weight);

COLD void sampler_repay(struct thread *thread);
COLD void sampler_try(struct thread *thread, struct work_item *item, float chance, bool quiet);

/* What a launch stands for, and its draw against its chance. */
struct sampler_bid {
    float work_ns, chance;
    bool quiet, warms_up;
    uint64_t random;
    double draw;
};

/* Changes nothing, so a second bid for one launch has the same draw. */
static inline struct sampler_bid sampler_bid(const struct thread *thread, const struct work *work)
{
    struct budget_row row = {float_load(&work->budget.usual_ns), float_load(&work->budget.steady_ns),
                             float_load(&work->budget.warm_up)};
    float host_ns = budget_host_ns((float)clock_span_ns(thread->started - thread->last_work_ticks));
    struct sampler_bid bid = {budget_larger(row.usual_ns, host_ns), .quiet = stopwatch_wants_quiet(),
                              .random = thread->random};
    struct budget_allowance allowance = {bid.quiet ? 0 : float_load(&sampler.allowance.warm_up),
                                         float_load(&sampler.allowance.steady)};
    bid.warms_up = allowance.warm_up >= 1;
    bid.chance = budget_chance(row, allowance, bid.quiet ? 0 : host_ns);
    bid.draw = thread->queued ? thread->draw : random_quick_unit(&bid.random);
    return bid;
}

/* Counts the working time, and uses up the draw. */
static inline void sampler_accept(struct thread *thread, const struct sampler_bid *bid)
{
    thread->last_work_ticks = thread->started;
    thread->random = bid->random;
    thread->draw = bid->draw;
    if (UNLIKELY(bid->quiet))
        stopwatch_note_work(bid->work_ns);
    if (UNLIKELY((thread->worked_ns += bid->work_ns) > BUDGET_REPAY_NS))
        sampler_repay(thread);
}

/* Sets item->sample if the launch is to be timed. */
static inline void sampler_consider(struct thread *thread, struct work_item *item)
{
    const struct work *work = item->tally->work;
    struct sampler_bid bid = sampler_bid(thread, work);
    sampler_accept(thread, &bid);
    if (UNLIKELY(bid.draw < bid.chance || OBSERVE(work->firsts) || sampler.tries_all))
        sampler_try(thread, item, bid.chance, bid.quiet);
}

/* In its place, for a kernel that has been tried before. Returns false, with nothing changed, if the launch
 * might be timed. */
static inline bool sampler_let_pass(struct thread *thread, const struct work *work)
{
    struct sampler_bid bid = sampler_bid(thread, work);
    if (UNLIKELY(bid.draw < bid.chance || (OBSERVE(work->firsts) && bid.warms_up) || sampler.tries_all))
        return false;
    sampler_accept(thread, &bid);
    return true;
}

/* After the work of item->sample has been queued. */
COLD void sampler_end(struct thread *thread, struct work_item *item, bool succeeded);

/* Whether the thread's latest launch was timed. */
static inline bool sampler_was_last(const struct thread *thread)
{
    return thread->collect_at == thread->launches.queued + PAIR_BACKLOG;
}

/* Delivers the samples that have finished, outside the time of the call under way. */
COLD void sampler_collect(struct thread *thread);

/* When a call with thread->call_sample set returns. */
COLD void sampler_close_call(struct thread *thread);
