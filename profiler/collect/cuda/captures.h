/* Which streams are being captured into a graph. Work on those does not run, and nothing of ours may join it.
 * Any thread; allocates when a capture begins. */
#pragma once

#include "common/macros.h"
#include "profiler/collect/cuda/driver.h"
#include <stdint.h>

struct context;

/* Whether a capture may be under way. While none is, the driver need not be asked. */
extern HIDDEN bool captures_possible;

/* Captures can begin by a route that we do not see, as when the driver is newer than our headers. From now
 * on, the driver is always asked. */
void captures_distrust(void);

/* The first comes before a call that begins a capture. The second comes after one that may have ended it, or
 * failed to begin it. `id` is the stream's stream_id(). */
void captures_open(struct context *context, uintptr_t id);
void captures_close(CUstream stream, uintptr_t id, bool ended_one);

/* Whether one that we saw begin is under way: on any stream, or on this one. */
bool captures_are_open(void);
bool captures_began_on(uintptr_t id);

/* No call can end a capture once its stream has gone, or its context. */
void captures_abandon(uintptr_t id);
void captures_forget_context(const struct context *context);

/* A stream that the driver will not speak of counts as captured, since work on it is about to fail. */
static inline bool captures_include(CUstream stream)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    return OBSERVE(captures_possible) &&
           (driver.cuStreamIsCapturing(stream, &status) || status != CU_STREAM_CAPTURE_STATUS_NONE);
}

/* Asks the driver in any case, for use before something of ours goes into the stream. */
bool captures_discover(CUstream stream);

/* cuStreamQuery, for a stream that another thread may be about to capture, which a query would break. It
 * fails while any capture is under way. */
CUresult captures_query_stream(CUstream stream);
