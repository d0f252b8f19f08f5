/* What the watcher keeps of each GPU in the record: its series, and the work that is unfinished there. One
 * thread at a time; allocates. It never calls the driver. */
#pragma once

#include "common/meters.h"

/* NVML's readings of a GPU. The shim sets this before the watcher starts. */
extern struct meters (*watch_read_meters)(const char *uuid, bool with_load);

/* Reads the meters of each GPU in use. Returns whether one of them is new. */
bool watch_take_meters(void);

/* Adds the time since the last call to each series, at the last readings of the meters. */
void watch_account(void);
