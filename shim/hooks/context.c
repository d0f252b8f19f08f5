/* Follows the lifetimes of contexts, handles and captures. */
#include "profiler/collect/count/memory.h"
#include "profiler/collect/cuda/captures.h"
#include "profiler/collect/cuda/markers.h"
#include "profiler/collect/graphs/readings.h"
#include "profiler/collect/sample/stops.h"
#include "shim/hook.h"
#include "shim/pool.h"
#include "shim/process.h"
#include <string.h>

enum { HANDLE, DEVICE };

/* A context that the call under way may end. Only the driver knows whether it has, since it counts holds. */
struct endangered {
    struct context *context;
    uint64_t life;
};

static struct endangered primaries[MAX_GPUS]; /* under LOCK_PRIMARY_CONTEXTS */

static struct endangered suspend(struct context *context)
{
    if (!context)
        return (struct endangered){0};
    uint64_t life = OBSERVE(context->life);
    readings_collect();
    timer_suspend(context);
    markers_suspend(context);
    return (struct endangered){context, life};
}

/* A thread that has been given the same handle for a new context may have ended it already. */
static void resume(struct endangered endangered, bool has_ended)
{
    struct context *context = endangered.context;
    lock_take(LOCK_CONTEXT_END);
    if (context_is_alive(context, endangered.life)) {
        timer_resume(context, has_ended);
        markers_resume(context, has_ended);
        if (has_ended) {
            memory_forget_context(context);
            pool_forget_context(context);
            captures_forget_context(context);
            context_forget(context);
        }
    }
    lock_release(LOCK_CONTEXT_END);
}

/* Whether its handle, which must be valid, has come to mean another context. A primary context keeps its
 * handle through all its lives, and gets a new id for each. */
static bool is_replaced(const struct context *context)
{
    unsigned long long id = 0, known = OBSERVE(context->id);
    return known && !driver.cuCtxGetId(OBSERVE(context->handle), &id) && id != known;
}

static void leave_stream(struct context *context, CUstream stream)
{
    stops_leave_stream(context, stream_id(context, stream), true);
    markers_leave_stream(context, stream);
}

/* `handle` may be a green context's own, or the one that it was converted to. */
static void leave_green_streams(const void *handle)
{
    EACH_STREAM(each)
    {
        CUgreenCtx green = OBSERVE(each->id) ? OBSERVE(each->green) : NULL;
        CUcontext converted = NULL;
        if (green &&
            (green == handle || (!driver.cuCtxFromGreenCtx(&converted, green) && converted == handle)))
            leave_stream(OBSERVE(each->context), OBSERVE(each->handle));
    }
    contexts_forget_streams();
}

/* A handle that we do not know may be a green context's, which holds the primary context of some device.
 * Calls that may end one of those go one at a time, or none could tell whether it was the last. */
static void before_destroy(struct call *call)
{
    void *handle = call_pointer(call, HANDLE);
    bool is_ready = OBSERVE(driver_ready);
    call->work.context = is_ready ? context_find(handle) : NULL;
    if (call->work.context) {
        *call_kept(call) = suspend(call->work.context).life;
        return;
    }
    lock_take(LOCK_PRIMARY_CONTEXTS);
    if (is_ready && handle)
        leave_green_streams(handle);
    for (int ordinal = 0; ordinal < MAX_GPUS; ordinal++) {
        bool is_meant = call_has(call, HANDLE) || ordinal == (int)call_argument(call, DEVICE);
        bool is_used = is_ready && is_meant && device_if_used(ordinal);
        primaries[ordinal] = suspend(is_used ? context_find(contexts_primary_handle(ordinal)) : NULL);
    }
}

/* The handle may be gone, and so cannot be asked about. A context that outlives a detach is still current. */
static bool is_still_current(const struct context *context)
{
    unsigned long long id = 0;
    return !driver.cuCtxGetId(NULL, &id) && id == OBSERVE(context->id);
}

static void after_destroy(struct call *call)
{
    struct context *context = call->work.context;
    if (context) {
        resume((struct endangered){context, *call_kept(call)}, !call->status && !is_still_current(context));
        return;
    }
    bool any_known = false;
    for (int ordinal = 0; ordinal < MAX_GPUS; ordinal++)
        if ((context = primaries[ordinal].context)) {
            resume(primaries[ordinal], !contexts_primary_handle(ordinal) || is_replaced(context));
            any_known = true;
        }
    lock_release(LOCK_PRIMARY_CONTEXTS);
    if (call_has(call, HANDLE) || !any_known)
        contexts_handles_changed();
}

/* This also finds a context that has ended where no hook saw it. */
static void after_context_create(struct call *call)
{
    if (call->status)
        return;
    CUcontext handle = *(CUcontext *)call_pointer(call, 0);
    struct context *context = OBSERVE(driver_ready) ? context_find(handle) : NULL;
    struct endangered old = {context, context ? OBSERVE(context->life) : 0};
    if (context && is_replaced(context))
        resume(old, true);
    contexts_note_handle(handle);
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
    if (context)
        leave_stream(context, stream);
    contexts_forget_streams();
    *call_kept(call) = context && captures_began_on((uintptr_t)stream);
}

static void after_stream_destroy(struct call *call)
{
    if (*call_kept(call) && !call->status)
        captures_abandon(call_argument(call, 0));
}

static void before_capture(struct call *call)
{
    CUstream stream = call_stream(call, call_pointer(call, 0));
    if (!OBSERVE(driver_ready))
        return;
    struct context *context = context_of(stream);
    captures_open(context, stream_id(NULL, stream));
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
    int version = OBSERVE(record) ? OBSERVE(record->driver_version) : 0;
    return version && version < FIRST_WITH_NAMES;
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
    {HOOK_CONTEXT_DESTROYERS, "ctx|hCtx? dev?", before_destroy, after_destroy, process_is_active},
    {"cuCtxCreate cuDevicePrimaryCtxRetain cuCtxFromGreenCtx", "pctx|pContext", NULL, after_context_create,
     process_is_active},
    {"cuModuleUnload cuLibraryUnload", "", NULL, after_unload, process_is_active},
    {"cuStreamCreate* cuGreenCtxStreamCreate", "", NULL, after_stream_create},
    {HOOK_STREAM_DESTROYERS, "hStream", before_stream_destroy, after_stream_destroy, process_is_active},
    {"cuStreamBegin*apture*", "hStream", before_capture, after_capture_change},
    {"cuStreamEndCapture", "hStream", NULL, after_capture_change},
    {"cuModuleGetFunction cuLibraryGetKernel cuKernelGetFunction", "hfunc|pKernel|pFunc name? kernel?", NULL,
     after_look_up, driver_lacks_names},
    {NULL},
};
