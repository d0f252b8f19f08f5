/* gpushim report: merges profiles and records, filters them, and writes them in any format. */
#include "cli/archive_job.h"
#include "cli/archive_walk.h"
#include "cli/flags.h"
#include "cli/gather.h"
#include "cli/merge.h"
#include "cli/native.h"
#include "cli/running_job.h"
#include "cli/verbs.h"
#include "common/clock.h"
#include "common/file.h"
#include "common/message.h"
#include "common/owned.h"
#include "common/proc.h"
#include "common/text.h"
#include "common/values.h"
#include "profiler/record/store.h"
#include "profiler/report/formats/formats.h"
#include "profiler/report/holds.h"
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FORMATS "text, json, csv, html, prometheus, folded, pprof"
#define SORTS "total, count, mean, max, name"
#define NUMBERS "numbers and ranges such as 0,2-3"

enum {
    KEY_RUNNING = 256,
    KEY_JOB,
    KEY_USER,
    KEY_ARCHIVE,
    KEY_HERE,
    KEY_NAME,
    KEY_LIBRARY,
    KEY_GPU,
    KEY_RANK
};

static const struct argp_option flags[] = {
    {.doc = "Inputs, beside any FILE:"},
    {"pid", 'p', "PID", 0, "The record of this process or `gpushim run`, running or ended. May be repeated"},
    {"running", KEY_RUNNING, NULL, 0, "The records of all your running processes"},
    {.doc = "A whole job, in place of those:"},
    {"job", KEY_JOB, "ID", 0, "All the steps and nodes of a scheduler's job, running or ended"},
    {"user", KEY_USER, "NAME", 0, "For root: whose job it is, if several users have one of that name"},
    {"archive", KEY_ARCHIVE, "FOLDER", 0, "Where to look for it (default: GPUSHIM_ARCHIVE)"},
    {"here", KEY_HERE, NULL, 0, "Only its processes on this host that are not in the archive yet"},
    {.doc = "Output:"},
    {"format", 'f', "FORMAT", 0,
     "How to write the report. Accepted: " FORMATS " (default: by the extension of -o, else text)"},
    {"output", 'o', "FILE", 0, "Replace this file, whole or not at all (default: standard output)"},
    {"sort", 's', "KEY", 0, "The order of rows. Accepted: " SORTS " (default: total)"},
    {"limit", 'n', "ROWS", 0, "The most rows of a table, or all (default: one screen on a terminal)"},
    {.doc = "Filters, each of which may be repeated:"},
    {"name", KEY_NAME, "TEXT", 0,
     "Calls and kernels whose name holds this text or matches this shell pattern, with the work that such "
     "calls queue"},
    {"library", KEY_LIBRARY, "LIST", 0,
     "Calls of these libraries, such as cublas,runtime, with the work that they queue"},
    {"gpu", KEY_GPU, "LIST", 0, "Work on these GPUs, by nvidia-smi's index, such as 0,2-3"},
    {"rank", KEY_RANK, "LIST", 0, "The inputs of these ranks, such as 0,8-15"},
    {0},
};

struct request {
    char **paths;
    size_t path_count;
    size_t required; /* those after come from --running: one that is just starting must not cost the others */
    uint64_t start_ns, shown_ns;
    pid_t *pids;
    size_t pid_count;
    bool running, here;
    struct job_search search;
    struct gathering nodes;
    const struct format *format;
    const char *output;
    struct report_settings settings;
    struct filter filter;
};

static void add_path(struct request *request, const char *path)
{
    if (!(request->paths = reallocarray(request->paths, request->path_count + 1, sizeof(char *))) ||
        !(request->paths[request->path_count++] = strdup(path))) {
        message("out of memory");
        exit(EXIT_TROUBLE);
    }
}

static error_t parse_filter(int key, char *value, struct filter *filter)
{
    if (key == KEY_NAME && !flags_add_words(&filter->names, value, ""))
        flags_refuse("name", value, "up to 64 texts that are not empty");
    if (key == KEY_LIBRARY && !flags_add_words(&filter->libraries, value, ","))
        flags_refuse("library", value, "up to 64 names, such as cublas,runtime");
    if (key == KEY_GPU && !flags_add_numbers(&filter->gpus, value))
        flags_refuse("gpu", value, "up to 64 " NUMBERS);
    if (key == KEY_RANK && !flags_add_numbers(&filter->ranks, value))
        flags_refuse("rank", value, "up to 64 " NUMBERS);
    return key >= KEY_NAME && key <= KEY_RANK ? 0 : ARGP_ERR_UNKNOWN;
}

static error_t parse(int key, char *value, struct argp_state *state)
{
    struct request *request = state->input;
    switch (key) {
    case ARGP_KEY_ARG:
        add_path(request, value);
        return 0;
    case 'p':
        request->pids[request->pid_count++] = flags_number("pid", value);
        return 0;
    case KEY_RUNNING:
        request->running = true;
        return 0;
    case KEY_JOB:
        if (request->search.job || !*(request->search.job = flags_trim(value)))
            flags_refuse("job", value, "one job's name or number");
        return 0;
    case KEY_USER:
        request->search.owner = archive_user(value);
        return 0;
    case KEY_ARCHIVE:
        request->search.archive = value;
        return 0;
    case KEY_HERE:
        request->here = true;
        return 0;
    case ARGP_KEY_END:
        if (request->search.job && (request->path_count || request->pid_count || request->running))
            argp_error(state, "--job takes no other input");
        if (!request->search.job &&
            (request->here || request->search.archive || request->search.owner != OWNED_BY_ANYONE))
            argp_error(state, "--user, --archive and --here need --job");
        return 0;
    case 'f':
        if (!(request->format = format_named(flags_trim(value))))
            flags_refuse("format", value, FORMATS);
        return 0;
    case 'o':
        request->output = strcmp(value, "-") ? value : NULL;
        return 0;
    case 's':
        if (!values_word(flags_trim(value), report_sort_names, &request->settings.sort))
            flags_refuse("sort", value, SORTS);
        return 0;
    case 'n':
        request->settings.limit = flags_limit(value);
        return 0;
    default:
        return parse_filter(key, value, &request->filter);
    }
}

static const struct argp argp = {flags, parse, "[FILE...]",
                                 "Merge profiles and records into one report."
                                 "\vA FILE is a JSON profile or a record, and - is standard input. With no "
                                 "input, the report is of your newest record, with the rest of its `gpushim "
                                 "run`. The exit status is 2 on an error, and then nothing is written."};

/* The records of one group, or of one pid within it: a program that calls exec has several. */
struct search {
    struct request *request;
    pid_t pid; /* 0: any */
    uint64_t group;
    enum { NOT_FOUND, FOUND_GROUP, FOUND_PROCESS } found;
    size_t others; /* records that have the pid, but not the group */
};

/* The low half of a run's group is the pid of `gpushim run`. */
static void find_newest(const struct store_entry *entry, void *context)
{
    struct search *search = context;
    if (entry->pid == search->pid || !search->pid || (uint32_t)entry->group == (uint32_t)search->pid) {
        bool same_job = search->found == FOUND_PROCESS && search->group == entry->group;
        search->found = entry->pid == search->pid || same_job ? FOUND_PROCESS : FOUND_GROUP;
        search->group = entry->group;
    }
}

static void take_found(const struct store_entry *entry, void *context)
{
    struct search *search = context;
    if (entry->group != search->group)
        search->others += entry->pid == search->pid;
    else if (search->found == FOUND_GROUP || entry->pid == search->pid)
        add_path(search->request, entry->path);
}

static bool find_records(struct request *request, pid_t pid)
{
    char folder[PATH_MAX];
    struct search search = {request, pid};
    close(store_open(false, folder));
    store_each(find_newest, &search);
    if (search.found)
        store_each(take_found, &search);
    else if (pid)
        message(
            "no record of process %d in %s. It must be yours, have called CUDA under gpushim, and have the "
            "same GPUSHIM_DIR. Only the last %d stay there: GPUSHIM_ARCHIVE keeps all",
            pid, folder, STORE_MOST_FILES);
    else
        message("no records in %s. Name a profile, or make one: gpushim run -- COMMAND", folder);
    if (search.others)
        message("%zu older records in %s have pid %d too, and are left out", search.others, folder, pid);
    return search.found;
}

static void take_running(const struct store_entry *entry, void *request)
{
    if (entry->running)
        add_path(request, entry->path);
}

static void take_path(const char *path, const struct store_entry *record UNUSED, void *request)
{
    add_path(request, path);
}

/* The nodes are asked first, so that a process which ends meanwhile is found in the archive. */
static bool find_job(struct request *request, struct merge *merge)
{
    struct job_search *search = &request->search;
    bool looks_in_archive = !request->here && (search->archive || *options_get()->archive);
    search->archive = looks_in_archive ? archive_folder(search->archive) : NULL;
    search->take = take_path;
    search->context = request;
    if (looks_in_archive && !search->archive)
        return false;
    if (!request->here && gather_find(&request->nodes, &search->job, &search->owner))
        gather_run(&request->nodes, (const char *[]){"report", "--job", search->job, NULL}, 0);
    if (!archive_job_find(search))
        return false;
    merge->is_job = true;
    merge->owned = request->path_count;
    merge->owner = search->owner;
    for (size_t i = 0; i < request->nodes.count; i++)
        add_path(request, request->nodes.files[i].path);
    if (request->path_count || request->here)
        return true;
    if (request->nodes.answers)
        message("job %s is running, but has no GPU and no process that called CUDA under gpushim",
                search->job);
    else if (search->archive)
        message(
            "nothing of job %s%s is in %s or on this host. Name a job as its own processes know it, such as "
            "by SLURM_JOB_ID, and without a step or an array's index",
            search->job, geteuid() ? " of yours" : "", search->archive);
    else
        message("nothing of job %s is on this host, and no archive is named. Set GPUSHIM_ARCHIVE, or give "
                "--archive",
                search->job);
    return false;
}

/* Whose a job is comes from its files' owner, whatever they say. What it held is judged only by all of it. */
static void settle_job(const struct request *request, struct merge *merge)
{
    struct profile *profile = &merge->profile;
    if (merge->is_job) {
        const char *user = profile_text(profile, proc_user_named(merge->owner).text);
        for (size_t i = 0; i < profile->processes.count; i++)
            profile->processes.rows[i]->user = user;
    }
    if (*request->nodes.missing)
        profile_add_notes(profile, &(struct note_row){request->nodes.missing});
    if (merge->missing || request->nodes.has_trouble || request->filter.ranks.count ||
        request->filter.gpus.count)
        profile->holds.count = 0;
    else if (merge->is_job && !request->here)
        holds_complete(profile);
}

static bool spares_inputs(const struct request *request)
{
    for (size_t i = 0; request->output && i < request->path_count; i++) {
        const char *path = request->paths[i];
        if (file_is_same(request->output, strcmp(path, "-") ? path : "/proc/self/fd/0")) {
            message("%s is an input, so it is not overwritten. Give -o another name", request->output);
            return false;
        }
    }
    return true;
}

static void show_progress(size_t done, size_t count, uint64_t elapsed_ns)
{
    enum { CELLS = 20 };
    int filled = (int)(CELLS * done / count);
    fprintf(stderr, "\r[%-*.*s] %zu/%zu, %s left\033[K", CELLS, filled, "####################", done, count,
            text_duration((double)elapsed_ns / (double)done * (double)(count - done)).text);
}

static bool tell(size_t index, const char *cause, void *context)
{
    enum { PROGRESS_NS = 100 * NS_PER_MS };
    struct request *request = context;
    uint64_t elapsed = clock_ns() - request->start_ns;
    if (elapsed > request->shown_ns + PROGRESS_NS && isatty(STDERR_FILENO))
        show_progress(index + 1, request->path_count, request->shown_ns = elapsed);
    if (request->shown_ns && (cause || index + 1 == request->path_count))
        fputs("\r\033[K", stderr);
    if (cause)
        message("%s%s: %s%s", request->paths[index], index < request->required ? "" : " is left out", cause,
                flags_hint_at_pid(request->paths[index]));
    return !cause || index >= request->required;
}

static bool write_report(struct request *request, struct profile *profile)
{
    const struct format *format = request->format ?: format_for_path(request->output ?: "");
    struct report_settings *settings = &request->settings;
    if (!request->output && isatty(STDOUT_FILENO)) {
        if (format->is_binary) {
            message("the %s format is not text. Name a file with -o, or use a pipe", format->name);
            return false;
        }
        struct report_settings screen = report_settings_for_screen(STDOUT_FILENO);
        settings->width = screen.width;
        settings->height = settings->limit ? 0 : screen.height;
        settings->color = screen.color;
    }
    struct report_job job = {format->writer, profile, settings};
    int error =
        request->output ? file_write(request->output, NULL, report_fill, &job) : report_fill(stdout, &job);
    if (error)
        message("cannot write %s: %s", request->output ?: "to standard output", strerror(error));
    clearerr(stdout);
    return !error;
}

static bool make_report(struct request *request, struct merge *merge)
{
    bool named = request->path_count || request->pid_count || request->running;
    if (request->search.job ? !find_job(request, merge) : !named && !find_records(request, 0))
        return false;
    for (size_t i = 0; i < request->pid_count; i++)
        if (!find_records(request, request->pids[i]))
            return false;
    request->required = request->path_count;
    if (request->running)
        store_each(take_running, request);
    if (!spares_inputs(request) || !merge_files(merge, request->paths, request->path_count))
        return false;
    settle_job(request, merge);
    if (merge->repeats && !merge->is_job)
        message("left out %zu of the inputs, whose processes an earlier one had", merge->repeats);
    const struct profile *profile = &merge->profile;
    request->settings.filtered = filter_rows(&request->filter, &merge->profile) || merge->cut;
    bool filtering = request->settings.filtered || request->filter.ranks.count || request->filter.gpus.count;
    if (filtering && !request->running && !profile->calls.count && !profile->kernels.count &&
        !profile->work.count) {
        message("nothing in the input passes the filters. A GPU has nvidia-smi's index, and a library a name "
                "such as runtime, driver or cublas");
        return false;
    }
    owned_act_as(merge->is_job && request->path_count ? merge->owner
                                                      : geteuid()); /* the profiles name the binaries */
    native_resolve(&merge->profile);
    owned_act_as(geteuid());
    return write_report(request, &merge->profile);
}

static int report(int argc, char **argv)
{
    pid_t pids[argc];
    struct request request = {.pids = pids, .start_ns = clock_ns(), .search.owner = OWNED_BY_ANYONE};
    argp_parse(&argp, argc, argv, 0, NULL, &request);
    message_wait_for_readers();
    if (request.search.job && gather_asked_since_us())
        return running_job_answer(request.search.job) ? EXIT_SUCCESS : EXIT_TROUBLE;
    struct merge merge = {&request.filter, tell, &request};
    bool made = make_report(&request, &merge);
    profile_free(&merge.profile);
    while (request.path_count)
        free(request.paths[--request.path_count]);
    free(request.paths);
    gather_free(&request.nodes);
    return made ? EXIT_SUCCESS : EXIT_TROUBLE;
}

const struct verb report_verb = {"report", "Merge profiles and records into one report", &argp, report};
