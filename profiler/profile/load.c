/* Keys that are not known are passed over; those that are must make sense. */
#include "profiler/profile/load.h"

#include "common/macros.h"
#include "common/text.h"
#include "profiler/profile/json.h"
#include "profiler/profile/sites.h"
#include "profiler/profile/totals.h"
#include <json-c/json.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define ROUGH_NOTE "A profile had no histograms, so percentiles are rough."

static __thread char cause[256];

static const char *PRINTF(1, 2) because(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    vsnprintf(cause, sizeof cause, format, values);
    va_end(values);
    return text_clean(cause);
}

static size_t length_of(json_object *list)
{
    return json_object_is_type(list, json_type_array) ? json_object_array_length(list) : 0;
}

/* Each reader leaves its result alone if the value is absent, and returns false if it makes no sense. */
static bool read_real(json_object *value, double *result)
{
    if (!value)
        return true;
    *result = json_object_get_double(value);
    json_type type = json_object_get_type(value);
    return (type == json_type_int || type == json_type_double) && *result >= 0 && *result < 1e40;
}

/* Tools that hold every number as a double may save 12 as 12.0. */
static bool read_integer(json_object *value, int64_t *result)
{
    if (!value)
        return true;
    *result = json_object_get_int64(value);
    if (json_object_is_type(value, json_type_double) ? json_object_get_double(value) != (double)*result
                                                     : !json_object_is_type(value, json_type_int))
        return false;
    return *result != INT64_MAX && *result != INT64_MIN;
}

static bool read_count(json_object *value, uint64_t *result)
{
    return read_integer(value, (int64_t *)result) && (int64_t)*result >= 0;
}

static bool read_flag(json_object *value, bool *result)
{
    if (value)
        *result = json_object_get_boolean(value);
    return !value || json_object_is_type(value, json_type_boolean);
}

static bool read_histogram(json_object *pairs, struct stats *stats)
{
    if (!json_object_is_type(pairs, json_type_array) || json_object_array_length(pairs) % 2)
        return false;
    size_t size = json_object_array_length(pairs);
    for (size_t step = 0; step < size; step += 2) {
        size_t i = (step + size - 2) % size; /* the last one first, so that the histogram is sized once */
        uint64_t bucket = STATS_BUCKETS;
        double weight = 0;
        if (!read_count(json_object_array_get_idx(pairs, i), &bucket) || bucket >= STATS_BUCKETS ||
            !read_real(json_object_array_get_idx(pairs, i + 1), &weight) ||
            !stats_add_to_bucket(stats, (unsigned)bucket, weight))
            return false;
    }
    return true;
}

/* `things` is how many the statistics cover, if they do not say. */
static bool read_stats(json_object *object, struct stats *stats, uint64_t things)
{
#define GET(key) json_object_object_get(object, key)
    struct moments *moments = &stats->moments;
    if (!json_object_is_type(object, json_type_object))
        return false;
    json_object *samples = GET("samples"), *total = GET("total_ns"), *histogram = GET("histogram");
    if (!samples || !read_count(samples, &moments->samples) || !read_real(total, &stats->total))
        return false;
    double deviation = 0, margin = 0, error = 0, median = 0, tail = 0;
    stats->count = MAX(things, moments->samples);
    if (!read_count(GET("count"), &stats->count) || !read_count(GET("untimed"), &stats->untimed) ||
        !read_count(GET("summed"), &stats->summed) || moments->samples > stats->count ||
        stats->untimed > stats->count || stats->summed > stats->count - moments->samples)
        return false;
    if (!stats_has_total(stats)) {
        stats->untimed = stats->count;
        return true;
    }
    if (!total || !read_real(GET("margin_ns"), &margin) || !read_real(GET("standard_error_ns"), &error) ||
        !read_flag(GET("upper_bound"), &stats->upper_bound))
        return false;
    stats->variance = error * error;
    stats->slack = fmax(margin - stats_margin(stats), 0);
    if (!moments->samples)
        return true;
    moments->weight = (double)(histogram ? moments->samples : stats->count);
    if (!read_real(GET("mean_ns"), &moments->mean) || !read_real(GET("sample_mean_ns"), &moments->mean) ||
        !read_real(GET("weight"), &moments->weight) || !read_real(GET("stddev_ns"), &deviation) ||
        !read_real(GET("min_ns"), &moments->min) || !read_real(GET("max_ns"), &moments->max) ||
        !read_real(GET("p50_ns"), &median) || !read_real(GET("p99_ns"), &tail) || moments->min > moments->max)
        return false;
#undef GET
    moments->squares = deviation * deviation * moments->weight;
    if (histogram)
        return read_histogram(histogram, stats);
    stats->rough = true;
    return stats_add_to_bucket(stats, stats_bucket(median), 0.9 * moments->weight) &&
           stats_add_to_bucket(stats, stats_bucket(tail), 0.1 * moments->weight);
}

static bool read_field(json_object *value, const struct field *field, void *result, uint64_t row_count)
{
    switch (field->type) {
    case FIELD_TEXT:
        *(const char **)result = json_object_get_string(value);
        return json_object_is_type(value, json_type_string);
    case FIELD_INTEGER:
        return read_integer(value, result);
    case FIELD_COUNT:
        return read_count(value, result);
    case FIELD_REAL:
        return read_real(value, result);
    case FIELD_FLAG:
        return read_flag(value, result);
    case FIELD_STATS:
        return read_stats(value, result, row_count);
    case FIELD_TRIPLE:
        break;
    }
    bool good = length_of(value) == 3;
    for (size_t i = 0; good && i < 3; i++)
        good = read_count(json_object_array_get_idx(value, i), (uint64_t *)result + i);
    return good;
}

static const char *load_row(struct profile *profile, enum table_id table, const char *list,
                            json_object *object, size_t at)
{
    const struct schema *schema = schema_of(table);
    if (!json_object_is_type(object, json_type_object))
        return because("row %zu of \"%s\" is not an object", at + 1, list);
    union any_row row;
    memset(&row, 0, sizeof row);
    uint64_t count = json_object_get_uint64(json_object_object_get(object, "count"));
    const char *failure = NULL;
    for (const struct field *field = schema->fields; field->name && !failure; field++) {
        json_object *value = json_object_object_get(object, field->name);
        if (field->absent)
            FIELD_OF(int64_t, &row, field) = field->absent;
        /* Most calls queue no GPU work, so a call without a time there is not one that went untimed. */
        bool idle = field->sparse && !json_object_get_int64(json_object_object_get(value, "samples"));
        if (value ? !read_field(value, field, &FIELD_OF(char, &row, field), idle ? 0 : count)
                  : field->required)
            failure = because("row %zu of \"%s\" has %s \"%s\"", at + 1, list, value ? "an impossible" : "no",
                              field->name);
    }
    if (!failure)
        profile_add(profile, table, &row);
    for (const struct field *field = schema->fields; field->name; field++)
        if (field->type == FIELD_STATS && FIELD_OF(struct stats, &row, field).rough)
            profile_add_notes(profile, &(struct note_row){ROUGH_NOTE});
    schema_free_row(table, &row);
    return profile->out_of_memory ? "out of memory" : failure;
}

/* json-c parses one row at a time. A whole file's tree would take 20 times its size, and overflow the caches.
 */
struct loading {
    struct profile *profile, sites;
    json_tokener *tokener;
    const char *at, *end;
    enum json_tokener_error error; /* the first; nothing is read after it */
    json_object *others;           /* every key of the file; a table's list is left empty */
    const char *bad_row; /* the first; it may be due to a "format" or "version" that is yet to come */
};

static void skip_blanks(struct loading *loading)
{
    while (loading->at < loading->end && *loading->at && strchr(" \t\r\n", *loading->at))
        loading->at++;
}

/* Passes over this punctuation if it comes next. */
static bool take(struct loading *loading, char mark)
{
    skip_blanks(loading);
    bool found = !loading->error && loading->at < loading->end && *loading->at == mark;
    loading->at += found;
    return found;
}

static void expect(struct loading *loading, char mark)
{
    if (!take(loading, mark) && !loading->error)
        loading->error =
            loading->at < loading->end ? json_tokener_error_parse_unexpected : json_tokener_continue;
}

static json_object *take_value(struct loading *loading)
{
    if (loading->error)
        return NULL;
    json_tokener_reset(loading->tokener);
    json_object *value =
        json_tokener_parse_ex(loading->tokener, loading->at, (int)(loading->end - loading->at));
    loading->error = json_tokener_get_error(loading->tokener);
    loading->at += json_tokener_get_parse_end(loading->tokener);
    return value;
}

static void take_rows(struct loading *loading, struct profile *profile, enum table_id table, const char *list)
{
    if (take(loading, ']'))
        return;
    size_t at = 0;
    do {
        json_object *row = take_value(loading);
        if (!loading->error && !loading->bad_row)
            loading->bad_row = load_row(profile, table, list, row, at++);
        json_object_put(row);
    } while (take(loading, ','));
    expect(loading, ']');
}

static void take_member(struct loading *loading)
{
    json_object *key = take_value(loading);
    if (!loading->error && !json_object_is_type(key, json_type_string))
        loading->error = json_tokener_error_parse_object_key_name;
    expect(loading, ':');
    const char *name = json_object_get_string(key) ?: "";
    bool sites = !strcmp(name, JSON_SITES);
    enum table_id id = sites ? TABLE_stacks : 0;
    while (!sites && id < TABLE_COUNT && strcmp(schema_of(id)->name, name) != 0)
        id++;
    bool table = id < TABLE_COUNT && take(loading, '[');
    if (table && json_object_object_get(loading->others, name) && !loading->bad_row)
        loading->bad_row = because("it has two lists \"%s\"", name);
    if (table)
        take_rows(loading, sites ? &loading->sites : loading->profile, id, name);
    json_object_object_add(loading->others, name, table ? json_object_new_array() : take_value(loading));
    json_object_put(key);
}

static void take_file(struct loading *loading)
{
    expect(loading, '{');
    if (!take(loading, '}')) {
        do
            take_member(loading);
        while (take(loading, ','));
        expect(loading, '}');
    }
    skip_blanks(loading);
    if (!loading->error && loading->at < loading->end)
        loading->error = json_tokener_error_parse_unexpected;
}

static const char *check_keys(json_object *keys, uint64_t *version)
{
    const char *format = json_object_get_string(json_object_object_get(keys, "format"));
    if (!format || strcmp(format, JSON_FORMAT) != 0)
        return "not a gpushim profile: its \"format\" is not \"" JSON_FORMAT "\"";
    if (!read_count(json_object_object_get(keys, "version"), version) || !*version)
        return "its \"version\" is missing or impossible";
    if (*version > PROFILE_VERSION)
        return because("a profile of version %llu, newer than this gpushim reads (%d): upgrade gpushim",
                       (unsigned long long)*version, PROFILE_VERSION);
    for (enum table_id id = 0; id < TABLE_COUNT; id++) {
        const struct schema *schema = schema_of(id);
        json_object *rows = json_object_object_get(keys, schema->name);
        if ((rows || schema->required) && !json_object_is_type(rows, json_type_array))
            return because("it has no list \"%s\"", schema->name);
    }
    json_object *sites = json_object_object_get(keys, JSON_SITES);
    return sites && !json_object_is_type(sites, json_type_array) ? "it has no list \"" JSON_SITES "\"" : NULL;
}

/* Only a profile whose stacks lack them needs its sites read back. */
static void adopt_sites(struct profile *profile, struct profile *sites)
{
    bool has_them = false;
    for (size_t i = 0; i < profile->stacks.count; i++)
        has_them |= sites_include(profile->stacks.rows[i]);
    for (size_t i = 0; !has_them && i < sites->stacks.count; i++) {
        struct stack_row row = *sites->stacks.rows[i];
        row.kind = strcmp(row.kind, SITES_LEAK) ? SITES_SLOW : SITES_LEAK;
        row.gpu = -1;
        profile_add_stacks(profile, &row);
    }
    profile_free(sites);
}

int json_strictness(void)
{
    return json_c_version_num() >> 8 == 18 ? 0 : JSON_TOKENER_STRICT;
}

const char *json_load(struct profile *profile, const char *bytes, size_t size)
{
    struct loading loading = {profile, .at = bytes, .end = bytes + size};
    loading.at += text_mark_size(bytes, size);
    skip_blanks(&loading);
    if (loading.at == loading.end)
        return "the file is empty";
    if (size >= 2 && (!memcmp(bytes, "\xff\xfe", 2) || !memcmp(bytes, "\xfe\xff", 2)))
        return "the file is in UTF-16: save it as UTF-8";
    if (*loading.at != '{')
        return "not a gpushim profile: it is no JSON object (GPUSHIM_OUTPUT=FILE.json writes one)";
    if (size > INT_MAX)
        return "the file is larger than 2 GiB";
    const char *failure = "out of memory";
    uint64_t version = 0;
    if ((loading.others = json_object_new_object()) && (loading.tokener = json_tokener_new())) {
        json_tokener_set_flags(loading.tokener, json_strictness() | JSON_TOKENER_ALLOW_TRAILING_CHARS);
        take_file(&loading);
        json_tokener_free(loading.tokener);
        failure = loading.error == json_tokener_continue
                      ? because("the file is cut short: its JSON breaks off after %zu bytes", size)
                  : loading.error ? because("damaged JSON at byte %td: %s", loading.at - bytes,
                                            json_tokener_error_desc(loading.error))
                                  : check_keys(loading.others, &version) ?: loading.bad_row;
    }
    json_object_put(loading.others);
    adopt_sites(profile, &loading.sites);
    for (size_t i = 0; i < profile->processes.count; i++)
        profile->processes.rows[i]->measured_format = profile->processes.rows[i]->measured_format ?: version;
    if (!failure && profile->processes.count == 1) /* ranks are compared by their processes' totals */
        totals_give_process(profile->processes.rows[0], profile);
    return failure;
}
