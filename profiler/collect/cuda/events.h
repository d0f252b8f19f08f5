/* The flags of the program's events, for which the driver has no getter. Any thread; allocates, and takes
 * LOCK_EVENTS. */
#pragma once

#include "profiler/collect/cuda/driver.h"

void events_note_created(CUevent event, unsigned flags);
void events_forget(CUevent event);

bool events_can_time(CUevent event);

/* Whether a thread that waits for it has asked to sleep. */
bool events_let_sleep(CUevent event);
