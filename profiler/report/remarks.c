#include "profiler/report/remarks.h"

#include "profiler/report/advice.h"
#include "profiler/report/table.h"
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define PLURAL(count, ending) table_count(count).text, (count) == 1 ? "" : ending

const char *const topic_titles[TOPIC_COUNT] = {"gpushim", "GPU",     "Time",   "Warning", "Ranks",
                                               "Memory",  "Handles", "Errors", "Notes",   "Advice"};

void remarks_add(struct remarks *remarks, enum topic topic, const char *format, ...)
{
    struct remark *rows = reallocarray(remarks->rows, remarks->count + 1, sizeof *rows);
    char *text;
    va_list values;
    va_start(values, format);
    remarks->rows = rows ? rows : remarks->rows;
    if (rows && vasprintf(&text, format, values) >= 0)
        rows[remarks->count++] = (struct remark){topic, text_clean(text)};
    else
        remarks->out_of_memory = true;
    va_end(values);
}

void remarks_extend(struct remarks *remarks, const char *format, ...)
{
    char *more = NULL, *joined;
    va_list values;
    va_start(values, format);
    if (remarks->out_of_memory || vasprintf(&more, format, values) < 0)
        more = NULL;
    va_end(values);
    if (more && asprintf(&joined, "%s%s", remarks->rows[remarks->count - 1].text, text_clean(more)) >= 0) {
        free(remarks->rows[remarks->count - 1].text);
        remarks->rows[remarks->count - 1].text = joined;
    } else {
        remarks->out_of_memory = true;
    }
    free(more);
}

void remarks_free(struct remarks *remarks)
{
    while (remarks->count)
        free(remarks->rows[--remarks->count].text);
    free(remarks->rows);
}

/* Sums the rows of each card into `groups`. A peak is that of the process that held most. */
static void group_gpus(struct profile *groups, const struct profile *profile)
{
    for (size_t i = 0; i < profile->gpus.count; i++) {
        struct gpu_row card = *profile->gpus.rows[i];
        card.pid = 0;
        profile_add_gpus(groups, &card);
    }
}

/* The earliest process names the job, unless it is one of Python's workers, whose command says nothing. */
static bool names_job_better(const struct process_row *process, const struct process_row *other)
{
    bool worker = strstr(process->command, "from multiprocessing."),
         other_worker = strstr(other->command, "from multiprocessing.");
    return worker != other_worker ? other_worker : process->start_us < other->start_us;
}

static void on_command(struct remarks *remarks, const struct profile *profile)
{
    struct profile hosts = {0};
    const struct process_row *first = NULL;
    for (size_t i = 0; i < profile->processes.count; i++) {
        const struct process_row *process = profile->processes.rows[i];
        profile_add_notes(&hosts, &(struct note_row){process->host});
        first = !first || names_job_better(process, first) ? process : first;
    }
    remarks_add(remarks, TOPIC_COMMAND, "%s",
                !first            ? "No process used CUDA"
                : *first->command ? first->command
                                  : "Unknown command");
    if (profile->processes.count > 1)
        remarks_extend(remarks, " (%s process%s on %s host%s)", PLURAL(profile->processes.count, "es"),
                       PLURAL(hosts.notes.count, "s"));
    else if (first && first->rank >= 0)
        remarks_extend(remarks, " (pid %" PRId64 ", rank %" PRId64 ")", first->pid, first->rank);
    else if (first)
        remarks_extend(remarks, " (pid %" PRId64 ")", first->pid);
    remarks->out_of_memory |= hosts.out_of_memory;
    profile_free(&hosts);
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

static void say_versions(struct remarks *remarks, const char *of, struct versions versions)
{
#define VERSION(number) (number) / 1000, (number) % 1000 / 10
    if (versions.oldest)
        remarks_extend(remarks, ", %s %" PRId64 ".%" PRId64, of, VERSION(versions.oldest));
    if (versions.newest > versions.oldest)
        remarks_extend(remarks, " to %" PRId64 ".%" PRId64, VERSION(versions.newest));
}

static void on_gpus(struct remarks *remarks, const struct profile *profile, const struct profile *cards)
{
    struct profile models = {0};
    for (size_t i = 0; i < cards->gpus.count; i++)
        profile_add_errors(&models, &(struct error_row){.name = cards->gpus.rows[i]->name, .count = 1});
    struct versions driver = {0}, runtime = {0};
    for (size_t i = 0; i < profile->processes.count; i++) {
        note_version(&driver, profile->processes.rows[i]->driver_version);
        note_version(&runtime, profile->processes.rows[i]->runtime_version);
    }
    if (cards->gpus.count == 1)
        remarks_add(remarks, TOPIC_GPU, "%s (GPU %" PRId64 ")", cards->gpus.rows[0]->name,
                    cards->gpus.rows[0]->gpu);
    else if (cards->gpus.count || driver.newest || runtime.newest)
        remarks_add(remarks, TOPIC_GPU, "%s", cards->gpus.count ? "" : "None used");
    for (size_t i = 0; cards->gpus.count > 1 && i < models.errors.count; i++)
        remarks_extend(remarks, "%s%" PRIu64 " x %s", i ? ", " : "", models.errors.rows[i]->count,
                       models.errors.rows[i]->name);
    say_versions(remarks, "CUDA driver", driver);
    say_versions(remarks, "runtime", runtime);
    remarks->out_of_memory |= models.out_of_memory;
    profile_free(&models);
}

static void on_time(struct remarks *remarks, const struct profile *profile, const struct totals *totals)
{
    bool several = profile->processes.count > 1;
    remarks_add(remarks, TOPIC_TIME, "%s", "");
    if (totals->longest > 0)
        remarks_extend(remarks, "%s wall%s; ", text_duration(totals->longest).text,
                       several ? " (the longest)" : "");
    if (totals->gpu.moments.samples) {
        remarks_extend(remarks, "%s", totals_time(&totals->gpu).text);
        if (*totals_mark(&totals->gpu) == '~' && stats_margin(&totals->gpu) > totals->gpu.total / 1000 &&
            totals->gpu.total > 0)
            remarks_extend(remarks, " +-%s",
                           totals_percent(stats_margin(&totals->gpu) / totals->gpu.total).text);
        remarks_extend(remarks, " on the GPU%s", several ? "s in all" : "");
        if (!several && totals->wall > 0)
            remarks_extend(remarks, " (%s%s of wall)",
                           totals_is_bound(&totals->gpu) ? totals->gpu.upper_bound ? "at most " : "at least "
                                                         : "",
                           totals_percent(totals->gpu.total / totals->wall).text);
        /* A blocking copy makes the sum a mere bound, when the kernels' time is well known. */
        if (totals->gpu.upper_bound && !totals->kernels.upper_bound && totals->kernels.moments.samples)
            remarks_extend(remarks, ", %s of it in kernels", totals_time(&totals->kernels).text);
    } else {
        remarks_extend(remarks, totals->launches || totals->gpu.count ? "GPU work not timed"
                                : totals->calls                       ? "no GPU work"
                                                                      : "nothing measured");
    }
    if (totals->host.moments.samples)
        remarks_extend(remarks, "; %s in %s CUDA call%s", totals_time(&totals->host).text,
                       PLURAL(totals->calls, "s"));
}

static void on_warnings(struct remarks *remarks, const struct profile *profile, const struct totals *totals)
{
    bool several = profile->processes.count > 1;
    if (totals->incomplete && several)
        remarks_add(remarks, TOPIC_WARNING, "The profile is incomplete: %s process%s did not end normally.",
                    PLURAL(totals->incomplete, "es"));
    else if (totals->incomplete)
        remarks_add(remarks, TOPIC_WARNING, "The profile is incomplete: the process did not end normally.");
    if (totals->running)
        remarks_add(remarks, TOPIC_WARNING, "The profile is incomplete: %s process%s still running.",
                    PLURAL(totals->running, "es"));
    if (totals->shared && totals->gpu.moments.samples)
        remarks_add(remarks, TOPIC_WARNING,
                    "The GPU was shared, so GPU times may include other processes' work.");
}

static int by_peak(const void *first, const void *second)
{
    const struct gpu_row *left = *(void *const *)first, *right = *(void *const *)second;
    return left->peak_bytes != right->peak_bytes ? left->peak_bytes < right->peak_bytes ? 1 : -1
           : left->gpu > right->gpu              ? 1
                                                 : -(left->gpu < right->gpu);
}

static void on_memory(struct remarks *remarks, struct profile *cards, const struct totals *totals,
                      bool several)
{
    bool hosts = false;
    for (size_t i = 1; i < cards->gpus.count; i++)
        hosts |= cards->gpus.rows[i]->host != cards->gpus.rows[0]->host;
    if (cards->gpus.count)
        qsort(cards->gpus.rows, cards->gpus.count, sizeof(void *), by_peak);
    for (size_t i = 0; i < cards->gpus.count; i++) {
        const struct gpu_row *card = cards->gpus.rows[i];
        if (!card->allocations && !card->peak_bytes)
            continue;
        remarks_add(remarks, TOPIC_MEMORY, "%s", "");
        if (cards->gpus.count > 1)
            remarks_extend(remarks, "GPU %" PRId64 "%s%s: ", card->gpu, hosts ? " on " : "",
                           hosts ? card->host : "");
        remarks_extend(remarks, "peak %s", text_bytes((double)card->peak_bytes).text);
        if (card->memory_bytes)
            remarks_extend(remarks, " of %s", text_bytes((double)card->memory_bytes).text);
        remarks_extend(remarks, "%s, %s allocation%s", several ? " in one process" : "",
                       PLURAL(card->allocations, "s"));
        if (card->leaked_allocations)
            remarks_extend(remarks, ", %s %s (%s)", table_count(card->leaked_allocations).text,
                           totals->running || totals->incomplete ? "still held" : "never freed",
                           text_bytes((double)card->leaked_bytes).text);
    }
}

/* A handle that was used on another GPU is a bug, which must not be folded away. */
static int by_misuse(const void *first, const void *second)
{
    const struct handle_row *left = *(void *const *)first, *right = *(void *const *)second;
    if (!left->foreign_uses != !right->foreign_uses)
        return left->foreign_uses ? -1 : 1;
    return (left->make_ns < right->make_ns) - (left->make_ns > right->make_ns);
}

static void on_handles(struct remarks *remarks, struct profile *profile, const struct totals *totals,
                       bool several_gpus)
{
    if (profile->handles.count)
        qsort(profile->handles.rows, profile->handles.count, sizeof(void *), by_misuse);
    for (size_t i = 0; i < profile->handles.count; i++) {
        const struct handle_row *row = profile->handles.rows[i];
        if (i && !several_gpus)
            remarks_extend(remarks, "; %s", row->library);
        else
            remarks_add(remarks, TOPIC_HANDLES, "%s", row->library);
        if (several_gpus)
            remarks_extend(remarks, " on GPU %" PRId64, row->gpu);
        remarks_extend(remarks, ": %s made in %s", table_count(row->made).text,
                       text_duration((double)row->make_ns).text);
        if (row->reused)
            remarks_extend(remarks, ", %s from the pool", table_count(row->reused).text);
        if (row->alive)
            remarks_extend(remarks, ", %s %s", table_count(row->alive).text,
                           totals->running || totals->incomplete ? "alive" : "leaked");
        if (row->foreign_uses)
            remarks_extend(remarks, ", used %s time%s while another GPU was current",
                           PLURAL(row->foreign_uses, "s"));
    }
}

/* Those that come with an explanation first, then the most frequent. */
static int by_interest(const void *first, const void *second)
{
    const struct error_row *left = *(void *const *)first, *right = *(void *const *)second;
    if (!*left->detail != !*right->detail)
        return *left->detail ? -1 : 1;
    return left->count != right->count ? left->count < right->count ? 1 : -1
                                       : strcmp(left->call, right->call);
}

static void on_errors(struct remarks *remarks, struct profile *profile)
{
    if (profile->errors.count)
        qsort(profile->errors.rows, profile->errors.count, sizeof(void *), by_interest);
    for (size_t i = 0; i < profile->errors.count; i++) {
        const struct error_row *row = profile->errors.rows[i];
        remarks_add(remarks, TOPIC_ERRORS, "%s x %s from %s%s%s", table_count(row->count).text, row->name,
                    row->call, *row->detail ? ": " : "", row->detail);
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

static void on_notes(struct remarks *remarks, const struct profile *profile, const struct totals *totals)
{
    size_t host_only = 0;
    for (size_t i = 0; i < profile->processes.count; i++)
        host_only += !strcmp(profile->processes.rows[i]->timing, "host");
    if (host_only)
        remarks_add(remarks, TOPIC_NOTES, "Timing was \"host\"%s, which counts GPU work without timing it.",
                    host_only < profile->processes.count ? " in some processes" : "");
    if (totals->gpu.untimed && totals->gpu.moments.samples)
        remarks_add(remarks, TOPIC_NOTES, "GPU totals leave out %s untimed operation%s, of %s.",
                    PLURAL(totals->gpu.untimed, "s"), table_count(totals->gpu.count).text);
    else if (totals->gpu.untimed && !host_only)
        remarks_add(remarks, TOPIC_NOTES, "GPU work has no time unless some of it finished before the end.");
    if (totals->captured)
        remarks_add(remarks, TOPIC_NOTES,
                    "Graphs captured %s launch%s. Their time is the graph's, not the kernel's.",
                    PLURAL(totals->captured, "es"));
    if (hides_its_runtime(profile))
        remarks_add(remarks, TOPIC_NOTES,
                    "Calls of a static CUDA runtime (nvcc's default) appear under the driver's names.");
    for (size_t i = 0; i < profile->notes.count; i++)
        remarks_add(remarks, TOPIC_NOTES, "%s", profile->notes.rows[i]->text);
}

bool remarks_make(struct remarks *remarks, struct profile *profile, const struct totals *totals, bool advise)
{
    struct profile cards = {0};
    struct finding findings[ADVICE_MOST];
    *remarks = (struct remarks){0};
    group_gpus(&cards, profile);
    on_command(remarks, profile);
    on_gpus(remarks, profile, &cards);
    on_time(remarks, profile, totals);
    on_warnings(remarks, profile, totals);
    remarks_on_ranks(remarks, profile);
    on_memory(remarks, &cards, totals, profile->gpus.count > cards.gpus.count);
    on_handles(remarks, profile, totals, cards.gpus.count > 1);
    on_errors(remarks, profile);
    on_notes(remarks, profile, totals);
    for (size_t i = 0, count = advise ? advice_find(profile, totals, findings) : 0; i < count; i++)
        remarks_add(remarks, TOPIC_ADVICE, "%s, up to %s at stake%s: %s %s", findings[i].title,
                    text_duration(findings[i].stake_ns).text,
                    profile->processes.count > 1 ? " over all processes" : "", findings[i].evidence,
                    findings[i].remedy);
    remarks->out_of_memory |= cards.out_of_memory;
    profile_free(&cards);
    return !remarks->out_of_memory;
}
