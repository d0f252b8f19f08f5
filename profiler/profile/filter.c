/* A filter copies the rows that it keeps into a new profile. */
#include "profiler/profile/filter.h"

#include "common/macros.h"
#include "common/name.h"
#include "profiler/profile/totals.h"
#include <errno.h>
#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool has_number(const struct filter_numbers *set, int64_t number)
{
    for (size_t i = 0; i < set->count; i++)
        if (number >= set->ranges[i].first && number <= set->ranges[i].last)
            return true;
    return !set->count;
}

static bool has_library(const struct filter *filter, const char *library)
{
    for (size_t i = 0; i < filter->libraries.count; i++)
        if (!strcasecmp(library, filter->libraries.words[i]))
            return true;
    return !filter->libraries.count;
}

static bool has_name(const struct filter *filter, const char *name)
{
    for (size_t i = 0; name && i < filter->names.count; i++)
        if (strcasestr(name, filter->names.words[i]) || !fnmatch(filter->names.words[i], name, FNM_CASEFOLD))
            return true;
    return !filter->names.count;
}

static bool has_symbol(const struct filter *filter, const char *symbol)
{
    if (has_name(filter, symbol))
        return true;
    char *whole = name_demangle(symbol), *shown = name_short(symbol, 0);
    bool found = has_name(filter, whole) || has_name(filter, shown);
    free(whole);
    free(shown);
    return found;
}

static bool has_library_of_call(const struct filter *filter, const struct profile *profile, const char *call)
{
    for (size_t i = 0; filter->libraries.count && i < profile->calls.count; i++)
        if (profile->calls.rows[i]->name == call && has_library(filter, profile->calls.rows[i]->library))
            return true;
    return !filter->libraries.count;
}

static bool passes(const struct filter *filter, const struct profile *profile, enum table_id table,
                   const void *row)
{
    const char *library = NULL, *call = "";
    unsigned roles = 0;
    bool named = false;
    for (const struct field *field = schema_of(table)->fields; field->name; field++) {
        roles |= field->role;
        if (field->role & ROLE_GPU && FIELD_OF(int64_t, row, field) >= 0 &&
            !has_number(&filter->gpus, FIELD_OF(int64_t, row, field)))
            return false;
        if (field->role & ROLE_LIBRARY)
            library = FIELD_OF(char *, row, field);
        if (field->role & ROLE_CALL)
            call = FIELD_OF(char *, row, field);
        if (field->role & (ROLE_NAME | ROLE_CALL | ROLE_SYMBOL) && !named)
            named = (field->role & ROLE_SYMBOL ? has_symbol : has_name)(filter, FIELD_OF(char *, row, field));
    }
    if (roles & (ROLE_NAME | ROLE_CALL | ROLE_SYMBOL) && !named)
        return false;
    return library ? has_library(filter, library)
                   : !(roles & (ROLE_CALL | ROLE_SYMBOL)) || has_library_of_call(filter, profile, call);
}

struct filtering {
    const struct filter *filter;
    struct profile *from, kept;
    struct profile chosen; /* lists the work that passes, and owns only that list */
};

/* The work of `from` and of `kept`, grouped as a table that sums it. */
struct sums {
    struct query query;
    struct profile before, after;
};

/* Cuts a call's GPU time down to its work that was kept. Returns the share of its launches that this is. */
static double narrow(struct filtering *filtering, const struct sums *sums, struct work_row key,
                     struct stats *time)
{
    const struct work_row *before = profile_find_group(&sums->before, sums->query, &key);
    const struct work_row *after = profile_find_group(&sums->after, sums->query, &key) ?: &key;
    if (!before || after->count == before->count)
        return 1;
    double share = (double)after->count / (double)before->count;
    uint64_t calls = (uint64_t)howmany((unsigned __int128)time->count * after->count, before->count);
    const struct stats *left = &after->time;
    if (calls == left->count) {
        *time = *left;
    } else { /* the samples are of launches, not of calls */
        *time = (struct stats){calls,       MIN(left->untimed, calls), left->total, left->variance,
                               left->slack, left->upper_bound};
        profile_add_notes(&filtering->kept,
                          &(struct note_row){"A call that queues several launches, and ran on other GPUs "
                                             "too, is counted in proportion to its launches."});
    }
    return share;
}

/* Three tables hold sums of the work, which must follow it. Returns whether anything is left of the row. */
static bool follow_work(struct filtering *filtering, const struct sums *sums, enum table_id table,
                        union any_row *row)
{
    if (table == TABLE_kernels && filtering->from->work.count) {
        row->kernels = (struct kernel_row){row->kernels.symbol, .captured = row->kernels.captured};
        return row->kernels.captured;
    }
    if (table == TABLE_calls)
        narrow(filtering, sums, (struct work_row){.call = row->calls.name, .library = row->calls.library},
               &row->calls.gpu);
    if (table != TABLE_call_sizes)
        return true;
    struct call_size_row *size = &row->call_sizes;
    double share = narrow(filtering, sums,
                          (struct work_row){.call = size->call, .call_size = size->call_size}, &size->gpu);
    if (share < 1) {
        size->count = size->gpu.count;
        size->flops *= share;
        size->bytes = (uint64_t)llround((double)size->bytes * share);
    }
    return share > 0;
}

static void keep_table(struct filtering *filtering, enum table_id table)
{
    const struct profile *from = filtering->from;
    struct sums sums = {
        {TABLE_work, BY(work, call) | (table == TABLE_calls ? BY(work, library) : BY(work, call_size))}};
    /* Only a filter by GPU can take away part of the work of a call that it keeps. */
    if (filtering->filter->gpus.count && (table == TABLE_calls || table == TABLE_call_sizes)) {
        profile_group(&sums.before, from, sums.query);
        profile_group(&sums.after, &filtering->chosen, sums.query);
    }
    for (size_t i = 0; i < from->tables[table].count; i++) {
        union any_row row;
        memcpy(&row, from->tables[table].rows[i], schema_of(table)->row_size);
        if (follow_work(filtering, &sums, table, &row) && passes(filtering->filter, from, table, &row))
            profile_add(&filtering->kept, table, &row);
    }
    filtering->kept.out_of_memory |= sums.before.out_of_memory || sums.after.out_of_memory;
    profile_free(&sums.before);
    profile_free(&sums.after);
}

static int keep_rows(void *context)
{
    struct filtering *filtering = context;
    const struct profile *from = filtering->from;
    struct profile *chosen = &filtering->chosen;
    if (!(chosen->work.rows = calloc(from->work.count + 1, sizeof(void *))))
        return ENOMEM;
    for (size_t i = 0; i < from->work.count; i++)
        if (passes(filtering->filter, from, TABLE_work, from->work.rows[i]))
            chosen->work.rows[chosen->work.count++] = from->work.rows[i];
    profile_merge(&filtering->kept, chosen);
    totals_sum_kernels(&filtering->kept);
    for (enum table_id table = 0; table < TABLE_COUNT; table++)
        if (table != TABLE_work)
            keep_table(filtering, table);
    free(chosen->work.rows);
    return 0;
}

static void apply(const struct filter *filter, struct profile *profile, const char *note)
{
    struct filtering filtering = {filter, profile, {.out_of_memory = profile->out_of_memory}};
    if (name_with_room(keep_rows, &filtering))
        filtering.kept.out_of_memory = true;
    profile_add_notes(&filtering.kept, &(struct note_row){note});
    profile_free(profile);
    *profile = filtering.kept;
}

static void count_gpu(const struct filter *filter, int64_t gpu, size_t on_gpus[2])
{
    on_gpus[has_number(&filter->gpus, gpu)] += gpu >= 0;
}

const char *filter_input(const struct filter *filter, struct profile *input, bool *cut)
{
    size_t ranks = 0, on_gpus[2] = {0}; /* rows on other GPUs, and on those asked for */
    for (size_t i = 0; i < input->processes.count; i++)
        ranks += has_number(&filter->ranks, input->processes.rows[i]->rank);
    for (enum table_id table = 0; table < TABLE_COUNT; table++)
        for (const struct field *field = schema_of(table)->fields; field->name; field++)
            for (size_t i = 0; field->role & ROLE_GPU && i < input->tables[table].count; i++)
                count_gpu(filter, FIELD_OF(int64_t, input->tables[table].rows[i], field), on_gpus);
    if (ranks && ranks < input->processes.count)
        return "it holds other ranks too, merged with those asked for. Keep a profile for each rank: "
               "GPUSHIM_OUTPUT=rank%r.json";
    if ((filter->gpus.count || filter->libraries.count) && input->kernels.count && !input->work.count)
        return "it has no \"work\" table, which gives the GPU and the library of each kernel";
    if ((filter->ranks.count && !ranks) || (filter->gpus.count && !on_gpus[true])) {
        profile_free(input);
    } else if ((*cut = on_gpus[false])) {
        apply(&(struct filter){.gpus = filter->gpus}, input, TOTALS_CUT);
    }
    return NULL;
}

bool filter_rows(const struct filter *filter, struct profile *profile)
{
    if (!filter->names.count && !filter->libraries.count)
        return false;
    apply(&(struct filter){.names = filter->names, .libraries = filter->libraries}, profile, TOTALS_NARROWED);
    return true;
}
