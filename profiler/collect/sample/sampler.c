#include "profiler/collect/sample/sampler.h"

#include "profiler/collect/cuda/captures.h"
#include "profiler/collect/log/trace.h"
#include "profiler/collect/sample/delivery.h"
#include "profiler/collect/sample/stops.h"
#include "profiler/collect/sample/stopwatch.h"
#include "profiler/collect/stacks/places.h"
#include <math.h>
#include <stdlib.h>

static _Atomic enum timing timing = TIMING_HOST, configured = TIMING_HOST;
static bool yielding;
static _Atomic enum sampler_trace serving;
static uint32_t traces; /* so far */
bool sampler_launches_block;

bool sampler_may_time(void)
{
    return timing != TIMING_HOST;
}

bool sampler_is_timing(void)
{
    return serving != SAMPLER_STANDS_ASIDE &&
           (timing == TIMING_ALL || (timing == TIMING_AUTO && !OBSERVE(yielding)));
}

HOT bool sampler_times_all(void)
{
    return timing == TIMING_ALL;
}

void sampler_yield(bool now)
{
    PUBLISH(yielding, now);
}

bool sampler_serves_trace(void)
{
    return serving != SAMPLER_AS_USUAL;
}

void sampler_serve_trace(enum sampler_trace trace)
{
    serving = trace;
    if (configured == TIMING_HOST)
        return;
    timing = trace == SAMPLER_TIMES_ALL ? TIMING_ALL : configured;
    if (!*options_get()->trace && trace != SAMPLER_FINISHES)
        timer_want_starts(trace == SAMPLER_TIMES_ALL);
    PUBLISH(traces, traces + (trace == SAMPLER_TIMES_ALL));
}

void sampler_catch_up(struct thread *thread)
{
    static THREAD_LOCAL uint32_t seen;
    if (LIKELY(seen == OBSERVE(traces)))
        return;
    seen = OBSERVE(traces);
    for (size_t i = 0; i < thread->tallies.capacity; i++) {
        const struct tally *tally = thread->tallies.slots[i].item;
        if (tally)
            draw_hasten(&tally->row->draw, tally->row->count);
    }
}

void sampler_configure(enum timing mode)
{
    const char *blocking = getenv("CUDA_LAUNCH_BLOCKING");
    sampler_launches_block = blocking && strtol(blocking, NULL, 10);
    timing = configured = mode;
    pair_asks_first = mode == TIMING_ALL; /* only then is anything timed beside a sanitizer */
    timer_deliver = delivery_take;
    timer_wants_starts = *options_get()->trace;
}

void sampler_prepare(struct context *context)
{
    if (timing == TIMING_HOST) {
        PUBLISH(context->timer_tried, true);
        return;
    }
    uint64_t began = clock_ticks();
    timer_prepare(context);
    calls_exclude_since(began);
}

/* The host's time for each of the thread's launches, lately. */
static float pace_ns(struct thread *thread)
{
    enum {
        LEAST_NS = 2 * NS_PER_US, /* that the driver takes */
        MOST_NS = 50 * NS_PER_US, /* a framework's slowest operators take this; more is idle time */
    };
    uint64_t now = clock_ticks(), launches = thread->ring->count - thread->paced_at;
    if (launches) {
        float ns = fminf((float)clock_span_ns(now - thread->paced_ticks) / (float)launches, MOST_NS);
        thread->pace_ns += (ns - thread->pace_ns) * (float)launches / ((float)launches + 32);
        thread->paced_at = thread->ring->count;
        thread->paced_ticks = now;
    }
    return fmaxf(thread->pace_ns, LEAST_NS);
}

/* A row without a time can borrow its kernel's. So half of the budget is kept for kernels that have none. */
static bool may_be_first(const struct work *work)
{
    return budget_left(BUDGET_FIRST) > (float_load(&work->operation->latest_ns) > 0 ? 0.5F : 0);
}

/* Until a row is frequent, its samples may end unseen, and more of them would only take up the room. */
static bool wants_time(const struct tally *tally)
{
    return !OBSERVE(tally->work->times) && tally->row->count &&
           (!OBSERVE(tally->work->unfinished) || tally->row->count >= STOPS_FREQUENT_LAUNCHES);
}

/* Streams and threads that work side by side take no longer for that. Where the GPU sets the pace, it hides
 * what a sample costs the host, unless the call blocks. */
static struct budget_row describe(struct thread *thread, const struct work_item *item)
{
    const struct work *work = item->tally->work;
    float gpu_ns = float_load(&work->usual_ns) / (float)MAX(OBSERVE(item->context->device->pending), 1);
    float host_ns =
        pace_ns(thread) / (float)MAX(OBSERVE(thread_count) / 2, 1); /* forward and backward take turns */
    bool is_hidden = gpu_ns > thread->sample_ns && !item->blocking;
    return (struct budget_row){
        item->tally->row->count + 1,
        fmaxf(gpu_ns, host_ns),
        stacks_cost_ns(thread),
        fmaxf(BUDGET_SAMPLE_NS + item->tally->held_ns, is_hidden ? 0 : thread->sample_ns),
        float_load(&work->spread),
        OBSERVE(work->times),
        OBSERVE(work->places) > 1,
        wants_time(item->tally) && may_be_first(work),
        work->key.kind == WORK_GRAPH};
}

static void plan(struct thread *thread, struct work_item *item)
{
    struct tally *tally = item->tally;
    const struct work *work = tally->work;
    struct budget_row row = describe(thread, item);
    uint64_t next = row.count;
    budget_note_work(item->work_ns = row.worth_ns * (float)(next - tally->planned_at));
    struct budget_state state = budget_now();
    struct budget_chances chances = budget_chances(row, &state);
    if (timing == TIMING_ALL)
        chances = (struct budget_chances){1, 1, 1, BUDGET_DRAWN};
    tally->planned_at = next;
    tally->payer = chances.payer;
    tally->cost_ns = row.sample_ns;
    tally->timed_part = chances.time / chances.stack;
    tally->steady_part = chances.steady / chances.stack;
    draw_plan(&tally->row->draw, next, chances.stack, &thread->random);
    if (OBSERVE(work->attempts) < work->firsts && may_be_first(work) && !stopwatch_wants_quiet())
        draw_hasten(&tally->row->draw, next);
}

/* Whether the launch is to be timed for certain, because its row or its stack has no time yet. A kernel's
 * very first launch pays for loading it, beside which a sample is small. Any other keeps out of the program's
 * own readings. */
static bool is_first(const struct work_item *item, struct record_place *place, bool quiet)
{
    const struct work *work = item->tally->work;
    bool is_new = !OBSERVE(work->operation->tried);
    bool lacks_time =
        OBSERVE(work->attempts) < work->firsts || wants_time(item->tally) || places_lacks_time(work, place);
    return (is_new || (lacks_time && !quiet)) && may_be_first(work);
}

/* For `all`. The GPU keeps a queue of work meanwhile. If nothing finishes, it may be waiting for this thread,
 * so no launch waits again until something has. */
static void wait_for_room(struct timer *timer)
{
    enum { PATIENCE_NS = 200 * NS_PER_MS };
    static bool stuck;
    uint64_t began = clock_ns();
    bool full;
    while ((full = OBSERVE(timer->unfinished_count) == BUDGET_MOST_UNFINISHED) && !OBSERVE(stuck) &&
           clock_ns() - began < PATIENCE_NS)
        timer_collect();
    PUBLISH(stuck, full);
}

/* What the host may take to queue a sample. A kernel's very first launch is slow in the driver, and beside
 * its loading a long delay is small. */
enum { FIRST_QUEUING_NS = 40 * NS_PER_US, VERY_FIRST_QUEUING_NS = 100 * NS_PER_US };

static float queuing_ns(const struct work_item *item)
{
    const struct work *work = item->tally->work;
    if (item->blocking)
        return 0;
    if (!OBSERVE(work->operation->tried))
        return VERY_FIRST_QUEUING_NS;
    float usual_ns = 1.5F * float_load(&work->queuing_ns); /* of which long work can leave some uncovered */
    return usual_ns > 0 ? fmaxf(usual_ns + PAIR_WAY_NS - TIMER_MOST_WAIT / 2 * float_load(&work->usual_ns), 1)
                        : FIRST_QUEUING_NS;
}

/* It rises faster than it falls, and so stays above most. A first launch says little of the next. */
static void learn_queuing(struct work *work, float ns)
{
    float known = float_load(&work->queuing_ns);
    float_store(&work->queuing_ns, known <= 0   ? fminf(ns, FIRST_QUEUING_NS / 2.0F)
                                   : ns > known ? (known + fminf(ns, 3 * known)) / 2
                                                : known + (ns - known) / 6);
}

/* A graph's sample stands for the launches since its last (trend.h). A launch that failed was not counted, so
 * the next may find none. */
static float weight_of(struct tally *tally, float drawn)
{
    if (tally->key.kind != WORK_GRAPH)
        return fmaxf(drawn, 1);
    uint64_t since = tally->sampled_at;
    return fmaxf((float)((tally->sampled_at = tally->row->count + 1) - since), 1);
}

/* `weight` is 0 unless the work was drawn. Work that is timed for another reason stands only for itself. */
static void begin_sample(struct thread *thread, struct work_item *item, struct record_place *place,
                         float weight, bool is_certain)
{
    enum { KEPT_FOR_PRECIOUS = 4 };
    struct timer *timer = item->context->timer;
    uint64_t began = clock_ticks();
    timer_collect();
    if (timing == TIMING_ALL)
        wait_for_room(timer);
    item->sample_ticks = clock_ticks() - began;
    calls_exclude_since(began);
    bool is_precious = timing == TIMING_ALL || !OBSERVE(item->operation->tried); /* it may be the only one */
    float room = budget_room(OBSERVE(timer->unfinished_count));
    is_certain &=
        is_precious || OBSERVE(timer->unfinished_count) < BUDGET_MOST_UNFINISHED - KEPT_FOR_PRECIOUS;
    weight = draw_again(weight, timing == TIMING_ALL ? 1 : room, &thread->random);
    if (!(weight > 0 || (is_certain && room > 0)) || (item->captured = captures_discover(item->stream)))
        return;
    if (item->kernel)
        operation_load(item->kernel); /* the launch would have to do this, so it counts as the call's time */
    began = clock_ticks();
    bool contended = delivery_is_contended(item);
    if ((item->sample = stops_begin(item, queuing_ns(item), is_precious))) {
        item->sample->contended = contended;
        delivery_expect(thread, item, place, weight_of(item->tally, weight));
        item->payer = is_certain ? BUDGET_FIRST : BUDGET_DRAWN;
        item->sample_ticks += clock_ticks() - began;
    }
    calls_exclude_queuing_since(began);
}

HOT bool sampler_follows_call(const struct thread *thread)
{
    enum { MOST_PIECES = 8 }; /* a GEMM or a convolution has a few, and a solver thousands */
    return thread->call_sample && delivery_pieces(thread) == thread->queued && thread->queued < MOST_PIECES;
}

void sampler_visit(struct thread *thread, struct work_item *item, bool is_in_step)
{
    struct tally *tally = item->tally;
    bool quiet = stopwatch_wants_quiet();
    float weight = item->was_due ? draw_weight(&tally->row->draw) : 0;
    if (quiet && (tally->row->count || tally->key.stratum)) /* an autotuner's timed run begins a stratum */
        weight = draw_again(weight, tally->steady_part, &thread->random);

    if (timing == TIMING_ALL)
        trace_asked_expect_work();

    /* A stack comes first, or it would hold up the sample's stop event. */
    struct record_place *place = NULL;
    if (weight > 0)
        place = places_take(tally->work, weight, tally->row->count ? tally->payer : BUDGET_FIRST, is_in_step);
    if (sampler_is_timing() && !item->untimed) {
        bool is_certain = timing == TIMING_ALL || sampler_follows_call(thread) ||
                          (item->was_due && is_first(item, place, quiet));
        weight = weight > 0 ? draw_again(weight, tally->timed_part, &thread->random) : 0;
        if (weight > 0 || is_certain)
            begin_sample(thread, item, place, weight, is_certain);
    }
    if (item->was_due)
        plan(thread, item);
}

/* Reading the sample later costs about half as much again. One that took very long has met a full queue, or
 * its thread was not running. */
static void charge(struct thread *thread, const struct work_item *item, double spent_ns)
{
    float ns = fminf(1.5F * (float)spent_ns, 4 * fmaxf(thread->sample_ns, BUDGET_SAMPLE_NS));
    thread->sample_ns += (ns - thread->sample_ns) / 8;
    budget_charge(item->payer, item->payer == BUDGET_FIRST ? BUDGET_SAMPLE_NS + item->tally->held_ns
                                                           : item->tally->cost_ns);
}

void sampler_end(struct thread *thread, struct work_item *item, bool succeeded)
{
    uint64_t began = clock_ticks();
    thread->sampled_at = item->sample->ring_count = thread->ring->count;
    delivery_look_back(thread);
    float delay_ns = item->sample->pair.delay_ns;
    bool found_idle = item->sample->found_idle;
    batches_note_delay(item->context->device, delay_ns);
    float host_ns = stops_end(item->sample, succeeded);
    learn_queuing(item->tally->work, host_ns);
    float ahead_ns =
        found_idle ? fminf((float)clock_span_ns(item->sample_ticks), BUDGET_SAMPLE_NS) - host_ns : 0;
    if (delay_ns < VERY_FIRST_QUEUING_NS || item->tally->row->count) /* or loading it hides that */
        item->tally->held_ns = fmaxf(delay_ns + ahead_ns, 0);
    charge(thread, item, clock_span_ns(item->sample_ticks + clock_ticks() - began));
    calls_exclude_queuing_since(began);
}

void sampler_collect(void)
{
    uint64_t began = clock_ticks();
    timer_collect();
    calls_exclude_since(began);
}
