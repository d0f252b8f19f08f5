/* The shim's part in timelines: it draws calls, and sees the program's own profiler take CUPTI. Any thread.
 *
 * Calls must cost nothing more until `gpushim trace` asks. So for that while, each function's struct api
 * gives its place to a *stand-in*, which has no short path, and the hook that draws it and leads it through
 * the gate (request/gate.h). */
#pragma once

#include "shim/hook.h"

/* It comes after record_open(). */
void tracing_open(void);

/* For a function that has just been prepared. Returns what is in its place now. Allocates. */
struct api *tracing_adopt(struct api **place);

/* In the child of a fork. Async-signal-safe. */
void tracing_after_fork(void);
