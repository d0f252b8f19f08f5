#include "profiler/report/totals.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

void totals_add(struct stats *into, const struct stats *from)
{
    struct stats plain = *from;
    plain.bucket_count = 0;
    stats_merge(into, &plain);
}

struct totals totals_of(const struct profile *profile)
{
    struct totals totals = {0};
    for (size_t i = 0; i < profile->kernels.count; i++) {
        totals_add(&totals.gpu, &profile->kernels.rows[i]->gpu);
        totals.launches += profile->kernels.rows[i]->count;
        totals.captured += profile->kernels.rows[i]->captured;
    }
    for (size_t i = 0; i < profile->work.count; i++)
        if (!totals_is_kernel(profile->work.rows[i]))
            totals_add(&totals.gpu, &profile->work.rows[i]->time);
    for (size_t i = 0; i < profile->calls.count; i++) {
        totals_add(&totals.host, &profile->calls.rows[i]->host);
        totals.calls += profile->calls.rows[i]->count;
    }
    for (size_t i = 0; i < profile->processes.count; i++) {
        const struct process_row *process = profile->processes.rows[i];
        totals.wall += (double)process->wall_ns;
        totals.longest = fmax(totals.longest, (double)process->wall_ns);
        totals.running += process->running;
        totals.incomplete += !process->complete && !process->running;
    }
    for (size_t i = 0; i < profile->gpus.count; i++)
        totals.shared |= profile->gpus.rows[i]->shared;
    return totals;
}

const char *totals_mark(const struct stats *stats)
{
    bool partial = stats->untimed > stats->count / 100;
    if (partial != stats->upper_bound)
        return partial ? ">" : "<";
    return partial || stats_is_estimate(stats) ? "~" : "";
}

struct text totals_time(const struct stats *stats)
{
    struct text result = {""};
    if (stats->moments.samples)
        snprintf(result.text, sizeof result.text, "%s%.30s", totals_mark(stats),
                 text_duration(stats->total).text);
    return result;
}

struct text totals_percent(double fraction)
{
    struct text result = {"<0.1%"};
    long long tenths = llround(fmin(fraction, 1e9) * 1000);
    if (tenths >= 1000 || fraction <= 0)
        snprintf(result.text, sizeof result.text, "%lld%%", (tenths + 5) / 10);
    else if (tenths)
        snprintf(result.text, sizeof result.text, "%lld.%lld%%", tenths / 10, tenths % 10);
    return result;
}

bool totals_is_kernel(const struct work_row *work)
{
    return !strcmp(work->kind, "kernel");
}

bool totals_is_library(const char *library)
{
    return *library && strcmp(library, "driver") != 0 && strcmp(library, "runtime") != 0;
}
