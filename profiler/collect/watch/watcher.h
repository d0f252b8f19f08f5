/* The one thread of ours in a process that uses CUDA. A few times a second it leaves a sign of life in the
 * record, collects finished samples, reads NVML and extends the series. In between, it makes the checks that
 * the busy account asks for. No call of the program waits for a tick, and the thread takes no signal. */
#pragma once

#include "profiler/collect/cuda/contexts.h"

/* Once, when the driver is ready and the record is open. */
void watcher_start(void);

/* At exit, before the driver shuts down. A thread that is held up in the driver or NVML is left behind, and
 * does nothing more. With `may_lock`, the series gets its last moments. */
void watcher_stop(bool may_lock);

/* Bracket a driver call that may hold the driver's lock while it waits for the GPU. The watcher stays out of
 * the driver meanwhile, where it would be stuck too. If the call is sure to wait for all work of a context,
 * that is `drained`, and its GPU then counts as busy for as long as the call blocks. */
void watcher_keep_out(struct context *drained);
void watcher_let_in(void);

/* A child must not inherit a lock that the watcher holds inside NVML, so a fork waits for a reading to end.
 * The child has no watcher. The last is async-signal-safe. */
void watcher_before_fork(void);
void watcher_after_fork_in_parent(void);
void watcher_after_fork_in_child(void);
