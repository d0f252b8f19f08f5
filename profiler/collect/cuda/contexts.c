#include "profiler/collect/cuda/contexts.h"

#include "profiler/collect/count/calls.h"
#include "profiler/collect/lasting.h"
#include <stdio.h>
#include <string.h>

int (*contexts_index_of)(const char *uuid);
bool (*contexts_is_shared)(const char *uuid, uint64_t peak_bytes, uint64_t managed_bytes);
bool contexts_have_managed;
HOT_DATA uint32_t contexts_generation = 1, contexts_streams_generation = 1;
HOT_DATA CUcontext contexts_only;
THREAD_LOCAL struct known_stream contexts_known_streams[];

/* These change under LOCK_CONTEXTS. */
static struct device *devices[MAX_GPUS];
static struct context *contexts;
static struct context *gone[MAX_GPUS]; /* the latest first */
static uint64_t last_life;

void contexts_handles_changed(void)
{
    __atomic_add_fetch(&contexts_generation, 1, __ATOMIC_RELEASE);
    contexts_forget_streams();
}

void contexts_forget_streams(void)
{
    __atomic_add_fetch(&contexts_streams_generation, 1, __ATOMIC_RELEASE);
    thread_new_epoch();
}

void contexts_note_handle(CUcontext handle)
{
    static bool any;
    if (handle == OBSERVE(contexts_only) || (!OBSERVE(contexts_only) && OBSERVE(any)))
        return;
    lock_take(LOCK_CONTEXTS);
    if (handle != contexts_only)
        PUBLISH(contexts_only, any ? NULL : handle);
    PUBLISH(any, true);
    thread_new_generation();
    thread_new_epoch();
    lock_release(LOCK_CONTEXTS);
}

static bool read_uuid(struct device *device)
{
    CUuuid uuid;
    if (driver.cuDeviceGetUuid(&uuid, device->ordinal))
        return false;
    char *at = device->uuid + sprintf(device->uuid, "GPU");
    for (int i = 0; i < 16; i++) {
        bool dash = i == 0 || (i >= 4 && i <= 10 && i % 2 == 0);
        at += sprintf(at, "%s%02x", dash ? "-" : "", (unsigned char)uuid.bytes[i]);
    }
    return true;
}

struct device *device_of(int ordinal)
{
    if (ordinal < 0 || ordinal >= MAX_GPUS)
        return NULL;
    if (OBSERVE(devices[ordinal]))
        return devices[ordinal];
    struct device found = {.ordinal = ordinal};
    if (!read_uuid(&found))
        return NULL;
    found.gpu = contexts_index_of(found.uuid);
    found.gpu = found.gpu < 0 ? ordinal : found.gpu;
    char name[128] = "";
    size_t bytes = 0;
    struct record_gpu row = {.gpu = found.gpu};
    driver.cuDeviceGetName(name, sizeof name, ordinal);
    driver.cuDeviceTotalMem(&bytes, ordinal);
    driver.cuDeviceGetAttribute(&row.multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, ordinal);
    lock_take(LOCK_CONTEXTS);
    struct device *device = devices[ordinal];
    if (!device && (device = lasting_new(sizeof *device))) {
        row.uuid = record_text(found.uuid);
        row.name = record_text(name);
        row.memory_bytes = bytes;
        found.row = record_add(RECORD_OF(gpus), &row, sizeof row);
        if (record && !ordinal)
            PUBLISH(record->first_gpu, found.gpu);
        *device = found;
        PUBLISH(devices[ordinal], device);
    }
    lock_release(LOCK_CONTEXTS);
    return device;
}

struct device *device_if_used(int ordinal)
{
    return OBSERVE(devices[ordinal]);
}

const struct context *contexts_first(void)
{
    return OBSERVE(contexts);
}

HOT struct context *context_find(CUcontext handle)
{
    struct context *context = OBSERVE(contexts);
    while (context && OBSERVE(context->handle) != handle)
        context = OBSERVE(context->next);
    return context;
}

HOT bool contexts_are_several(void)
{
    const struct context *first = OBSERVE(contexts);
    return first && OBSERVE(first->next);
}

CUcontext contexts_primary_handle(int ordinal)
{
    unsigned flags;
    int active = 0;
    CUcontext handle = NULL;
    if (!driver.cuDevicePrimaryCtxGetState(ordinal, &flags, &active) && active &&
        !driver.cuDevicePrimaryCtxRetain(&handle, ordinal))
        driver.cuDevicePrimaryCtxRelease(ordinal);
    return handle;
}

CUgreenCtx contexts_green_of(CUstream stream)
{
    CUgreenCtx green = NULL;
    return driver.cuStreamGetGreenCtx(stream, &green) ? NULL : green;
}

/* Under CUDA 12, only the second answers for a stream of cuGreenCtxStreamCreate. */
static CUcontext ask_context_of(CUstream stream)
{
    CUcontext handle = NULL;
    CUgreenCtx green;
    return driver.cuStreamGetCtx(stream, &handle) && driver.cuStreamGetCtx_v2(stream, &handle, &green)
               ? NULL
               : handle;
}

/* A call that was under way when its context ended is given the time of several more ends to return. */
static struct context *find_room(struct device *device)
{
    enum { RESTING = 16 };
    struct context **link = &gone[device->ordinal];
    for (int i = 0; i < RESTING && *link; i++)
        link = &(*link)->next_gone;
    struct context *context = *link;
    if (context) {
        *link = context->next_gone;
        memset(&context->timer, 0, sizeof *context - offsetof(struct context, timer));
    } else if ((context = lasting_new(sizeof *context))) {
        context->device = device;
    }
    return context;
}

static COLD struct context *discover(CUcontext handle, CUstream stream)
{
    uint64_t began = clock_ticks();
    CUdevice ordinal = -1;
    struct driver_visit visit = driver_enter(handle);
    driver.cuCtxGetDevice(&ordinal);
    if (contexts_green_of(stream_is_implicit(stream) ? NULL : stream)) /* it refuses the per-thread stream */
        handle = contexts_primary_handle(ordinal);
    struct device *device = handle ? device_of(ordinal) : NULL;
    unsigned long long id = 0;
    driver.cuCtxGetId(handle, &id);
    driver_leave(visit);
    lock_take(LOCK_CONTEXTS);
    struct context *context = context_find(handle);
    if (!context && device && (context = find_room(device))) {
        PUBLISH(context->id, id);
        PUBLISH(context->life, ++last_life);
        PUBLISH(context->handle, handle);
        PUBLISH(context->next, contexts);
        PUBLISH(contexts, context);
    }
    lock_release(LOCK_CONTEXTS);
    calls_exclude_since(began);
    return context;
}

HOT CUcontext contexts_ask_current(void)
{
    CUcontext handle = NULL;
    return !OBSERVE(driver_ready) || driver.cuCtxGetCurrent(&handle) ? NULL : handle;
}

HOT struct context *context_of(CUstream stream)
{
    bool implicit = stream_is_implicit(stream);
    const struct known_stream *known = context_recall(stream, OBSERVE(contexts_only));
    if (LIKELY(known))
        return known->context;
    CUcontext handle = implicit ? contexts_ask_current() : NULL;
    if (implicit && !handle)
        return NULL;
    uintptr_t key = (uintptr_t)stream + (uintptr_t)handle;
    uint32_t generation = OBSERVE(contexts_streams_generation);
    if (!implicit && !(handle = ask_context_of(stream)))
        return NULL;
    contexts_note_handle(handle);
    struct context *context = context_find(handle) ?: discover(handle, stream);
    if (context)
        *context_slot(key, generation) = (struct known_stream){key, context, NULL, generation};
    return context;
}

void context_forget(struct context *context)
{
    lock_take(LOCK_CONTEXTS);
    struct context **link = &contexts;
    while (*link && *link != context)
        link = &(*link)->next;
    if (*link) {
        PUBLISH(*link, context->next);
        PUBLISH(context->life, 0);
        context->next_gone = gone[context->device->ordinal];
        gone[context->device->ordinal] = context;
    }
    lock_release(LOCK_CONTEXTS);
    contexts_handles_changed();
}

void contexts_check_sharing(void)
{
    for (int i = 0; i < MAX_GPUS; i++) {
        struct device *device = OBSERVE(devices[i]);
        uint64_t peak = device ? OBSERVE(device->peak_bytes) : 0;
        if (device && device->row && !OBSERVE(device->row->shared) &&
            contexts_is_shared(device->uuid, peak, OBSERVE(contexts_have_managed) ? peak : 0))
            PUBLISH(device->row->shared, true);
    }
}
