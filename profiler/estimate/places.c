#include "profiler/estimate/places.h"

#include "profiler/profile/totals.h"
#include <math.h>

struct read_place {
    struct read_place *next;
    const char *stack;
    struct record_place entry;
};

void estimate_take_place(struct work_reader *reader, record_ref ref)
{
    struct reading *reading = reader->reading;
    struct read_place fresh = {0};
    const struct record_place *entry = &fresh.entry;
    if (!reading_copy(reading, ref, RECORD_PLACE, &fresh.entry, sizeof fresh.entry))
        return;
    const double figures[] = {entry->draws, entry->say,       entry->squared_says, entry->moment_ns,
                              entry->timed, entry->timed_say, entry->timed_ns};
    for (size_t i = 0; i < COUNT_OF(figures); i++)
        reading->damaged |= !reading_is_sane(figures[i]);
    struct read_work *work = estimate_find_work(reader, entry->work);
    if (!work || reading->damaged ||
        !(entry->draws >= 1 && entry->say > 0.01 && entry->squared_says > 0.0001))
        return;
    fresh.next = work->places;
    fresh.stack = reading_text(reading, entry->stack);
    reading->profile->out_of_memory |= !(work->places = arena_copy(&reader->arena, &fresh, sizeof fresh));
}

/* The launches of a row that had no stack taken, and what the others say of them. */
struct rest {
    double launches, draws, say, squared_says;
};

static double launches_of(const struct record_place *place, const struct read_work *work,
                          const struct rest *rest)
{
    double drawn = place->draws * fmin((double)work->time.count / rest->draws, 1);
    return drawn + rest->launches * place->say / rest->say;
}

/* A place with no timed launch is taken to be like its row. */
static double mean_of(const struct record_place *place, const struct read_work *work)
{
    return place->timed_say > 0.01 && place->timed_ns > 0 ? place->timed_ns / place->timed_say
                                                          : work->time.total / (double)work->time.count;
}

/* A place's time is in doubt by its row's total, by its share of the launches, and by how long its own are.
 * The stacks of a graph's nodes were all taken, so their shares are in none. */
static void divide(struct reading *reading, const struct read_work *work, const struct read_place *places)
{
    const struct stats *time = &work->time;
    struct rest rest = {0};
    for (const struct read_place *place = places; place; place = place->next) {
        rest.draws += place->entry.draws;
        rest.say += place->entry.say;
        rest.squared_says += place->entry.squared_says;
    }
    rest.launches = fdim((double)time->count, rest.draws);
    double effective = estimator_effective(rest.say, rest.squared_says, rest.launches), weight = 0;
    for (const struct read_place *place = places; place; place = place->next)
        weight += launches_of(&place->entry, work, &rest) * mean_of(&place->entry, work);
    for (const struct read_place *place = places; place; place = place->next) {
        const struct record_place *entry = &place->entry;
        double launches = launches_of(entry, work, &rest);
        double share = launches * mean_of(entry, work) / weight, ns = time->total * share;
        double count_error =
            work->graph ? 0 : rest.launches * estimator_share_error(entry->say / rest.say, effective);
        double timed = fmax(entry->timed, 1), untimed = fdim(launches, timed);
        double mean_error = 1.96 * moments_deviation(&work->samples.rest) * sqrt(untimed * launches / timed);
        double error = hypot(1.96 * sqrt(time->variance * share),
                             hypot(count_error * ns / launches, mean_error * (1 - share)));
        profile_add_stacks(reading->profile,
                           &(struct stack_row){"gpu", place->stack, reading_text(reading, work->key.name),
                                               reading_text(reading, work->call), work->key.gpu,
                                               MAX(totals_whole_ns(launches), 1), totals_whole_ns(ns),
                                               .moment = ns * entry->moment_ns / entry->say,
                                               .error_ns = error, .slack_ns = time->slack * share,
                                               .count_error = count_error});
    }
}

/* A node that was not captured, or has no stack, belongs to the line that launches its graph. A stratum that
 * has none belongs where its whole row does, which comes before it. */
void estimate_divide_places(struct work_reader *reader)
{
    static const struct read_place unknown = {.stack = "",
                                              .entry = {.draws = 0x1p62, .say = 1, .squared_says = 1}};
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
}
