#include "profiler/collect/sample/stopwatch.h"

#include "common/clock.h"
#include "common/lock.h"
#include "common/map.h"
#include "common/random.h"

static uint64_t recorded_ticks;
bool stopwatch_is_running;

/* The events that can time, since the driver has no getter for that. */
static struct map timing_events;
static bool has_any;

void stopwatch_note_event(CUevent event, bool timing)
{
    uint64_t hash = random_mix((uintptr_t)event);
    lock_take(LOCK_TIMING_EVENTS);
    map_remove(&timing_events, hash, event);
    if (timing)
        map_add(&timing_events, hash, event);
    PUBLISH(has_any, timing_events.count > 0);
    lock_release(LOCK_TIMING_EVENTS);
}

HOT bool stopwatch_note_record(CUevent event)
{
    if (!OBSERVE(has_any))
        return false;
    lock_take(LOCK_TIMING_EVENTS);
    bool timing = map_find(&timing_events, random_mix((uintptr_t)event), NULL, NULL);
    lock_release(LOCK_TIMING_EVENTS);
    if (timing) {
        PUBLISH(recorded_ticks, clock_ticks());
        PUBLISH(stopwatch_is_running, true);
    }
    return timing;
}

void stopwatch_note_reading(void)
{
    PUBLISH(stopwatch_is_running, false);
}

bool stopwatch_wants_quiet(void)
{
    enum { QUIET_NS = NS_PER_MS }; /* of which a sample is 1% */
    return OBSERVE(stopwatch_is_running) && clock_span_ns(clock_ticks() - OBSERVE(recorded_ticks)) < QUIET_NS;
}
