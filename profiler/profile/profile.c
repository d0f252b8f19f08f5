/* Rows are found by a hash of their key. Strings are stored once, so that equal text is an equal pointer. */
#include "profiler/profile/profile.h"

#include "common/macros.h"
#include "common/random.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const size_t field_sizes[] = {
    [FIELD_TEXT] = sizeof(char *),        [FIELD_INTEGER] = sizeof(int64_t),
    [FIELD_COUNT] = sizeof(uint64_t),     [FIELD_REAL] = sizeof(double),
    [FIELD_FLAG] = sizeof(bool),          [FIELD_TRIPLE] = 3 * sizeof(int64_t),
    [FIELD_STATS] = sizeof(struct stats),
};

static const char empty[] = "";

/* The profile's own copy of the text, or NULL if memory ran out. `likely` is one that may well be it. */
static const char *intern(struct profile *profile, const char *text, const char *likely)
{
    if (!strcmp(text, likely))
        return likely;
    size_t length = strlen(text);
    uint64_t hash = map_hash(0, text, length);
    char *stored = map_find(&profile->strings, hash, map_same_text, text);
    if (!stored && (stored = arena_copy(&profile->arena, text, length + 1)) &&
        !map_add(&profile->strings, hash, stored))
        return NULL;
    return stored;
}

const char *profile_text(struct profile *profile, const char *text)
{
    const char *stored = intern(profile, text, empty);
    profile->out_of_memory |= !stored;
    return stored ?: empty;
}

/* A row on its way into a table. */
struct probe {
    const struct schema *schema;
    uint64_t by;           /* a group-by's columns, which stand in for the key; or 0 */
    struct profile *texts; /* where its texts are to be stored, or NULL to borrow them */
    const void *newest;    /* of the table, or NULL; most of its texts are those of the next row too */
    uint64_t hash;
    union any_row row;
};

static bool is_key(const struct probe *probe, const struct field *field)
{
    size_t word = field->offset / sizeof(uint64_t);
    return probe->by ? word < 64 && probe->by >> word & 1 : field->rule == RULE_KEY;
}

static const char *text_of(const struct probe *probe, const void *row, const struct field *field)
{
    const char *text = FIELD_OF(char *, row, field);
    if (!text || !*text)
        return empty;
    return probe->texts
               ? intern(probe->texts, text, probe->newest ? FIELD_OF(char *, probe->newest, field) : empty)
               : text;
}

static bool same_key(const void *item, const void *key)
{
    const struct probe *probe = key;
    for (const struct field *field = probe->schema->fields; field->name; field++)
        if (is_key(probe, field) && memcmp(&FIELD_OF(char, item, field), &FIELD_OF(char, &probe->row, field),
                                           field_sizes[field->type]) != 0)
            return false;
    return true;
}

/* Fills the probe with the row's key and nothing else: the state of a row into which nothing has merged. */
static bool take_key(struct probe *probe, const void *row)
{
    for (const struct field *field = probe->schema->fields; field->name; field++) {
        void *value = &FIELD_OF(char, &probe->row, field);
        bool key = is_key(probe, field);
        if (field->type == FIELD_TEXT) {
            if (!(*(const char **)value = key ? text_of(probe, row, field) : empty))
                return false;
        } else if (key) {
            memcpy(value, &FIELD_OF(char, row, field), field_sizes[field->type]);
        } else if (field->rule == RULE_BOTH) {
            *(bool *)value = true;
        }
        for (size_t at = 0; key && at < field_sizes[field->type]; at += sizeof(uint64_t)) {
            uint64_t word; /* no key is a flag, so each is whole words */
            memcpy(&word, (char *)value + at, sizeof word);
            probe->hash = (probe->hash ^ probe->hash >> 32 ^ word) * 0x9e3779b97f4a7c15;
        }
    }
    probe->hash = random_mix(probe->hash);
    return true;
}

static void *append(struct arena *arena, any_table *table, const struct probe *probe)
{
    if (!(table->count & (table->count - 1))) { /* full at each power of two */
        void *rows = reallocarray(table->rows, MAX(2 * table->count, 1), sizeof(void *));
        if (!rows)
            return NULL;
        table->rows = rows;
    }
    void *stored = arena_copy(arena, &probe->row, probe->schema->row_size);
    if (!stored || !map_add(&table->index, probe->hash, stored))
        return NULL;
    return table->rows[table->count++] = stored;
}

static uint64_t merge_count(enum field_rule rule, uint64_t into, uint64_t from)
{
    if (rule == RULE_SUM)
        return into + from < into ? UINT64_MAX : into + from;
    return rule == RULE_MAX ? MAX(into, from) : into ? into : from;
}

static bool merge_field(const struct probe *probe, const struct field *field, void *stored_row,
                        const void *row)
{
    void *into = &FIELD_OF(char, stored_row, field);
    const void *from = &FIELD_OF(char, row, field);
    switch (field->type) {
    case FIELD_TEXT: {
        const char **text = into, *stored = **text ? *text : text_of(probe, row, field);
        *text = stored ? stored : empty;
        return stored;
    }
    case FIELD_INTEGER:
    case FIELD_COUNT:
        *(uint64_t *)into = merge_count(field->rule, *(uint64_t *)into, *(const uint64_t *)from);
        return true;
    case FIELD_REAL:
        if (field->rule == RULE_HYPOT)
            *(double *)into = hypot(*(double *)into, *(const double *)from);
        else if (field->rule == RULE_SUM || *(double *)into == 0)
            *(double *)into += *(const double *)from;
        return true;
    case FIELD_FLAG:
        if (*(const bool *)from == (field->rule != RULE_BOTH))
            *(bool *)into = *(const bool *)from;
        return true;
    case FIELD_STATS:
        return stats_merge(into, from);
    case FIELD_TRIPLE: /* only ever a key */
        break;
    }
    return true;
}

static void *add(struct profile *profile, enum table_id id, uint64_t by, const void *row)
{
    any_table *table = &profile->tables[id];
    struct probe probe;
    memset(&probe, 0, sizeof probe);
    probe.schema = schema_of(id);
    probe.by = by;
    probe.texts = by ? NULL : profile;
    probe.newest = table->count ? table->rows[table->count - 1] : NULL;
    void *stored = NULL;
    if (take_key(&probe, row) && !(stored = map_find(&table->index, probe.hash, same_key, &probe)))
        stored = append(&profile->arena, table, &probe);
    for (const struct field *field = probe.schema->fields; stored && field->name; field++)
        if (field->rule != RULE_KEY && !is_key(&probe, field) && !merge_field(&probe, field, stored, row))
            stored = NULL;
    profile->out_of_memory |= !stored;
    return stored;
}

void *profile_add(struct profile *profile, enum table_id table, const void *row)
{
    return add(profile, table, 0, row);
}

void profile_merge(struct profile *into, const struct profile *from)
{
    into->out_of_memory |= from->out_of_memory;
    for (enum table_id table = 0; table < TABLE_COUNT; table++)
        for (size_t i = 0; i < from->tables[table].count; i++)
            profile_add(into, table, from->tables[table].rows[i]);
}

void profile_absorb(struct profile *into, struct profile *from)
{
    if (into->arena.last || into->out_of_memory) {
        profile_merge(into, from);
        profile_free(from);
    } else {
        *into = *from;
        *from = (struct profile){0};
    }
}

void profile_free(struct profile *profile)
{
    for (enum table_id id = 0; id < TABLE_COUNT; id++) {
        any_table *table = &profile->tables[id];
        for (const struct field *field = schema_of(id)->fields; field->name; field++)
            for (size_t i = 0; field->type == FIELD_STATS && i < table->count; i++)
                stats_free(&FIELD_OF(struct stats, table->rows[i], field));
        map_clear(&table->index, NULL);
        free(table->rows);
    }
    map_clear(&profile->strings, NULL);
    arena_free(&profile->arena);
    *profile = (struct profile){0};
}

uint64_t profile_keys(enum table_id table)
{
    uint64_t keys = 0;
    for (const struct field *field = schema_of(table)->fields; field->name; field++)
        keys |= field->rule == RULE_KEY ? UINT64_C(1) << field->offset / sizeof(uint64_t) : 0;
    return keys;
}

void profile_group(struct profile *groups, const struct profile *from, struct query query)
{
    const any_table *table = &from->tables[query.table];
    for (size_t i = 0; i < table->count; i++) {
        union any_row row;
        memcpy(&row, table->rows[i], schema_of(query.table)->row_size);
        if (!query.where || query.where(&row))
            add(groups, query.table, query.by, &row);
    }
}

const void *profile_find_group(const struct profile *groups, struct query query, const void *row)
{
    struct probe probe = {schema_of(query.table), query.by};
    take_key(&probe, row);
    return map_find(&groups->tables[query.table].index, probe.hash, same_key, &probe);
}
