/* The one thread of ours in a process that uses CUDA. A few times a second it leaves a sign of life in the
 * record, collects finished samples, reads NVML and extends the series. In between, it takes its looks. No
 * call of the program waits for a tick, and the thread takes no signal. */
#pragma once

#include <stdbool.h>

/* Once, when the driver is ready and the record is open. The thread does `task` first, which may use NVML.
 * Returns whether it started. */
bool watcher_start(void (*task)(void));

/* At exit, before the driver shuts down. A thread that is held up in the driver or NVML is left behind, and
 * does nothing more. With `may_lock`, the series gets its last moments. */
void watcher_stop(bool may_lock);

/* Bracket a driver call that may hold the driver's lock while it waits for the GPU. The watcher stays out of
 * the driver meanwhile, where it would be stuck too. */
void watcher_keep_out(void);
void watcher_let_in(void);

/* A child must not inherit a lock that the watcher holds inside NVML, so a fork waits for a reading to end.
 * The child has no watcher. The last is async-signal-safe. */
void watcher_before_fork(void);
void watcher_after_fork_in_parent(void);
void watcher_after_fork_in_child(void);
