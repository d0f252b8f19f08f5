/* Notices when the program times its own work with events, so that samples stay out of its readings. Any
 * thread. The inline function is the hot path. */
#pragma once

#include "common/macros.h"
#include "profiler/collect/cuda/driver.h"

/* How much more work must pass before a sample is a negligible part of what the program is timing. */
extern HIDDEN float stopwatch_quiet_ns;

/* Whether a timing event has been recorded since the program last read a time. */
extern bool stopwatch_is_running;

/* When an event is made, and with `timing` false when it is destroyed. */
void stopwatch_note_event(CUevent event, bool timing);

/* Returns whether the event can time. */
bool stopwatch_note_record(CUevent event);

void stopwatch_note_reading(void);

/* Whether a launch comes too soon after a timing event. */
static inline bool stopwatch_wants_quiet(void)
{
    return float_load(&stopwatch_quiet_ns) > 0;
}

/* For such a launch, which stands for this much work. */
static inline void stopwatch_note_work(float work_ns)
{
    float_store(&stopwatch_quiet_ns, float_load(&stopwatch_quiet_ns) - work_ns);
}
