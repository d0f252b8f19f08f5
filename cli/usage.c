/* gpushim usage: who held the GPUs, and what became of that time, from the archive's index. */
#include "cli/archive_read.h"
#include "cli/flags.h"
#include "cli/usage/sheet.h"
#include "cli/verbs.h"
#include "common/clock.h"
#include "common/macros.h"
#include "common/message.h"
#include "common/values.h"
#include "profiler/report/formats/formats.h"
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define FORMATS "text, csv, json, html"
#define GROUPINGS "user, job, gpu"
#define MOMENTS "a time ago such as 7d, or a local date such as 2027-01-31 or \"2027-01-31 18:00\""

enum { KEY_ARCHIVE = 256, KEY_SINCE, KEY_UNTIL, KEY_BY };

static const struct argp_option flags[] = {
    {"archive", KEY_ARCHIVE, "DIR", 0, "The archive to read (default: GPUSHIM_ARCHIVE)"},
    {"since", KEY_SINCE, "TIME", 0, "The start of the window: " MOMENTS " (default: 7d)"},
    {"until", KEY_UNTIL, "TIME", 0, "Its end, in the same way (default: now)"},
    {"by", KEY_BY, "KEY", 0, "What each row is. Accepted: " GROUPINGS " (default: user)"},
    {"format", 'f', "FORMAT", 0,
     "How to write it. Accepted: " FORMATS " (default: by the extension of -o, else text)"},
    {"output", 'o', "FILE", 0, "Replace this file, whole or not at all (default: standard output)"},
    {"limit", 'n', "ROWS", 0,
     "The most rows, or all. One more sums the rest (default: one screen on a terminal)"},
    {0},
};

static const char *const format_names[] = {"text", "csv", "json", "html", NULL};
static file_filler *const writers[] = {sheet_as_text, sheet_as_csv, sheet_as_json, sheet_as_html};

struct request {
    const char *archive, *output;
    int64_t now_us;
    int format; /* -1: by the output's name */
    size_t limit;
    struct ledger ledger;
};

/* mktime() would take February 31 for a day in March. */
static bool read_date(const char *text, int64_t *us)
{
    static const char *const forms[] = {"%Y-%m", "%F", "%F %R", "%F %T", "%FT%R", "%FT%T"};
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        struct tm local = {.tm_mday = 1, .tm_isdst = -1};
        const char *end = strptime(text, forms[i], &local);
        int day = local.tm_mday;
        if (end && !*end && (*us = (int64_t)mktime(&local) * US_PER_S) >= 0 && local.tm_mday == day)
            return true;
    }
    return false;
}

static int64_t read_moment(const char *flag, char *value, int64_t now_us)
{
    int64_t us = now_us;
    uint64_t ago_ns;
    value = flags_trim(value);
    if (!strcasecmp(value, "now") || read_date(value, &us))
        return us;
    /* A bare number could be days, seconds or a Unix time, and 2027-13 would be that many days and hours. */
    if (!value[strspn(value, "0123456789.-")] || !values_duration(value, &ago_ns))
        flags_refuse(flag, value, MOMENTS);
    return MAX(now_us - (int64_t)(ago_ns / NS_PER_US), 0);
}

static unsigned read_grouping(char *value)
{
    static const unsigned groupings[] = {LEDGER_BY_USER, LEDGER_BY_JOB | LEDGER_BY_USER, LEDGER_BY_GPU};
    int index;
    if (!values_word(flags_trim(value), ANY_OF("user", "job", "gpu", "users", "jobs", "gpus"), &index))
        flags_refuse("by", value, GROUPINGS);
    return groupings[(size_t)index % COUNT_OF(groupings)];
}

static error_t parse(int key, char *value, struct argp_state *state)
{
    struct request *request = state->input;
    switch (key) {
    case KEY_ARCHIVE:
        request->archive = value;
        return 0;
    case KEY_SINCE:
        request->ledger.since_us = read_moment("since", value, request->now_us);
        return 0;
    case KEY_UNTIL:
        request->ledger.until_us = read_moment("until", value, request->now_us);
        return 0;
    case KEY_BY:
        request->ledger.by = read_grouping(value);
        return 0;
    case 'f':
        if (!values_word(flags_trim(value), format_names, &request->format))
            flags_refuse("format", value, FORMATS);
        return 0;
    case 'o':
        request->output = strcmp(value, "-") ? value : NULL;
        return 0;
    case 'n':
        request->limit = flags_limit(value);
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

static const struct argp argp = {
    flags, parse, NULL,
    "Sum the GPU-hours that were held, busy, waiting in collectives and idle, with the main cause of waste."
    "\vIt reads the archive, so a process counts once it has ended. Root sees every user, and others see "
    "themselves. The exit status is 2 on an error, and then nothing is written."};

static bool write_sheet(const struct request *request)
{
    enum { OTHER_LINES = 6 };
    struct sheet sheet = {&request->ledger};
    if (!request->output && writers[request->format] == sheet_as_text && isatty(STDOUT_FILENO)) {
        sheet.settings = report_settings_for_screen(STDOUT_FILENO);
        sheet.settings.limit = (size_t)sheet.settings.height - OTHER_LINES;
    }
    sheet.settings.limit = request->limit ?: sheet.settings.limit;
    int error = request->output ? file_write(request->output, NULL, writers[request->format], &sheet)
                                : file_send(STDOUT_FILENO, writers[request->format], &sheet);
    if (error)
        message("cannot write %s: %s", request->output ?: "to standard output", strerror(error));
    return !error;
}

static bool make_sheet(struct request *request)
{
    struct ledger *ledger = &request->ledger;
    const char *implied = format_for_path(request->output ?: "")->name;
    if (request->format < 0 && !values_word(implied, format_names, &request->format)) {
        message("%s would be in the %s format; accepted: " FORMATS, request->output, implied);
        return false;
    }
    if (ledger->since_us >= ledger->until_us) {
        message("the window is empty: --since, which is 7d unless given, must come before --until");
        return false;
    }
    struct archive_reader reader = {archive_folder(request->archive), ledger->since_us, ledger_add, ledger};
    if (!reader.folder || !archive_read(&reader))
        return false;
    if (!ledger_settle(ledger)) {
        message("out of memory");
        return false;
    }
    return write_sheet(request);
}

static int usage(int argc, char **argv)
{
    const int64_t week_us = INT64_C(7) * 24 * 3600 * US_PER_S;
    int64_t now_us = (int64_t)(clock_unix_ns() / NS_PER_US);
    struct request request = {
        .now_us = now_us, .format = -1, .ledger = {now_us - week_us, now_us, LEDGER_BY_USER}};
    argp_parse(&argp, argc, argv, 0, NULL, &request);
    message_wait_for_readers();
    bool made = make_sheet(&request);
    ledger_free(&request.ledger);
    return made ? EXIT_SUCCESS : EXIT_TROUBLE;
}

const struct verb usage_verb = {"usage", "Sum GPU-hours by user, job or GPU", &argp, usage};
