/* The full path of a wrapped call. Any thread. After a function's first call on a thread, it takes no lock,
 * allocates nothing and makes no system call, except once to lead a module past a getter. */
#include "common/spare_stack.h"
#include "profiler/collect/cuda/captures.h"
#include "profiler/collect/cuda/suspects.h"
#include "profiler/collect/request/gate.h"
#include "profiler/collect/sample/delivery.h"
#include "shim/binding.h"
#include "shim/callers.h"
#include "shim/process.h"
#include "shim/wrap.h"

_Static_assert(sizeof(struct call) <= sizeof(struct call_space), "wrappers leave room for a call");

bool call_is_under_way(void)
{
    return short_path.inside || lock_any_held();
}

static HOT void run_before(struct call *call)
{
    KEEP_ERRNO;
    for (uint8_t i = 0; i < call->api->hook_count; i++) {
        const struct attached_hook *attached = &call->api->hooks[i];
        call->positions = attached->positions;
        call->hook_at = i;
        if (attached->hook->before)
            attached->hook->before(call);
    }
}

static HOT void run_after(struct call *call)
{
    KEEP_ERRNO;
    for (uint8_t i = call->api->hook_count; i--;) {
        const struct attached_hook *attached = &call->api->hooks[i];
        call->positions = attached->positions;
        call->hook_at = i;
        if (attached->hook->after)
            attached->hook->after(call);
    }
}

/* A getter's count is worth less than the time that a framework's millions of them would lose here. */
static COLD void let_pass(struct call *call, unsigned index, uint32_t generation)
{
    KEEP_ERRNO;
    binding_bypass(call->api->library, index, call->caller);
    call->thread = NULL;
    slot_open(call, index, generation);
    call->api = NULL;
}

static void open_short_path(struct call *call, unsigned index, uint32_t generation)
{
    enum { FREQUENT_CALLS = 10000 }; /* which cost a fraction of a millisecond in all */
    struct api *api = OBSERVE(call->api->library->apis[index]);
    struct thread *thread = call->thread;
    slot_open(call, index, generation);
    if (api->description.is_getter && calls_count(thread->row) + 1 >= FREQUENT_CALLS) {
        PUBLISH(thread->row->uncounted, true);
        PUBLISH(api->is_frequent, true);
        thread_new_generation();
    }
    if (call->outermost && thread->started) /* all this takes longer than a getter */
        calls_start_clock(thread);
}

static void leave_thread(void)
{
    short_path_close();
    gate_leave(); /* it may have been cancelled inside a call */
    batches_leave_thread();
    if (OBSERVE(driver_ready) && stream_has_thread_id() && captures_began_on(stream_id_of_thread()))
        captures_abandon(stream_id_of_thread());
}

HOT void *call_begin(struct call_space *space, struct library *library, unsigned index, const void *caller,
                     const uint64_t *words)
{
    SPARE_STACK_IF_CRAMPED(call_begin, space, library, index, caller, words);
    /* A weak reference binds to us even where CUDA is not installed. In each library, this is an error. */
    enum { ABSENT = CUDA_ERROR_NO_DEVICE };
    struct call *call = (struct call *)space;
    const struct api *api = OBSERVE(library->apis[index]);
    uint32_t generation = OBSERVE(thread_generation);
    call->api = NULL;
    call->status = ABSENT;
    call->real = binding_find(library, index, caller);
    if (UNLIKELY(!call->real) || UNLIKELY(!api && !(api = api_prepare(library, index))))
        return call->real;
    /* A signal's handler is cleaning up in the midst of a call. No hook may run, so our threads would go on
     * asking about a stream that is gone. Under the gate's lock it is CUPTI, which ends only what is its own.
     */
    bool is_unseen = UNLIKELY(api->destroys) && (short_path.inside & INSIDE_DRIVER || lock_any_held());
    if (UNLIKELY(is_unseen) && !lock_is_held(LOCK_GATE))
        gate_turn_out();
    if (UNLIKELY(is_unseen || lock_any_held()))
        return call->real;
    bool is_frequent = OBSERVE(api->is_frequent);
    if (short_path.inside & OBSERVE(library->passes[index]) && !is_frequent)
        return call->real;
    call->api = api;
    call->words = words;
    call->caller = caller;
    if (UNLIKELY(is_frequent)) {
        let_pass(call, index, generation);
        return call->real;
    }
    call->was_inside = short_path.inside;
    call->outermost = !short_path.inside && api->counted;
    short_path.inside |= api->level;
    if (call->outermost && (LIKELY(this_thread) || process_attach_thread(leave_thread)))
        calls_enter(this_thread, &api->callee);
    call->thread = this_thread && this_thread->row ? this_thread : NULL;
    /* An inner call is measured even if a pause has begun since the outermost did. */
    if (api->has_short_path && call->thread && OBSERVE(calls_measuring) &&
        (!api->minds_contexts || OBSERVE(contexts_only)))
        open_short_path(call, index, generation);
    if (api->hook_count)
        run_before(call);
    if (api->description.is_sized && api->has_short_path && call->thread)
        short_path_remember_size(call->thread);
    return call->real;
}

static COLD void count_error(struct thread *thread, const struct library *library, int status)
{
    /* A static runtime's own clean-up runs after the driver's, and meets this in every program. */
    bool too_late = status == CUDA_ERROR_DEINITIALIZED && library->is_driver;
    char spare[24];
    if (!lock_any_held())
        suspects_note_result(status);
    if (status != library->pending && !too_late && !lock_any_held())
        callers_note_error(thread->row,
                           calls_fail(thread, thread->row, library_status_name(library, status, spare)));
}

HOT void call_leave(struct thread *thread, const struct library *library, int status)
{
    KEEP_ERRNO;
    if (UNLIKELY(status))
        count_error(thread, library, status);
    if (UNLIKELY(thread->call_sample))
        delivery_close_call(thread);
    calls_leave(thread);
}

HOT int call_end(struct call_space *space, int status)
{
    SPARE_STACK_IF_CRAMPED(call_end, space, status);
    struct call *call = (struct call *)space;
    const struct api *api = call->api;
    if (LIKELY(call->real))
        call->status = status;
    if (!api)
        return call->status;
    if (UNLIKELY(call->thread != this_thread)) /* as in the child of a fork inside the call */
        call->thread = NULL;
    if (api->hook_count)
        run_after(call);
    if (UNLIKELY(call->status) && call->thread)
        call->thread->has_loose_ends = true;
    if (call->outermost && call->thread)
        call_leave(call->thread, api->library, call->status);
    short_path.inside = call->was_inside;
    return call->status;
}
