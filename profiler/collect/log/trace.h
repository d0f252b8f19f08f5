/* GPUSHIM_TRACE: a timeline in the JSON array form of the Trace Event Format, an event a line. That form
 * needs no closing bracket, so it opens however the process ends. Any thread. Times are on clock_ns()'s
 * scale. */
#pragma once

#include "profiler/record/format.h"
#include <cuda.h>
#include <stdbool.h>

/* Calls stop at the first size, so that the rarer GPU work and ranges can go on to the second. */
enum { TRACE_MOST_CALL_BYTES = 192 << 20, TRACE_MOST_BYTES = 256 << 20 };

/* Opens the file if the option asks for one. It comes after record_open(). Returns whether it is open. */
bool trace_open(void);

/* True until the options are known, and then if there is a timeline. */
bool trace_may_be_wanted(void);

/* A call that has just returned on this thread. `error` is NULL if it succeeded. */
void trace_call(const char *name, const char *library, const char *error, uint64_t start_ns);

/* A range that has just ended. Unless it `nests` with this thread's others, it goes on a track of its own. */
void trace_range(const char *name, uint64_t start_ns, bool nests);

struct timed_work {
    const struct record_work *row;
    CUstream stream;
    uint64_t start_ns;
    double ns;
    int32_t thread;     /* that queued it, */
    uint64_t queued_ns; /* and a moment within that call */
};

/* Draws the work, and an arrow to it from its call. One thread at a time. */
void trace_work(const struct timed_work *work);

/* At the end of the process. It never allocates. */
void trace_finish(void);

/* In the child of a fork. Async-signal-safe. */
void trace_after_fork(void);
