/* Estimates GPU time from a record's work rows, and sums it by kernel, by call and by problem. */
#include "profiler/reading.h"

#include "common/macros.h"
#include "common/random.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>

struct read_work {
    struct record_work row;
    struct estimator samples;
    struct stats time;
    uint64_t count, bytes, leads;
};

/* The GPU time of one call with one problem. */
struct read_call {
    record_ref key[3]; /* call, library, problem */
    struct stats time; /* the samples of whole calls, and the total of their work */
};

/* The samples of the rows that share part of a key. */
struct pool {
    struct moments samples;
    struct record_shape shape;
    bool upper_bound;
};

/* The item with this hash, which begins as zeros. A 64-bit hash is key enough for the rows of one record. */
static void *item_of(struct reading *reading, struct map *map, uint64_t hash, size_t size)
{
    void *item = map_find(map, hash, NULL, NULL);
    if (!item && (!(item = calloc(1, size)) || !map_add(map, hash, item))) {
        free(item);
        reading->profile->out_of_memory = true;
        return NULL;
    }
    return item;
}

void reading_take_work(struct reading *reading, record_ref ref)
{
    struct read_work *work = item_of(reading, &reading->works, random_mix(ref), sizeof *work);
    if (!work || !reading_copy(reading, ref, RECORD_WORK, &work->row, sizeof work->row))
        return;
    work->samples = reading_series(reading, ref + offsetof(struct record_work, time), &work->time);
    const struct record_shape *shape = &work->row.shape;
    if (work->row.key.kind >= WORK_KINDS || !(work->row.doubtful_ns >= 0 && work->row.doubtful_ns < 1e18) ||
        !(shape->occupancy >= 0 && shape->occupancy <= 1 && shape->waves >= 0 && isfinite(shape->waves)))
        reading->damaged = true;
}

void reading_take_tally(struct reading *reading, record_ref ref)
{
    struct record_tally tally;
    if (!reading_copy(reading, ref, RECORD_TALLY, &tally, sizeof tally))
        return;
    struct read_work *work = map_find(&reading->works, random_mix(tally.work), NULL, NULL);
    if (!work) {
        reading->damaged |= !reading->profile->out_of_memory;
        return;
    }
    work->count += tally.count;
    work->bytes += tally.bytes;
    work->leads += tally.leads;
}

static struct read_call *call_of(struct reading *reading, record_ref name, record_ref library,
                                 record_ref problem)
{
    record_ref key[] = {name, library, problem};
    struct read_call *call = item_of(reading, &reading->calls, map_hash(0, key, sizeof key), sizeof *call);
    if (call)
        memcpy(call->key, key, sizeof key);
    return call;
}

void reading_take_whole(struct reading *reading, record_ref ref)
{
    struct record_whole whole;
    struct read_call *call;
    if (reading_copy(reading, ref, RECORD_WHOLE, &whole, sizeof whole) &&
        (call = call_of(reading, whole.call, whole.library, whole.problem)))
        call->time.moments =
            reading_series(reading, ref + offsetof(struct record_whole, time), &call->time).all;
}

enum kinship { SAME_SHAPE, SAME_NAME };

static struct pool *pool_of(struct reading *reading, struct map *pools, struct work_key key,
                            enum kinship kinship)
{
    key.stratum = key.stratum == WORK_FOLDED;
    if (kinship == SAME_NAME)
        key = (struct work_key){.name = key.name, .kind = key.kind};
    return item_of(reading, pools, map_hash(kinship, &key, sizeof key), sizeof(struct pool));
}

/* Estimates a row that has no sample of its own from its kin, with an interval to match. */
static void borrow(struct read_work *work, const struct pool *kin)
{
    double count = (double)work->count, mean = kin->samples.mean;
    work->time.total = count * mean;
    work->time.variance = pow(count * fmax(moments_deviation(&kin->samples), mean / 4), 2);
    work->time.upper_bound = kin->upper_bound;
    work->time.untimed = 0;
}

/* How far the events' readings may be from the work's own time, as measured against CUPTI. A copy to or from
 * the host runs on another engine, and its reading includes the hand-over. */
static double slack_of(struct reading *reading, const struct read_work *work)
{
    enum { USUAL_NS = 300, HOST_COPY_NS = 5000 };
    bool host =
        work->row.key.kind == WORK_COPY && strcmp(reading_text(reading, work->row.key.name), "DtoD") != 0;
    double timed = (double)(work->time.count - work->time.untimed);
    return fmin(timed * (host ? HOST_COPY_NS : USUAL_NS) + work->time.total * 0.01, work->time.total);
}

static void estimate(struct reading *reading, struct read_work *work, const struct pool *same_shape,
                     const struct pool *same_name)
{
    struct stats *time = &work->time;
    time->upper_bound = work->row.upper_bound;
    if (!work->samples.all.samples && !same_shape->samples.samples && work->row.doubtful_ns > 0) {
        estimator_add(&work->samples, work->row.doubtful_ns, 1);
        reading->profile->out_of_memory |= !stats_add_to_bucket(time, stats_bucket(work->row.doubtful_ns), 1);
        time->upper_bound = true;
    }
    estimator_finish(&work->samples, work->count, time);
    if (time->untimed && same_shape->samples.samples)
        borrow(work, same_shape);
    else if (time->untimed && same_name->samples.samples && work->row.key.kind == WORK_KERNEL)
        borrow(work, same_name);
    time->slack = slack_of(reading, work);
}

static struct record_problem problem_at(struct reading *reading, record_ref ref)
{
    struct record_problem problem = {0};
    if (ref && reading_copy(reading, ref, RECORD_PROBLEM, &problem, sizeof problem))
        reading->damaged |= !(problem.flops >= 0 && problem.flops < 1e60);
    return problem;
}

static void add_work(struct reading *reading, const struct read_work *work, const struct record_shape *shape)
{
    static const char *const kinds[WORK_KINDS] = {"kernel", "copy", "memset", "graph"};
    const struct work_key *key = &work->row.key;
    struct work_row row = {
        .kind = kinds[key->kind],
        .name = reading_text(reading, key->name),
        .call = reading_text(reading, work->row.call),
        .library = reading_text(reading, work->row.library),
        .phase = reading_text(reading, key->phase),
        .problem = key->stratum == WORK_FOLDED
                       ? PROFILE_OTHER
                       : reading_text(reading, problem_at(reading, key->problem).text),
        .gpu = key->gpu,
        .count = work->time.count,
        .bytes = work->bytes,
        .time = work->time,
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
        if (strstr(row.name, "nccl"))
            reading->process.collective_ns += (uint64_t)fmin(row.time.total, 0x1p52);
        profile_add_kernels(reading->profile,
                            &(struct kernel_row){.symbol = row.name, .count = row.count, .gpu = row.time});
    }
    profile_add_work(reading->profile, &row);
}

/* A call's total is that of its work, so the tables agree. Its other figures come from whole samples. */
static void credit_call(struct reading *reading, const struct read_work *work)
{
    struct read_call *call = call_of(reading, work->row.call, work->row.library, work->row.key.problem);
    if (!call)
        return;
    call->time.count += work->leads;
    call->time.untimed += work->time.untimed ? work->leads : 0;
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
    if (!time->count && time->total == 0)
        return;
    struct call_row row = {reading_text(reading, call->key[0]), reading_text(reading, call->key[1]),
                           .gpu = *time};
    profile_add_calls(reading->profile, &row);
    struct record_problem problem = problem_at(reading, call->key[2]);
    if (problem.text && !problem.partial)
        profile_add_problems(reading->profile,
                             &(struct problem_row){row.name, reading_text(reading, problem.text), time->count,
                                                   problem.flops * (double)time->count,
                                                   problem.bytes * time->count, *time});
}

#define EACH_ITEM(type, each, map)                    \
    for (size_t at_ = 0; at_ < (map).capacity; at_++) \
        for (type *each = (map).slots[at_].item; each; (each) = NULL)

static void fill_pools(struct reading *reading, struct map *pools)
{
    EACH_ITEM (struct read_work, work, reading->works) {
        for (enum kinship kinship = SAME_SHAPE; kinship <= SAME_NAME; kinship++) {
            struct pool *pool = pool_of(reading, pools, work->row.key, kinship);
            if (!pool)
                return;
            moments_merge(&pool->samples, &work->samples.all);
            pool->upper_bound |= work->row.upper_bound;
            if (work->row.shape.registers)
                pool->shape = work->row.shape;
        }
    }
}

void reading_finish_work(struct reading *reading)
{
    struct map pools = {0};
    double total = 0;
    fill_pools(reading, &pools);
    EACH_ITEM (struct read_work, work, reading->works) {
        if (work->count && !reading->damaged && !reading->profile->out_of_memory) {
            const struct pool *same_shape = pool_of(reading, &pools, work->row.key, SAME_SHAPE);
            estimate(reading, work, same_shape, pool_of(reading, &pools, work->row.key, SAME_NAME));
            add_work(reading, work, &same_shape->shape);
            credit_call(reading, work);
            total += work->time.total;
            reading->process.gpu_estimated |= stats_is_estimate(&work->time);
        }
        stats_free(&work->time);
    }
    reading->process.gpu_ns = (uint64_t)fmin(fmax(total, 0), 0x1p62);
    EACH_ITEM (struct read_call, call, reading->calls) {
        add_call(reading, call);
        stats_free(&call->time);
    }
    map_clear(&pools, free);
    map_clear(&reading->works, free);
    map_clear(&reading->calls, free);
}
