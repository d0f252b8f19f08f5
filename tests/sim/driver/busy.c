/* When each GPU was busy. Streams hand in spans of time, in any order and mostly ahead of the clock. A sweep
 * moves what has passed of their union into the counters. Any thread; allocates. Spans come only in real
 * time. */
#include <inttypes.h>
#include <stdlib.h>

#include "driver.h"
#include "tests/sim/counters.h"

/* A launch sweeps once so many more spans have gathered, which takes it some tens of microseconds. */
enum { SPANS_A_SWEEP = 512 };

struct tally {
    uint64_t until, busy_ns;
};

static struct account {
    pthread_mutex_t lock;
    struct spans spans;
    size_t left_by_sweep;
    _Atomic bool crowded;
    struct tally tallies[COUNTERS];
    struct counters counters;
} accounts[MACHINE_MAX_GPUS]; /* by NVML's index */

void busy_start(void)
{
    const char *phase = getenv("SIM_LOAD_PHASE_MS");
    uint64_t now = clock_ns();
    uint64_t window_end = phase && *phase ? now + machine_knob("SIM_LOAD_PHASE_MS") * NS_PER_MS : 0;
    for (struct account *account = accounts; account < accounts + machine_get()->count; account++) {
        pthread_mutex_init(&account->lock, NULL);
        account->counters.lead_ns = counters_lead(window_end);
        for (int i = 0; i < COUNTERS; i++)
            account->tallies[i].until = now;
    }
}

void busy_append(struct spans *spans, struct span span)
{
    struct span *last = spans->all && spans->count ? &spans->all[spans->count - 1] : NULL;
    if (last && last->is_host_copy == span.is_host_copy && last->start <= span.start &&
        span.start <= last->end) {
        last->end = MAX(last->end, span.end);
        return;
    }
    if (!spans->all || spans->count == spans->room) {
        spans->room = 2 * spans->room + 4;
        struct span *all = realloc(spans->all, spans->room * sizeof *all);
        if (!all)
            machine_fail("no memory for %zu spans of busy time", spans->room);
        spans->all = all;
    }
    spans->all[spans->count++] = span;
}

static int gpu_of(CUstream stream)
{
    return driver.devices[stream->object.context->device]->index;
}

void busy_add(CUstream stream, struct span span)
{
    struct account *account = &accounts[gpu_of(stream)];
    LOCKED(&account->lock);
    busy_append(&account->spans, span);
    if (account->spans.count > 2 * account->left_by_sweep + SPANS_A_SWEEP)
        account->crowded = true;
}

/* Runs a counter on to `time`, unless it is there already, and copies it at each tick on the way. */
static void advance(struct account *account, enum counter counter, uint64_t time, bool busy)
{
    struct tally *tally = &account->tallies[counter];
    while (tally->until < time) {
        uint64_t tick = (tally->until + account->counters.lead_ns) / COUNTERS_TICK_NS + 1;
        uint64_t tick_time = tick * COUNTERS_TICK_NS - account->counters.lead_ns, end = MIN(time, tick_time);
        tally->busy_ns += busy ? end - tally->until : 0;
        tally->until = end;
        if (end == tick_time)
            account->counters.busy_ns[counter][tick % COUNTERS_KEPT_TICKS] = tally->busy_ns;
    }
}

static int compare_starts(const void *left, const void *right)
{
    uint64_t a = ((const struct span *)left)->start, b = ((const struct span *)right)->start;
    return (a > b) - (a < b);
}

/* Counts all time before `now`, and drops the spans that have ended. */
static void count_until(struct account *account, uint64_t now)
{
    LOCKED(&account->lock);
    struct spans *spans = &account->spans;
    if (spans->count)
        qsort(spans->all, spans->count, sizeof *spans->all, compare_starts);
    size_t left = 0;
    for (size_t i = 0; i < spans->count; i++) {
        struct span span = spans->all[i];
        for (enum counter counter = 0; counter < COUNTERS; counter++) {
            advance(account, counter, MIN(span.start, now), false);
            if (counter == COUNTER_LOAD || !span.is_host_copy)
                advance(account, counter, MIN(span.end, now), true);
        }
        if (span.end > now)
            spans->all[left++] = span;
    }
    for (enum counter counter = 0; counter < COUNTERS; counter++)
        advance(account, counter, now, false);
    account->counters.tick = (now + account->counters.lead_ns) / COUNTERS_TICK_NS;
    account->left_by_sweep = spans->count = left;
    account->crowded = false;
}

/* Needs driver_lock, which also guards the tallies and counters. The clock is read first: whatever a stream
 * hands in after it has caught up starts later than that. */
static void sweep(int gpu)
{
    uint64_t now = clock_ns();
    for (CUstream stream = LIST_FIRST(&all_streams); stream && driver.realtime;
         stream = LIST_NEXT(stream, among_all))
        if (gpu_of(stream) == gpu)
            timeline_catch_up(stream);
    count_until(&accounts[gpu], now);
}

void busy_make_room(CUstream stream)
{
    struct account *account = &accounts[gpu_of(stream)];
    if (!account->crowded)
        return;
    LOCKED(&driver_lock);
    if (account->crowded)
        sweep(gpu_of(stream));
}

EXPORT bool sim_read_counters(int gpu, struct counters *counters)
{
    if (!driver.ready)
        return false;
    LOCKED(&driver_lock);
    sweep(gpu);
    *counters = accounts[gpu].counters;
    return true;
}

void busy_write_truth(FILE *file)
{
    LOCKED(&driver_lock);
    for (int gpu = 0; gpu < machine_get()->count; gpu++) {
        sweep(gpu);
        fprintf(file, "%d\t%" PRIu64 "\n", gpu, accounts[gpu].tallies[COUNTER_LOAD].busy_ns);
    }
}
