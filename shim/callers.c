#include "shim/callers.h"

#include "shim/loader.h"
#include <execinfo.h>
#include <string.h>

void callers_capture(struct callers *callers)
{
    /* Our own frames, and those of a runtime that has called the driver, come first. */
    enum { INNER_FRAMES = 16 };
    void *frames[INNER_FRAMES + SITES_MOST_FRAMES];
    int count = backtrace(frames, COUNT_OF(frames)), first = MIN(count, INNER_FRAMES);
    while (first && !loader_is_ours(frames[first - 1]))
        first--;
    callers->count = MIN(count - first, SITES_MOST_FRAMES);
    memcpy(callers->frames, frames + first, callers->count * sizeof *frames);
}

static struct record_site *site_of(const struct thread *thread, enum site_kind kind)
{
    struct callers callers;
    uint64_t began = clock_ticks();
    callers_capture(&callers);
    struct record_site *site = sites_row(kind, thread->row->name, &callers);
    calls_exclude_since(began);
    return site;
}

struct record_site *callers_leak_site(const struct call *call)
{
    return call->thread && options_get()->stacks ? site_of(call->thread, SITE_LEAK) : NULL;
}

static void after_any(struct call *call)
{
    enum { SLOW_NS = 100 * NS_PER_US };
    if (!call->outermost || !call->thread)
        return;
    double ns = calls_elapsed_ns(call->thread);
    if (ns >= SLOW_NS)
        sites_add(site_of(call->thread, SITE_SLOW), 1, (uint64_t)ns, 0);
}

static bool wants_stacks(void)
{
    return options_get()->stacks && options_get()->timing != TIMING_OFF;
}

const struct hook hooks_callers[] = {
    {"*", "", NULL, after_any, wants_stacks},
    {NULL},
};
