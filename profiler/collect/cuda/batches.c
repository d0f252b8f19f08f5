#include "profiler/collect/cuda/batches.h"

#include "profiler/collect/count/calls.h"
#include "profiler/collect/lasting.h"

/* The rest are for the shared one of each context. */
enum { MOST_OWN = BATCHES_MOST_STREAMS - MAX_GPUS };

#define BATCH_MASK (UINT64_MAX >> RECORD_NOTE_BATCH_AT)

/* These change under LOCK_BATCHES. */
static struct stream *streams[BATCHES_MOST_STREAMS + 1];
static struct map by_id;
static uint64_t last_batch;

struct stream *batches_stream_at(unsigned number)
{
    return OBSERVE(streams[number]);
}

/* A thread's per-thread stream has one id in every context. */
static uint64_t key_of(const struct context *context, uintptr_t id)
{
    return random_mix(random_mix(id) + (uintptr_t)context);
}

static void unname(struct stream *stream)
{
    map_remove(&by_id, key_of(stream->context, stream->id), stream);
    PUBLISH(stream->id, 0);
}

/* A destroyed stream's place is taken first, then a new one, and then that of the longest unused. Only
 * the first `most` places are looked at. */
static struct stream *find_room(const struct context *context, unsigned most)
{
    struct stream *oldest = NULL;
    unsigned count = 0;
    for (struct stream *each; count < most && (each = streams[count]); count++) {
        if (batches_are_pending(each) || (OBSERVE(each->markers) && each->context != context))
            continue;
        if (!each->id)
            return each;
        oldest = oldest && oldest->batch < each->batch ? oldest : each;
    }
    struct stream *fresh = count < most ? lasting_new(sizeof *fresh) : NULL;
    if (fresh) {
        *fresh = (struct stream){.number = count};
        return fresh;
    }
    if (oldest) {
        unname(oldest);
        contexts_forget_streams();
    }
    return oldest;
}

static struct stream *find_or_add(struct context *context, CUstream handle, uintptr_t id, bool is_blocking,
                                  CUgreenCtx green)
{
    bool is_shared = id != stream_id(context, handle);
    struct stream *stream = map_find(&by_id, key_of(context, id), NULL, NULL);
    if (stream || !(stream = find_room(context, is_shared ? BATCHES_MOST_STREAMS : MOST_OWN)))
        return stream;
    PUBLISH(stream->context, context);
    PUBLISH(stream->handle, handle);
    PUBLISH(stream->green, green);
    PUBLISH(stream->is_shared, is_shared);
    PUBLISH(stream->is_blocking, is_blocking);
    for (int engine = 0; engine < ENGINES; engine++)
        float_store(&stream->waves[engine], 0);
    PUBLISH(stream->id, id);
    PUBLISH(streams[stream->number], stream);
    PUBLISH(context->device->streams, context->device->streams + 1);
    if (context->device->busy)
        PUBLISH(context->device->busy->streams, context->device->streams);
    return map_add(&by_id, key_of(context, id), stream) ? stream : NULL;
}

HOT struct stream *batches_stream(struct context *context, CUstream handle)
{
    struct known_stream *known = context_recall(handle, OBSERVE(contexts_only));
    if (LIKELY(known && known->stream))
        return known->stream;
    uintptr_t id = stream_id(context, handle);
    unsigned flags = CU_STREAM_NON_BLOCKING;
    if (id != stream_id(context, NULL))
        driver.cuStreamGetFlags(handle, &flags);
    CUgreenCtx green = stream_is_implicit(handle) ? NULL : contexts_green_of(handle);
    struct stream *stream = NULL;
    lock_take(LOCK_BATCHES);
    if (!context->is_gone)
        stream = find_or_add(context, handle, id, !(flags & CU_STREAM_NON_BLOCKING), green)
                     ?: find_or_add(context, handle, (uintptr_t)&context->device, false, NULL);
    lock_release(LOCK_BATCHES);
    if (known && known->context == context)
        known->stream = stream;
    return stream;
}

HOT struct stream *batches_own(struct context *context, CUstream handle)
{
    const struct known_stream *known = context_recall(handle, OBSERVE(contexts_only));
    struct stream *stream = known ? known->stream : NULL;
    if (!stream) {
        lock_take(LOCK_BATCHES);
        stream = map_find(&by_id, key_of(context, stream_id(context, handle)), NULL, NULL);
        lock_release(LOCK_BATCHES);
    }
    return stream && !OBSERVE(stream->is_shared) ? stream : NULL;
}

/* A spell of pending work begins with a GPU's first pending stream, and ends with its last. */
static HOT void count_pending(const struct stream *stream, int change)
{
    struct context *context = stream->context;
    struct device *device = context->device;
    struct record_busy *busy = device->busy;
    PUBLISH(context->pending_blocking, context->pending_blocking + change * stream->is_blocking);
    PUBLISH(device->pending, device->pending + change);
    if (!busy || device->pending != (change > 0))
        return;
    uint64_t now = MAX(record_measured_ns(), 1);
    record_pair_store(&busy->pending, (record_pair){record_ceiling_ns(busy, now), change > 0 ? now : 0});
    if (change < 0)
        PUBLISH(device->idle_since_ns, now);
}

void batches_begin_account(struct device *device)
{
    lock_take(LOCK_BATCHES);
    uint64_t now = MAX(record_measured_ns(), 1);
    struct record_busy row = {.gpu = device->gpu, .streams = device->streams, .startup_ns = now};
    row.pending_since = device->pending ? now : 0;
    if (!device->busy)
        PUBLISH(device->busy, record_add(RECORD_BUSY, &row, sizeof row));
    lock_release(LOCK_BATCHES);
}

static HOT void open_batch(struct stream *stream)
{
    lock_take(LOCK_BATCHES);
    if (!OBSERVE(stream->is_open)) {
        bool was_pending = batches_are_pending(stream);
        PUBLISH(stream->batch, last_batch + 1);
        if (!was_pending) {
            PUBLISH(stream->finished, last_batch);
            count_pending(stream, 1);
        }
        PUBLISH(stream->is_open, true);
        PUBLISH(last_batch, last_batch + 1); /* last, or batches_close() could return it and leave it open */
    }
    lock_release(LOCK_BATCHES);
}

HOT uint64_t batches_enter(struct stream *stream)
{
    if (UNLIKELY(!OBSERVE(stream->is_open)))
        open_batch(stream);
    uint64_t batch = OBSERVE(stream->batch);
    return batch << RECORD_NOTE_BATCH_AT | (uint64_t)stream->number << RECORD_NOTE_STREAM_AT;
}

struct stream *batches_stream_of(uint64_t note)
{
    return batches_stream_at((note >> RECORD_NOTE_STREAM_AT) % BATCHES_MOST_STREAMS);
}

struct stream *batches_pending_in(uint64_t note, const struct stream *only, uint64_t last)
{
    struct stream *stream = batches_stream_of(note);
    if (!stream || (only && stream != only))
        return NULL;
    uint64_t first = OBSERVE(stream->finished) + 1;
    last = MIN(last, OBSERVE(stream->batch));
    return first <= last && (((note >> RECORD_NOTE_BATCH_AT) - first) & BATCH_MASK) <= last - first ? stream
                                                                                                    : NULL;
}

uint64_t batches_latest(void)
{
    return OBSERVE(last_batch);
}

HOT void batches_hold(struct stream *stream)
{
    open_batch(stream);
    PUBLISH(stream->held_batch, OBSERVE(stream->batch));
}

/* Steps through the streams that a wait covers. Start with NULL. */
static HOT struct stream *next_covered(const struct context *context, struct stream *only,
                                       struct stream *stream)
{
    if (only)
        return stream ? NULL : only;
    stream = batches_stream_at(stream ? stream->number + 1 : 0);
    while (stream && OBSERVE(stream->context) != context)
        stream = batches_stream_at(stream->number + 1);
    return stream;
}

#define EACH_COVERED(each) for (struct stream *each = NULL; (each = next_covered(context, stream, each));)

/* It takes no lock. A batch that opens meanwhile is later than the one returned, and closing that too does no
 * harm. */
HOT uint64_t batches_close(struct context *context, struct stream *stream)
{
    uint64_t batch = OBSERVE(last_batch);
    bool any = false;
    EACH_COVERED (each)
        any |= OBSERVE(each->is_open) && __atomic_exchange_n(&each->is_open, false, __ATOMIC_ACQ_REL);
    if (any)
        thread_new_epoch();
    return batch;
}

static HOT void finish(struct stream *stream, uint64_t batch)
{
    if (!batches_are_pending(stream) || batch <= stream->finished)
        return;
    PUBLISH(stream->finished, MIN(batch, stream->batch));
    if (batches_are_pending(stream))
        return;
    PUBLISH(stream->has_drained, true);
    count_pending(stream, -1);
}

HOT void batches_finish(struct context *context, struct stream *stream, uint64_t batch)
{
    lock_take(LOCK_BATCHES);
    EACH_COVERED (each)
        finish(each, batch);
    lock_release(LOCK_BATCHES);
}

void batches_retire(struct context *context, struct stream *stream)
{
    lock_take(LOCK_BATCHES);
    context->is_gone |= !stream;
    EACH_COVERED (each) {
        unname(each);
        PUBLISH(each->is_open, false);
        if (!stream)
            finish(each, UINT64_MAX);
    }
    lock_release(LOCK_BATCHES);
}

void batches_leave_thread(void)
{
    EACH_STREAM(each)
    if (stream_has_thread_id() && OBSERVE(each->id) == stream_id_of_thread())
        batches_retire(each->context, each);
}

void batches_note_delay(struct device *device, float ns)
{
    struct record_busy *busy = OBSERVE(device->busy);
    if (busy)
        __atomic_add_fetch(&busy->delays_ns, (uint64_t)ns, __ATOMIC_RELAXED);
}
