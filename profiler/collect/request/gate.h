/* Brings the process's use of CUDA to rest for a moment, so that CUPTI can come or go.
 *
 * CUPTI waits for an idle GPU at both, and blocks launches meanwhile. That is a deadlock if a kernel waits
 * for a later launch. And on an H200 with CUDA 13.0, detaching while other threads launched graphs gave
 * launch failures within a few tries, even from a call's exit callback, which NVIDIA recommends. So we do the
 * waiting ourselves, and can give up. */
#pragma once

#include "profiler/collect/count/thread.h"

enum { GATE_PATIENCE_MS = 2000 };

enum gate_result {
    GATE_DONE,
    GATE_IN_CAPTURE,
    GATE_BUSY, /* a call or some GPU work did not end */
};

/* Holds new calls back, and runs the action once none is under way, no capture is open and every context is
 * idle. The action has a current context. It holds a lock, so its own calls pass unmeasured. It gives up
 * after its patience, or if told to. `has_held` says whether any call had to wait. One thread at a time, and
 * only while every call that is no getter comes through gate_enter(). */
enum gate_result gate_run(void (*action)(void), bool (*gives_up)(void), bool *has_held);

/* Whether a call has begun since the last gate_run() did. */
bool gate_has_had_call(void);

/* Like gate_run(), for an action that cannot be put off. It holds new calls back and lets those under way
 * end, but waits for no capture, no GPU and no call that itself waits. */
void gate_interrupt(void (*action)(void));

/* These bracket a thread's outermost call. `thread` is NULL if that is not being measured. The second
 * does nothing outside a call. */
void gate_enter(struct thread *thread);
void gate_leave(void);

/* These bracket the driver calls of a thread of ours, which does not wait. The second follows only if the
 * first returned true. */
bool gate_begin_visit(void);
void gate_end_visit(void);

/* Refuses visits for good, and waits a while for those under way. Async-signal-safe. */
void gate_turn_out(void);

/* Sleeps briefly and returns for how long. Time in which the whole process was stopped hardly counts, so a
 * job that is suspended does not run out of patience. Async-signal-safe. */
uint64_t gate_pause(void);

/* In the child of a fork. Async-signal-safe. */
void gate_after_fork(void);
