/* The watcher's looks, at random moments: whether each GPU has work, and whether a thread is in a long call.
 * A look meets anything in proportion to its length, so it finds the rare long runs that samples miss. The
 * watcher alone; allocates. */
#pragma once

#include "profiler/collect/cuda/contexts.h"

/* How long to rest before the next look. */
uint64_t looks_rest_ns(void);

/* A look has two halves, RECORD_LONG_CALL_NS apart. The first notes the calls under way. */
void looks_begin(void);

/* One that `is_late` came long after it was due. Without `may_ask`, the driver is left alone. */
void looks_take(bool is_late, bool may_ask);

/* Books what is still open, at exit. */
void looks_finish(void);

/* The oldest work on the device that may be unfinished, each row once, and the last that may be as old.
 * Returns whether the last look showed that the GPU was at it. */
bool looks_list_unfinished(const struct device *device, record_ref rows[RECORD_UNFINISHED]);
