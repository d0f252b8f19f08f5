#include "profiler/profile/totals.h"

#include "common/macros.h"
#include "common/name.h"
#include <math.h>
#include <string.h>

void totals_add(struct stats *into, const struct stats *from)
{
    struct stats plain = *from;
    plain.bucket_count = 0;
    stats_merge(into, &plain);
}

struct stats totals_host_time(const struct call_row *call)
{
    struct stats time = call->host;
    time.floor = call->uncounted;
    return time;
}

struct stats totals_stack_time(const struct stack_row *row)
{
    return (struct stats){row->count, .total = (double)row->ns, .variance = pow(row->error_ns / 1.96, 2),
                          .slack = row->slack_ns};
}

static void add_gpu_time(struct totals *totals, double *bounded, const struct stats *time)
{
    totals_add(&totals->gpu, time);
    *bounded += time->upper_bound ? time->total : 0;
}

static void add_books(struct totals *totals, const struct profile *profile)
{
    const struct books *books = &totals->books;
    totals->books = books_of(profile);
    for (size_t i = 0; i < profile->notes.count; i++) {
        const char *text = profile->notes.rows[i]->text;
        totals->narrowed |= !strcmp(text, TOTALS_NARROWED);
        totals->cut |= !strcmp(text, TOTALS_CUT);
        if (strstr(text, TOTALS_MISSING) || strstr(text, TOTALS_LEFT_OUT) ||
            strstr(text, TOTALS_MAY_BE_MISSING))
            totals->lack = text;
    }
    double suspected = 0;
    for (size_t i = 0; i < profile->work.count; i++)
        suspected += (double)profile->work.rows[i]->suspect_ns;
    double unexplained = totals->narrowed ? fmin(books->unexplained, suspected) : books->unexplained;
    totals->unexplained = unexplained > totals->gpu.total / 200 ? unexplained : 0;
    totals->gpu_whole = totals->gpu.total + totals->unexplained;
}

static void leave_out(struct stats *stats, uint64_t untimed)
{
    stats->count -= MIN(untimed, stats->untimed);
    stats->untimed -= MIN(untimed, stats->untimed);
}

struct totals totals_of(const struct profile *profile)
{
    struct totals totals = {0};
    double bounded = 0;
    uint64_t untimed_nodes = 0, untimed_kernels = 0;
    for (size_t i = 0; i < profile->kernels.count; i++) {
        add_gpu_time(&totals, &bounded, &profile->kernels.rows[i]->gpu);
        totals.launches += profile->kernels.rows[i]->count;
    }
    totals.kernels = totals.gpu;
    for (size_t i = 0; i < profile->work.count; i++) {
        const struct work_row *work = profile->work.rows[i];
        if (!totals_is_kernel(work))
            add_gpu_time(&totals, &bounded, &work->time);
        if (totals_is_graph(work))
            totals_add(&totals.kernels, &work->time);
        if (totals_is_kernel(work) && *work->graph) {
            untimed_kernels += work->time.untimed;
            totals.launches -= MIN(work->count, totals.launches);
        }
        if (*work->graph)
            untimed_nodes += work->time.untimed;
    }
    /* The time of a node that has none of its own is in its graph's row, unless a filter left that out. */
    if (profile->graphs.count) {
        leave_out(&totals.gpu, untimed_nodes);
        leave_out(&totals.kernels, untimed_kernels);
    }
    /* A few upper bounds among many estimates do not make the sum one. They widen its interval instead. */
    if (stats_is_estimate(&totals.gpu) && bounded < totals.gpu.total / 20) {
        totals.gpu.upper_bound = false;
        totals.gpu.slack += bounded;
    }
    for (size_t i = 0; i < profile->calls.count; i++) {
        struct stats host = totals_host_time(profile->calls.rows[i]);
        totals_add(&totals.host, &host);
        totals.calls += profile->calls.rows[i]->count;
    }
    for (size_t i = 0; i < profile->processes.count; i++) {
        const struct process_row *process = profile->processes.rows[i];
        totals.wall += (double)process->wall_ns;
        totals.longest = fmax(totals.longest, (double)process->wall_ns);
        totals.running += process->running;
        totals.has_version_1 |= process->measured_format == 1;
        totals.incomplete += !process->complete && !process->running;
    }
    for (size_t i = 0; i < profile->gpus.count; i++)
        totals.shared |= profile->gpus.rows[i]->shared;
    add_books(&totals, profile);
    return totals;
}

/* Work can also exceed the busy time because it was still queued at the end. */
static bool can_overlap(const struct profile *profile)
{
    bool can = !profile->gpus.count || profile->graphs.count;
    for (size_t i = 0; i < profile->gpus.count; i++)
        can |= !profile->gpus.rows[i]->one_stream;
    return can;
}

double totals_overlap(const struct totals *totals, const struct profile *profile)
{
    if (!can_overlap(profile))
        return 1;
    const struct books *books = &totals->books;
    double busy = books->busy * (double)books->accounts, work = totals->gpu.total + books->unexplained;
    if (!books_are_whole(books)) {
        bool marked = profile->gpus.count; /* since start-up has been recorded, waiting has been marked too */
        for (size_t i = 0; i < profile->gpus.count; i++)
            marked &= profile->gpus.rows[i]->startup_ns != 0;
        if (marked)
            return 1;
        busy = totals->wall * fmax((double)profile->gpus.count / (double)profile->processes.count, 1);
        work = totals->gpu.total;
    }
    double least_work = work - 1.96 * sqrt(totals->gpu.variance);
    /* The card's figure shares no error with the samples, and need not cover the copy engines. */
    if (books_are_whole(books) && books->sources[BUSY_CARD])
        least_work = totals->kernels.total + books->unexplained - stats_margin(&totals->kernels) -
                     books->margin * (double)books->accounts;
    bool clear = !totals->narrowed && busy > 0 && least_work > 1.1 * busy;
    return clear ? work / busy : 1;
}

void totals_sum_kernels(struct profile *profile)
{
    for (size_t i = 0; i < profile->work.count; i++) {
        const struct work_row *row = profile->work.rows[i];
        if (totals_is_kernel(row))
            profile_add_kernels(profile, &(struct kernel_row){row->name, row->count, .gpu = row->time,
                                                              .uncounted = row->uncounted});
    }
}

uint64_t totals_whole_ns(double ns)
{
    return (uint64_t)llround(fmin(fmax(ns, 0), 0x1p62));
}

void totals_give_process(struct process_row *process, const struct profile *profile)
{
    struct totals totals = totals_of(profile);
    process->host_ns = process->host_ns ?: totals_whole_ns(totals.host.total);
    if (process->gpu_ns || !totals.gpu.count)
        return;
    struct stats collectives = {0};
    for (size_t i = 0; i < profile->kernels.count; i++)
        if (name_is_collective(profile->kernels.rows[i]->symbol))
            totals_add(&collectives, &profile->kernels.rows[i]->gpu);
    process->gpu_ns = totals_whole_ns(totals.gpu.total);
    process->gpu_mark = totals_mark(&totals.gpu);
    process->collective_ns = totals_whole_ns(collectives.total);
    process->work_error_ns = sqrt(fmax(totals.gpu.variance - collectives.variance, 0));
    process->collective_error_ns = sqrt(collectives.variance);
}

const char *totals_mark(const struct stats *stats)
{
    bool partial = stats->floor || stats->untimed > stats->count / 100;
    if (partial || stats->upper_bound)
        return !partial ? "<" : stats->upper_bound ? "?" : ">";
    return stats_is_estimate(stats) || stats->slack > stats->total / 2 ? "~" : "";
}

bool totals_is_bound(const struct stats *stats)
{
    return strpbrk(totals_mark(stats), "<>?");
}

bool totals_has_interval(const struct stats *stats)
{
    return !stats->upper_bound && !stats->untimed && !stats->floor;
}

struct text totals_marked(const char *mark, double ns)
{
    struct text result;
    stpcpy(stpncpy(result.text, mark, 1), text_duration(ns).text);
    return result;
}

struct text totals_count(uint64_t count, bool floor)
{
    struct text result;
    stpcpy(stpcpy(result.text, floor ? ">" : ""), text_count(count).text);
    return result;
}

struct text totals_time(const struct stats *stats)
{
    return stats_has_total(stats) ? totals_marked(totals_mark(stats), stats->total) : (struct text){""};
}

bool totals_is_kernel(const struct work_row *work)
{
    return !strcmp(work->kind, "kernel");
}

bool totals_is_graph(const struct work_row *work)
{
    return !strcmp(work->kind, "graph");
}

bool totals_is_library(const char *library)
{
    return *library && strcmp(library, "driver") != 0 && strcmp(library, "runtime") != 0;
}
