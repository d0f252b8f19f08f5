/* gpushim trace: asks running processes for a timeline, and prints the table of its kernels. */
#include "cli/archive_job.h"
#include "cli/asking.h"
#include "cli/flags.h"
#include "cli/gather.h"
#include "cli/timeline.h"
#include "cli/verbs.h"
#include "common/clock.h"
#include "common/file.h"
#include "common/message.h"
#include "common/owned.h"
#include "common/text.h"
#include "common/values.h"
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { KEY_JOB = 256, KEY_FOR, KEY_STEPS };
enum { USUAL_MS = 2000, USUAL_MS_FOR_STEPS = 60000, USUAL_ROWS = 15 };

static const struct argp_option flags[] = {
    {"pid", 'p', "PID", 0,
     "A running process, with its descendants: a program, a launcher or a `gpushim run`. May be repeated"},
    {"job", KEY_JOB, "ID", 0, "A running job: on all its nodes under Slurm, and otherwise on this host"},
    {"for", KEY_FOR, "TIME", 0, "How long to trace, up to 10m (default: 2s, or with --steps at most 1m)"},
    {"steps", KEY_STEPS, "N", 0, "Trace this many whole steps of the main loop"},
    {"output", 'o', "FILE", 0,
     "Replace this file, whole or not at all (default: trace-PID.json, or trace-ID.json)"},
    {"limit", 'n', "ROWS", 0, "The most kernels in the table, or all (default: 15 on a terminal)"},
    {0},
};

struct order {
    pid_t *pids;
    char **files;
    const char *job;
    size_t pid_count, file_count;
    struct record_request request;
    const char *output;
    size_t limit;

    struct asking asking;
    struct gathering nodes;
    bool is_in_slurm;
    struct timeline timeline;
    size_t troubles;
};

static uint32_t read_length(char *value)
{
    uint64_t ns;
    if (!values_duration(flags_trim(value), &ns) || ns < NS_PER_MS || ns / NS_PER_MS > REQUEST_MOST_MS)
        flags_refuse("for", value, "a time from 1ms to 10m, such as 2s");
    return (uint32_t)(ns / NS_PER_MS);
}

static error_t parse(int key, char *value, struct argp_state *state)
{
    struct order *order = state->input;
    switch (key) {
    case 'p':
        order->pids[order->pid_count++] = flags_number("pid", value);
        return 0;
    case KEY_JOB:
        if (order->job || !*(order->job = flags_trim(value)))
            flags_refuse("job", value, "one job's name or number");
        return 0;
    case KEY_FOR:
        order->request.for_ms = read_length(value);
        return 0;
    case KEY_STEPS:
        order->request.steps = (uint32_t)flags_number("steps", value);
        return 0;
    case 'o':
        order->output = strcmp(value, "-") ? value : "/dev/stdout";
        if (file_has_ending(value, "htm html csv txt"))
            message("%s gets JSON, which is a timeline's only format", value);
        return 0;
    case 'n':
        order->limit = flags_limit(value);
        return 0;
    case ARGP_KEY_ARG:
        order->files[order->file_count++] = value;
        return 0;
    case ARGP_KEY_END:
        if (order->job && order->pid_count)
            argp_error(state, "give either --job or --pid");
        if (!order->job && !order->pid_count && !order->file_count)
            argp_error(state, "name a process with --pid, or a job with --job. `gpushim top` lists yours");
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

static const struct argp argp = {
    flags, parse, "[TIMELINE...]",
    "Take a timeline of a running job, and list its kernels."
    "\vOpen the file at ui.perfetto.dev. A trace ends early at 192 MiB for a process, or on an interrupt. "
    "Only "
    "the job's owner, or root, can ask. Earlier timelines, such as those of other hosts, join the file. The "
    "exit "
    "status is 2 if a process gave no whole timeline, or none launched any work."};

static void explain(const struct timeline_part *part, uint32_t steps)
{
    if (steps && part->stretch_ns == 0)
        message("process %d began no step. It may be stuck, or have no loop: try without --steps", part->pid);
    else if (!part->work)
        message("process %d finished no GPU work that it launched in those %s, so it is idle or stuck. "
                "`gpushim report --pid %d` shows where",
                part->pid, text_duration(part->stretch_ns).text, part->pid);
    else if (part->steps < steps)
        message("process %d finished only %s of the %s step%s", part->pid, text_count(part->steps).text,
                PLURAL(steps, "s"));
}

/* Closes `in`. Returns whether it held a timeline. */
static bool add(struct order *order, const char *name, gzFile in, FILE *out)
{
    struct timeline *timeline = &order->timeline;
    size_t first = timeline->part_count;
    struct timeline_omissions omitted = timeline_add(timeline, in, out);
    uint64_t damaged = omitted.damaged + (gzclose(in) != Z_OK);
    for (size_t i = first; i < timeline->part_count; i++)
        if (*timeline->parts[i].notes && !order->is_in_slurm) /* whose nodes have said so */
            message("process %d: %s", timeline->parts[i].pid, timeline->parts[i].notes);
    if (damaged && first < timeline->part_count)
        message("%s gave %s line%s that made no sense", name, PLURAL(damaged, "s"));
    if (omitted.repeats)
        message("left out %s timeline%s of %s, which an earlier input had", PLURAL(omitted.repeats, "s"),
                name);
    bool has_any = first < timeline->part_count || omitted.repeats;
    order->troubles += damaged || !has_any;
    return has_any;
}

static void add_process(struct order *order, const struct asked *asked, FILE *out)
{
    char name[32];
    snprintf(name, sizeof name, "process %d", asked->pid);
    bool is_rewound = asked->text && !fflush(asked->text) && !lseek(fileno(asked->text), 0, SEEK_SET);
    bool has_part = is_rewound && add(order, name, gzdopen(dup(fileno(asked->text)), "r"), out);
    if (asked->trouble || !has_part)
        message("%s %s", name, asked->trouble ?: "sent no timeline");
    else
        explain(&order->timeline.parts[order->timeline.part_count - 1], order->request.steps);
    order->troubles += asked->trouble || !has_part;
}

/* Returns whether all of it was taken. */
static bool add_file(struct order *order, const char *path, FILE *out)
{
    size_t troubles = order->troubles;
    gzFile in = gzopen(path, "re");
    if (!in)
        message("cannot read %s: %s%s", path, strerror(errno), flags_hint_at_pid(path));
    else if (!add(order, path, in, out))
        message("%s is not a timeline as gpushim writes them", path);
    order->troubles += !in;
    return order->troubles == troubles;
}

/* Returns ENODATA if there is no work, so that no earlier file is lost to an empty one. An input may be the
 * output too, but if any of it would be lost, this returns EEXIST. */
static int join(FILE *out, void *context)
{
    struct order *order = context;
    for (size_t i = 0; i < order->asking.count; i++)
        add_process(order, &order->asking.all[i], out);
    for (size_t i = 0; i < order->file_count; i++)
        if (!add_file(order, order->files[i], out) && file_is_same(order->files[i], order->output))
            return EEXIST;
    for (size_t i = 0; i < order->nodes.count; i++)
        add_file(order, order->nodes.files[i].path, out);
    timeline_end(&order->timeline, out);
    return order->timeline.out_of_memory ? ENOMEM : order->timeline.work.kernels.count ? 0 : ENODATA;
}

/* A timeline that could not be written would have slowed the job for nothing. */
static int try_output(FILE *out UNUSED, void *context UNUSED)
{
    return ENODATA;
}

static void add_record(const char *path UNUSED, const struct store_entry *record, void *asking)
{
    if (record->running)
        asking_add(asking, record->pid);
}

static bool find_job_here(struct order *order, uid_t owner)
{
    return archive_job_find(
        &(struct job_search){order->job, .owner = owner, .take = add_record, .context = &order->asking});
}

static bool find_job(struct order *order)
{
    uid_t owner = OWNED_BY_ANYONE;
    if ((order->is_in_slurm = gather_find(&order->nodes, &order->job, &owner)))
        return true;
    bool is_fine = find_job_here(order, owner);
    if (is_fine && !order->asking.count)
        message("no running job %s of yours is in Slurm or on this host", order->job);
    return is_fine && order->asking.count;
}

static void ask_nodes(struct order *order)
{
    char length[32], steps[32];
    snprintf(length, sizeof length, "--for=%ums", order->request.for_ms);
    snprintf(steps, sizeof steps, "--steps=%u", order->request.steps);
    const char *words[] = {"trace", "--job", order->job, length, order->request.steps ? steps : NULL, NULL};
    gather_run(&order->nodes, words, (int)order->request.for_ms);
    order->troubles += order->nodes.has_trouble;
}

/* On one of those nodes, which may have no process that uses a GPU. */
static bool answer(struct order *order)
{
    gather_begin_answer();
    int error = 0;
    if (find_job_here(order, geteuid()) && order->asking.count) {
        asking_run(&order->asking, order->request);
        error = gather_send(join, order);
    }
    if (error && error != ENODATA)
        message("cannot send the timeline: %s", strerror(error));
    gather_end_answer();
    return (!error || error == ENODATA) && !order->troubles;
}

static bool take(struct order *order)
{
    FILE *out = file_is_stream(order->output) ? stderr : stdout;
    int error = out == stderr ? ENODATA : file_write(order->output, NULL, try_output, NULL);
    if (error == ENODATA) {
        if (order->is_in_slurm)
            ask_nodes(order);
        else
            asking_run(&order->asking, order->request);
        error = file_write(order->output, NULL, join, order);
    }
    if (error == ENODATA)
        message("there is no GPU work to show, so %s is not written", order->output);
    else if (error == EEXIST)
        message("%s is an input that was not read whole, so it is not overwritten. Give -o another name",
                order->output);
    else if (error)
        message("cannot write %s: %s", order->output, strerror(error));
    if (error)
        return false;
    struct report_settings settings = {.limit = SIZE_MAX};
    if (isatty(fileno(out))) {
        settings = report_settings_for_screen(fileno(out));
        settings.limit = USUAL_ROWS;
    }
    settings.limit = order->limit ?: settings.limit;
    timeline_print(&order->timeline, out, &settings);
    fprintf(out, "\nThe timeline is in %s. Open it at ui.perfetto.dev.\n", order->output);
    return !order->troubles;
}

static int trace(int argc, char **argv)
{
    pid_t pids[argc];
    char *files[argc], usual_output[NAME_MAX] = "trace-joined.json";
    struct order order = {pids, files};
    argp_parse(&argp, argc, argv, 0, NULL, &order);
    message_wait_for_readers();
    if (order.pid_count)
        snprintf(usual_output, sizeof usual_output, "trace-%d.json", pids[0]);
    if (order.job)
        snprintf(usual_output, sizeof usual_output, "trace-%.64s.json", basename(order.job));
    order.output = order.output ?: usual_output;
    order.request.for_ms = order.request.for_ms ?: order.request.steps ? USUAL_MS_FOR_STEPS : USUAL_MS;
    bool is_fine = true;
    for (size_t i = 0; i < order.pid_count; i++)
        is_fine &= asking_add(&order.asking, pids[i]);
    if (order.job && gather_asked_since_us())
        is_fine = answer(&order);
    else
        is_fine = is_fine && (!order.job || find_job(&order)) && take(&order);
    gather_free(&order.nodes);
    timeline_free(&order.timeline);
    asking_free(&order.asking);
    return is_fine ? EXIT_SUCCESS : EXIT_TROUBLE;
}

const struct verb trace_verb = {"trace", "Take a timeline of a running job", &argp, trace};
