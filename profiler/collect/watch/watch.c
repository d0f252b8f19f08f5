#include "profiler/collect/watch/watch.h"

#include "profiler/collect/busy.h"
#include "profiler/collect/count/calls.h"
#include "profiler/collect/cuda/contexts.h"
#include "profiler/collect/watch/series.h"
#include "profiler/record/reading.h"
#include <math.h>
#include <stdlib.h>

struct meters (*watch_read_meters)(const char *uuid, bool with_load);

/* By nvidia-smi's index, as work rows name their GPU. The totals are those that the series holds. */
static struct card {
    const struct device *device;
    struct record_watch *row;
    struct meters meters;
    double launches, busy_ns, kernels;
} cards[MAX_GPUS];

/* Launches are summed from the threads' tallies, which costs a launch nothing. */
static struct {
    record_ref end; /* of the entries that have been looked at */
    struct counter {
        const struct record_tally *tally;
        int gpu;
    } * counters;
    size_t count, room;
    double kernels;
    uint64_t measured_ticks;
    bool any_card;
} seen;

bool watch_take_meters(void)
{
    bool found = false;
    for (int ordinal = 0; ordinal < MAX_GPUS; ordinal++) {
        const struct device *device = device_if_used(ordinal);
        if (!device || !device->row)
            continue;
        struct card *card = &cards[device->gpu];
        found |= !card->device;
        card->device = card->device ?: device;
        card->meters = watch_read_meters(device->uuid, !OBSERVE(device->row->shared));
    }
    seen.any_card |= found;
    return found;
}

static bool add_counter(const struct record_tally *tally)
{
    const struct work_key *key = &((const struct record_work *)record_at(tally->work))->key;
    if (key->kind != WORK_KERNEL && key->kind != WORK_GRAPH)
        return true;
    if (seen.count == seen.room) {
        struct counter *more = reallocarray(seen.counters, 2 * seen.room + 64, sizeof *more);
        if (!more)
            return false;
        seen.counters = more;
        seen.room = 2 * seen.room + 64;
    }
    seen.counters[seen.count++] = (struct counter){tally, key->gpu};
    return true;
}

static void count_launches(double launches[MAX_GPUS])
{
    seen.end = seen.end ?: sizeof *record;
    for (record_ref used = OBSERVE(record->used); seen.end < used;) {
        const struct record_entry *entry = record_at(seen.end);
        if (entry->type == RECORD_TALLY && !add_counter(record_at(seen.end)))
            break;
        seen.kernels += entry->type == RECORD_OF(kernels);
        seen.end += entry->size;
    }
    for (const struct counter *each = seen.counters; each && each < seen.counters + seen.count; each++) {
        uint64_t count;
        reading_snapshot(&count, &each->tally->count, sizeof count);
        launches[each->gpu] += (double)count;
    }
}

/* The latest is kept too: it may be a collective, or the one launch that the program waits for. */
static void note_unfinished(struct record_state *state, const struct device *device,
                            const struct record_bin *span)
{
    static const struct record_work *rows[QUEUE_HISTORY];
    size_t count = busy_unfinished(device, rows, COUNT_OF(rows));
    if (count > RECORD_UNFINISHED)
        rows[RECORD_UNFINISHED - 1] = rows[count - 1];
    /* A stream that could not be asked stays unfinished while the GPU idles. A collective has its own mark.
     */
    bool at_work = count && (span->busy_ns > 0 || !strcmp(record_text_at(rows[count - 1]->library), "nccl"));
    if (span->launches > 0 || !at_work || record_ref_of(rows[0]) != state->unfinished[0])
        state->still_ticks = clock_ticks();
    for (size_t i = 0; i < RECORD_UNFINISHED; i++)
        state->unfinished[i] = i < count ? record_ref_of(rows[i]) : 0;
}

static void account(struct card *card, double launches, double ns, double end_ns)
{
    static const struct record_watch empty;
    if (!card->row && (card->row = record_add(RECORD_WATCH, &empty, sizeof empty)))
        PUBLISH(card->row->gpu, card->device->gpu);
    struct record_watch *row = card->row;
    if (!row)
        return;
    const struct meters *meters = &card->meters;
    double busy_ns = busy_so_far_ns(card->device);
    struct record_bin span = {
        .ns = ns,
        .launches = launches - card->launches,
        .new_kernels = seen.kernels - card->kernels,
        .busy_ns = busy_ns - card->busy_ns,
        .load_ns = meters->load * ns,
        .joules = meters->watts * ns / NS_PER_S,
        .capped_ns = meters->capped * ns,
        .hot_ns = meters->hot * ns,
        .braked_ns = meters->braked * ns,
    };
    struct record_state *next = &row->copies[~row->version & 1];
    __atomic_thread_fence(__ATOMIC_RELEASE); /* a reader that sees these stores also sees the last version */
    *next = row->copies[row->version & 1];
    series_add(&next->series, end_ns, &span);
    note_unfinished(next, card->device, &span);
    PUBLISH(row->version, row->version + 1);
    card->launches = launches;
    card->kernels = seen.kernels;
    card->busy_ns = busy_ns;
}

void watch_account(void)
{
    uint64_t measured = record_measured_ticks();
    double ns = clock_span_ns(measured - seen.measured_ticks), launches[MAX_GPUS] = {0};
    double end_ns = clock_span_ns(clock_ticks() - record->start_ticks);
    seen.measured_ticks = measured;
    if (ns == 0 || !seen.any_card)
        return;
    count_launches(launches);
    for (struct card *card = cards; card < cards + MAX_GPUS; card++)
        if (card->device)
            account(card, launches[card - cards], ns, end_ns);
}
