#include "shim/callers.h"

#include "profiler/collect/count/memory.h"
#include "profiler/collect/sample/sampler.h"
#include "profiler/collect/stacks/stack_text.h"
#include "profiler/profile/sites.h"

const char *callers_text(void)
{
    return stack_text_brief(stacks_take(STACK_ASKED));
}

static struct record_stack *add_site(const struct thread *thread, const char *kind, uint64_t count,
                                     uint64_t ns)
{
    return stacks_add(kind, (struct record_stack){.stack = stacks_take(STACK_ASKED),
                                                  .call = thread->row->name,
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
    record_ref stack = call->thread ? stacks_take(grows ? STACK_NEEDED : STACK_MEMORY) : 0;
    if (!stack)
        return NULL;
    return stacks_add("memory",
                      (struct record_stack){
                          .stack = stack, .call = call->thread->row->name, .gpu = device->gpu, .count = 1});
}

void callers_note_error(const struct record_call *row, record_ref error)
{
    record_ref stack = error ? stacks_take(STACK_NEEDED) : 0;
    if (stack)
        stacks_add("error", (struct record_stack){
                                .stack = stack, .name = error, .call = row->name, .gpu = -1, .count = 1});
}

/* The gap doubles while stacks come too often for their cost, and shrinks when they are rare. It is held
 * against the time in these calls too, or a server that mostly idles would pay on every request. The stack is
 * taken first, since the call may never return. */
static COLD void take_stack(struct call *call, struct record_call *row)
{
    enum { TIMES_ITS_COST = 5000, CALLS_TIMES_ITS_COST = 100, LONGEST_GAP = 1 << 20, FIRST_CALLS = 8 };
    if (sampler_was_last(call->thread)) { /* a stack would hold up that sample's stop event */
        row->stack_countdown = 0;
        return;
    }
    double since_ns = clock_span_ns(call->thread->started - row->drawn_ticks);
    uint32_t weight = MAX(row->stack_gap, 1);
    double wanted = weight * TIMES_ITS_COST * (double)stacks_cost_ns() / MAX(since_ns, 1.0);
    const struct moments *times = &record_series_now(&row->host)->all;
    wanted = MAX(wanted, CALLS_TIMES_ITS_COST * (double)stacks_cost_ns() / MAX(times->mean, 1.0));
    bool early = times->samples < FIRST_CALLS;
    row->stack_gap = early ? 1 : (uint32_t)MIN(wanted + 1, (double)MIN(2 * weight, LONGEST_GAP));
    row->stack_countdown = random_next(&call->thread->random) % (2 * row->stack_gap - 1);
    PUBLISH(row->stack, stacks_take(STACK_NEEDED));
    row->drawn_ticks = clock_ticks();
    PUBLISH(row->stack_ticks, row->drawn_ticks);
    *call_kept(call) = weight;
}

static void before_slow(struct call *call)
{
    *call_kept(call) = 0;
    if (call->outermost && call->thread && UNLIKELY(!call->thread->row->stack_countdown--))
        take_stack(call, call->thread->row);
}

static void after_slow(struct call *call)
{
    uint64_t weight = *call_kept(call);
    if (LIKELY(!weight) || !OBSERVE(call->thread->row->stack))
        return;
    const struct record_call *row = call->thread->row;
    uint64_t ns = (uint64_t)calls_elapsed_ns(call->thread), began = clock_ticks();
    stacks_add(
        "call",
        (struct record_stack){
            .stack = OBSERVE(row->stack), .call = row->name, .gpu = -1, .count = weight, .ns = weight * ns});
    calls_exclude_since(began);
}

const struct hook hooks_callers[] = {
    {"cu*Synchronize cudaMemcpy cuMemcpyDtoH cudaMalloc cudaMallocPitch cudaMalloc3D cudaMallocManaged "
     "cudaMallocHost cudaHostAlloc cuMemAlloc cuMemAllocPitch cuMemAllocManaged cuMemAllocHost "
     "cuMemHostAlloc "
     "cudaFree cuMemFree cublasCreate cublasLtCreate cusolver??Create cusparseCreate cudnnCreate "
     "curandCreateGenerator",
     "", before_slow, after_slow},
    {"*", "", NULL, after_any, wants_stacks},
    {NULL},
};
