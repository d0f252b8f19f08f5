#include "profiler/collect/queues.h"

#include "profiler/collect/cuda/streams.h"
#include <stdlib.h>
#include <string.h>

void queue_drain(struct queue *queue)
{
    queue->finished = OBSERVE(queue->launches);
    queue->probe_count = 0;
    queue->pending_at_ns = 0;
}

void queues_hold(struct queues *queues, struct queue *queue, bool own)
{
    uint64_t launches = OBSERVE(queue->launches);
    PUBLISH(queue->history[launches % QUEUE_HISTORY], NULL);
    PUBLISH(queue->launches, queue->held_to = launches + 1);
    if (own) {
        queue->holds_to = queue->held_to;
        PUBLISH(queues->may_hold, true);
    }
}

bool queues_spread_holds(struct queues *queues)
{
    if (!queues->may_hold)
        return false;
    bool any = false, tied = false, legacy = false;
    for (struct queue *queue = queues->all; queue; queue = queue->next) {
        bool holds = queue->holds_to > queue->finished;
        any |= holds;
        tied |= holds && queue->ties != QUEUE_INDEPENDENT;
        legacy |= queue->ties == QUEUE_LEGACY && queue_is_unfinished(queue);
    }
    for (struct queue *queue = queues->all; queue && tied && legacy; queue = queue->next)
        if (queue->ties != QUEUE_INDEPENDENT && queue->holds_to <= queue->finished)
            queue->held_to = OBSERVE(queue->launches);
    PUBLISH(queues->may_hold, any);
    return any;
}

void queue_release(struct queue *queue)
{
    struct driver_visit visit = driver_enter(NULL);
    for (struct probe *probe = queue->probes; probe < queue->probes + QUEUE_PROBES; probe++) {
        if (probe->event)
            driver.cuEventDestroy(probe->event);
        probe->event = NULL;
    }
    driver_leave(visit);
    queue_drain(queue);
    queue->context = NULL;
    PUBLISH(queue->id, 0);
}

static struct queue *find_room(struct queues *queues, uintptr_t id)
{
    struct queue *best = NULL;
    for (size_t way = 0; way < QUEUES_WAYS; way++) {
        struct queue **slot = &queues->slots[(random_slot(id, QUEUES_MOST) + way) % QUEUES_MOST];
        struct queue *queue = *slot;
        if (!queue && (queue = aligned_alloc(_Alignof(struct queue), sizeof *queue))) {
            memset(queue, 0, offsetof(struct queue, history));
            queue->busy = queues->busy;
            queue->next = queues->all;
            PUBLISH(*slot, queues->all = queue);
        }
        if (!queue || !queue->id)
            return queue;
        if (!best || OBSERVE(queue->until_ns) < OBSERVE(best->until_ns))
            best = queue;
    }
    queue_release(best);
    return best;
}

struct queue *queues_add(struct queues *queues, struct context *context, CUstream stream, uintptr_t id)
{
    unsigned flags = 0;
    bool legacy = id == stream_id(context, NULL);
    if (!legacy)
        driver.cuStreamGetFlags(stream, &flags);
    lock_take(LOCK_QUEUES);
    struct queue *queue = queues_find(queues, id);
    if (!queue && (queue = find_room(queues, id))) {
        queue->context = context;
        queue->stream = stream;
        queue->held_to = queue->holds_to = 0;
        PUBLISH(queue->until_ns, 0);
        PUBLISH(queue->joined_ns, 0);
        PUBLISH(queue->ties, legacy                           ? QUEUE_LEGACY
                             : flags & CU_STREAM_NON_BLOCKING ? QUEUE_INDEPENDENT
                                                              : QUEUE_BLOCKING);
        PUBLISH(queue->id, id);
    }
    lock_release(LOCK_QUEUES);
    return queue;
}

void queue_probe(struct queue *queue, int64_t idle_ns)
{
    uint64_t launches = OBSERVE(queue->launches);
    int64_t queued_ns = OBSERVE(queue->queued_ns);
    if (queue->probe_count == QUEUE_PROBES)
        return;
    queue->first_probe *= queue->probe_count > 0; /* so that a short queue needs few events */
    struct probe *probe = &queue->probes[(queue->first_probe + queue->probe_count) % QUEUE_PROBES];
    *probe = (struct probe){probe->event, launches, queued_ns, OBSERVE(queue->waited_ns), idle_ns};
    if (!probe->event) {
        struct driver_visit visit = driver_enter(queue->context->handle);
        if (driver.cuEventCreate(&probe->event, CU_EVENT_DISABLE_TIMING))
            probe->event = NULL;
        driver_leave(visit);
    }
    queue->probe_count += probe->event && !driver.cuEventRecord(probe->event, queue->stream);
}

const struct probe *queue_poll(struct queue *queue, const struct probe **fired)
{
    const struct probe *probe = NULL;
    if (!queue->probe_count)
        return NULL;
    struct driver_visit visit = driver_enter(NULL);
    for (; queue->probe_count; queue->probe_count--) {
        probe = &queue->probes[queue->first_probe];
        if (driver.cuEventQuery(probe->event) == CUDA_ERROR_NOT_READY)
            break;
        queue->finished = MAX(queue->finished, probe->launches);
        *fired = probe;
        queue->first_probe = (queue->first_probe + 1) % QUEUE_PROBES;
    }
    driver_leave(visit);
    return queue->probe_count ? probe : NULL;
}

void queue_visit(struct queue *queue, uint64_t from, uint64_t to, bool (*visit)(struct work *, void *),
                 void *argument)
{
    static uint32_t visits;
    uint64_t launches = OBSERVE(queue->launches);
    visits++;
    for (uint64_t at = MAX(from, launches - MIN(launches, QUEUE_HISTORY)); at < to; at++) {
        struct work *work = OBSERVE(queue->history[at % QUEUE_HISTORY]);
        if (!work || work->last_visit == visits)
            continue;
        work->last_visit = visits;
        if (!visit(work, argument))
            return;
    }
}
