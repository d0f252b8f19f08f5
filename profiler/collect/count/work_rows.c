#include "profiler/collect/count/work_rows.h"

#include "profiler/collect/lasting.h"
#include "profiler/profile/profile.h"
#include <string.h>

enum { MOST_STRATA = 4096, MOST_WITH_FOLDED = 3 * WORK_MOST_ROWS };

/* These change under LOCK_WORK_ROWS. */
static struct map works;
static unsigned strata;

enum engine work_engine(const struct work_key *key)
{
    const char *name = key->kind == WORK_COPY ? record_text_at(key->name) : "";
    return !strncmp(name, "HtoD", 4)   ? ENGINE_UPLOAD
           : !strncmp(name, "DtoH", 4) ? ENGINE_DOWNLOAD
                                       : ENGINE_MULTIPROCESSORS;
}

static void guess_demand(struct work *work, const char *library)
{
    enum { MULTIPROCESSORS = 128, LARGE_BYTES = 256 << 10 };
    const struct work_key *key = &work->key;
    work->is_collective =
        key->kind == WORK_KERNEL && (!strcmp(library, "nccl") || work->operation->is_collective);
    if (key->kind == WORK_KERNEL)
        work->waves = (float)key->grid[0] * (float)key->grid[1] * (float)key->grid[2] / MULTIPROCESSORS;
    else
        work->waves = key->kind == WORK_GRAPH || key->grid[0] >= stats_bucket(LARGE_BYTES) / 4;
    work->engine = work_engine(key);
}

static struct work *find_work(struct work_owner owner, const struct work_key *key,
                              struct operation *operation, bool may_add)
{
    uint64_t hash = work_key_hash(key);
    struct work *work = map_find(&works, hash, work_has_key, key);
    if (work || !may_add || !(work = lasting_new(sizeof *work)))
        return work;
    struct record_work row = {.key = *key,
                              .call = owner.call->head.name,
                              .library = owner.call->head.library,
                              .graph = owner.graph};
    *work = (struct work){.key = *key,
                          .row = record_add(RECORD_WORK, &row, sizeof row),
                          .operation = operation,
                          .usual_ns = float_load(&operation->latest_ns),
                          .firsts = key->stratum ? 1 : budget_first_launches(operation->rows)};
    guess_demand(work, record_text_at(owner.call->head.library));
    if (!work->row || !map_add(&works, hash, work))
        return NULL;
    work->described = key->is_folded || key->stratum;
    strata += key->stratum != 0;
    PUBLISH(operation->rows, operation->rows + !key->stratum);
    return work;
}

static struct work_key folded(const struct work_key *key)
{
    return (struct work_key){.name = key->name,
                             .phase = key->phase,
                             .callee = key->callee,
                             .kind = key->kind,
                             .gpu = key->gpu,
                             .is_folded = true};
}

/* The row for this key, or the nearest that there is room for. */
static struct work *find_room(struct work_owner owner, struct work_key key, struct operation *operation)
{
    size_t rows = record_is_crowded() ? SIZE_MAX : works.count - strata;
    if (key.stratum)
        return find_work(owner, &key, operation, rows < SIZE_MAX && strata < MOST_STRATA);
    struct work *work =
        find_work(owner, &key, operation, rows < WORK_MOST_ROWS && operation->rows < WORK_MOST_ROWS_OF_ONE);
    if (!work && key.call_size)
        PUBLISH(((struct record_call_size *)record_at(key.call_size))->partial, true);
    if (!work)
        PUBLISH(operation->is_full, true);
    key = folded(&key);
    if (!work)
        work = find_work(owner, &key, operation, rows < MOST_WITH_FOLDED);
    if (!work && (operation = operation_named(key.kind, PROFILE_OTHER))) {
        key.name = operation->name;
        key.phase = 0;
        work = find_work(owner, &key, operation, true);
    }
    return work;
}

struct tally *work_add_tally(struct thread *thread, const struct work_key *key, struct operation *operation,
                             struct work_owner owner)
{
    /* Where every launch has a new shape, take no lock. A call size's count must stay exact, so its row is
     * sought. */
    if (OBSERVE(operation->is_full) && !key->call_size && !key->stratum) {
        struct work_key rest = folded(key);
        struct tally *tally = map_find(&thread->tallies, work_key_hash(&rest), work_has_key, &rest);
        if (tally)
            return tally;
    }
    if (OBSERVE(record->cut) & RECORD_CUT_MEMORY)
        return NULL;
    lock_take(LOCK_WORK_ROWS);
    struct work *work = find_room(owner, *key, operation);
    lock_release(LOCK_WORK_ROWS);
    if (!work)
        return NULL;
    /* Folded shapes are endless, so the thread knows their row only by its own key. */
    if (work->key.is_folded)
        key = &work->key;
    uint64_t hash = work_key_hash(key);
    struct tally *tally = map_find(&thread->tallies, hash, work_has_key, key);
    if (tally || !(tally = lasting_new(sizeof *tally)))
        return tally;
    struct work_key whole = *key;
    whole.stratum = 0;
    struct record_tally row = {.work = record_ref_of(work->row), .print = (uint16_t)work_key_hash(&whole)};
    *tally = (struct tally){*key, work, record_add(RECORD_TALLY, &row, sizeof row)};
    return tally->row && map_add(&thread->tallies, hash, tally) ? tally : NULL;
}

/* Where there is no room for a stratum, the whole row takes its launches again. */
HOT struct tally *work_find_stratum(struct thread *thread, struct tally *whole, uint8_t stratum)
{
    struct work_key key = whole->key;
    key.stratum = stratum;
    struct tally *tally =
        work_find_tally(thread, &key, whole->work->operation, (struct work_owner){thread->row});
    if (!tally)
        PUBLISH(whole->work->is_split, false);
    if (whole->row->is_split != (tally != NULL)) {
        whole->row->is_split = tally;
        whole->row->draw = (struct record_draw){0};
        PUBLISH(whole->row->due, 0);
    }
    return tally ?: whole;
}
