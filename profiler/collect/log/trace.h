/* Timelines, in the JSON array form of the Trace Event Format, an event a line. That form needs no closing
 * bracket, so it opens however the process ends. A process has up to two: the file of GPUSHIM_TRACE, and one
 * that `gpushim trace` has asked for. Any thread. Times are on clock_ns()'s scale. */
#pragma once

#include "common/macros.h"
#include "profiler/record/format.h"
#include <cuda.h>
#include <stdbool.h>

/* Calls stop at the first size, so that the rarer GPU work and ranges can go on to the second. */
enum { TRACE_MOST_CALL_BYTES = 192 << 20, TRACE_MOST_BYTES = 256 << 20 };

/* Opens the file if the option asks for one. It comes after record_open(). */
void trace_open(void);

/* A bit for each timeline that is open. The file's is set until the options are known. */
extern HIDDEN unsigned trace_wanted;

static inline bool trace_may_be_wanted(void)
{
    return OBSERVE(trace_wanted);
}

/* A call that has just returned on this thread. `error` is NULL if it succeeded, and `line` 0 if unknown. */
void trace_call(const char *name, const char *library, const char *error, record_ref line, uint64_t start_ns);

struct trace_range {
    const char *name;
    uint64_t start_ns, end_ns; /* the first is 0 if there was no timeline then */
    uint32_t thread;           /* or 0 for this one */
    bool nests;                /* with its thread's others. If not, it goes on a track of its own */
};

/* Draws it in the file, and may wait for the disk. */
void trace_range(const struct trace_range *range);

/* Where a piece of work came from. Any of it may be 0. */
struct trace_origin {
    uint64_t began_ns, queued_ns; /* when its call began, and a moment within that */
    int32_t thread;               /* without one, there is no arrow */
    record_ref call, phase, call_size, line;
};

/* That of the thread's call under way, if it is to be drawn. Else its `began_ns` is 0. */
extern THREAD_LOCAL struct trace_origin trace_present_call;

struct trace_work {
    const char *name; /* a symbol, as the driver gives it */
    enum work_kind kind;
    unsigned gpu;
    uint64_t start_ns, end_ns;
    const uint32_t *grid, *block; /* or NULL */
    uint64_t bytes;
    struct trace_origin origin;
    bool is_upper_bound; /* its time may include waiting */

    /* CUPTI knows a stream by a number, and measures the start. With events, that is an estimate. */
    bool is_exact;
    uintptr_t stream;
};

/* Draws the work, and an arrow to it from its call. */
void trace_work(const struct trace_work *work);

/* At the end of the process. It never allocates. */
void trace_finish(void);

/* In the child of a fork. Async-signal-safe. */
void trace_after_fork(void);

/* The timeline that is asked for goes to the feed (feed.h), which one thread opens before it calls these. It
 * has the work that is either exact or not, as its first mark says. */
void trace_asked_begin(void);
void trace_asked_say_source(bool is_exact, const char *text);
void trace_asked_say(const char *text);
bool trace_asked_is_full(void);

/* Both come under LOCK_PHASES, so that a range is drawn once: when it ends, or when the timeline does. */
void trace_asked_range(const struct trace_range *range);
void trace_asked_end(void);

/* It holds the calls that begin from the first moment until the second, and the work that they queue. Each
 * takes only the first that it is given. Any thread. */
void trace_asked_start_at(uint64_t ns);
void trace_asked_stop_at(uint64_t ns);

/* Whether the moment lies between those two. Any thread. */
bool trace_asked_holds(uint64_t ns);

/* Draws a step, if all of it lies between those moments. Their numbers begin at 1. Any thread. */
bool trace_asked_step(uint32_t number, uint64_t start_ns, uint64_t end_ns);

/* The thread's call is queuing work, which events are to time. Any thread. */
void trace_asked_expect_work(void);

/* How much of that has not been drawn. */
uint64_t trace_asked_untimed(void);
