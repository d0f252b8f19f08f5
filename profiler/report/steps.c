#include "profiler/report/steps.h"

#include "common/macros.h"
#include "common/text.h"
#include <math.h>

bool steps_are_alike(const struct loop_row *one, const struct loop_row *other)
{
    return fabs(log((double)one->median_ns / (double)other->median_ns)) < log(1.5);
}

const struct loop_row *steps_main(const struct profile *profile, size_t *processes)
{
    const struct loop_row *longest = NULL, *middle = NULL;
    struct loop_row *const *rows = profile->steps.rows;
    for (size_t i = 0; i < profile->steps.count; i++)
        if (rows[i]->count && rows[i]->median_ns && (!longest || rows[i]->steady_ns > longest->steady_ns))
            longest = rows[i];
    size_t alike = 0;
    for (size_t i = 0; longest && i < profile->steps.count; i++)
        alike += steps_are_alike(rows[i], longest);
    for (size_t i = 0; longest && i < profile->steps.count; i++) {
        if (!steps_are_alike(rows[i], longest) || (middle && rows[i]->median_ns >= middle->median_ns))
            continue;
        size_t no_slower = 0;
        for (size_t j = 0; j < profile->steps.count; j++)
            no_slower += rows[j]->median_ns <= rows[i]->median_ns && steps_are_alike(rows[j], longest);
        middle = 2 * no_slower >= alike ? rows[i] : middle;
    }
    if (processes)
        *processes = alike;
    return middle;
}

size_t steps_bins(const struct profile *profile, const struct loop_row *loop,
                  const struct step_bin_row *bins[STEPS_MOST_BINS])
{
    size_t count = 0;
    for (size_t i = 0; i < profile->step_series.count && count < STEPS_MOST_BINS; i++) {
        const struct step_bin_row *bin = profile->step_series.rows[i];
        if (bin->host != loop->host || bin->pid != loop->pid || bin->start_us != loop->start_us)
            continue;
        size_t at = count++;
        for (; at && bins[at - 1]->step > bin->step; at--)
            bins[at] = bins[at - 1];
        bins[at] = bin;
    }
    return count;
}

double steps_share_of(const struct profile *profile, const struct work_row *work)
{
    const char *name = *work->graph ? work->graph : work->name;
    for (size_t i = 0; i < profile->step_work.count; i++) {
        const struct step_work_row *row = profile->step_work.rows[i];
        if (row->name == name)
            return fmin((double)row->count / (double)MAX(row->of, 1), 1);
    }
    return 0;
}

double steps_work_ns(const struct profile *profile)
{
    double ns = 0;
    for (size_t i = 0; i < profile->work.count; i++) {
        const struct work_row *row = profile->work.rows[i];
        ns += row->time.total * steps_share_of(profile, row);
    }
    return ns;
}

void steps_say(FILE *out, const struct loop_row *loop)
{
    double margin = (double)loop->margin_ns / (double)MAX(loop->median_ns, 1);
    fprintf(out, "%s +-%s", text_duration((double)loop->median_ns).text,
            text_percent(fmax(margin, 1e-3)).text);
    if (loop->p99_ns)
        fprintf(out, " (p99 %s)", text_duration((double)loop->p99_ns).text);
    fprintf(out, ", %s step%s", PLURAL(loop->count, "s"));
}
