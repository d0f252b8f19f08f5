#include "shim/tracing.h"

#include "profiler/collect/count/phases.h"
#include "profiler/collect/lasting.h"
#include "profiler/collect/log/trace.h"
#include "profiler/collect/request/cupti.h"
#include "profiler/collect/request/gate.h"
#include "profiler/collect/request/request.h"
#include "profiler/collect/sample/sampler.h"
#include "profiler/collect/stacks/python.h"
#include "profiler/collect/stacks/recall.h"
#include "profiler/collect/stacks/stacks.h"
#include "profiler/report/lines.h"
#include <string.h>

enum { KNOWN_LINES = 1 << 14 };

static uint32_t turns; /* odd while the stand-ins are in place */

/* The high half of a hash of a stack, and then its line. */
static uint64_t known_lines[KNOWN_LINES];
static uint32_t python_calls; /* that have been drawn */

/* Without a `stack`, it takes this thread's if it has to. */
static record_ref line_of(uint64_t print, record_ref stack)
{
    uint64_t hash = random_mix(print + record->start_us);
    uint64_t *place = &known_lines[hash % KNOWN_LINES], known = OBSERVE(*place);
    if (known >> 32 == hash >> 32)
        return (record_ref)known;
    record_ref line = record_text(lines_name(record_text_at(stack ?: stacks_take_asked())).text);
    PUBLISH(*place, hash >> 32 << 32 | line);
    return line;
}

/* Unwinding takes far longer than a launch. So in a Python program, a thread that has no frames of Python has
 * a line only in the backward pass, and keeps that until Python has made another call. */
static record_ref find_line(const void *callee)
{
    static THREAD_LOCAL struct {
        bool is_known;
        uint32_t python_calls;
        record_ref line;
    } last;
    if (!stacks_give_lines())
        return 0;
    if (python_presence() != PYTHON_KNOWN) {
        record_ref stack = recall_stack(BUDGET_NEEDED, callee);
        return stack ? line_of(stack, stack) : 0;
    }
    uint64_t print = python_print(0);
    if (print) {
        __atomic_add_fetch(&python_calls, 1, __ATOMIC_RELAXED);
        return line_of(print, 0);
    }
    if (!last.is_known || last.python_calls != OBSERVE(python_calls)) {
        record_ref stack = stacks_take_asked();
        last = (__typeof__(last)){true, OBSERVE(python_calls),
                                  stack && stacks_serves_backward() ? line_of(stack, stack) : 0};
    }
    return last.line;
}

static bool passes_gate(const struct call *call)
{
    return call->outermost && !call->api->description.is_getter;
}

static void before_traced(struct call *call)
{
    struct thread *thread = call->thread;
    if (passes_gate(call))
        gate_enter(thread);
    if (!call->outermost || !thread || !trace_may_be_wanted())
        return;
    if (call->api->description.is_getter) {
        trace_present_call = (struct trace_origin){clock_ns()};
        return;
    }
    uint64_t began = clock_ticks();
    sampler_catch_up(thread);
    trace_present_call = (struct trace_origin){.thread = thread->id,
                                               .call = thread->row->head.name,
                                               .phase = phases_now(),
                                               .line = find_line(thread->row->callee)};
    trace_present_call.began_ns = clock_ns();
    calls_exclude_since(began);
}

/* Getters would be most of a framework's timeline, and tell nothing unless they fail. */
static void after_traced(struct call *call)
{
    if (passes_gate(call))
        gate_leave();
    if (!call->outermost || !call->thread)
        return;
    if (!call->api->description.is_getter || call_has_failed(call)) {
        uint64_t began = clock_ticks();
        char spare[24];
        trace_call(call->api->callee.name, call->api->callee.library,
                   call_has_failed(call) ? library_status_name(call->api->library, call->status, spare)
                                         : NULL,
                   trace_present_call.line, trace_present_call.began_ns);
        calls_exclude_since(began);
    }
    trace_present_call = (struct trace_origin){0};
}

static bool wants_file(void)
{
    return *options_get()->trace && options_get()->timing != TIMING_OFF;
}

static void before_cupti(struct call *call UNUSED)
{
    cupti_note_rival();
}

static void after_finalize(struct call *call)
{
    if (!call->status)
        cupti_forget_rival();
}

const struct hook hooks_tracing[] = {
    {"*", "", before_traced, after_traced, wants_file},
    {"!cuptiActivityDisable cupti*", "", before_cupti, NULL, hook_always},
    {"cuptiFinalize", "", NULL, after_finalize, hook_always},
    {NULL},
};

/* Two threads may make one each, and either will do. */
static struct api *stand_in_for(struct api *api)
{
    struct api *stand_in = OBSERVE(api->opposite);
    size_t hooks_size = api->hook_count * sizeof *api->hooks;
    if (stand_in || !(stand_in = lasting_new(sizeof *api + sizeof *api->hooks + hooks_size)))
        return stand_in;
    memcpy(stand_in, api, offsetof(struct api, opposite));
    stand_in->description = api->description;
    stand_in->has_short_path = false;
    stand_in->is_stand_in = true;
    stand_in->opposite = api;
    stand_in->hook_count++;
    stand_in->hooks[0] = (struct attached_hook){hooks_tracing};
    memcpy(stand_in->hooks + 1, api->hooks, hooks_size);
    PUBLISH(api->opposite, stand_in);
    return stand_in;
}

struct api *tracing_adopt(struct api **place)
{
    struct api *api = OBSERVE(*place);
    if (!api || !api->counted || api->description.is_getter || wants_file())
        return api;
    for (;;) {
        uint32_t turn = __atomic_load_n(&turns, __ATOMIC_SEQ_CST);
        if (api->is_stand_in != turn % 2)
            api = api->is_stand_in ? api->opposite : stand_in_for(api) ?: api;
        __atomic_store_n(place, api, __ATOMIC_SEQ_CST);
        if (turn == __atomic_load_n(&turns, __ATOMIC_SEQ_CST))
            return api;
    }
}

static void watch_calls(bool on)
{
    if (OBSERVE(turns) % 2 != on) {
        __atomic_add_fetch(&turns, 1, __ATOMIC_SEQ_CST);
        for (struct library *const *library = libraries; *library; library++)
            for (unsigned i = 0; i < (*library)->count; i++)
                tracing_adopt(&(*library)->apis[i]);
    }
    thread_new_generation();
}

void tracing_open(void)
{
    size_t count = 0;
    trace_open();
    request_watch_calls = watch_calls;
    for (struct library *const *library = libraries; *library; library++)
        if (!strcmp((*library)->name, "cupti") && count + 1 < COUNT_OF(cupti_sonames))
            cupti_sonames[count++] = (*library)->version;
}

void tracing_after_fork(void)
{
    trace_after_fork();
    gate_after_fork();
    watch_calls(false);
}
