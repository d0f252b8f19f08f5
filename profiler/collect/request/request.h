/* Answers `gpushim trace` (record/request.h), on a thread that lasts for one timeline, or until CUPTI has
 * gone. */
#pragma once

#include <stdbool.h>

/* Has the program's calls drawn and led through the gate (gate.h), or no longer. It may be repeated. The shim
 * sets it. */
extern void (*request_watch_calls)(bool on);

/* Starts that thread if a request is pending and the last is over. The watcher's. */
void request_poll(void);

/* Whether that thread runs. */
bool request_is_served(void);

/* At exit, before the driver shuts down: ends a timeline that is under way, and waits a little for that. */
void request_finish(void);
