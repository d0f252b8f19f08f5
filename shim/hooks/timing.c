/* What the timing of GPU work needs beside the work itself: the program's waits, at which
 * samples are read, and the program's own timing events. */
#include "profiler/collect/busy.h"
#include "profiler/collect/cuda/captures.h"
#include "profiler/collect/graphs/readings.h"
#include "profiler/collect/sample/marks.h"
#include "profiler/collect/sample/sampler.h"
#include "shim/hook.h"

static void collect(const struct call *call)
{
    if (call->status || !OBSERVE(driver_ready))
        return;
    uint64_t began = clock_ticks();
    timer_collect(NULL);
    readings_collect();
    calls_exclude_since(began);
}

/* A program that polls is waiting too. */
static void after_query(struct call *call)
{
    if (call->status == CUDA_ERROR_NOT_READY && call->thread) {
        uint64_t began = clock_ticks();
        busy_check();
        calls_exclude_since(began);
    }
    collect(call);
}

/* A wait is not work, but it keeps its context, its stream and its start where work does. */
static void begin_wait(struct call *call, struct context *context, uintptr_t id)
{
    call->work.context = context;
    call->work.stream_id = id;
    call->work.wait_began = context && call->thread ? busy_begin_wait(context, id) : 0;
}

static void end_wait(struct call *call, bool drained)
{
    if (call->work.context && !call->status)
        busy_end_wait(call->work.context, call->work.stream_id, call->work.wait_began, drained);
    collect(call);
}

static struct context *context_for(CUstream stream)
{
    return OBSERVE(driver_ready) ? context_of(stream) : NULL;
}

/* A green context is not found, which is right: a wait for it leaves the rest of its primary context running.
 */
static void before_context_wait(struct call *call)
{
    CUcontext handle = call_pointer(call, 0);
    bool known = OBSERVE(driver_ready) && (handle || !driver.cuCtxGetCurrent(&handle));
    struct context *context = known ? context_find(handle) : NULL;
    begin_wait(call, context, 0);
    if (!context)
        return;
    streams_begin_drain(context);
    timer_await(context, 0);
}

static void after_context_wait(struct call *call)
{
    if (call->work.context)
        streams_end_drain(call->work.context, !call->status);
    end_wait(call, true);
}

static void before_stream_wait(struct call *call)
{
    CUstream stream = call_stream(call, call_pointer(call, 0));
    struct context *context = context_for(stream);
    begin_wait(call, context, stream_id(context, stream));
    if (context)
        timer_await(context, call->work.stream_id);
}

static void after_stream_wait(struct call *call)
{
    end_wait(call, true);
}

/* The copy itself is work, which books its own wait. */
static void before_download(struct call *call)
{
    CUstream stream = call_stream(call, NULL);
    struct context *context = context_for(stream);
    if (context)
        timer_await(context, stream_id(context, stream));
}

static void before_event_wait(struct call *call)
{
    struct context *context = context_for(NULL);
    begin_wait(call, contexts_are_several() ? NULL : context, 0); /* the event may be another's */
    uintptr_t id = context ? marks_stream_of(context, call_pointer(call, 0)) : 0;
    if (id)
        timer_await(context, id);
}

static void after_event_wait(struct call *call)
{
    end_wait(call, false);
}

static void note_hold(struct call *call, bool joins)
{
    CUstream stream = call_stream(call, call_pointer(call, 0));
    struct context *context = call->thread && !call->status ? context_for(stream) : NULL;
    if (context && context->timer && !captures_include(stream))
        busy_note_hold(context, stream, joins);
}

static void after_hold(struct call *call)
{
    note_hold(call, false);
}

/* With several contexts, the event may be another GPU's. */
static void after_join(struct call *call)
{
    note_hold(call, !contexts_are_several());
}

static void after_event_create(struct call *call)
{
    if (!call->status)
        stopwatch_note_event(*(CUevent *)call_pointer(call, 0),
                             !(call_argument(call, 1) & CU_EVENT_DISABLE_TIMING));
}

static void before_event_destroy(struct call *call)
{
    if (OBSERVE(driver_ready))
        stopwatch_note_event(call_pointer(call, 0), false);
}

static void after_event_reading(struct call *call)
{
    if (!call->status)
        stopwatch_note_reading();
}

const struct hook hooks_timing[] = {
    {"cuCtxSynchronize", "ctx?", before_context_wait, after_context_wait},
    {"cuStreamSynchronize", "hStream", before_stream_wait, after_stream_wait},
    {"cuMemcpyDtoH", "", before_download, after_query},
    {"cuEventSynchronize", "hEvent", before_event_wait, after_event_wait},
    {"cuMemcpy cuStreamQuery cuEventQuery", "", NULL, after_query},
    {"cuLaunchHostFunc cuStreamAddCallback cuStreamWaitValue* cuStreamBatchMemOp "
     "cuWaitExternalSemaphoresAsync",
     "hStream|stream", NULL, after_hold},
    {"cuStreamWaitEvent", "hStream", NULL, after_join},
    {"cuEventCreate", "phEvent Flags", NULL, after_event_create},
    {"cuEventDestroy", "hEvent", before_event_destroy},
    {"cuEventElapsedTime", "", NULL, after_event_reading},
    {NULL},
};
