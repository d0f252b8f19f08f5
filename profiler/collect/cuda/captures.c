#include "profiler/collect/cuda/captures.h"

#include "common/lock.h"
#include "common/map.h"
#include "common/random.h"
#include "profiler/collect/count/thread.h"

HOT_DATA bool captures_possible;

/* A set and not a count: the end of a capture whose beginning we missed must not cancel another. */
static struct {
    struct map streams; /* to their contexts */
    bool distrusted;
} open;

static void publish_and_unlock(void)
{
    PUBLISH(captures_possible, open.distrusted || open.streams.count);
    thread_new_epoch();
    lock_release(LOCK_CAPTURES);
}

void captures_distrust(void)
{
    lock_take(LOCK_CAPTURES);
    open.distrusted = true;
    publish_and_unlock();
}

static void *find(uintptr_t id)
{
    return map_find(&open.streams, random_mix(id), NULL, NULL);
}

void captures_open(struct context *context, uintptr_t id)
{
    lock_take(LOCK_CAPTURES);
    if (!find(id))
        open.distrusted |= !map_add(&open.streams, random_mix(id), (void *)context ?: &open);
    publish_and_unlock();
}

bool captures_began_on(uintptr_t id)
{
    lock_take(LOCK_CAPTURES);
    bool is_open = find(id);
    lock_release(LOCK_CAPTURES);
    return is_open;
}

/* Streams that joined it may stay captured, which only the driver can tell. */
void captures_abandon(uintptr_t id)
{
    lock_take(LOCK_CAPTURES);
    map_remove(&open.streams, random_mix(id), find(id));
    open.distrusted = true;
    publish_and_unlock();
}

void captures_forget_context(const struct context *context)
{
    lock_take(LOCK_CAPTURES);
    for (size_t i = 0; i < open.streams.capacity; i++)
        while (open.streams.slots[i].item == context)
            map_remove(&open.streams, open.streams.slots[i].hash, context);
    publish_and_unlock();
}

bool captures_are_open(void)
{
    lock_take(LOCK_CAPTURES);
    bool any = open.streams.count;
    lock_release(LOCK_CAPTURES);
    return any;
}

static bool is_captured(CUstream stream)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    return driver.cuStreamIsCapturing(stream, &status) == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ||
           status != CU_STREAM_CAPTURE_STATUS_NONE;
}

void captures_close(CUstream stream, uintptr_t id, bool ended_one)
{
    if (!ended_one && is_captured(stream))
        return;
    lock_take(LOCK_CAPTURES);
    open.distrusted |= ended_one && !find(id);
    map_remove(&open.streams, random_mix(id), find(id));
    publish_and_unlock();
}

bool captures_discover(CUstream stream)
{
    bool expected = OBSERVE(captures_possible), captured = is_captured(stream);
    if (captured && !expected)
        captures_distrust();
    return captured;
}

CUresult captures_query_stream(CUstream stream)
{
    lock_take(LOCK_CAPTURES);
    bool unsafe = open.streams.count || is_captured(stream);
    CUresult result = unsafe ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : driver.cuStreamQuery(stream);
    lock_release(LOCK_CAPTURES);
    return result;
}
