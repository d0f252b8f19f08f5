#include "cli/timeline.h"

#include "common/patterns.h"
#include "common/text.h"
#include "profiler/profile/load.h"
#include "profiler/record/request.h"
#include "profiler/report/listing.h"
#include <ctype.h>
#include <json.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_LINE = 4096 };

static struct json_object *field(struct json_object *object, const char *name, enum json_type type)
{
    struct json_object *value = json_object_object_get(object, name);
    return json_object_is_type(value, type) ? value : NULL;
}

static const char *text_of(struct json_object *object, const char *name)
{
    return json_object_get_string(field(object, name, json_type_string)) ?: "";
}

static double length_ns(struct json_object *event)
{
    double ns = round(1e3 * json_object_get_double(field(event, "dur", json_type_double)));
    return ns >= 0 && ns < 1e18 ? ns : 0;
}

static void add_work(struct timeline *timeline, const char *name, double ns, bool is_upper_bound)
{
    struct kernel_row row = {name, 1, .gpu = {1, .total = ns, .upper_bound = is_upper_bound}};
    moments_add(&row.gpu.moments, ns, 1);
    timeline->out_of_memory |= !profile_add_kernels(&timeline->work, &row);
}

static void take_event(struct timeline *timeline, struct timeline_part *part, struct json_object *event)
{
    const char *category = text_of(event, "cat"), *name = text_of(event, "name");
    struct json_object *arguments = field(event, "args", json_type_object);
    if (patterns_match("kernel copy memset graph", category)) {
        part->work++;
        add_work(timeline, name, length_ns(event), *text_of(arguments, "length"));
    } else if (!strcmp(category, "stretch")) {
        part->stretch_ns = length_ns(event);
    } else if (!strcmp(category, "step")) {
        part->steps++;
    } else if (!strcmp(text_of(arguments, "source"), REQUEST_EXACT)) {
        part->is_exact = true;
    } else if (!strcmp(category, "gpushim") && !field(arguments, "gpu_work", json_type_int)) {
        size_t used = strlen(part->notes);
        snprintf(part->notes + used, sizeof part->notes - used, "%s%s", used && *name ? " " : "", name);
        text_clean(part->notes);
    }
}

static int64_t number_of(struct json_object *object, const char *name)
{
    return json_object_get_int64(field(object, name, json_type_int));
}

static bool is_first_of_process(struct json_object *event)
{
    return !strcmp(text_of(event, "ph"), "M") && !strcmp(text_of(event, "name"), "process_name");
}

/* One host's processes share a clock, which is surer than its Unix time. */
static double shift_us(const struct timeline *timeline, const struct timeline_part *part)
{
    const struct timeline_part *first = timeline->parts;
    return strcmp(part->host, first->host) ? ((double)(part->unix_lead_ns - first->unix_lead_ns)) / 1e3 : 0;
}

/* The viewer shows a process's name and pid. Its own name is kept beside that, for a later joining. */
static void rename_process(const struct timeline *timeline, const struct timeline_part *part,
                           struct json_object *arguments)
{
    char name[LONGEST_LINE / 4], rank[32] = "";
    const char *command =
        *text_of(arguments, "command") ? text_of(arguments, "command") : text_of(arguments, "name");
    if (field(arguments, "rank", json_type_int) && number_of(arguments, "rank") >= 0)
        snprintf(rank, sizeof rank, " rank %d", (int)number_of(arguments, "rank"));
    snprintf(name, sizeof name, "%s%s: %s", part->host, rank, command);
    json_object_object_add(arguments, "command", json_object_new_string(command));
    json_object_object_add(arguments, "name", json_object_new_string(text_clean(name)));
    json_object_object_add(arguments, "unix_lead_ns", json_object_new_int64(timeline->parts->unix_lead_ns));
}

static struct timeline_part read_part(struct json_object *event)
{
    struct json_object *arguments = field(event, "args", json_type_object);
    int pid = (int)(number_of(event, "pid") & (INT32_MAX >> 1));
    struct timeline_part part = {pid, pid, .unix_lead_ns = number_of(arguments, "unix_lead_ns") & INT64_MAX,
                                 .opened_ns = number_of(arguments, "opened_ns")};
    snprintf(part.host, sizeof part.host, "%s", text_of(arguments, "host"));
    text_clean(part.host);
    return part;
}

static bool has_part(const struct timeline *timeline, const struct timeline_part *part)
{
    for (size_t i = 0; part->opened_ns && i < timeline->part_count; i++)
        if (timeline->parts[i].opened_ns == part->opened_ns && !strcmp(timeline->parts[i].host, part->host))
            return true;
    return false;
}

static struct timeline_part *add_part(struct timeline *timeline, const struct timeline_part *fresh,
                                      struct json_object *event)
{
    enum { MOST_PID = 1 << 22 }; /* that Linux gives */
    struct json_object *arguments = field(event, "args", json_type_object);
    struct timeline_part *parts = reallocarray(timeline->parts, timeline->part_count + 1, sizeof *parts);
    timeline->parts = parts ?: timeline->parts;
    timeline->out_of_memory |= !parts;
    if (!parts || !arguments)
        return NULL;
    struct timeline_part *part = &parts[timeline->part_count++];
    *part = *fresh;
    for (const struct timeline_part *each = parts; each < part;)
        if (each++->shown_pid == part->shown_pid) {
            part->shown_pid = MAX(part->shown_pid + 1, MOST_PID);
            each = parts;
        }
    rename_process(timeline, part, arguments);
    return part;
}

/* An arrow's id holds its pid, since the viewer takes ids to be global. */
static void move_event(struct json_object *event, int pid, double shift)
{
    char text[48];
    json_object_object_add(event, "pid", json_object_new_int(pid));
    if (*text_of(event, "id")) {
        snprintf(text, sizeof text, "0x%x%08x", pid, (uint32_t)strtoull(text_of(event, "id"), NULL, 16));
        json_object_object_add(event, "id", json_object_new_string(text));
    }
    double us = json_object_get_double(field(event, "ts", json_type_double));
    if (us != 0 && fabs(us) < 1e18) {
        snprintf(text, sizeof text, "%.3f", us + shift);
        json_object_object_add(event, "ts", json_object_new_double_s(us + shift, text));
    }
}

/* json-c takes "1." and "01.5" for numbers, and keeps their text. */
static bool has_odd_number(struct json_object *event, const char *name)
{
    const char *text = json_object_get_string(field(event, name, json_type_double)) ?: "0.0";
    text += *text == '-';
    const char *point = strchr(text, '.');
    return !point || point == text || !isdigit(point[1]) || (*text == '0' && point > text + 1);
}

/* A line is a bracket or a comma, an event, and after the last a bracket. Cuts it after the event. */
static struct json_object *parse_line(struct json_tokener *parser, char *line)
{
    char *end = strrchr(line, '}');
    if (!end || !strchr("[,", *line))
        return NULL;
    end[1] = '\0';
    json_tokener_reset(parser);
    struct json_object *event = json_tokener_parse_ex(parser, line + 1, (int)(end - line));
    if (json_tokener_get_parse_end(parser) == (size_t)(end - line) && !has_odd_number(event, "ts") &&
        !has_odd_number(event, "dur"))
        return event;
    json_object_put(event);
    return NULL;
}

/* A last line that a death has cut short is no damage. */
struct timeline_omissions timeline_add(struct timeline *timeline, gzFile in, FILE *out)
{
    struct timeline_part *part = NULL;
    struct json_tokener *parser = json_tokener_new();
    struct timeline_omissions omitted = {0};
    bool is_repeat = false;
    if (!parser) {
        timeline->out_of_memory = true;
        return omitted;
    }
    json_tokener_set_flags(parser, json_strictness() | JSON_TOKENER_VALIDATE_UTF8);
    for (char bytes[LONGEST_LINE]; gzgets(in, bytes, sizeof bytes) && !gzeof(in);) {
        char *line = bytes + text_mark_size(bytes, strlen(bytes));
        struct json_object *event = parse_line(parser, line);
        bool is_first = is_first_of_process(event);
        if (is_first) {
            struct timeline_part fresh = read_part(event);
            is_repeat = has_part(timeline, &fresh);
            omitted.repeats += is_repeat;
            part = is_repeat ? NULL : add_part(timeline, &fresh, event);
        }
        if (event && part && number_of(event, "pid") == part->pid) {
            double shift = shift_us(timeline, part);
            bool changes = is_first || part->shown_pid != part->pid || shift != 0;
            take_event(timeline, part, event);
            if (changes)
                move_event(event, part->shown_pid, shift);
            fprintf(out, "%c%s\n", timeline->events++ ? ',' : '[',
                    changes ? json_object_to_json_string_ext(event, JSON_C_TO_STRING_NOSLASHESCAPE)
                            : line + 1);
        } else {
            omitted.damaged += *line != ']' && !is_repeat;
        }
        json_object_put(event);
    }
    json_tokener_free(parser);
    return omitted;
}

void timeline_end(const struct timeline *timeline, FILE *out)
{
    fputs(timeline->events ? "]\n" : "[]\n", out);
}

static void add_row(struct table *table, const struct stats *time, const char *name, double all_ns)
{
    table_text(table, text_percent(time->total / fmax(all_ns, 1)).text);
    table_text(table, totals_time(time).text);
    table_text(table, text_count(time->count).text);
    table_text(table, text_duration(stats_mean(time)).text);
    table_text(table, text_duration(time->moments.max).text);
    table_text(table, name);
}

static void print_parts(const struct timeline *timeline, FILE *out)
{
    for (const struct timeline_part *part = timeline->parts; part < timeline->parts + timeline->part_count;
         part++) {
        if (!part->work)
            continue;
        fprintf(out, "Process %d on %s: %s piece%s of GPU work", part->pid, part->host,
                PLURAL(part->work, "s"));
        if (part->steps)
            fprintf(out, " and %s step%s", PLURAL(part->steps, "s"));
        if (part->stretch_ns > 0)
            fprintf(out, " in %s", text_duration(part->stretch_ns).text);
        fputs(part->is_exact ? ", recorded exactly by CUPTI\n" : ", timed with events\n", out);
    }
    fputc('\n', out);
}

void timeline_print(const struct timeline *timeline, FILE *out, const struct report_settings *settings)
{
    static const struct table_column columns[] = {{"Share"},  {"Total"},  {"Count"}, {"Mean", 1},
                                                  {"Max", 2}, {"Kernel"}, {0}};
    struct table table = {columns, settings->width, settings->color};
    struct listing listing = {0};
    struct entry all, rest;
    listing_add(&listing, &timeline->work, (struct query){TABLE_kernels});
    listing_sort(&listing);
    size_t count = listing_fold(&listing, 0, &all), shown = MIN(count, settings->limit);
    for (size_t i = 0; i < shown; i++)
        add_row(&table, &listing.entries[i].time, listing.entries[i].name, all.time.total);
    char others[64];
    snprintf(others, sizeof others, "(%s other%s)", PLURAL(count - shown, "s"));
    if (listing_fold(&listing, shown, &rest))
        add_row(&table, &rest.time, others, all.time.total);
    if (count > 1)
        add_row(&table, &all.time, "(all)", all.time.total);
    print_parts(timeline, out);
    table_print(&table, out);
    if (all.time.upper_bound)
        fputs("< at most (includes waiting).\n", out);
    listing_free(&listing);
}

void timeline_free(struct timeline *timeline)
{
    profile_free(&timeline->work);
    free(timeline->parts);
}
