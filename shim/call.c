/* The path that every wrapped call takes. Any thread. After a function's first call on a thread, it takes no
 * lock, allocates nothing and makes no system call. */
#include "shim/binding.h"
#include "shim/hook.h"
#include "shim/process.h"
#include "shim/wrap.h"
#include <errno.h>

_Static_assert(sizeof(struct call) <= sizeof(struct call_space), "wrappers leave room for a call");

THREAD_LOCAL uint8_t call_inside;

bool call_is_under_way(void)
{
    return call_inside;
}

static void run_before(struct call *call)
{
    int saved = errno;
    for (uint8_t i = 0; i < call->api->hook_count; i++) {
        const struct attached_hook *attached = &call->api->hooks[i];
        call->positions = attached->positions;
        call->hook_at = i;
        if (attached->hook->before)
            attached->hook->before(call);
    }
    errno = saved;
}

static void run_after(struct call *call)
{
    int saved = errno;
    for (uint8_t i = call->api->hook_count; i--;) {
        const struct attached_hook *attached = &call->api->hooks[i];
        call->positions = attached->positions;
        call->hook_at = i;
        if (attached->hook->after)
            attached->hook->after(call);
    }
    errno = saved;
}

void *call_begin(struct call_space *space, struct library *library, unsigned index, const void *caller,
                 const uint64_t *words)
{
    /* A weak reference binds to us even where CUDA is not installed. In each library, this is an error. */
    enum { ABSENT = CUDA_ERROR_NO_DEVICE };
    struct call *call = (struct call *)space;
    const struct api *api = OBSERVE(library->apis[index]);
    call->api = NULL;
    call->status = ABSENT;
    call->real = binding_find(library, index, caller);
    if (UNLIKELY(!call->real) || UNLIKELY(!api && !(api = api_prepare(library, index))) ||
        (call_inside & OBSERVE(library->passes[index])))
        return call->real;
    call->api = api;
    call->words = words;
    call->caller = caller;
    call->was_inside = call_inside;
    call->outermost = !call_inside && api->counted;
    call_inside |= api->level;
    if (call->outermost && (LIKELY(this_thread) || process_attach_thread()))
        calls_enter(this_thread, &api->callee);
    call->thread = this_thread && this_thread->callee ? this_thread : NULL;
    if (api->hook_count)
        run_before(call);
    return call->real;
}

static COLD void finish_rare(struct call *call, bool failed)
{
    int saved = errno;
    char spare[24];
    if (failed)
        calls_fail(call->thread, library_status_name(call->api->library, call->status, spare));
    if (call->thread->whole)
        work_close_call(call->thread);
    errno = saved;
}

int call_end(struct call_space *space, int status)
{
    struct call *call = (struct call *)space;
    const struct api *api = call->api;
    if (LIKELY(call->real))
        call->status = status;
    if (!api)
        return call->status;
    if (api->hook_count)
        run_after(call);
    if (call->outermost && call->thread) {
        /* A static runtime's own clean-up runs after the driver's, and meets this in every program. */
        bool too_late = call->status == CUDA_ERROR_DEINITIALIZED && api->library->is_driver;
        bool failed = call->status && call->status != api->library->pending && !too_late;
        if (UNLIKELY(failed || call->thread->whole))
            finish_rare(call, failed);
        calls_leave(call->thread);
    }
    call_inside = call->was_inside;
    return call->status;
}
