/* Knows a stack again without writing it out, which is a tenth of the cost. Native frames are known by the
 * return addresses that lie on the thread's stack, and Python's by their code and its place. Any thread that
 * holds no lock; allocates for a new stack. */
#pragma once

#include "profiler/collect/sample/budget.h"
#include "profiler/record/record.h"

/* As stacks_take(), except that a stack which is known is never refused. `what` is being done there, and is
 * the same only under the same operators. */
record_ref recall_stack(enum budget_account account, const void *what);

/* In the child of a fork. Async-signal-safe. */
void recall_after_fork(void);
