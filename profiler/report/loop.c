#include "profiler/report/loop.h"

#include "common/clock.h"
#include "common/macros.h"
#include "profiler/report/steps.h"
#include <math.h>
#include <stdio.h>

/* Whether the time from one moment to another holds steady steps, and next to nothing else. The card gives
 * its load for windows of its own, which blur what lies just outside into a short time. */
static bool is_steady(const struct loop_row *row, const struct step_bin_row **bins, size_t count,
                      uint64_t from, uint64_t to)
{
    enum { WINDOW_NS = 200 * NS_PER_MS, LONG_NS = 4 * WINDOW_NS };
    uint64_t blur = to - from < LONG_NS ? WINDOW_NS : 0;
    from -= MIN(from, blur);
    to += blur;
    for (size_t i = 0; i < count; i++)
        if (bins[i]->break_ns > bins[i]->ns / 20 && bins[i]->at_ns > from && (!i || bins[i - 1]->at_ns < to))
            return false;
    return from >= row->from_ns && to <= row->to_ns;
}

/* The GPU's busy share of the steady steps, by the series; negative if that has too little of them. */
static double busy_by_series(const struct profile *profile, const struct loop_row *row)
{
    const struct step_bin_row *bins[STEPS_MOST_BINS];
    size_t count = steps_bins(profile, row, bins);
    double ns = 0, busy = 0;
    for (size_t i = 0; i < profile->series.count; i++) {
        const struct bin_row *bin = profile->series.rows[i];
        if (SAME_PROCESS(bin, row) && bin->gpu == row->gpu &&
            is_steady(row, bins, count, bin->at_ns - MIN(bin->ns, bin->at_ns), bin->at_ns)) {
            ns += (double)bin->ns;
            busy += (double)MIN(bin->busy_ns, bin->ns);
        }
    }
    return busy > 0 && ns >= (double)row->steady_ns / 3 ? busy / ns : -1;
}

/* The same by the work in the steps. That is known by GPU, and not by process. */
static double busy_by_work(const struct profile *profile, const struct totals *totals, int64_t gpu)
{
    const struct books *books = &totals->books;
    double work = 0, ns = 0;
    for (size_t i = 0; i < profile->work.count; i++) {
        const struct work_row *row = profile->work.rows[i];
        work += row->gpu == gpu ? row->time.total * steps_share_of(profile, row) : 0;
    }
    for (size_t i = 0; i < profile->steps.count; i++)
        ns += profile->steps.rows[i]->gpu == gpu ? (double)profile->steps.rows[i]->steady_ns : 0;
    double busy = work / totals_overlap(totals, profile) * books->busy / fmax(books->busy - books->gaps, 1);
    return fmin(fmin(busy, books->busy * (double)books->accounts) / fmax(ns, 1), 1);
}

double loop_busy_share(const struct profile *profile, const struct totals *totals, const struct loop_row *row)
{
    double share = busy_by_series(profile, row);
    return share >= 0 ? share : busy_by_work(profile, totals, row->gpu);
}

static const struct process_row *owner_of(const struct profile *profile, const struct loop_row *row)
{
    static const struct process_row unknown;
    for (size_t i = 0; i < profile->processes.count; i++)
        if (SAME_PROCESS(profile->processes.rows[i], row))
            return profile->processes.rows[i];
    return &unknown;
}

/* Work and stacks are summed over processes, so they tell of a loop only if the others add little to them. */
struct loop loop_within(const struct profile *profile, const struct totals *totals, struct loop run)
{
    const struct loop_row *row = steps_main(profile, NULL);
    if (!row || !row->steady_ns || !(run.busy > 0))
        return run;
    struct loop loop = {row};
    double all_work = 0, own_work = 0, all_steps = 0;
    for (size_t i = 0; i < profile->processes.count; i++)
        all_work += (double)profile->processes.rows[i]->gpu_ns;
    for (size_t i = 0; i < profile->steps.count; i++) {
        const struct loop_row *each = profile->steps.rows[i];
        all_steps += (double)each->steady_ns;
        if (!steps_are_alike(each, row))
            continue;
        const struct process_row *owner = owner_of(profile, each);
        own_work += (double)owner->gpu_ns;
        loop.processes++;
        loop.lives += (double)owner->wall_ns;
        loop.wall += (double)each->steady_ns;
        loop.steps += (double)each->steady_count;
    }
    run.is_mixed = own_work < 0.9 * all_work || loop.wall < 0.9 * all_steps;
    if (run.is_mixed)
        return run;
    loop.wall = fmin(loop.wall, run.wall);
    loop.busy = fmin(loop_busy_share(profile, totals, row) * loop.wall,
                     totals->books.busy * (double)totals->books.accounts);
    loop.idle = loop.wall - loop.busy;
    loop.gaps = loop.busy * run.gaps / run.busy;
    loop.launches = row->launches * loop.steps;
    return loop.busy >= run.busy / 4 || loop.wall >= run.wall / 4 ? loop : run;
}

size_t loop_divide_run(const struct profile *profile, const struct loop_row *row,
                       struct loop_part parts[LOOP_PARTS])
{
    double wall = (double)owner_of(profile, row)->wall_ns;
    double startup = fdim((double)row->from_ns, (double)row->warmup_ns); /* so far, with any pauses */
    for (size_t i = 0; i < profile->gpus.count; i++) {
        const struct gpu_row *gpu = profile->gpus.rows[i];
        if (SAME_PID(gpu, row) && gpu->startup_ns)
            startup = fmin(startup, (double)gpu->startup_ns);
    }
    uint64_t looped =
        row->warmup_ns + row->steady_ns + row->evaluation_ns + row->checkpoint_ns + row->other_ns;
    const struct {
        const char *name;
        uint64_t count; /* 0: it is no thing to count */
        double ns;
    } all[LOOP_PARTS] = {
        {"start-up", 0, startup},
        {"warm-up", 0, (double)row->warmup_ns},
        {"steps", 0, (double)row->steady_ns},
        {"evaluation", row->evaluations, (double)row->evaluation_ns},
        {"checkpoint", row->checkpoints, (double)row->checkpoint_ns},
        {"other break", row->others, (double)row->other_ns},
        {"after the loop", 0, fdim(wall, startup + (double)looped)},
    };
    size_t count = 0;
    for (size_t i = 0; i < LOOP_PARTS; i++) {
        parts[count] = (struct loop_part){.ns = all[i].ns};
        snprintf(parts[count].name.text, sizeof parts->name.text, "%.13s%s%s%s",
                 all[i].count ? text_count(all[i].count).text : "", all[i].count ? " " : "", all[i].name,
                 all[i].count > 1 ? "s" : "");
        count += all[i].ns > 0;
    }
    return count;
}
