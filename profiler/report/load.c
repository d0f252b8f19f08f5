/* Reads a JSON profile. Keys that it does not know are passed over; those that it knows must make sense. */
#include "profiler/report/json.h"

#include "common/macros.h"
#include "common/text.h"
#include "profiler/schema.h"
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

static bool read_stats(json_object *object, struct stats *stats, uint64_t row_count)
{
#define GET(key) json_object_object_get(object, key)
    struct moments *moments = &stats->moments;
    if (!json_object_is_type(object, json_type_object) || !GET("samples") ||
        !read_count(GET("samples"), &moments->samples))
        return false;
    stats->count = moments->samples ? MAX(row_count, moments->samples) : 0;
    if (!read_count(GET("count"), &stats->count) || !read_count(GET("untimed"), &stats->untimed) ||
        moments->samples > stats->count || stats->untimed > stats->count)
        return false;
    if (!moments->samples) {
        stats->untimed = stats->count;
        return read_real(GET("total_ns"), &(double){0});
    }
    double deviation = 0, margin = 0, error = 0, median = 0, tail = 0;
    json_object *total = GET("total_ns"), *histogram = GET("histogram");
    moments->weight = (double)(histogram ? moments->samples : stats->count);
    if (!total || !read_real(total, &stats->total) || !read_real(GET("mean_ns"), &moments->mean) ||
        !read_real(GET("sample_mean_ns"), &moments->mean) || !read_real(GET("weight"), &moments->weight) ||
        !read_real(GET("stddev_ns"), &deviation) || !read_real(GET("min_ns"), &moments->min) ||
        !read_real(GET("max_ns"), &moments->max) || !read_real(GET("p50_ns"), &median) ||
        !read_real(GET("p99_ns"), &tail) || !read_real(GET("margin_ns"), &margin) ||
        !read_real(GET("standard_error_ns"), &error) || !read_flag(GET("upper_bound"), &stats->upper_bound) ||
        moments->min > moments->max)
        return false;
#undef GET
    moments->squares = deviation * deviation * moments->weight;
    stats->variance = error * error;
    stats->slack = fmax(margin - stats_margin(stats), 0);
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

static const char *load_row(struct profile *profile, const struct schema *schema, json_object *object,
                            size_t at)
{
    if (!json_object_is_type(object, json_type_object))
        return because("row %zu of \"%s\" is not an object", at + 1, schema->name);
    union any_row row;
    memset(&row, 0, sizeof row);
    if (schema == &schemas[SCHEMA_processes])
        row.processes.rank = -1;
    uint64_t count = json_object_get_uint64(json_object_object_get(object, "count"));
    const char *failure = NULL;
    for (const struct field *field = schema->fields; field->name && !failure; field++) {
        json_object *value = json_object_object_get(object, field->name);
        if (value ? !read_field(value, field, &FIELD_OF(char, &row, field), count) : field->required)
            failure = because("row %zu of \"%s\" has %s \"%s\"", at + 1, schema->name,
                              value ? "an impossible" : "no", field->name);
    }
    if (!failure)
        profile_add(profile, schema, &row);
    for (const struct field *field = schema->fields; field->name; field++) {
        if (field->type != FIELD_STATS)
            continue;
        if (FIELD_OF(struct stats, &row, field).rough)
            profile_add_notes(profile, &(struct note_row){ROUGH_NOTE});
        stats_free(&FIELD_OF(struct stats, &row, field));
    }
    return profile->out_of_memory ? "out of memory" : failure;
}

/* A lone process whose row lacks its totals has those of the tables. Ranks are compared by them. */
static void supply_totals(json_object *root)
{
    static const struct {
        const char *total, *table, *stats;
    } sums[] = {{"gpu_ns", "kernels", "gpu"}, {"host_ns", "calls", "host"}};
    json_object *processes = json_object_object_get(root, "processes");
    if (length_of(processes) != 1 ||
        !json_object_is_type(json_object_array_get_idx(processes, 0), json_type_object))
        return;
    json_object *process = json_object_array_get_idx(processes, 0);
    for (size_t i = 0; i < COUNT_OF(sums); i++) {
        if (json_object_object_get(process, sums[i].total))
            continue;
        json_object *rows = json_object_object_get(root, sums[i].table);
        double total = 0;
        for (size_t j = 0; j < length_of(rows); j++)
            total += json_object_get_double(json_object_object_get(
                json_object_object_get(json_object_array_get_idx(rows, j), sums[i].stats), "total_ns"));
        if (total > 0 && total < 1e18)
            json_object_object_add(process, sums[i].total, json_object_new_int64(llround(total)));
    }
}

static const char *load_tables(struct profile *profile, json_object *root)
{
    const char *format = json_object_get_string(json_object_object_get(root, "format")), *failure = NULL;
    if (!format || strcmp(format, JSON_FORMAT) != 0)
        return "not a gpushim profile: its \"format\" is not \"" JSON_FORMAT "\"";
    uint64_t version = 0;
    if (!read_count(json_object_object_get(root, "version"), &version) || !version)
        return "its \"version\" is missing or impossible";
    if (version > JSON_VERSION)
        return because("a profile of version %llu, newer than this gpushim reads (%d): upgrade gpushim",
                       (unsigned long long)version, JSON_VERSION);
    supply_totals(root);
    for (int id = 0; id < SCHEMA_COUNT && !failure; id++) {
        json_object *rows = json_object_object_get(root, schemas[id].name);
        if (!rows && id != SCHEMA_processes && id != SCHEMA_calls && id != SCHEMA_kernels)
            continue;
        if (!json_object_is_type(rows, json_type_array))
            return because("it has no list \"%s\"", schemas[id].name);
        for (size_t i = 0; i < json_object_array_length(rows) && !failure; i++)
            failure = load_row(profile, &schemas[id], json_object_array_get_idx(rows, i), i);
    }
    return failure;
}

const char *json_load(struct profile *profile, const char *bytes, size_t size)
{
    size_t start = size >= 3 && !memcmp(bytes, "\xef\xbb\xbf", 3) ? 3 : 0;
    while (start < size && bytes[start] && strchr(" \t\r\n", bytes[start]))
        start++;
    if (start == size)
        return "the file is empty";
    if (size >= 2 && (!memcmp(bytes, "\xff\xfe", 2) || !memcmp(bytes, "\xfe\xff", 2)))
        return "the file is in UTF-16: save it as UTF-8";
    if (bytes[start] != '{')
        return "not a gpushim profile: it is no JSON object (GPUSHIM_OUTPUT=FILE.json writes one)";
    if (size > INT_MAX)
        return "the file is larger than 2 GiB";
    json_tokener *tokener = json_tokener_new();
    if (!tokener)
        return "out of memory";
    json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);
    json_object *root = json_tokener_parse_ex(tokener, bytes + start, (int)(size - start));
    enum json_tokener_error error = json_tokener_get_error(tokener);
    size_t end = start + json_tokener_get_parse_end(tokener);
    const char *failure = error == json_tokener_continue
                              ? because("the file is cut short: its JSON breaks off after %zu bytes", size)
                          : !root
                              ? because("damaged JSON at byte %zu: %s", end, json_tokener_error_desc(error))
                              : load_tables(profile, root);
    json_object_put(root);
    json_tokener_free(tokener);
    return failure;
}
