/* It runs at the program's exit, so it builds no tree and avoids printf. */
#include "profiler/profile/json.h"

#include "common/name.h"
#include "common/text.h"
#include "profiler/profile/sites.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>

void json_text(FILE *out, const char *text)
{
    putc_unlocked('"', out);
    while (*text) {
        const unsigned char *at = (const unsigned char *)text;
        while (*at >= ' ' && *at < 0x7f && *at != '"' && *at != '\\' &&
               (*at != '<' || (at[1] != '/' && at[1] != '!')))
            at++;
        fwrite_unlocked(text, 1, (size_t)((const char *)at - text), out);
        text = (const char *)at;
        if (*at >= 0x80) { /* one character, or '?' for each byte of what is none */
            char character[5] = {*text++};
            for (size_t i = 1; i < 4 && (*text & 0xc0) == 0x80; i++)
                character[i] = *text++;
            fputs_unlocked(text_clean(character), out);
        } else if (*at) {
            fprintf(out, *at == '"' || *at == '\\' ? "\\%c" : "\\u%04x", *text++);
        }
    }
    putc_unlocked('"', out);
}

static void put_digits(FILE *out, uint64_t value)
{
    char digits[20];
    size_t count = 0;
    do
        digits[count++] = (char)('0' + value % 10);
    while (value /= 10);
    while (count)
        putc_unlocked(digits[--count], out);
}

static void put_integer(FILE *out, int64_t value)
{
    if (value < 0)
        putc_unlocked('-', out);
    put_digits(out, value < 0 ? -(uint64_t)value : (uint64_t)value);
}

void json_number(FILE *out, double value)
{
    if (!(value >= 0 && value < 1e15)) {
        fprintf(out, "%.17g", isfinite(value) ? value : 0);
        return;
    }
    uint64_t whole = (uint64_t)(int64_t)value;
    enum { BILLION = 1000000000 };
    double fraction = value - (double)(int64_t)whole;
    unsigned rest =
        whole ? (unsigned)lround(fraction * 1000) * (BILLION / 1000) : (unsigned)lround(fraction * BILLION);
    put_digits(out, whole + rest / BILLION);
    if (rest %= BILLION)
        putc_unlocked('.', out);
    for (; rest; rest = rest % (BILLION / 10) * 10)
        putc_unlocked((int)('0' + rest / (BILLION / 10)), out);
}

/* For so few bytes, this is quicker than a call. */
static void put_key(FILE *out, bool first, const char *key)
{
    putc_unlocked(first ? '{' : ',', out);
    putc_unlocked('"', out);
    while (*key)
        putc_unlocked(*key++, out);
    putc_unlocked('"', out);
    putc_unlocked(':', out);
}

/* The key is a literal, so that its length is known here. */
#define PUT(out, key, put, value) (fputs_unlocked(",\"" key "\":", out), put(out, value))

static void put_flag(FILE *out, bool flag)
{
    fputs_unlocked(flag ? "true" : "false", out);
}

void json_histogram(FILE *out, const struct stats *stats)
{
    bool first = true;
    putc_unlocked('[', out);
    for (unsigned i = 0; i < stats->bucket_count; i++) {
        if (stats->buckets[i] <= 0)
            continue;
        if (!first)
            putc_unlocked(',', out);
        first = false;
        put_digits(out, stats->first_bucket + i);
        putc_unlocked(',', out);
        json_number(out, stats->buckets[i]);
    }
    putc_unlocked(']', out);
}

static void put_stats(FILE *out, const struct stats *stats)
{
    const struct moments *moments = &stats->moments;
    fputs_unlocked("{\"samples\":", out);
    put_digits(out, moments->samples);
    PUT(out, "total_ns", json_number, stats->total);
    PUT(out, "mean_ns", json_number, stats_mean(stats));
    PUT(out, "stddev_ns", json_number, moments_deviation(moments));
    PUT(out, "min_ns", json_number, moments->min);
    PUT(out, "max_ns", json_number, moments->max);
    PUT(out, "p50_ns", json_number, stats_percentile(stats, 0.5));
    PUT(out, "p99_ns", json_number, stats_percentile(stats, 0.99));
    if (stats->count)
        PUT(out, "count", put_digits, stats->count);
    if (stats->untimed)
        PUT(out, "untimed", put_digits, stats->untimed);
    if (stats->summed)
        PUT(out, "summed", put_digits, stats->summed);
    if (stats_has_total(stats) && stats_is_estimate(stats))
        PUT(out, "estimated", put_flag, true);
    if (stats_margin(stats) > 0)
        PUT(out, "margin_ns", json_number, stats_margin(stats));
    if (stats->variance > 0)
        PUT(out, "standard_error_ns", json_number, sqrt(stats->variance));
    if (stats->upper_bound)
        PUT(out, "upper_bound", put_flag, true);
    if (moments->weight != (double)moments->samples)
        PUT(out, "weight", json_number, moments->weight);
    if (moments->samples && fabs(moments->mean - stats_mean(stats)) >= 0.001)
        PUT(out, "sample_mean_ns", json_number, moments->mean);
    if (stats->bucket_count && !stats->rough)
        PUT(out, "histogram", json_histogram, stats);
    putc_unlocked('}', out);
}

static void put_field(FILE *out, const struct field *field, const void *value)
{
    switch (field->type) {
    case FIELD_TEXT:
        return json_text(out, *(char *const *)value);
    case FIELD_INTEGER:
        return put_integer(out, *(const int64_t *)value);
    case FIELD_COUNT:
        return put_digits(out, *(const uint64_t *)value);
    case FIELD_REAL:
        return json_number(out, *(const double *)value);
    case FIELD_FLAG:
        return put_flag(out, *(const bool *)value);
    case FIELD_STATS:
        return put_stats(out, value);
    case FIELD_TRIPLE:
        for (int i = 0; i < 3; i++) {
            putc_unlocked(i ? ',' : '[', out);
            put_integer(out, ((const int64_t *)value)[i]);
        }
        putc_unlocked(']', out);
    }
}

static bool put_row(FILE *out, const struct schema *schema, const void *row)
{
    for (const struct field *field = schema->fields; field->name; field++) {
        if (field->demangled_as) {
            char *name = name_demangle(FIELD_OF(char *, row, field));
            if (!name)
                return false;
            put_key(out, field == schema->fields, field->demangled_as);
            json_text(out, name);
            free(name);
        }
        put_key(out, field == schema->fields && !field->demangled_as, field->name);
        put_field(out, field, &FIELD_OF(char, row, field));
    }
    putc_unlocked('}', out);
    return true;
}

static bool put_sites(FILE *out, const struct profile *profile)
{
    struct profile brief = {0};
    sites_gather(&brief, profile);
    fputs(",\n\"" JSON_SITES "\": [", out);
    for (size_t i = 0; i < brief.stacks.count; i++) {
        const struct stack_row *row = brief.stacks.rows[i];
        fputs(i ? ",\n {\"kind\":" : "\n {\"kind\":", out);
        json_text(out, row->kind);
        PUT(out, "call", json_text, row->call);
        PUT(out, "stack", json_text, row->stack);
        PUT(out, "count", put_digits, row->count);
        PUT(out, "ns", put_digits, row->ns);
        PUT(out, "bytes", put_digits, row->bytes);
        PUT(out, "error_ns", json_number, row->error_ns);
        PUT(out, "slack_ns", json_number, row->slack_ns);
        PUT(out, "count_error", json_number, row->count_error);
        fputc('}', out);
    }
    fputc(']', out);
    bool done = !brief.out_of_memory;
    profile_free(&brief);
    return done;
}

bool json_begin_profile(FILE *out, const struct profile *profile)
{
    fprintf(out, "{\"format\": \"" JSON_FORMAT "\", \"version\": %d, \"written_by\": \"%s\"", PROFILE_VERSION,
            GPUSHIM_VERSION);
    for (enum table_id id = 0; id < TABLE_COUNT; id++) {
        fprintf(out, ",\n\"%s\": [", schema_of(id)->name);
        for (size_t i = 0; i < profile->tables[id].count; i++) {
            fputs_unlocked(i ? ",\n " : "\n ", out);
            if (!put_row(out, schema_of(id), profile->tables[id].rows[i]))
                return false;
        }
        putc_unlocked(']', out);
    }
    return put_sites(out, profile);
}
