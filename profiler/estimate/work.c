#include "profiler/estimate/work.h"

#include "common/macros.h"
#include "common/random.h"
#include "profiler/profile/totals.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define FOLDED_NOTE                            \
    "Rows past the limit share " PROFILE_OTHER \
    ". Totals hold them; GEMMs of the sizes among them are not listed."

/* The GPU time of one call of one size. */
struct read_call {
    record_ref key[3]; /* call, library, size */
    struct stats time; /* the samples of whole calls, and the total of their work */
};

/* The samples of the rows that share part of a key. */
struct pool {
    struct moments samples;
    struct scaling scaling;
    struct record_shape shape;
    bool upper_bound;
};

void *estimate_item_of(struct work_reader *reader, struct map *map, uint64_t hash, const void *fresh,
                       size_t size)
{
    void *item = map_find(map, hash, NULL, NULL);
    if (!item && (!(item = arena_copy(&reader->arena, fresh, size)) || !map_add(map, hash, item))) {
        reader->reading->profile->out_of_memory = true;
        return NULL;
    }
    return item;
}

static struct record_call_size call_size_at(struct reading *reading, record_ref ref)
{
    struct record_call_size size = {0};
    if (ref && reading_copy(reading, ref, RECORD_CALL_SIZE, &size, sizeof size))
        reading->damaged |= !reading_is_sane(size.flops);
    return size;
}

/* What a kernel's time grows with: its GEMM's arithmetic, since those have fixed grids, or else its threads.
 */
static double size_of(struct reading *reading, const struct work_key *key)
{
    double threads = key->kind == WORK_KERNEL && !key->is_folded;
    for (int i = 0; i < 3; i++)
        threads *= (double)key->grid[i] * key->block[i];
    return threads > 0 ? call_size_at(reading, key->call_size).flops ?: threads : 0;
}

/* Adds a row's samples to those of the rows that share this part of its key. */
static struct pool *join_pool(struct work_reader *reader, struct map *pools, struct work_key key,
                              const struct read_work *work)
{
    struct pool *pool =
        estimate_item_of(reader, pools, map_hash(0, &key, sizeof key), &(struct pool){0}, sizeof *pool);
    if (pool) {
        moments_merge(&pool->samples, &work->samples.all);
        estimator_scale(&pool->scaling, work->size, &work->samples.all);
        pool->upper_bound |= work->time.upper_bound;
    }
    return pool;
}

static bool is_sane(const struct trend *trend)
{
    const double all[] = {trend->samples, trend->launches,         trend->ns,           trend->first_ns,
                          trend->last_ns, fabs(trend->last_slope), trend->squared_gaps, trend->squared_ns};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        if (!reading_is_sane(all[i]))
            return false;
    return true;
}

void estimate_take_work(struct work_reader *reader, record_ref ref)
{
    struct reading *reading = reader->reading;
    struct record_work row;
    if (!reading_copy(reading, ref, RECORD_WORK, &row, sizeof row))
        return;
    const struct record_shape *shape = &row.shape;
    if (row.key.kind >= WORK_KINDS || !reading_is_sane(row.doubtful_ns) || !reading_is_sane(row.stretch_ns) ||
        !reading_is_sane(row.stretch_count) || !reading_is_sane(row.after_copies) || !is_sane(&row.trend) ||
        !(shape->occupancy >= 0 && shape->occupancy <= 1 && shape->waves >= 0 && isfinite(shape->waves)))
        reading->damaged = true;
    struct read_work fresh = {NULL,
                              row.key,
                              row.call,
                              row.library,
                              row.doubtful_ns,
                              .stretch_ns = row.stretch_ns,
                              .stretch_count = row.stretch_count,
                              .after_copies = row.after_copies,
                              .trend = row.trend,
                              .time.upper_bound = row.upper_bound,
                              .graph = row.graph,
                              .uncounted = row.uncounted};
    struct read_work *work = estimate_item_of(reader, &reader->works, random_mix(ref), &fresh, sizeof fresh);
    if (!work)
        return;
    work->suspect_ns = (double)row.suspect_ns;
    work->size = size_of(reading, &row.key);
    *(reader->last ? &reader->last->next : &reader->first) = work;
    reader->last = work;
    work->samples = reading_series(reading, ref + offsetof(struct record_work, time), &work->time);
    if (row.graph) {
        struct work_key key = {.name = row.key.name, .callee = UINT32_MAX, .kind = row.key.kind};
        work->same_kernel = join_pool(reader, &reader->names, key, work);
        key.stratum = row.key.stratum;
        key.is_folded = true;
        work->same_layer = join_pool(reader, &reader->names, key, work);
    }
    row.key.stratum = 0;
    /* A node is the same work in whichever phase its graph is launched. */
    row.key.phase = row.graph ? 0 : row.key.phase;
    work->same_shape = join_pool(reader, &reader->shapes, row.key, work);
    work->same_name =
        join_pool(reader, &reader->names,
                  (struct work_key){.name = row.key.name, .callee = row.graph, .kind = row.key.kind}, work);
    if (work->same_shape && shape->registers)
        work->same_shape->shape = *shape;
}

struct read_work *estimate_find_work(struct work_reader *reader, record_ref ref)
{
    struct read_work *work = map_find(&reader->works, random_mix(ref), NULL, NULL);
    if (!work)
        reader->reading->damaged |= !reader->reading->profile->out_of_memory;
    return work;
}

void estimate_take_tally(struct work_reader *reader, record_ref ref)
{
    struct reading *reading = reader->reading;
    struct record_tally tally;
    if (!reading_copy(reading, ref, RECORD_TALLY, &tally, sizeof tally))
        return;
    struct read_work *work = estimate_find_work(reader, tally.work);
    if (!work)
        return;
    work->count += tally.count;
    work->bytes += tally.bytes;
    work->follows += tally.follows;
}

static struct read_call *call_of(struct work_reader *reader, record_ref name, record_ref library,
                                 record_ref size)
{
    record_ref key[] = {name, library, size};
    return estimate_item_of(reader, &reader->calls, map_hash(0, key, sizeof key),
                            &(struct read_call){{name, library, size}}, sizeof(struct read_call));
}

void estimate_take_whole(struct work_reader *reader, record_ref ref)
{
    struct reading *reading = reader->reading;
    struct record_whole whole;
    struct read_call *call;
    if (reading_copy(reading, ref, RECORD_WHOLE, &whole, sizeof whole) &&
        (call = call_of(reader, whole.call, whole.library, whole.call_size)))
        call->time.moments =
            reading_series(reading, ref + offsetof(struct record_whole, time), &call->time).all;
}

/* Estimates a row's untimed work from like rows, with an interval to match. Every row that borrows a mean
 * shares that mean's error, so it is slack, which does not average out over rows. */
static void borrow(struct read_work *work, const struct pool *like)
{
    struct stats *time = &work->time;
    struct guess guess = estimator_guess(&like->samples, &like->scaling, work->size);
    double count = (double)time->untimed, spread = count * fmax(guess.deviation, guess.ns / 4);
    time->total += count * guess.ns;
    time->variance = spread * spread;
    time->slack = 1.96 * spread * guess.doubt;
    time->upper_bound |= like->upper_bound;
    time->untimed = 0;
}

/* How far the events' readings may be from the work's own time, as measured against CUPTI. Cold caches
 * lengthen most readings of some kernels, but not their shortest. A copy to or from the host runs on another
 * engine, and its reading includes the hand-over. So does that of the work behind it. */
static double slack_of(struct reading *reading, const struct read_work *work)
{
    enum { USUAL_NS = 300, COLD_NS = 800, HAND_OVER_NS = 5000 };
    const struct samples *samples = &work->samples;
    bool host = work->key.kind == WORK_COPY && strcmp(reading_text(reading, work->key.name), "DtoD") != 0;
    double handed = host ? 1 : fmin(work->after_copies / fmax(samples->all.weight, 1), 1);
    double plain_ns =
        work->graph ? USUAL_NS : fmin(fmax(samples->all.mean - samples->all.min, USUAL_NS), COLD_NS);
    double timed = (double)(work->time.count - work->time.untimed);
    return fmin(timed * ((1 - handed) * plain_ns + handed * HAND_OVER_NS) + work->time.total * 0.01,
                work->time.total);
}

static void estimate(struct reading *reading, struct read_work *work)
{
    const struct pool *same_shape = work->same_shape, *same_name = work->same_name;
    struct stats *time = &work->time;
    if (!work->samples.all.samples && !same_shape->samples.samples && work->doubtful_ns > 0) {
        samples_add(&work->samples, work->doubtful_ns, 1);
        reading->profile->out_of_memory |= !stats_add_to_bucket(time, stats_bucket(work->doubtful_ns), 1);
        time->upper_bound = true;
    }
    estimator_finish(&work->samples, work->count, time);
    if (work->key.kind == WORK_GRAPH)
        estimator_follow(time, &work->trend, fdim((double)work->count, work->trend.launches),
                         (double)work->count, INFINITY);
    if (time->untimed && same_shape->samples.samples)
        borrow(work, same_shape);
    else if (time->untimed && same_name->samples.samples && work->key.kind == WORK_KERNEL)
        borrow(work, same_name);
    work->is_lent =
        time->untimed && work->graph && work->key.kind == WORK_KERNEL && work->same_kernel->samples.samples;
    if (work->is_lent)
        borrow(work, work->same_layer->samples.samples ? work->same_layer : work->same_kernel);
    time->slack += slack_of(reading, work);
}

const char *estimate_size_text(struct reading *reading, record_ref ref)
{
    return reading_text(reading, call_size_at(reading, ref).text);
}

static void add_work(struct reading *reading, const struct read_work *work)
{
    const struct record_shape *shape = &work->same_shape->shape;
    static const char *const kinds[WORK_KINDS] = {"kernel", "copy", "memset", "graph"};
    const struct work_key *key = &work->key;
    struct work_row row = {
        .kind = kinds[key->kind],
        .name = reading_text(reading, key->name),
        .call = reading_text(reading, work->call),
        .library = reading_text(reading, work->library),
        .phase = reading_text(reading, key->phase),
        .call_size = key->is_folded ? PROFILE_OTHER : estimate_size_text(reading, key->call_size),
        .graph = work->graph_name,
        .gpu = key->gpu,
        .uncounted = work->uncounted,
        .count = work->time.count,
        .bytes = work->bytes,
        .time = work->time,
        .suspect_ns = (uint64_t)work->suspect_ns,
        .registers = shape->registers,
        .static_shared = shape->static_shared,
        .occupancy = shape->occupancy,
        .limiter = reading_text(reading, shape->limiter),
        .best_block = shape->best_block,
        .waves = shape->waves,
    };
    if (key->kind == WORK_KERNEL) {
        for (int i = 0; i < 3; i++) {
            row.grid[i] = key->grid[i];
            row.block[i] = key->block[i];
        }
        row.dynamic_shared = key->dynamic_shared;
    }
    profile_add_work(reading->profile, &row);
    if (key->is_folded)
        profile_add_notes(reading->profile, &(struct note_row){FOLDED_NOTE});
}

/* A call's total is that of its work, so the tables agree. Its other figures come from whole samples. */
static void credit_call(struct work_reader *reader, const struct read_work *work)
{
    struct read_call *call = call_of(reader, work->call, work->library, work->key.call_size);
    if (!call)
        return;
    call->time.count += work->count - MIN(work->follows, work->count);
    call->time.untimed += work->time.untimed; /* a call is not timed if any of its work is not */
    call->time.total += work->time.total;
    call->time.variance += work->time.variance;
    call->time.slack += work->time.slack;
    call->time.upper_bound |= work->time.upper_bound;
}

static void add_call(struct reading *reading, struct read_call *call)
{
    struct stats *time = &call->time;
    if (time->moments.samples > time->count) { /* their launches were folded, or are newer than the count */
        free(time->buckets);
        *time = (struct stats){time->count,    time->untimed, time->total,
                               time->variance, time->slack,   time->upper_bound};
    }
    time->untimed = MIN(time->untimed, time->count);
    if (!time->count && time->total == 0)
        return;
    struct call_row row = {reading_text(reading, call->key[0]), reading_text(reading, call->key[1]),
                           .gpu = *time};
    profile_add_calls(reading->profile, &row);
    struct record_call_size size = call_size_at(reading, call->key[2]);
    if (size.text && !size.partial)
        profile_add_call_sizes(reading->profile,
                               &(struct call_size_row){row.name, reading_text(reading, size.text),
                                                       time->count, size.flops * (double)time->count,
                                                       size.bytes * time->count, *time});
}

void estimate_work(struct work_reader *reader)
{
    struct reading *reading = reader->reading;
    for (struct read_work *work = reader->first; work; work = work->next)
        if (work->count && !reading->damaged && !reading->profile->out_of_memory)
            estimate(reading, work);
}

void estimate_finish_work(struct work_reader *reader)
{
    struct reading *reading = reader->reading;
    for (struct read_work *work = reader->first; work; work = work->next) {
        if ((work->count || work->uncounted) && !reading->damaged && !reading->profile->out_of_memory) {
            add_work(reading, work);
            credit_call(reader, work);
        }
        stats_free(&work->time);
    }
    MAP_EACH (struct read_call, call, &reader->calls) {
        add_call(reading, call);
        stats_free(&call->time);
    }
    totals_sum_kernels(reading->profile);
    map_clear(&reader->works, NULL);
    map_clear(&reader->calls, NULL);
    map_clear(&reader->shapes, NULL);
    map_clear(&reader->names, NULL);
    map_clear(&reader->graphs, NULL);
    arena_free(&reader->arena);
}
