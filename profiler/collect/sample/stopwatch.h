/* Notices when the program times its own work with events, so that samples stay out of its readings. Any
 * thread. */
#pragma once

#include "common/macros.h"
#include <stdbool.h>

/* Whether a timing event has been recorded since the program last read a time. */
extern bool stopwatch_is_running;

/* The program has queued a timing event, or read one. */
void stopwatch_note_record(void);
void stopwatch_note_reading(void);

/* Whether a launch comes so soon after a timing event that a sample would show in the program's reading. */
bool stopwatch_wants_quiet(void);
