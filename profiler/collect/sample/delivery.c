#include "profiler/collect/sample/delivery.h"

#include "profiler/collect/cuda/markers.h"
#include "profiler/collect/log/trace.h"
#include "profiler/collect/sample/stretches.h"
#include "profiler/collect/stacks/places.h"
#include <math.h>
#include <stdlib.h>

/* The samples of one call, which become a sample of that call if none is missing. */
struct call_sample {
    const struct record_work *first; /* whose call may be another thread's, as with NCCL */
    struct record_whole *row;        /* set when the call returns */
    double ns, weight;               /* the weight is that of its first piece, which decides for the rest */
    unsigned waiting; /* samples that are not delivered, and the call itself until it returns */
    unsigned pieces;
    bool broken;
};

static struct map call_rows;

/* Whether the other stream has had work that leaves no room beside it on this engine. */
static bool is_rival(const struct stream *other, const struct stream *own, enum engine engine)
{
    const struct context *context = OBSERVE(own->context);
    float waves = float_load(&other->waves[engine]);
    return other != own && OBSERVE(other->context) == context &&
           (waves >= 0.5F || waves * (float)OBSERVE(context->device->pending) > 1);
}

bool delivery_is_contended(const struct work_item *item)
{
    EACH_STREAM(other)
    if (is_rival(other, item->pending, item->tally->work->engine) && markers_ask(other) != PROGRESS_FINISHED)
        return true;
    return false;
}

/* Work that had to wait on its own stream may be overtaken by what others queue later. */
static bool may_have_waited(const struct sample *sample)
{
    if (sample->contended || sample->found_idle)
        return sample->contended;
    EACH_STREAM(other)
    if (is_rival(other, sample->stream, sample->work->engine) && OBSERVE(other->batch) > sample->batch)
        return true;
    return false;
}

/* The ring's last note is the item's own. */
static bool follows_copy(const struct record_ring *ring, const struct work_item *item)
{
    enum { LOOK_BACK = 32 };
    if (item->tally->work->engine != ENGINE_MULTIPROCESSORS)
        return false;
    for (uint64_t back = 2; back <= MIN(ring->count, LOOK_BACK); back++) {
        uint64_t note = ring->notes[(ring->count - back) % RECORD_RING_NOTES];
        const struct record_work *before = record_at(record_note_tally(note)->work);
        if (batches_stream_of(note) == item->pending)
            return work_engine(&before->key) != ENGINE_MULTIPROCESSORS;
    }
    return false;
}

void delivery_expect(struct thread *thread, const struct work_item *item, struct record_place *place,
                     double weight)
{
    struct sample *sample = item->sample;
    struct work *work = item->tally->work;
    if (!thread->queued && !thread->call_sample && (thread->call_sample = malloc(sizeof *sample->call)))
        *thread->call_sample = (struct call_sample){work->row, .weight = weight, .waiting = 1};
    thread->has_loose_ends = true;
    sample->work = work;
    sample->call = thread->call_sample;
    sample->place = place;
    sample->weight = weight;
    sample->thread_id = thread->id;
    sample->line = trace_present_call.line;
    sample->called_ns = trace_present_call.began_ns;
    sample->stream = item->pending;
    sample->batch = batches_latest();
    sample->follows_copy = follows_copy(thread->ring, item);
    lock_take(LOCK_SAMPLES);
    sample->thread = thread;
    stretches_begin(sample);
    PUBLISH(work->attempts, work->attempts + 1);
    PUBLISH(work->unfinished, work->unfinished + 1);
    PUBLISH(work->operation->tried, true);
    if (place)
        PUBLISH(place->tries, place->tries + 1);
    if (sample->call) {
        sample->call->waiting++;
        sample->call->pieces++;
    }
    lock_release(LOCK_SAMPLES);
}

static void release_call(struct call_sample *call)
{
    if (--call->waiting)
        return;
    if (call->row && !call->broken)
        record_series_add(&call->row->time, call->ns, call->weight);
    free(call);
}

/* On a GPU that is shared, another process's turn may lie between the events. */
static COLD void draw(const struct record_work *row, const struct sample *sample)
{
    const struct record_gpu *gpu = sample->timer->context->device->row;
    const struct work_key *key = &row->key;
    bool has_shape = key->kind == WORK_KERNEL && !key->is_folded;
    trace_work(&(struct trace_work){
        .name = record_text_at(key->name),
        .kind = key->kind,
        .gpu = key->gpu,
        .start_ns = sample->start_ns,
        .end_ns = sample->start_ns + (uint64_t)round(sample->ns),
        .grid = has_shape ? key->grid : NULL,
        .block = has_shape ? key->block : NULL,
        .origin = {sample->called_ns ?: sample->pair.queued_ns, sample->pair.queued_ns, sample->thread_id,
                   row->call, key->phase, key->call_size, sample->line},
        .is_upper_bound = sample->quality == SAMPLE_UPPER_BOUND || (gpu && OBSERVE(gpu->shared)),
        .stream = (uintptr_t)sample->pair.stream,
    });
}

static void keep(struct work *work, const struct sample *sample)
{
    record_series_add(&work->row->time, sample->ns, sample->weight);
    PUBLISH(work->times, work->times + 1);
    if (sample->follows_copy)
        record_add_real(&work->row->after_copies, sample->weight);
    if (work->key.kind == WORK_GRAPH)
        trend_add(&work->row->trend, sample->ns, sample->weight);
    if (sample->place)
        places_add_time(sample->place, sample->ns, sample->weight);
    if (sample->quality == SAMPLE_UPPER_BOUND)
        PUBLISH(work->row->upper_bound, true);
}

/* An upper bound that another sample may better is only a last resort. */
static void keep_as_bound(struct work *work, const struct sample *sample)
{
    double mean = work->row->doubtful_ns;
    mean += (sample->ns - mean) * sample->weight / (work->bounds_weight += sample->weight);
    __atomic_store(&work->row->doubtful_ns, &mean, __ATOMIC_RELAXED);
}

/* How much the work itself varies, which is what more samples can tell of. The events' own noise is gone from
 * a mean long before their bias is, and a copy that blocks reads whatever befell the host. */
static double own_deviation(const struct work *work, const struct moments *samples)
{
    if (work->key.kind == WORK_COPY && work->row->upper_bound)
        return 0;
    return sqrt(fdim(pow(moments_deviation(samples), 2), PAIR_NOISE_NS * PAIR_NOISE_NS));
}

static void learn(struct work *work)
{
    const struct moments *samples = &record_series_now(&work->row->time)->rest;
    double mean = samples->samples ? samples->mean : work->row->doubtful_ns;
    if (mean <= 0)
        return;
    double deviation = own_deviation(work, samples);
    float_store(&work->usual_ns, (float)mean);
    float_store(&work->spread, (float)(deviation / mean));
    float_store(&work->operation->latest_ns, (float)mean);
    float_store(&work->operation->latest_spread, float_load(&work->spread));
    if (!work->key.stratum && !work->key.is_folded && work->key.kind != WORK_GRAPH &&
        budget_wants_strata(mean, deviation))
        PUBLISH(work->is_split, true);
}

void delivery_take(struct sample *sample)
{
    enum { LEAST_MEMSET_NS = 700 }; /* a tiny memset takes about this long, but hides between the events */
    struct work *work = sample->work;
    PUBLISH(work->unfinished, work->unfinished - 1);
    if (work->key.kind == WORK_MEMSET)
        sample->ns = fmax(sample->ns, LEAST_MEMSET_NS);
    if (sample->quality == SAMPLE_TRUSTED && may_have_waited(sample))
        sample->quality = SAMPLE_UPPER_BOUND;
    bool kept =
        sample->quality == SAMPLE_TRUSTED || (sample->quality == SAMPLE_UPPER_BOUND && sample->best_possible);
    if (work->key.kind == WORK_GRAPH) {
        sample->weight += work->lost_weight;
        work->lost_weight = kept ? 0 : sample->weight;
    }
    if (kept)
        keep(work, sample);
    else if (sample->quality == SAMPLE_UPPER_BOUND)
        keep_as_bound(work, sample);
    if (timer_wants_starts && sample->quality != SAMPLE_LOST)
        draw(work->row, sample);
    learn(work);
    stretches_take(sample);
    if (sample->call) {
        sample->call->ns += sample->ns;
        sample->call->broken |= !kept;
        release_call(sample->call);
    }
}

unsigned delivery_pieces(const struct thread *thread)
{
    return thread->call_sample->pieces;
}

static struct record_whole *call_row(record_ref call, record_ref library, record_ref call_size)
{
    struct record_whole fresh = {.call = call, .library = library, .call_size = call_size};
    return record_find_or_add(&call_rows, RECORD_WHOLE, &fresh, sizeof fresh, 3 * sizeof(record_ref));
}

void delivery_add_call(const struct record_work *row, double ns, double weight)
{
    struct record_whole *whole = call_row(row->call, row->library, row->key.call_size);
    if (whole)
        record_series_add(&whole->time, ns, weight);
}

void delivery_close_call(struct thread *thread)
{
    uint64_t began = clock_ticks();
    struct call_sample *call = thread->call_sample;
    lock_take(LOCK_SAMPLES);
    call->row = call_row(call->first->call, call->first->library, thread->call_size);
    call->broken |= call->pieces != thread->queued;
    release_call(call);
    lock_release(LOCK_SAMPLES);
    thread->call_sample = NULL;
    delivery_look_back(thread);
    calls_exclude_since(began);
}
