/* Streams and events, apart from the calls that have per-thread variants. */
#include "common/clock.h"
#include "driver.h"

static __thread struct own_stream {
    CUstream stream;
    CUcontext context;
    uint64_t life;
} own_streams[MACHINE_MAX_GPUS];
static pthread_key_t thread_end;

struct streams all_streams;

CUstream stream_new(CUcontext context, unsigned flags)
{
    CUstream stream = object_new(STREAM, sizeof *stream, context);
    pthread_mutex_init(&stream->lock, NULL);
    TAILQ_INIT(&stream->blockers);
    LIST_INSERT_HEAD(&all_streams, stream, among_all);
    stream->flags = flags;
    context->streams++;
    context->blocking_streams += !(flags & CU_STREAM_NON_BLOCKING);
    return stream;
}

void stream_drop(CUstream stream)
{
    CUcontext context = stream->object.context;
    capture_drop(stream);
    timeline_abandon(stream);
    LIST_REMOVE(stream, among_all);
    context->retired_tail = MAX(context->retired_tail, stream->tail);
    context->streams--;
    context->blocking_streams -= !(stream->flags & CU_STREAM_NON_BLOCKING);
    object_destroy(stream);
}

static void drop_own_streams(void *streams)
{
    if (!driver.ready)
        return;
    LOCKED(&driver_lock);
    for (struct own_stream *own = streams; own < own_streams + MACHINE_MAX_GPUS; own++) {
        if (own->stream && own->context->active && own->context->life == own->life)
            stream_drop(own->stream);
        *own = (struct own_stream){0};
    }
}

__attribute__((constructor)) static void watch_threads(void)
{
    pthread_key_create(&thread_end, drop_own_streams);
}

static CUstream own_stream(CUcontext context)
{
    struct own_stream *own = &own_streams[context->device];
    if (own->life != context->life) {
        LOCKED(&driver_lock);
        *own = (struct own_stream){stream_new(context, CU_STREAM_DEFAULT), context, context->life};
        pthread_setspecific(thread_end, own_streams);
    }
    return own->stream;
}

CUresult stream_resolve(CUstream *stream)
{
    if (*stream != CU_STREAM_LEGACY && *stream != CU_STREAM_PER_THREAD) {
        TRY(object_check(*stream, STREAM));
        return (*stream)->object.context->sticky;
    }
    CUcontext context;
    TRY(context_current(&context));
    *stream = *stream == CU_STREAM_LEGACY ? context->legacy : own_stream(context);
    return CUDA_SUCCESS;
}

CUresult stream_submit(CUstream stream, const struct work *work)
{
    if (stream->capture)
        return capture_add(stream, work);
    TRY(capture_check_stream(stream));
    if (work->name || work->bytes)
        tool_show_call(work->name ? "cuLaunchKernel" : work->source ? "cuMemcpy" : "cuMemsetD8");
    timeline_queue(stream, work, false);
    return CUDA_SUCCESS;
}

CUresult stream_synchronize(CUstream stream, bool wait)
{
    tool_show_query();
    TRY(capture_check_stream(stream));
    TRY(capture_check_unsafe());
    return timeline_stream_done(stream, wait) ? stream->object.context->sticky : CUDA_ERROR_NOT_READY;
}

API cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority)
{
    CUcontext context;
    TRY(context_current(&context));
    VALID(stream && flags <= CU_STREAM_NON_BLOCKING);
    LOCKED(&driver_lock);
    *stream = stream_new(context, flags);
    (*stream)->priority = priority;
    return CUDA_SUCCESS;
}

API cuStreamCreate(CUstream *stream, unsigned flags)
{
    if (machine_knob("SIM_NO_STREAMS"))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return cuStreamCreateWithPriority(stream, flags, 0);
}

API cuStreamDestroy(CUstream stream)
{
    REQUIRE(stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD, CUDA_ERROR_INVALID_HANDLE);
    TRY(object_check(stream, STREAM));
    LOCKED(&driver_lock);
    stream_drop(stream);
    return CUDA_SUCCESS;
}

API cuEventCreate(CUevent *event, unsigned flags)
{
    CUcontext context;
    TRY(context_current(&context));
    VALID(event);
    LOCKED(&driver_lock);
    *event = object_new(EVENT, sizeof **event, context);
    (*event)->flags = flags;
    return CUDA_SUCCESS;
}

API cuEventDestroy(CUevent event)
{
    TRY(object_check(event, EVENT));
    timeline_forget(event);
    LOCKED(&driver_lock);
    object_destroy(event);
    return CUDA_SUCCESS;
}

static CUresult event_synchronize(CUevent event, bool wait)
{
    tool_show_query();
    TRY(object_check(event, EVENT));
    TRY(event->object.context->sticky);
    TRY(capture_check_event(event));
    TRY(capture_check_unsafe());
    return timeline_event_done(event, wait) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

API cuEventQuery(CUevent event)
{
    intercept("query");
    return event_synchronize(event, false);
}

API cuEventSynchronize(CUevent event)
{
    return event_synchronize(event, true);
}

API cuEventElapsedTime_v2(float *ms, CUevent start, CUevent end)
{
    TRY(object_check(start, EVENT));
    TRY(object_check(end, EVENT));
    VALID(ms);
    REQUIRE(start->stamp && end->stamp && start->object.context == end->object.context &&
                !((start->flags | end->flags) & CU_EVENT_DISABLE_TIMING),
            CUDA_ERROR_INVALID_HANDLE);
    TRY(start->object.context->sticky);
    TRY(capture_check_event(start));
    TRY(capture_check_event(end));
    /* Unlike a query, this does not break another thread's capture. */
    REQUIRE(timeline_event_done(start, false) && timeline_event_done(end, false), CUDA_ERROR_NOT_READY);
    uint64_t ns = end->stamp - start->stamp + (end->backlogged ? driver.backlog_ns : 0);
    if (driver.crowded_readings > 0 && start != end && driver.crowded_readings-- > 0)
        ns += NS_PER_US;
    if (driver.false_times_from && ns >= driver.false_times_from)
        ns = -ns;
    *ms = (float)((double)(int64_t)ns / NS_PER_MS);
    return CUDA_SUCCESS;
}

#undef cuEventElapsedTime
API cuEventElapsedTime(float *ms, CUevent start, CUevent end)
{
    return cuEventElapsedTime_v2(ms, start, end);
}
