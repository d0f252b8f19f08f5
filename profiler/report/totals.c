#include "profiler/report/totals.h"

#include "profiler/report/table.h"
#include <math.h>
#include <string.h>

void totals_add(struct stats *into, const struct stats *from)
{
    struct stats plain = *from;
    plain.bucket_count = 0;
    stats_merge(into, &plain);
}

static void add_gpu_time(struct totals *totals, double *bounded, const struct stats *time)
{
    totals_add(&totals->gpu, time);
    *bounded += time->upper_bound ? time->total : 0;
}

struct totals totals_of(const struct profile *profile)
{
    struct totals totals = {0};
    double bounded = 0;
    for (size_t i = 0; i < profile->kernels.count; i++) {
        add_gpu_time(&totals, &bounded, &profile->kernels.rows[i]->gpu);
        totals.launches += profile->kernels.rows[i]->count;
        totals.captured += profile->kernels.rows[i]->captured;
    }
    totals.kernels = totals.gpu;
    for (size_t i = 0; i < profile->work.count; i++)
        if (!totals_is_kernel(profile->work.rows[i]))
            add_gpu_time(&totals, &bounded, &profile->work.rows[i]->time);
    /* A few upper bounds among many estimates do not make the sum one. They widen its interval instead. */
    if (stats_is_estimate(&totals.gpu) && bounded < totals.gpu.total / 20) {
        totals.gpu.upper_bound = false;
        totals.gpu.slack += bounded;
    }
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
    return partial || stats_is_estimate(stats) || stats->slack > stats->total / 2 ? "~" : "";
}

struct text totals_time(const struct stats *stats)
{
    struct text result = {""};
    if (stats->moments.samples)
        stpcpy(stpcpy(result.text, totals_mark(stats)), text_duration(stats->total).text);
    return result;
}

struct text totals_percent(double fraction)
{
    uint64_t tenths = (uint64_t)llround(fmin(fmax(fraction, 0), 1e9) * 1000);
    if (!tenths && fraction > 0)
        return (struct text){"<0.1%"};
    bool whole = !tenths || tenths >= 1000;
    struct text result = table_count((tenths + (whole ? 5 : 0)) / 10);
    stpcpy(strchr(result.text, '\0'), whole ? "%" : (char[]){'.', (char)('0' + tenths % 10), '%', '\0'});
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
