#include "shim/shortcut.h"

#include "profiler/collect/count/routine.h"
#include "shim/binding.h"
#include "shim/hooks/work.h"
#include "shim/leave.h"
#include "shim/shortage.h"
#include <errno.h>
#include <string.h>

THREAD_LOCAL struct shortcuts shortcuts;

static void close_own(void)
{
    memset(shortcuts.slots, 0, sizeof shortcuts.slots);
}

void shortcut_open(const struct call *call, unsigned index, uint32_t generation)
{
    const struct api *api = call->api;
    call->thread->on_detach = close_own;
    const struct binding *binding = binding_of(api->library, call->caller);
    struct record_call *row = calls_row(call->thread, &api->callee);
    shortcuts.slots[api->description.slot] =
        (struct shortcut){(uint32_t)(uintptr_t)&api->library->apis[index] + generation,
                          binding ? (uint32_t)OBSERVE(binding->size) : 0, binding ? binding->start : 0,
                          call->real, row ? &row->skipped : NULL};
}

static struct record_call *row_of(const struct shortcut *shortcut)
{
    return (void *)((char *)shortcut->skipped - offsetof(struct record_call, skipped));
}

HOT bool shortcut_turn(struct shortcut *shortcut, struct library *library, unsigned index)
{
    const struct binding *binding = binding_of(library, shortcuts.caller);
    if (shortcut->key != shortcut_key(&library->apis[index]) || !binding ||
        binding->start == shortcut->start || OBSERVE(binding->real[index]) != shortcut->real)
        return false;
    shortcut->start = binding->start;
    shortcut->size = (uint32_t)OBSERVE(binding->size);
    return true;
}

int shortcut_fail(const struct shortcut *shortcut, const struct library *library, int status)
{
    if (this_thread)
        this_thread->error_detail[0] = '\0';
    leave_count_error(row_of(shortcut), library, status);
    shortcuts.inside = 0;
    return status;
}

HOT bool shortcut_begin_timed(const struct shortcut *shortcut, const struct api *api)
{
    if (UNLIKELY(shortcuts.inside || lock_any_held()))
        return false;
    shortcuts.inside = api->level;
    calls_begin(this_thread, &api->callee, row_of(shortcut));
    return true;
}

HOT int shortcut_end_timed(int status)
{
    if (LIKELY(this_thread)) /* or this is the child of a fork inside the call */
        leave_call(this_thread, status);
    shortcuts.inside = 0;
    return status;
}

HOT bool shortcut_begin_launch(const struct shortcut *shortcut, struct api *const *place, void *handle,
                               void *stream, uint64_t shape)
{
    struct thread *thread = this_thread;
    uint8_t inside = shortcuts.inside;
    if (UNLIKELY(inside & INSIDE_DRIVER || lock_any_held() ||
                 !(inside ? !!thread->callee : !!shortcut->skipped)))
        return false;
    shortcuts.inside = INSIDE_CALL | INSIDE_DRIVER;
    if (!inside)
        calls_begin(thread, &OBSERVE(*place)->callee, row_of(shortcut));
    if (LIKELY(routine_begin(thread, stream, shape))) {
        shortcuts.outside_launch = inside;
        shortcuts.launched = handle;
        shortcuts.launching = place;
        return true;
    }
    if (!inside)
        calls_abandon(thread);
    shortcuts.inside = inside;
    return false;
}

static COLD void end_unusual_launch(struct thread *thread, int status)
{
    int saved = errno;
    after_launch(&(struct call){.api = OBSERVE(*shortcuts.launching),
                                .thread = thread,
                                .status = status,
                                .work = routine_item(thread, shortcuts.launched)});
    errno = saved;
}

static COLD void follow_up(struct thread *thread, struct busy_sequel sequel)
{
    int saved = errno;
    struct work_item item = routine_item(thread, shortcuts.launched);
    work_follow_up(&item, sequel);
    errno = saved;
}

HOT int shortcut_end_launch(int status)
{
    struct thread *thread = this_thread;
    struct busy_sequel sequel = {0};
    if (UNLIKELY(!thread))
        return shortcut_end_timed(status);
    if (UNLIKELY(status || OBSERVE(shortages_open) || !routine_end(thread, &sequel)))
        end_unusual_launch(thread, status);
    if (UNLIKELY(sequel.probes || sequel.gap_ns))
        follow_up(thread, sequel);
    if (!shortcuts.outside_launch)
        return shortcut_end_timed(status);
    shortcuts.inside = INSIDE_CALL;
    return status;
}
