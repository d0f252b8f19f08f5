/* The simulated CUPTI, as sim.h describes it. Any thread. */
#include "common/macros.h"
#include "tests/sim/machine.h"
#include "tests/sim/tool.h"
#include <cupti_activity.h>
#include <cupti_version.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define API EXPORT CUptiResult

/* Its clock is not the shim's. */
#define EPOCH_NS 1700000000000000000ULL

static const char *const functions[] = {NULL, "cuLaunchKernel", "cuGraphLaunch", "cuMemcpy", "cuMemsetD8"};

struct record {
    union {
        CUpti_Activity any;
        CUpti_ActivityKernel9 kernel;
        CUpti_ActivityMemcpy5 copy;
        CUpti_ActivityMemset4 fill;
    };
    struct sim_work work;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    CUpti_CallbackFunc subscriber;
    uint64_t watched, kinds;
    CUpti_BuffersCallbackRequestFunc lend;
    CUpti_BuffersCallbackCompleteFunc take;
    struct buffer {
        struct record *records;
        size_t count, bytes;
    } buffers[1024];
    size_t buffer_count;
    uint32_t correlation;
    bool was_disabled, has_stale_graph; /* one that has been launched since then */
} state;
static _Atomic uint64_t queries;

static __thread uint32_t own_correlation;
static __thread bool is_leaving_call;

static void enter(void)
{
    pthread_mutex_lock(&lock);
}

static CUptiResult leave(CUptiResult result)
{
    pthread_mutex_unlock(&lock);
    return result;
}

static void pass_gate(const char *variable)
{
    FILE *gate = getenv(variable) ? fopen(getenv(variable), "re") : NULL;
    if (gate) {
        getc(gate);
        fclose(gate);
    }
}

static void on_call(const char *function)
{
    CUpti_CallbackId id = 1;
    while (strcmp(functions[id], function) != 0)
        id++;
    enter();
    CUpti_CallbackFunc subscriber = state.watched >> id & 1 ? state.subscriber : NULL;
    own_correlation = ++state.correlation;
    state.has_stale_graph |= state.was_disabled && !strcmp(function, "cuGraphLaunch");
    leave(0);
    CUpti_CallbackData data = {CUPTI_API_ENTER, function, .correlationId = own_correlation};
    if (!subscriber)
        return;
    subscriber(NULL, CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
    data.callbackSite = CUPTI_API_EXIT;
    is_leaving_call = true;
    subscriber(NULL, CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
    is_leaving_call = false;
}

static void on_query(void)
{
    queries++;
}

static struct record *new_record(void)
{
    struct buffer *last = state.buffer_count ? &state.buffers[state.buffer_count - 1] : NULL;
    if (!last || (last->count + 1) * sizeof *last->records > last->bytes) {
        size_t most_records;
        last = &state.buffers[state.buffer_count];
        state.lend((uint8_t **)&last->records, &last->bytes, &most_records);
        if (!last->records)
            return NULL;
        last->count = 0;
        state.buffer_count++;
    }
    return &last->records[last->count++];
}

static void on_work(const struct sim_work *work)
{
    CUpti_ActivityKind kind = work->kernel    ? CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL
                              : work->is_copy ? CUPTI_ACTIVITY_KIND_MEMCPY
                                              : CUPTI_ACTIVITY_KIND_MEMSET;
    enter();
    struct record *record = state.kinds >> kind & 1 ? new_record() : NULL;
    CUlaunchConfig shape = work->shape ? *work->shape : (CUlaunchConfig){1, 1, 1, 1, 1, 1};
#define COMMON                                                                                  \
    kind, .deviceId = work->device, .streamId = work->stream, .correlationId = own_correlation, \
          .graphId = work->in_graph
    if (record && work->kernel)
        record->kernel = (CUpti_ActivityKernel9){COMMON,
                                                 .name = work->kernel,
                                                 .gridX = (int)shape.gridDimX,
                                                 (int)shape.gridDimY,
                                                 (int)shape.gridDimZ,
                                                 (int)shape.blockDimX,
                                                 (int)shape.blockDimY,
                                                 (int)shape.blockDimZ};
    else if (record && work->is_copy)
        record->copy = (CUpti_ActivityMemcpy5){
            COMMON, .bytes = work->bytes, .dstKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE,
            .srcKind =
                work->is_host_copy ? CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE : CUPTI_ACTIVITY_MEMORY_KIND_DEVICE};
    else if (record)
        record->fill = (CUpti_ActivityMemset4){COMMON, .bytes = work->bytes};
    if (record)
        record->work = *work;
    leave(0);
}

/* Gives it its times, if its work has ended. */
static bool complete(struct record *record)
{
    const struct sim_work *work = &record->work;
    if (work->end_ns > sim_now() || (work->word && !__atomic_load_n(work->word, __ATOMIC_ACQUIRE)))
        return false;
#define STAMP(member) \
    (record->member.start = EPOCH_NS + work->start_ns, record->member.end = EPOCH_NS + work->end_ns)
    work->kernel ? STAMP(kernel) : work->is_copy ? STAMP(copy) : STAMP(fill);
    return true;
}

API cuptiActivityFlushAll(uint32_t flags)
{
    size_t kept = 0;
    enter();
    for (struct buffer *each = state.buffers; each < state.buffers + state.buffer_count; each++) {
        bool is_complete = true;
        for (size_t i = 0; i < each->count; i++)
            is_complete &= complete(&each->records[i]);
        if (is_complete || flags)
            state.take(NULL, 0, (uint8_t *)each->records, each->bytes, each->count * sizeof *each->records);
        else
            state.buffers[kept++] = *each;
    }
    state.buffer_count = kept;
    return leave(0);
}

API cuptiActivityGetNextRecord(uint8_t *buffer, size_t used, CUpti_Activity **record)
{
    uint8_t *next = *record ? (uint8_t *)*record + sizeof(struct record) : buffer;
    *record = (CUpti_Activity *)next;
    return next < buffer + used ? CUPTI_SUCCESS : CUPTI_ERROR_MAX_LIMIT_REACHED;
}

API cuptiActivityGetNumDroppedRecords(CUcontext context UNUSED, uint32_t stream UNUSED, size_t *count)
{
    *count = machine_knob("SIM_CUPTI_DROPS");
    return CUPTI_SUCCESS;
}

API cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc lend,
                                   CUpti_BuffersCallbackCompleteFunc take)
{
    enter();
    if (state.buffer_count && take != state.take)
        machine_fail("CUPTI's buffers would go to a client that did not lend them");
    state.lend = lend;
    state.take = take;
    return leave(0);
}

/* The real one would wait for the GPU while it blocks launches, or make them fail. */
static void insist_on_rest(void)
{
    enter();
    uint32_t before = state.correlation;
    leave(0);
    bool is_idle = is_leaving_call || sim_is_idle();
    usleep(2000);
    enter();
    if (!is_idle || state.correlation != before)
        machine_fail("CUPTI came or went while the GPU was in use");
    leave(0);
}

API cuptiActivityEnable(CUpti_ActivityKind kind)
{
    if (machine_knob("SIM_CUPTI_REFUSES"))
        return CUPTI_ERROR_NOT_COMPATIBLE;
    enter();
    state.kinds |= 1ULL << kind;
    if (kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
        state.was_disabled = state.has_stale_graph = false;
    return leave(0);
}

API cuptiActivityDisable(CUpti_ActivityKind kind)
{
    enter();
    state.kinds &= ~(1ULL << kind);
    state.was_disabled |= kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
    return leave(0);
}

API cuptiSubscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc subscriber, void *unused UNUSED)
{
    pass_gate("SIM_SUBSCRIBE_GATE");
    enter();
    if (state.subscriber)
        return leave(CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED);
    state.subscriber = subscriber;
    *handle = (CUpti_SubscriberHandle)&state;
    leave(0);
    static const struct sim_tool tool = {on_call, on_work, on_query};
    if (!sim_has_tool()) {
        sim_attach(&tool);
        insist_on_rest();
    }
    return CUPTI_SUCCESS;
}

API cuptiUnsubscribe(CUpti_SubscriberHandle handle UNUSED)
{
    enter();
    state.subscriber = NULL;
    state.watched = 0;
    return leave(0);
}

API cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle handle UNUSED,
                        CUpti_CallbackDomain domain UNUSED, CUpti_CallbackId id)
{
    enter();
    state.watched = (state.watched & ~(1ULL << id)) | (uint64_t)enable << id;
    return leave(0);
}

API cuptiGetCallbackName(CUpti_CallbackDomain domain UNUSED, uint32_t id, const char **name)
{
    *name = id < COUNT_OF(functions) ? functions[id] : NULL;
    return *name ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

API cuptiFinalize(void)
{
    uint64_t before = queries;
    insist_on_rest();
    if (!is_leaving_call && queries != before)
        machine_fail("cuptiFinalize ran while another thread was in the driver");
    enter();
    bool poisons = state.has_stale_graph;
    if (state.buffer_count)
        machine_fail("cuptiFinalize came before a flush");
    memset(&state, 0, sizeof state);
    sim_attach(NULL);
    leave(0);
    CUstream own; /* as a tool may clean up through the driver's public functions */
    if (!cuStreamCreate(&own, CU_STREAM_NON_BLOCKING))
        cuStreamDestroy(own);
    if (poisons)
        sim_poison();
    return CUPTI_SUCCESS;
}

API cuptiGetTimestamp(uint64_t *ns)
{
    *ns = EPOCH_NS + sim_now();
    return CUPTI_SUCCESS;
}

API cuptiGetVersion(uint32_t *version)
{
    pass_gate("SIM_CUPTI_GATE");
    *version = (uint32_t)machine_knob("SIM_CUPTI_VERSION") ?: 130000;
    return CUPTI_SUCCESS;
}
