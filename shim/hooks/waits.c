/* Leaves a native program's stack where a reader finds it if a wait never returns. The watcher does that for
 * Python. This comes after the timing's own look at the GPU, which a stack would hold up. */
#include "profiler/collect/stacks/python.h"
#include "profiler/collect/stacks/recall.h"
#include "shim/hook.h"

static HOT void before_wait(struct call *call)
{
    record_ref stack =
        call->thread && python_presence() != PYTHON_KNOWN ? recall_stack(BUDGET_WAITS, NULL) : 0;
    if (!stack)
        return;
    PUBLISH(call->thread->row->stack, stack);
    PUBLISH(call->thread->row->stack_call, record_call_number(call->thread->row));
}

static bool wants_lines(void)
{
    return options_get()->lines && options_get()->timing != TIMING_OFF;
}

const struct hook hooks_waits[] = {
    {"cuCtxSynchronize cuStreamSynchronize cuEventSynchronize cuMemcpy cuMemcpyDtoH cuMemcpyHtoD cuMemFree "
     "cuMemFreeHost ncclCommInit* ncclCommDestroy",
     "", before_wait, NULL, wants_lines},
    {NULL},
};
