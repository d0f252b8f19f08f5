#include "profiler/estimate/places.h"

#include "common/clock.h"
#include "common/random.h"
#include <math.h>

/* The timed launches of one shape from one stack, over all the strata of its row. */
struct like {
    double samples, ns;
};

struct read_place {
    struct read_place *next;
    const char *stack;
    double launches, at_ns;
    double mean_ns; /* of its timed launches, or 0 */
    struct like *like;
};

void estimate_take_place(struct work_reader *reader, record_ref ref)
{
    struct reading *reading = reader->reading;
    struct record_place entry;
    if (!reading_copy(reading, ref, RECORD_PLACE, &entry, sizeof entry))
        return;
    struct read_work *work = estimate_find_work(reader, entry.work);
    if (!work)
        return;
    struct read_place fresh = {work->places, reading_text(reading, entry.stack),
                               (double)MAX(entry.launches, entry.samples),
                               (double)entry.moment_ms * NS_PER_MS / (double)MAX(entry.launches, 1),
                               (double)entry.sampled_ns / (double)MAX(entry.samples, 1)};
    uint64_t hash = random_mix(random_mix((uintptr_t)work->same_shape) + entry.stack);
    fresh.like = map_find(&reader->likes, hash, NULL, NULL);
    if (!fresh.like && (fresh.like = arena_copy(&reader->arena, &(struct like){0}, sizeof(struct like))))
        reading->profile->out_of_memory |= !map_add(&reader->likes, hash, fresh.like);
    if (fresh.like)
        *fresh.like = (struct like){fresh.like->samples + (double)entry.samples,
                                    fresh.like->ns + (double)entry.sampled_ns};
    if (fresh.launches > 0 && !(work->places = arena_copy(&reader->arena, &fresh, sizeof fresh)))
        reading->profile->out_of_memory = true;
}

static uint64_t whole(double value)
{
    return (uint64_t)llround(fmin(value, 0x1p62));
}

/* A place with no timed launch is taken to be as in the other strata, or else like the row. */
static double weight_of(const struct read_place *place, const struct read_work *work)
{
    if (place->mean_ns > 0)
        return place->launches * place->mean_ns;
    if (place->like && place->like->ns > 0)
        return place->launches * place->like->ns / MAX(place->like->samples, 1);
    return place->launches * work->time.total / (double)work->time.count;
}

static void divide(struct reading *reading, const struct read_work *work, const struct read_place *places)
{
    double launches = 0, weight = 0;
    for (const struct read_place *place = places; place; place = place->next) {
        launches += place->launches;
        weight += weight_of(place, work);
    }
    for (const struct read_place *place = places; place; place = place->next) {
        uint64_t ns = whole(work->time.total * weight_of(place, work) / weight);
        profile_add_stacks(
            reading->profile,
            &(struct stack_row){"gpu", place->stack, reading_text(reading, work->key.name),
                                reading_text(reading, work->call), work->key.gpu,
                                MAX(whole((double)work->time.count * place->launches / launches), 1), ns,
                                .moment = (double)ns * place->at_ns});
    }
}

/* A node that was not captured, or has no stack, belongs to the line that launches its graph. A stratum that
 * has none belongs where its whole row does, which comes before it. */
void estimate_divide_places(struct work_reader *reader)
{
    static const struct read_place unknown = {.stack = "", .launches = 1};
    struct reading *reading = reader->reading;
    struct map others = {0}; /* by the text of a graph's name, or by a shape's pool */
    bool any = false;
    for (struct read_work *work = reader->first; work; work = work->next) {
        const void *key = work->key.kind == WORK_GRAPH ? (const void *)reading_text(reading, work->key.name)
                                                       : work->same_shape;
        any |= work->places != NULL;
        if (key && work->places && !map_find_pointer(&others, key))
            reading->profile->out_of_memory |= !map_set_pointer(&others, key, work->places);
    }
    for (const struct read_work *work = reader->first; any && work; work = work->next) {
        const void *key = work->graph_name ?: work->key.stratum ? (const void *)work->same_shape : NULL;
        const struct read_place *places = work->places ?: key ? map_find_pointer(&others, key) : NULL;
        if (work->time.count && work->time.total >= 1 && !reading->damaged)
            divide(reading, work, places ?: &unknown);
    }
    map_clear(&others, NULL);
    map_clear(&reader->likes, NULL);
}
