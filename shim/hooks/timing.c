/* What the timing of GPU work needs beside the work itself: the program's waits, which tell that work has
 * ended and at which samples are read, and the program's own timing events. */
#include "profiler/collect/cuda/events.h"
#include "profiler/collect/cuda/markers.h"
#include "profiler/collect/graphs/readings.h"
#include "profiler/collect/sample/stops.h"
#include "profiler/collect/sample/stopwatch.h"
#include "profiler/collect/steps/steps.h"
#include "shim/hook.h"

static HOT void collect(struct call *call)
{
    if (call->status || !OBSERVE(driver_ready) || (!timer_has_unfinished() && !readings_are_awaited()))
        return;
    uint64_t began = clock_ticks();
    timer_collect();
    readings_collect();
    calls_exclude_since(began);
}

static struct context *context_for(CUstream stream)
{
    return OBSERVE(driver_ready) ? context_of(stream) : NULL;
}

/* A wait is not work, but it keeps its context and its stream where work does. With `covers`, it ends after
 * all work so far on that stream, or on all streams if that is NULL. */
static void begin_wait(struct call *call, struct context *context, struct stream *stream, bool covers)
{
    call->work.context = context;
    call->work.pending = stream;
    call->work.closed_batch = context && covers ? batches_close(context, stream) : 0;
    if (context)
        context_count_wait(context, 1);
}

static HOT void note_wait(const struct call *call, const struct context *context)
{
    if (context && call->thread && !call->status)
        steps_note_wait(call->thread, context);
}

static HOT void after_wait(struct call *call)
{
    struct context *context = call->work.context;
    if (context)
        context_count_wait(context, -1);
    if (context && call->work.closed_batch && !call->status)
        batches_finish(context, call->work.pending, call->work.closed_batch);
    note_wait(call, context);
    collect(call);
}

/* A green context is not found, which is right: a wait for it leaves the rest of its primary context running.
 */
static HOT void before_context_wait(struct call *call)
{
    CUcontext handle = call_pointer(call, 0);
    bool known = OBSERVE(driver_ready) && (handle || !driver.cuCtxGetCurrent(&handle));
    struct context *context = known ? context_find(handle) : NULL;
    begin_wait(call, context, NULL, true);
    if (context)
        timer_await(context, 0, NULL, NULL);
}

static HOT void before_stream_wait(struct call *call)
{
    CUstream handle = call_stream(call, call_pointer(call, 0));
    struct context *context = context_for(handle);
    struct stream *stream = context ? batches_own(context, handle) : NULL;
    begin_wait(call, context, stream, stream && batches_are_pending(stream));
    if (context)
        timer_await(context, stream_id(context, handle), handle, NULL);
}

static void before_download(struct call *call)
{
    CUstream stream = call_stream(call, NULL);
    struct context *context = context_for(stream);
    if (context)
        timer_await(context, stream_id(context, stream), stream, NULL);
}

/* No look can ask about a per-thread stream, so its own thread does, whenever some wait of its has ended. */
static HOT void after_other_wait(struct call *call)
{
    struct context *context =
        stream_has_thread_id() && !call->status ? context_for(CU_STREAM_PER_THREAD) : NULL;
    struct stream *stream = context ? batches_own(context, CU_STREAM_PER_THREAD) : NULL;
    if (stream)
        markers_ask(stream);
    collect(call);
}

static void before_event_wait(struct call *call)
{
    struct context *context = context_for(NULL);
    begin_wait(call, contexts_are_several() ? NULL : context, NULL, false); /* the event may be another's */
    uintptr_t id = context ? stops_stream_of(context, call_pointer(call, 0)) : 0;
    if (id)
        timer_await(context, id, NULL, call_pointer(call, 0));
}

static void after_event_wait(struct call *call)
{
    if (call->work.context)
        context_count_wait(call->work.context, -1);
    note_wait(call, call->work.context);
    after_other_wait(call);
}

static void after_download(struct call *call)
{
    note_wait(call, context_for(NULL));
    after_other_wait(call);
}

static void after_event_create(struct call *call)
{
    if (!call->status)
        events_note_created(*(CUevent *)call_pointer(call, 0), (unsigned)call_argument(call, 1));
}

static void before_event_destroy(struct call *call)
{
    if (OBSERVE(driver_ready))
        events_forget(call_pointer(call, 0));
}

static void after_event_reading(struct call *call)
{
    if (!call->status)
        stopwatch_note_reading();
}

const struct hook hooks_timing[] = {
    {"cuCtxSynchronize", "ctx?", before_context_wait, after_wait},
    {"cuStreamSynchronize", "hStream", before_stream_wait, after_wait},
    {"cuMemcpyDtoH", "", before_download, after_download},
    {"cuEventSynchronize", "hEvent", before_event_wait, after_event_wait},
    {"cuMemcpy cuStreamQuery cuEventQuery", "", NULL, after_other_wait},
    {"cuEventCreate", "phEvent Flags", NULL, after_event_create},
    {"cuEventDestroy", "hEvent", before_event_destroy},
    {"cuEventElapsedTime", "", NULL, after_event_reading},
    {NULL},
};
