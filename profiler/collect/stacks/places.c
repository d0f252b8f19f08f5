#include "profiler/collect/stacks/places.h"

#include "profiler/collect/cuda/streams.h"
#include "profiler/collect/sample/stopwatch.h"
#include "profiler/collect/stacks/stacks.h"

enum { MOST_PLACES = 1 << 16 };

/* The part of a row's GPU time that its stacks may cost. */
static const float SHARE = 0.0012F;

/* The child of a fork never uses these, since it has no driver. */
static struct map places;
static unsigned place_count;

struct record_place *places_add(struct work *work, record_ref stack, uint64_t launches)
{
    struct record_place fresh = {.work = record_ref_of(work->row), .stack = stack};
    if (OBSERVE(place_count) >= MOST_PLACES)
        fresh.stack = record_text(PROFILE_OTHER);
    struct record_place *place =
        record_find_or_add(&places, RECORD_PLACE, &fresh, sizeof fresh, 2 * sizeof(record_ref));
    if (!place)
        return NULL;
    uint64_t ms = (uint64_t)clock_span_ns(clock_ticks() - record->start_ticks) / NS_PER_MS;
    __atomic_add_fetch(&place->moment_ms, launches * ms, __ATOMIC_RELAXED);
    __atomic_add_fetch(&place->launches, launches, __ATOMIC_RELAXED);
    if (!__atomic_exchange_n(&place->is_known, true, __ATOMIC_RELAXED)) {
        __atomic_add_fetch(&place_count, 1, __ATOMIC_RELAXED);
        __atomic_add_fetch(&work->places, 1, __ATOMIC_RELAXED);
    }
    return place;
}

/* Whether the row's launches may differ: in their stacks, in their times, or in time that samples miss. */
static bool may_differ(const struct tally *tally)
{
    const struct work *work = tally->work;
    float usual_ns = float_load(&work->budget.usual_ns);
    return OBSERVE(work->places) > 1 || float_load(&work->budget.steady_ns) > 2 * usual_ns ||
           (float)OBSERVE(work->row->suspect_ns) > usual_ns * (float)tally->row->count;
}

/* The mean number of launches up to the next stack. Gaps start short while the allowances last, and end where
 * the row's own GPU time pays for them. They grow faster while a row's stacks and its times have all been
 * alike. */
static float choose_gap(struct tally *tally)
{
    enum { EARLY_PART = 8, DENSER = 12, GROWTH = 4 };
    float count = (float)tally->row->count + 1;
    float usual_ns = float_load(&tally->work->budget.usual_ns);
    float price_ns = stacks_cost_ns() / SHARE * (float)streams_width(), paid = price_ns / MAX(usual_ns, 1.0F);
    float suspect_ns = usual_ns > 0 ? (float)OBSERVE(tally->work->row->suspect_ns) / count : 0;
    float dense = price_ns / MAX(usual_ns + suspect_ns, 1.0F) / DENSER;
    bool alike = count >= EARLY_PART && !may_differ(tally);
    if (!alike && stacks_can_afford(tally->stack_purpose = STACK_EARLY))
        return MIN(count / EARLY_PART, dense);
    if (stacks_can_afford(tally->stack_purpose = STACK_DENSE) || usual_ns <= 0)
        return MAX(MIN(count * GROWTH, dense), alike ? MIN(count / EARLY_PART, paid) : 0);
    tally->stack_purpose = STACK_NEEDED;
    return paid;
}

/* An autotuner's timed run follows other launches than its warm-up did, and so begins a stratum. It would
 * read the cost of that one's first stack. */
static bool may_be_autotuned(const struct tally *tally)
{
    enum { MOST_LAUNCHES = 8 };
    return tally->key.stratum && tally->key.stratum != WORK_FOLDED && tally->row->count < MOST_LAUNCHES &&
           stopwatch_wants_quiet();
}

/* A stack stands for the mean of the gap before it, which depends only on the past. The gaps are random, so
 * that they do not keep step with a loop. */
void places_visit(struct thread *thread, struct tally *tally)
{
    enum { LONGEST_GAP = 1 << 24, TIMED_LAUNCHES = 3 };
    if (!tally->stack_at && may_be_autotuned(tally))
        return;
    struct work *work = tally->work;
    uint64_t count = tally->row->count + 1;
    record_ref stack = stacks_take(tally->stack_at ? tally->stack_purpose : STACK_FIRST);
    uint64_t began = clock_ticks();
    struct record_place *place = stack ? places_add(work, stack, MAX(tally->stack_weight, 1)) : NULL;
    if (stack)
        stacks_note_launcher();
    tally->place = place;
    tally->place_at = count;
    if (place && OBSERVE(work->places) > 1 && !OBSERVE(work->firsts) &&
        OBSERVE(place->tries) < TIMED_LAUNCHES) {
        __atomic_add_fetch(&place->tries, 1, __ATOMIC_RELAXED);
        PUBLISH(work->firsts, 1);
    }
    float mean = choose_gap(tally);
    uint32_t gap = tally->stack_weight = (uint32_t)MIN(mean, (float)LONGEST_GAP) + 1;
    tally->stack_at = count + 1 + random_next(&thread->random) % (2 * gap - 1);
    calls_exclude_since(began);
}

struct record_place *places_for_sample(const struct tally *tally)
{
    struct work *work = tally->work;
    if (tally->place_at == tally->row->count + 1)
        return tally->place;
    record_ref stack = may_differ(tally) || work->key.stratum ? stacks_take(STACK_TIMED) : 0;
    return stack ? places_add(work, stack, 0) : NULL;
}
