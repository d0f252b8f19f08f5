#include "profiler/collect/sample/stopwatch.h"

#include "common/clock.h"

static uint64_t recorded_ticks;
bool stopwatch_is_running;

HOT void stopwatch_note_record(void)
{
    PUBLISH(recorded_ticks, clock_ticks());
    PUBLISH(stopwatch_is_running, true);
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
