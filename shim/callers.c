#include "shim/callers.h"

#include "profiler/collect/count/memory.h"
#include "profiler/collect/stacks/recall.h"
#include "profiler/collect/stacks/stack_text.h"
#include "profiler/profile/sites.h"
#include <math.h>

const char *callers_text(void)
{
    return stack_text_brief(stacks_take_asked());
}

static struct record_stack *add_site(const struct thread *thread, const char *kind, uint64_t count,
                                     uint64_t ns)
{
    return stacks_add(kind, (struct record_stack){.stack = stacks_take_asked(),
                                                  .call = thread->row->head.name,
                                                  .gpu = -1,
                                                  .count = count,
                                                  .ns = ns});
}

struct record_stack *callers_leak_site(const struct call *call)
{
    return call->thread && options_get()->stacks ? add_site(call->thread, SITES_LEAK, 0, 0) : NULL;
}

static void after_any(struct call *call)
{
    enum { SLOW_NS = 100 * NS_PER_US };
    if (!call->outermost || !call->thread)
        return;
    double ns = calls_elapsed_ns(call->thread);
    if (ns >= SLOW_NS)
        add_site(call->thread, SITES_SLOW, 1, (uint64_t)ns);
}

static bool wants_stacks(void)
{
    return options_get()->stacks && options_get()->timing != TIMING_OFF;
}

struct record_stack *callers_memory_place(const struct call *call, const struct device *device,
                                          uint64_t bytes)
{
    enum { LARGE = 1 << 20 }; /* new memory of this size costs the driver far more than a stack */
    bool grows = bytes >= LARGE && memory_would_peak(device, bytes);
    record_ref stack = call->thread ? stacks_take(grows ? BUDGET_NEEDED : BUDGET_MEMORY) : 0;
    if (!stack)
        return NULL;
    return stacks_add(
        "memory", (struct record_stack){
                      .stack = stack, .call = call->thread->row->head.name, .gpu = device->gpu, .count = 1});
}

void callers_note_error(const struct record_call *row, record_ref error)
{
    record_ref stack = error ? stacks_take(BUDGET_NEEDED) : 0;
    if (stack)
        stacks_add("error",
                   (struct record_stack){
                       .stack = stack, .name = error, .call = row->head.name, .gpu = -1, .count = 1});
}

/* These calls are always timed, so their chance of a stack can follow their own length. */
static HOT void after_slow(struct call *call)
{
    struct thread *thread = call->thread;
    if (!call->outermost || !thread)
        return;
    struct record_call *row = thread->row;
    double ns = calls_elapsed_ns(thread);
    double weight = draw_again(1, budget_call_chance((float)ns, calls_count(row), stacks_cost_ns(thread)),
                               &thread->random);
    record_ref stack = UNLIKELY(weight > 0) ? recall_stack(BUDGET_NEEDED, row->callee) : 0;
    if (!stack)
        return;
    uint64_t began = clock_ticks();
    double error = 1.96 * sqrt(weight * (weight - 1));
    stacks_add("call", (struct record_stack){.stack = stack,
                                             .call = row->head.name,
                                             .gpu = -1,
                                             .count = (uint64_t)(weight + random_unit(&thread->random)),
                                             .ns = (uint64_t)(weight * ns),
                                             .error_ns = error * ns,
                                             .count_error = error});
    calls_exclude_since(began);
}

const struct hook hooks_callers[] = {
    {"cu*Synchronize cudaMemcpy cuMemcpyDtoH cudaMalloc cudaMallocPitch cudaMalloc3D cudaMallocManaged "
     "cudaMallocHost cudaHostAlloc cuMemAlloc cuMemAllocPitch cuMemAllocManaged cuMemAllocHost "
     "cuMemHostAlloc "
     "cudaFree cuMemFree cublasCreate cublasLtCreate cusolver??Create cusparseCreate cudnnCreate "
     "curandCreateGenerator",
     "", NULL, after_slow},
    {"*", "", NULL, after_any, wants_stacks},
    {NULL},
};
