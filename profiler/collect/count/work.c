#include "profiler/collect/count/work.h"

#include "profiler/collect/count/phases.h"
#include "profiler/collect/count/routine.h"
#include "profiler/collect/cuda/captures.h"
#include "profiler/collect/cuda/shape.h"
#include "profiler/collect/graphs/drafts.h"
#include "profiler/collect/sample/marks.h"
#include "profiler/collect/sample/sampler.h"
#include "profiler/collect/stacks/gaps.h"
#include "profiler/collect/stacks/places.h"

HOT bool work_locate(struct work_item *item, CUstream stream)
{
    item->stream = stream;
    item->handle = item->operation = NULL;
    item->records = item->waits_for = NULL;
    item->kernel = NULL;
    item->tally = item->whole = NULL;
    item->sample = NULL;
    item->bytes = 0;
    item->blocking = item->pinned = item->serial = item->may_be_serial = item->untimed = false;
    item->context = LIKELY(OBSERVE(driver_ready)) ? context_of(stream) : NULL;
    if (UNLIKELY(!item->context))
        return false;
    item->stream_id = stream_id(item->context, stream);
    if (UNLIKELY(!OBSERVE(item->context->timer_tried)))
        sampler_prepare(item->context, stream);
    return true;
}

static COLD void look_ahead(struct work_item *item)
{
    struct queue *queue = busy_queue_of(item->context, item->stream, item->stream_id);
    if (item->blocking)
        busy_begin_blocking(item);
    else if (queue && OBSERVE(queue->launches) != OBSERVE(queue->probe_launches))
        busy_probe(queue, item);
}

static void find_row(struct thread *thread, struct work_item *item)
{
    struct work_key *key = &item->key;
    key->phase = phases_now();
    if (item->handle && !item->operation) {
        item->routine_key =
            routine_key(thread, item->context, key->phase,
                        routine_shape(item->handle, key->grid, key->block, key->dynamic_shared));
        if (LIKELY(item->kernel = operation_of(thread, item->handle, item->context)))
            item->operation = item->kernel->operation;
    }
    if (UNLIKELY(!item->operation || item->captured))
        return;
    key->name = item->operation->name;
    key->gpu = (uint8_t)item->context->device->gpu;
    key->callee = thread->callee->id;
    key->call_size = thread->call_size;
    key->stratum = 0;
    struct tally *whole = item->tally = work_find_tally(thread, key, item->operation);
    if (UNLIKELY(!whole))
        return;
    if (OBSERVE(whole->work->split))
        item->tally = work_find_split(thread, whole);
    work_note_order(thread, whole->work);
    item->whole = item->kernel ? whole : NULL;
}

HOT void work_begin(struct thread *thread, struct work_item *item)
{
    /* What the work means for the samples around it. */
    item->captured = captures_include(item->stream);
    if (LIKELY(!item->captured)) {
        streams_note_use(item->context, item->stream_id);
        if (item->handle)
            streams_note_kernel(item->context, item->stream_id);
        if (UNLIKELY(marks_watch(item->context, item->stream_id)))
            marks_before_work(item);
    }
    if (UNLIKELY(!thread)) {
        if (!item->captured)
            busy_note_other(item);
        return;
    }

    /* Its row. */
    find_row(thread, item);
    if (UNLIKELY(!item->tally || !item->context->timer))
        return;

    /* Whether to time it. */
    places_note_launch(thread, item->tally);
    if (UNLIKELY(item->blocking || item->tally->work->is_collective))
        look_ahead(item);
    if (LIKELY(OBSERVE(sampler.enabled) && !item->untimed))
        sampler_consider(thread, item);
}

static COLD void describe(struct work_item *item)
{
    struct work *work = item->tally->work;
    if (__atomic_exchange_n(&work->described, true, __ATOMIC_RELAXED) || !item->kernel)
        return;
    uint64_t began = clock_ticks();
    shape_describe(item->kernel, &work->key, &work->row->shape);
    if (work->row->shape.waves > 0)
        float_store(&work->waves, work->row->shape.waves);
    calls_exclude_since(began);
}

void work_follow_up(const struct work_item *item, struct busy_sequel sequel)
{
    struct queue *queue = sequel.probes ? busy_queue_of(item->context, item->stream, item->stream_id) : NULL;
    if (queue)
        busy_probe(queue, item);
    if (sequel.gap_ns)
        gaps_add(item->context->device, sequel.gap_ns);
}

HOT void work_end(struct thread *thread, struct work_item *item, bool succeeded)
{
    if (UNLIKELY(!item->context))
        return;
    if (UNLIKELY(item->captured)) {
        if (succeeded && thread && item->operation)
            drafts_note_capture(thread, item);
        return;
    }

    /* The GPU's time. A row's first launch and a sample take a while to get as far as the launch. */
    bool booked = succeeded && item->tally && item->context->timer;
    struct queue *queue = booked ? busy_queue_of(item->context, item->stream, item->stream_id) : NULL;
    struct busy_sequel sequel = {0};
    if (LIKELY(queue)) {
        bool prompt = item->tally->row->count && !item->sample;
        uint64_t ticks = UNLIKELY(item->blocking) ? item->wait_began
                         : prompt                 ? calls_launch_ticks(thread)
                                                  : clock_ticks();
        sequel = busy_book(queue, item->tally->work, ticks);
    }

    /* The samples. */
    bool collects = item->tally && ++thread->launches.queued == thread->collect_at;
    if (UNLIKELY(item->sample))
        sampler_end(thread, item, succeeded);
    else if (UNLIKELY(marks_watch(item->context, item->stream_id)))
        marks_after_work(item);
    if (UNLIKELY(collects) && !item->sample)
        sampler_collect(thread);
    if (UNLIKELY(item->blocking) && booked)
        busy_end_blocking(item);
    if (UNLIKELY(sequel.probes || sequel.gap_ns))
        work_follow_up(item, sequel);
    if (UNLIKELY(!succeeded || !item->tally))
        return;

    /* The count. */
    work_count(item->tally->row, item->bytes, !thread->queued++);
    if (UNLIKELY(!OBSERVE(item->tally->work->described)))
        describe(item);
}
