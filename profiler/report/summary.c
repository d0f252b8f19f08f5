#include "profiler/report/summary.h"

#include "common/command.h"
#include "common/macros.h"
#include "profiler/report/accounts.h"
#include "profiler/report/card.h"
#include "profiler/report/changes.h"
#include "profiler/report/division.h"
#include "profiler/report/graphs.h"
#include "profiler/report/holdings.h"
#include "profiler/report/holds.h"
#include "profiler/report/idle.h"
#include "profiler/report/ranks.h"
#include "profiler/report/steps.h"
#include "profiler/report/waits.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

const struct topic_look topic_looks[TOPIC_COUNT] = {
    [TOPIC_COMMAND] = {"gpushim"},
    [TOPIC_JOB] = {"Job"},
    [TOPIC_FAILURE] = {"Failure", TONE_BAD},
    [TOPIC_WARNING] = {"Warning", TONE_WARM},
    [TOPIC_WAITING] = {"Waiting", TONE_WARM, 9},
    [TOPIC_QUIET] = {"Quiet", TONE_WARM, 3},
    [TOPIC_LAUNCHES] = {"Last", TONE_PLAIN, 3},
    [TOPIC_STEP] = {"Step"},
    [TOPIC_VERDICT] = {"Verdict"},
    [TOPIC_CHANGE] = {"Change", TONE_WARM},
    [TOPIC_RANKS] = {"Ranks"},
    [TOPIC_ADVICE] = {"Advice", TONE_WARM, 3},
    [TOPIC_REMEDY] = {"Remedy"},
    [TOPIC_GPU] = {"GPU"},
    [TOPIC_TIME] = {"Time"},
    [TOPIC_SOURCE] = {"Time"},
    [TOPIC_RUN] = {"Run"},
    [TOPIC_WALL] = {"Wall"},
    [TOPIC_BUSY] = {"Busy"},
    [TOPIC_IDLE] = {"Idle"},
    [TOPIC_CARD] = {"Card"},
    [TOPIC_CAPPED] = {"Card"},
    [TOPIC_MEMORY] = {"Memory", TONE_PLAIN, 2},
    [TOPIC_ENERGY] = {"Energy"},
    [TOPIC_HANDLES] = {"Handles", TONE_PLAIN, 3},
    [TOPIC_ERRORS] = {"Errors", TONE_BAD, 4},
    [TOPIC_NOTES] = {"Notes", TONE_PLAIN, 8},
    [TOPIC_ASIDES] = {"Notes"},
};

static bool is_worker(const struct process_row *process)
{
    return strstr(process->command, "from multiprocessing.") || strstr(process->command, COMMAND_WORKER_MARK);
}

/* The earliest process names the job, unless it is one of Python's workers. */
static bool names_job_better(const struct process_row *process, const struct process_row *other)
{
    return is_worker(process) != is_worker(other) ? is_worker(other) : process->start_us < other->start_us;
}

static void on_command(FILE *out, const struct profile *profile, size_t hosts)
{
    const struct process_row *first = NULL;
    for (size_t i = 0; i < profile->processes.count; i++) {
        const struct process_row *process = profile->processes.rows[i];
        first = !first || names_job_better(process, first) ? process : first;
    }
    fprintf(topic_line(out, TOPIC_COMMAND), "%s",
            !first            ? profile->notes.count ? "No process was measured" : "No process used CUDA"
            : *first->command ? first->command
                              : "Unknown command");
    if (profile->processes.count > 1)
        fprintf(out, " (%s process%s on %s host%s)", PLURAL(profile->processes.count, "es"),
                PLURAL(hosts, "s"));
    else if (first && first->rank >= 0)
        fprintf(out, " (pid %" PRId64 ", rank %" PRId64 ")", first->pid, first->rank);
    else if (first)
        fprintf(out, " (pid %" PRId64 ")", first->pid);
}

struct versions {
    int64_t oldest, newest; /* 0: unknown */
};

static void note_version(struct versions *versions, int64_t version)
{
    if (version > 0)
        *versions =
            (struct versions){MIN(versions->oldest ?: version, version), MAX(versions->newest, version)};
}

static void say_versions(FILE *out, const char *of, struct versions versions)
{
#define VERSION(number) (number) / 1000, (number) % 1000 / 10
    if (versions.oldest)
        fprintf(out, ", %s %" PRId64 ".%" PRId64, of, VERSION(versions.oldest));
    if (versions.newest > versions.oldest)
        fprintf(out, " to %" PRId64 ".%" PRId64, VERSION(versions.newest));
}

static void on_gpus(FILE *out, const struct profile *profile, const struct profile *cards)
{
    struct versions driver = {0}, runtime = {0};
    for (size_t i = 0; i < profile->processes.count; i++) {
        note_version(&driver, profile->processes.rows[i]->driver_version);
        note_version(&runtime, profile->processes.rows[i]->runtime_version);
    }
    if (cards->gpus.count == 1)
        fprintf(topic_line(out, TOPIC_GPU), "%s (GPU %" PRId64 ")", cards->gpus.rows[0]->name,
                cards->gpus.rows[0]->gpu);
    else if (cards->gpus.count || driver.newest || runtime.newest)
        fprintf(topic_line(out, TOPIC_GPU), "%s", cards->gpus.count ? "" : "None used");
    for (size_t i = 0; cards->gpus.count > 1 && i < cards->gpus.count; i++) {
        const char *model = cards->gpus.rows[i]->name;
        size_t first = 0, count = 0;
        while (cards->gpus.rows[first]->name != model)
            first++;
        for (size_t j = i; first == i && j < cards->gpus.count; j++)
            count += cards->gpus.rows[j]->name == model;
        if (count)
            fprintf(out, "%s%zu x %s", i ? ", " : "", count, model);
    }
    say_versions(out, "CUDA driver", driver);
    say_versions(out, "runtime", runtime);
}

static void on_steps(FILE *out, const struct profile *profile)
{
    size_t processes;
    const struct loop_row *loop = steps_main(profile, &processes);
    if (!loop)
        return;
    steps_say(topic_line(out, TOPIC_STEP), loop);
    if (*loop->name)
        fprintf(out, " of the range \"%s\"", loop->name);
    if (processes > 1)
        fprintf(out, ", in the middle one of %s processes", text_count(processes).text);
    struct division division;
    if (division_of(&division, profile))
        division_say(topic_line(out, TOPIC_STEP), &division);
    accounts_say_run(topic_line(out, TOPIC_RUN), profile, loop);
}

static void on_warnings(FILE *out, const struct profile *profile, const struct totals *totals)
{
    bool several = profile->processes.count > 1;
    if (totals->incomplete && several)
        fprintf(topic_line(out, TOPIC_WARNING),
                "The profile is incomplete: %s process%s did not end normally.",
                PLURAL(totals->incomplete, "es"));
    else if (totals->incomplete)
        fprintf(topic_line(out, TOPIC_WARNING),
                "The profile is incomplete: the process did not end normally.");
    if (totals->running)
        fprintf(topic_line(out, TOPIC_WARNING), "The profile is incomplete: %s process%s still running.",
                PLURAL(totals->running, "es"));
    if (totals->lack)
        fprintf(topic_line(out, TOPIC_WARNING),
                "The profile is incomplete: it may lack processes, as its notes say.");
    if (totals->shared && totals->gpu.moments.samples)
        fprintf(topic_line(out, TOPIC_WARNING),
                "The GPU was shared, so GPU times may include other processes' work.");
}

/* Those that come with an explanation first, then the most frequent. */
static int by_interest(const void *first, const void *second)
{
    const struct error_row *left = *(void *const *)first, *right = *(void *const *)second;
    int order = ORDER(!*left->detail, !*right->detail) ?: ORDER(right->count, left->count);
    return order ?: strcmp(left->call, right->call);
}

static bool is_uncounted(const struct profile *profile, const char *call)
{
    for (size_t i = 0; i < profile->calls.count; i++)
        if (profile->calls.rows[i]->name == call && profile->calls.rows[i]->uncounted)
            return true;
    return false;
}

static void on_errors(FILE *out, struct profile *profile)
{
    if (profile->errors.count)
        qsort(profile->errors.rows, profile->errors.count, sizeof(void *), by_interest);
    for (size_t i = 0; i < profile->errors.count; i++) {
        const struct error_row *row = profile->errors.rows[i];
        if (!strcmp(row->call, "cuCtxGetDevice") && !strcmp(row->name, "CUDA_ERROR_INVALID_CONTEXT"))
            continue; /* which is how CuPy asks whether there is a context yet */
        char call[64];
        snprintf(call, sizeof call, " %s ", row->call);
        struct line_words at =
            lines_at(lines_top(profile, (struct lines_choice){"error", row->name, call, lines_count}).stack);
        fprintf(topic_line(out, TOPIC_ERRORS), "%s x %s from %s%s%s%s%s",
                totals_count(row->count, is_uncounted(profile, row->call)).text, row->name, row->call,
                *at.text && row->count > 1 ? ", first" : "", at.text, *row->detail ? ": " : "", row->detail);
    }
}

/* The runtime and the libraries reach the driver unseen, unless they are linked statically. */
static bool hides_its_runtime(const struct profile *profile)
{
    bool retains = false;
    for (size_t i = 0; i < profile->calls.count; i++) {
        if (!strcmp(profile->calls.rows[i]->library, "runtime"))
            return false;
        retains |= !strcmp(profile->calls.rows[i]->name, "cuDevicePrimaryCtxRetain");
    }
    return retains;
}

static void on_notes(FILE *out, const struct profile *profile, const struct totals *totals)
{
    size_t host_only = 0;
    for (size_t i = 0; i < profile->processes.count; i++)
        host_only += !strcmp(profile->processes.rows[i]->timing, "host");
    if (host_only)
        fprintf(topic_line(out, TOPIC_NOTES),
                "Timing was \"host\"%s, which counts GPU work without timing it.",
                host_only < profile->processes.count ? " in some processes" : "");
    if (totals->gpu.untimed && totals->gpu.moments.samples)
        fprintf(topic_line(out, TOPIC_NOTES), "GPU totals leave out %s untimed operation%s, of %s.",
                PLURAL(totals->gpu.untimed, "s"), text_count(totals->gpu.count).text);
    else if (totals->gpu.untimed && !host_only)
        fprintf(topic_line(out, TOPIC_NOTES),
                "GPU work has no time unless some of it finished before the end.");
    if (totals->narrowed && totals->books.accounts)
        fprintf(topic_line(out, TOPIC_NOTES),
                "Busy time covers all work, and shares only that which is shown.");
    if (totals->host.floor)
        fprintf(
            topic_line(out, TOPIC_ASIDES),
            "Calls marked > went uncounted once they proved frequent. GPUSHIM_TIMING=all counts them all.");
    graphs_explain(out, profile);
    if (hides_its_runtime(profile))
        fprintf(topic_line(out, TOPIC_ASIDES),
                "Calls of a static CUDA runtime (nvcc's default) appear under the driver's names.");
    for (size_t i = 0; i < profile->notes.count; i++)
        fprintf(topic_line(out, TOPIC_NOTES), "%s", profile->notes.rows[i]->text);
}

static bool put_lines(FILE *out, struct profile *profile, const struct totals *totals)
{
    struct profile groups = {0}; /* a row for each host, and for each card */
    profile_group(&groups, profile, (struct query){TABLE_processes, BY(process, host)});
    profile_group(&groups, profile, (struct query){TABLE_gpus, BY(gpu, host) | BY(gpu, gpu)});
    on_command(out, profile, groups.processes.count);
    holdings_say_shortages(out, profile);
    on_steps(out, profile);
    on_gpus(out, profile, &groups);
    accounts_say_time(topic_line(out, TOPIC_TIME), profile, totals);
    accounts_say_source(topic_line(out, TOPIC_SOURCE), totals);
    accounts_say_parts(topic_line(out, TOPIC_WALL), &totals->books);
    accounts_say_overlap(topic_line(out, TOPIC_BUSY), profile, totals);
    bool done = accounts_say_unexplained(topic_line(out, TOPIC_BUSY), profile, totals);
    idle_say(topic_line(out, TOPIC_IDLE), profile, totals);
    card_say(topic_line(out, TOPIC_CARD), profile);
    on_warnings(out, profile, totals);
    done &= !groups.out_of_memory;
    if (!waits_weigh(profile))
        done &= ranks_describe(topic_line(out, TOPIC_RANKS), profile, &totals->books);
    bool ended = !totals->running && !totals->incomplete;
    holdings_say_memory(out, &groups, ended, profile->gpus.count > groups.gpus.count);
    holdings_say_handles(out, profile, ended, groups.gpus.count > 1);
    done &= waits_say(out, profile, false) && waits_say_launches(out, profile) && changes_say(out, profile);
    on_errors(out, profile);
    on_notes(out, profile, totals);
    profile_free(&groups);
    return done && !ferror(out);
}

/* Whether what has been said so far calls for action. */
static bool is_troubled(const char *said, size_t size)
{
    static const struct {
        enum topic topic;
        const char *start;
    } signs[] = {
        {TOPIC_JOB, HOLDS_WASTED}, {TOPIC_FAILURE, ""}, {TOPIC_WAITING, ""},           {TOPIC_QUIET, ""},
        {TOPIC_LAUNCHES, ""},      {TOPIC_CHANGE, ""},  {TOPIC_RANKS, RANKS_STRAGGLER}};
    for (const char *at = said + 1; at < said + size; at = strchr(at, 0) + 1)
        for (size_t i = 0; i < COUNT_OF(signs); i++)
            if (*at == 'a' + (int)signs[i].topic && at[1] &&
                !strncmp(at + 1, signs[i].start, strlen(signs[i].start)))
                return true;
    return false;
}

static unsigned spare_topics(const struct profile *profile, const struct verdict *verdict)
{
    const struct books *books = &verdict->facts.totals->books;
    bool misused = false;
    for (size_t i = 0; i < profile->handles.count; i++)
        misused |= profile->handles.rows[i]->leaked || profile->handles.rows[i]->foreign_uses;
    return 1U << TOPIC_CAPPED | 1U << TOPIC_ENERGY | 1U << TOPIC_ASIDES |
           (misused ? 0 : 1U << TOPIC_HANDLES) |
           (books->sources[BUSY_CARD] == books->accounts ? 1U << TOPIC_SOURCE : 0) |
           (verdict->facts.loop.row ? 1U << TOPIC_WALL | 1U << TOPIC_IDLE : 0);
}

bool summary_make(struct summary *summary, struct profile *profile, const struct totals *totals, bool advise)
{
    size_t size = 0, most = 1;
    *summary = (struct summary){0};
    FILE *out = open_memstream(&summary->buffer, &size);
    verdict_make(&summary->verdict, profile, totals, advise);
    enum bound focus = summary->verdict.focus;
    summary->repeated = focus == BOUND_HOST || focus == BOUND_BOTH ? 1U << TOPIC_IDLE : 0;
    summary->spare = spare_topics(profile, &summary->verdict) | summary->repeated;
    bool done = out && holds_say(topic_line(out, TOPIC_JOB), profile, !advise) &&
                put_lines(out, profile, totals) && !fflush(out);
    if (done)
        verdict_say(out, &summary->verdict,
                    totals->incomplete || totals->lack || is_troubled(summary->buffer, size));
    if (!out || fclose(out) || !done || !summary->buffer)
        return false;
    for (size_t i = 0; i < size; i++)
        most += !summary->buffer[i];
    if (!(summary->lines = calloc(most, sizeof *summary->lines)))
        return false;
    for (char *at = summary->buffer + 1, *next; at < summary->buffer + size; at = next) {
        next = strchr(at, 0) + 1;
        if (at[1])
            summary->lines[summary->count++] = (struct summary_line){*at - 'a', text_clean(at + 1)};
    }
    return true;
}

void summary_free(struct summary *summary)
{
    free(summary->lines);
    free(summary->buffer);
}
