/* Follows the lifetimes of contexts, handles and captures. */
#include "profiler/collect/count/memory.h"
#include "profiler/collect/cuda/captures.h"
#include "profiler/collect/cuda/markers.h"
#include "profiler/collect/graphs/readings.h"
#include "profiler/collect/sample/stops.h"
#include "selector/selector.h"
#include "shim/hook.h"
#include "shim/pool.h"
#include "shim/process.h"
#include <string.h>

enum { HANDLE, DEVICE };

/* A primary context keeps its handle through all its lives, and gets a new id for each. */
static uint64_t life_of(const struct context *context)
{
    unsigned long long id = 0;
    driver.cuCtxGetId(context->handle, &id);
    return id;
}

/* Releases go one at a time, or none could tell whether its own was the last. */
static void before_destroy(struct call *call)
{
    struct context *context = NULL;
    if (!call_has(call, HANDLE))
        lock_take(LOCK_PRIMARY_CONTEXTS);
    if (OBSERVE(driver_ready))
        context = call_has(call, HANDLE) ? context_find(call_pointer(call, HANDLE))
                                         : context_find_primary((int)call_argument(call, DEVICE));
    if (context) {
        *call_kept(call) = life_of(context);
        readings_collect();
        timer_suspend(context);
        markers_suspend(context);
    }
    call->work.context = context;
}

static void follow_destroy(struct call *call)
{
    struct context *context = call->work.context;
    if (!context) {
        contexts_handles_changed();
        return;
    }
    /* Releasing a primary context destroys it only if that was the last hold on it. */
    bool destroyed = !call->status;
    if (strstr(call->api->callee.name, "Release"))
        destroyed = context_find_primary((int)call_argument(call, DEVICE)) != context ||
                    life_of(context) != *call_kept(call);
    timer_resume(context, destroyed);
    markers_resume(context, destroyed);
    if (!destroyed)
        return;
    memory_forget_context(context);
    pool_forget_context(context);
    context_forget(context);
}

static void after_destroy(struct call *call)
{
    follow_destroy(call);
    if (!call_has(call, HANDLE))
        lock_release(LOCK_PRIMARY_CONTEXTS);
}

static void after_context_create(struct call *call)
{
    if (!call->status)
        contexts_note_handle(*(CUcontext *)call_pointer(call, 0));
}

static void after_unload(struct call *call UNUSED)
{
    contexts_handles_changed();
}

static void after_stream_create(struct call *call UNUSED)
{
    streams_note_created();
}

static void before_stream_destroy(struct call *call)
{
    CUstream stream = call_pointer(call, 0);
    struct context *context = OBSERVE(driver_ready) ? context_of(stream) : NULL;
    if (context) {
        stops_leave_stream(context, stream_id(context, stream), true);
        markers_leave_stream(context, stream);
    }
    contexts_forget_streams();
}

static void before_capture(struct call *call)
{
    CUstream stream = call_stream(call, call_pointer(call, 0));
    if (!OBSERVE(driver_ready))
        return;
    captures_open(stream_id(NULL, stream));
    struct context *context = context_of(stream);
    if (context)
        stops_leave_stream(context, stream_id(context, stream), false);
}

static void after_capture_change(struct call *call)
{
    CUstream stream = call_stream(call, call_pointer(call, 0));
    bool begins = strstr(call->api->callee.name, "Begin");
    if (OBSERVE(driver_ready) && (call->status || !begins))
        captures_close(stream, stream_id(NULL, stream), !call->status);
}

static bool driver_lacks_names(void)
{
    enum { FIRST_WITH_NAMES = 12030 };
    return record && record->driver_version && record->driver_version < FIRST_WITH_NAMES;
}

static void after_look_up(struct call *call)
{
    void **handle = call_pointer(call, 0);
    if (!call->status && call_has(call, 1))
        operation_note_name(*handle, call_pointer(call, 1));
    else if (!call->status)
        operation_note_alias(*handle, call_pointer(call, 2));
}

const struct hook hooks_context[] = {
    {HOOK_CONTEXT_DESTROYERS, "ctx? dev?", before_destroy, after_destroy, process_is_active},
    {"cuCtxCreate cuDevicePrimaryCtxRetain cuCtxFromGreenCtx", "pctx|pContext", NULL, after_context_create},
    {"cuModuleUnload cuLibraryUnload cuGreenCtxDestroy", "", NULL, after_unload, process_is_active},
    {"cuStreamCreate* cuGreenCtxStreamCreate", "", NULL, after_stream_create},
    {HOOK_STREAM_DESTROYERS, "hStream", before_stream_destroy, NULL, process_is_active},
    {"cuStreamBegin*apture*", "hStream", before_capture, after_capture_change},
    {"cuStreamEndCapture", "hStream", NULL, after_capture_change},
    {"cuModuleGetFunction cuLibraryGetKernel cuKernelGetFunction", "hfunc|pKernel|pFunc name? kernel?", NULL,
     after_look_up, driver_lacks_names},
    {NULL},
};
