#include "profiler/collect/sample/sampler.h"

#include "profiler/collect/busy.h"
#include "profiler/collect/cuda/captures.h"
#include "profiler/collect/sample/marks.h"
#include "profiler/collect/stacks/places.h"
#include <math.h>
#include <stdlib.h>

/* The samples of one call, which become a sample of that call if none is missing. */
struct call_sample {
    struct record_whole *row; /* set when the call returns */
    double ns, weight;
    unsigned waiting; /* samples that are not delivered, and the call itself until it returns */
    unsigned samples;
    bool broken;
};

HOT_DATA struct sampler sampler = {.allowance = {1, 1}};
void (*sampler_observer)(const struct timed_work *work);

static enum timing timing = TIMING_HOST;
static bool yielding, launches_block;

/* LOCK_SAMPLES guards these, every call_sample, and the sampler's fields of a row. */
static float debt, all_worked_ns;
static struct map call_rows;

static void set_debt(float samples)
{
    struct budget_allowance allowance = budget_allow(samples, all_worked_ns);
    float_store(&debt, samples);
    float_store(&sampler.allowance.warm_up, allowance.warm_up);
    float_store(&sampler.allowance.steady, allowance.steady);
}

/* Streams that run side by side work no longer for that. */
void sampler_repay(struct thread *thread)
{
    float worked_ns = thread->worked_ns / (float)streams_width();
    thread->worked_ns = 0;
    lock_take(LOCK_SAMPLES);
    all_worked_ns += worked_ns;
    set_debt(budget_repay(debt, worked_ns));
    lock_release(LOCK_SAMPLES);
}

bool sampler_may_time(void)
{
    return timing != TIMING_HOST;
}

bool sampler_spend(float samples, float most)
{
    lock_take(LOCK_SAMPLES);
    bool allowed = debt < most;
    if (allowed)
        set_debt(debt + samples);
    lock_release(LOCK_SAMPLES);
    return allowed;
}

static void release_call(struct call_sample *call)
{
    if (--call->waiting)
        return;
    if (call->row && !call->broken)
        record_series_add(&call->row->time, call->ns, call->weight);
    free(call);
}

static void keep(struct work *work, const struct sample *sample)
{
    struct moments before = record_series_now(&work->row->time)->rest;
    record_series_add(&work->row->time, sample->ns, sample->weight);
    float_store(&work->expected_ns, budget_expect(float_load(&work->expected_ns), sample->ns, &before,
                                                  &record_series_now(&work->row->time)->rest));
    if (work->has_spare_first) {
        PUBLISH(work->has_spare_first, false);
        PUBLISH(work->firsts, 0);
    }
    places_add_sample(sample->place, sample->ns);
    if (timing == TIMING_AUTO && !work->key.stratum &&
        budget_wants_strata(record_series_now(&work->row->time)))
        PUBLISH(work->split, true);
    if (sample->quality == SAMPLE_UPPER_BOUND)
        PUBLISH(work->row->upper_bound, true);
    if (sampler_observer)
        sampler_observer(&(struct timed_work){work->row, sample->pair.stream, sample->start_ns, sample->ns,
                                              sample->thread, sample->pair.queued_ns});
}

/* An upper bound that another sample may better is only a last resort. */
static void discard(struct work *work, const struct sample *sample)
{
    enum { PATIENCE = 4 };
    uint64_t kept = record_series_now(&work->row->time)->all.samples;
    bool is_bound = sample->quality == SAMPLE_UPPER_BOUND;
    if (is_bound) {
        double mean = work->row->doubtful_ns;
        mean += (sample->ns - mean) * sample->weight / (work->bounds_weight += sample->weight);
        __atomic_store(&work->row->doubtful_ns, &mean, __ATOMIC_RELAXED);
    }
    if (is_bound && sample->pair.gated && !pair_was_held(&sample->pair) && ++work->timeouts > PATIENCE + kept)
        PUBLISH(work->ungated, true);
    if (!kept && work->attempts <= (sample->stops_later ? 2 * PATIENCE : PATIENCE)) {
        /* The last tries wait until their stop event may go right behind the work. */
        PUBLISH(work->has_spare_first, sample->stops_later && work->attempts >= PATIENCE);
        PUBLISH(work->firsts, MAX(OBSERVE(work->firsts), 1));
    }
}

static void learn(struct work *work)
{
    struct moments samples = record_series_now(&work->row->time)->rest;
    if (!samples.samples) {
        samples.mean = work->row->doubtful_ns;
        float_store(&work->expected_ns, (float)samples.mean);
    }
    struct budget_row row = budget_row_of(&samples, work->attempts);
    if (float_load(&work->budget.usual_ns) == 0 && row.usual_ns > 0)
        busy_note_first_time(work);
    float_store(&work->budget.usual_ns, row.usual_ns);
    float_store(&work->budget.steady_ns, row.steady_ns);
    float_store(&work->budget.warm_up, row.warm_up);
    float_store(&work->operation->latest_ns, float_load(&work->expected_ns));
}

/* Other streams' work may have had the engine first: if they had claimed it, or did while this was queued. */
static bool may_have_waited(const struct sample *sample)
{
    return sample->contended || (sample->claim && OBSERVE(sample->claim->changes) != sample->claim_changes);
}

static void deliver(struct sample *sample)
{
    enum { LEAST_MEMSET_NS = 700 }; /* a tiny memset takes about this long, but hides between the events */
    struct work *work = sample->work;
    if (work->key.kind == WORK_MEMSET)
        sample->ns = fmax(sample->ns, LEAST_MEMSET_NS);
    if (sample->quality == SAMPLE_TRUSTED && may_have_waited(sample))
        sample->quality = SAMPLE_UPPER_BOUND;
    bool kept =
        sample->quality == SAMPLE_TRUSTED || (sample->quality == SAMPLE_UPPER_BOUND && sample->best_possible);
    if (kept)
        keep(work, sample);
    else
        discard(work, sample);
    learn(work);
    if (sample->call) {
        sample->call->ns += sample->ns;
        sample->call->broken |= !kept;
        release_call(sample->call);
    }
}

void sampler_yield(bool now)
{
    PUBLISH(yielding, now);
    PUBLISH(sampler.enabled, timing == TIMING_ALL || (timing == TIMING_AUTO && !now));
}

void sampler_configure(enum timing mode)
{
    const char *blocking = getenv("CUDA_LAUNCH_BLOCKING");
    launches_block = blocking && strtol(blocking, NULL, 10);
    timing = mode;
    sampler.tries_all = mode == TIMING_ALL || launches_block;
    sampler_yield(OBSERVE(yielding));
    timer_deliver = deliver;
    timer_wants_starts = sampler_observer;
}

void sampler_prepare(struct context *context, CUstream stream)
{
    if (timing == TIMING_HOST) {
        PUBLISH(context->timer_tried, true);
        return;
    }
    uint64_t began = clock_ticks();
    timer_prepare(context, stream, !launches_block);
    calls_exclude_since(began);
}

/* A kernel's very first launch pays for loading it, beside which a sample is small. Any other first launch
 * keeps out of the program's own readings. */
static bool is_first(const struct work_item *item, bool quiet)
{
    const struct work *work = item->tally->work;
    if (!OBSERVE(work->firsts))
        return false;
    if (!OBSERVE(work->operation->tried))
        return float_load(&debt) < BUDGET_NEW_KERNEL_DEBT;
    if (OBSERVE(work->has_spare_first) && item->tally->row->count < MARKS_ROUTINE_LAUNCHES)
        return false;
    return !quiet && float_load(&debt) < BUDGET_WARM_UP_DEBT && (work->early || item->tally->row->count);
}

/* For `all`. The GPU keeps a queue of work meanwhile. If nothing finishes, it may be waiting for this thread,
 * so no launch waits again until something has. */
static void wait_for_room(struct thread *thread, struct timer *timer)
{
    enum { PATIENCE_NS = 200 * NS_PER_MS };
    static bool stuck;
    uint64_t began = clock_ns();
    bool full;
    while ((full = OBSERVE(timer->unfinished_count) == BUDGET_MOST_UNFINISHED) && !OBSERVE(stuck) &&
           clock_ns() - began < PATIENCE_NS)
        timer_collect(&thread->launches);
    PUBLISH(stuck, full);
}

/* A kernel's first launch can take the driver 5 ms, as when it is the first to use assert. But one that needs
 * a larger stack waits for the GPU, and so for the gate. */
static uint64_t gate_limit(const struct work_item *item)
{
    enum {
        USUAL_NS = 100 * NS_PER_US,
        FIRST_NS = NS_PER_MS,
        FIRST_KERNEL_NS = 12 * NS_PER_MS,
        STACK_BYTES = 1024
    };
    const struct work *work = item->tally->work;
    int stack = 0;
    if (item->blocking || OBSERVE(work->ungated))
        return 0;
    if (OBSERVE(work->attempts))
        return USUAL_NS;
    if (!item->kernel || !item->kernel->function || OBSERVE(work->operation->tried))
        return FIRST_NS;
    driver.cuFuncGetAttribute(&stack, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, item->kernel->function);
    return stack > STACK_BYTES ? USUAL_NS : FIRST_KERNEL_NS;
}

/* Books a sample to the budget, to its row and to its call. */
static void book(struct thread *thread, struct sample *sample, const struct tally *tally, float chance)
{
    struct work *work = tally->work;
    if (!thread->queued && !thread->call_sample && (thread->call_sample = malloc(sizeof *sample->call)))
        *thread->call_sample = (struct call_sample){.waiting = 1};
    struct call_sample *call = sample->call = thread->call_sample;
    sample->work = work;
    sample->thread = thread->id;
    sample->weight = 1 / (double)chance;
    lock_take(LOCK_SAMPLES);
    set_debt(debt + 1);
    PUBLISH(work->attempts, work->attempts + 1);
    /* First launches may all end unseen, and a burst be over before we know. So one more is kept for when the
     * work is routine, unless a time comes first. */
    bool spare = OBSERVE(work->firsts) == 1 && sample->stops_later &&
                 tally->row->count < MARKS_ROUTINE_LAUNCHES &&
                 !record_series_now(&work->row->time)->all.samples;
    PUBLISH(work->firsts, spare ? 1 : MAX(OBSERVE(work->firsts), 1) - 1);
    PUBLISH(work->has_spare_first, spare);
    PUBLISH(work->operation->tried, true);
    if (call) {
        call->waiting++;
        call->samples++;
        call->weight = fmax(call->weight, sample->weight); /* one draw serves all: the least chance decides */
    }
    lock_release(LOCK_SAMPLES);
}

static void try_sample(struct thread *thread, struct work_item *item, float chance, bool quiet)
{
    enum { MOST_REFUSALS = 64 };
    struct work *work = item->tally->work;
    struct timer *timer = item->context->timer;
    bool certain = timing == TIMING_ALL || is_first(item, quiet);
    if (!timer || (!certain && thread->draw >= chance))
        return;
    chance /= item->key.kind == WORK_GRAPH ? BUDGET_GRAPH_RARITY : 1;
    chance = certain ? 1 : fminf(chance / (float)streams_width(), 1);
    if (thread->draw >= chance)
        return;
    uint64_t began = clock_ticks();
    timer_collect(&thread->launches);
    if (timing == TIMING_ALL)
        wait_for_room(thread, timer);
    calls_exclude_since(began);
    float room = budget_room(OBSERVE(timer->unfinished_count));
    chance *= certain ? ceilf(room) : room;
    if (thread->draw >= chance || (item->captured = captures_discover(item->stream)))
        return;
    if (item->kernel)
        operation_load(item->kernel); /* the launch would have to do this, so it counts as the call's time */
    struct record_place *place = places_for_sample(item->tally);
    began = clock_ticks();
    if ((item->sample = marks_begin(item, item->tally->row->count, gate_limit(item)))) {
        item->sample->place = place;
        item->sample->contended = busy_is_contended(item);
        book(thread, item->sample, item->tally, chance);
    } else if (__atomic_add_fetch(&work->refusals, 1, __ATOMIC_RELAXED) > MOST_REFUSALS) {
        PUBLISH(work->firsts, 0);
    }
    calls_exclude_queuing_since(began);
}

/* Under CUDA_LAUNCH_BLOCKING every launch is a wait too, which begins once its kernel is loaded. */
void sampler_try(struct thread *thread, struct work_item *item, float chance, bool quiet)
{
    bool blocks = launches_block && !item->blocking;
    if (blocks)
        busy_begin_blocking(item);
    try_sample(thread, item, chance, quiet);
    if (blocks) {
        item->blocking = true;
        item->wait_began = clock_ticks();
    }
}

void sampler_end(struct thread *thread, struct work_item *item, bool succeeded)
{
    uint64_t began = clock_ticks();
    thread->launches.queued += item->sample->pair.gated;
    thread->collect_at = thread->launches.queued + PAIR_BACKLOG;
    struct busy *busy = OBSERVE(item->context->device->busy);
    if (busy && !item->sample->found_idle) {
        item->sample->claim = &busy->claims[item->tally->work->engine];
        item->sample->claim_changes = OBSERVE(item->sample->claim->changes);
    }
    marks_end(item->sample, &thread->launches, float_load(&item->tally->work->budget.usual_ns), succeeded);
    calls_exclude_queuing_since(began);
}

void sampler_collect(struct thread *thread)
{
    uint64_t began = clock_ticks();
    timer_collect(&thread->launches);
    calls_exclude_since(began);
}

static struct record_whole *call_row(record_ref call, record_ref library, record_ref call_size)
{
    struct record_whole fresh = {.call = call, .library = library, .call_size = call_size};
    return record_find_or_add(&call_rows, RECORD_WHOLE, &fresh, sizeof fresh, 3 * sizeof(record_ref));
}

void sampler_add_call(const struct record_work *row, double ns, double weight)
{
    struct record_whole *whole = call_row(row->call, row->library, row->key.call_size);
    if (whole)
        record_series_add(&whole->time, ns, weight);
}

void sampler_close_call(struct thread *thread)
{
    uint64_t began = clock_ticks();
    struct call_sample *call = thread->call_sample;
    lock_take(LOCK_SAMPLES);
    call->row = call_row(thread->row->name, thread->row->library, thread->call_size);
    call->broken |= call->samples != thread->queued;
    release_call(call);
    lock_release(LOCK_SAMPLES);
    thread->call_sample = NULL;
    calls_exclude_since(began);
}
