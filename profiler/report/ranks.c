/* Finds the straggler. A rank that is ahead waits inside its collectives, which count as GPU time, so the
 * totals of all ranks look alike there. The one that waits least is then the one that the others wait for. */
#include "profiler/report/remarks.h"

#include <inttypes.h>
#include <stddef.h>
#include <stdlib.h>

static const double NOTICEABLE = 0.05;

struct spread {
    const struct process_row *least, *most;
    double low, median, high;
};

static double measure(const struct process_row *rank, size_t offset)
{
    return (double)*(const uint64_t *)((const char *)rank + offset);
}

static int ascending(const void *first, const void *second, void *offset)
{
    double left = measure(*(void *const *)first, *(size_t *)offset),
           right = measure(*(void *const *)second, *(size_t *)offset);
    return (left > right) - (left < right);
}

/* Of an even number, the median is the middle rank that is further from the suspect. */
static struct spread spread_of(struct profile *ranks, size_t offset, bool suspect_is_low)
{
    struct process_row **rows = ranks->processes.rows;
    size_t count = ranks->processes.count;
    qsort_r(rows, count, sizeof(void *), ascending, &offset);
    return (struct spread){rows[0], rows[count - 1], measure(rows[0], offset),
                           measure(rows[(count - !suspect_is_low) / 2], offset),
                           measure(rows[count - 1], offset)};
}

static void name_straggler(struct remarks *remarks, const struct process_row *rank)
{
    remarks_add(remarks, TOPIC_RANKS, "The straggler is rank %" PRId64 "%s%s: ", rank->rank,
                *rank->command ? " on " : "", rank->command);
}

static void judge(struct remarks *remarks, struct profile *ranks)
{
    struct spread waits = spread_of(ranks, offsetof(struct process_row, collective_ns), true);
    struct spread work = spread_of(ranks, offsetof(struct process_row, gpu_ns), false);
    struct spread wall = spread_of(ranks, offsetof(struct process_row, wall_ns), false);
    struct spread spread = work.median > 0 ? work : wall;
    const char *what = work.median <= 0 ? "wall time"
                       : waits.high > 0 ? "GPU time outside collectives"
                                        : "GPU time";
    const char *mark = work.median > 0 && spread.most->gpu_estimated ? "~" : "";
    if (spread.median <= 0)
        return;
    double excess = spread.high / spread.median - 1, waited = waits.median - waits.low;
    if (waits.low > 0 && waited > NOTICEABLE * MAX(wall.median, waits.median) &&
        waited > 2 * (spread.high - spread.median)) {
        name_straggler(remarks, waits.least);
        remarks_extend(remarks, "the median rank spent %s longer in collectives, waiting for it.",
                       text_duration(waited).text);
    } else if (excess > NOTICEABLE) {
        name_straggler(remarks, spread.most);
        remarks_extend(remarks, "its %s is %s above the median.", what, totals_percent(excess).text);
    } else {
        remarks_add(remarks, TOPIC_RANKS, "No rank stands out: the slowest is %s above the median.",
                    totals_percent(excess).text);
    }
    remarks_extend(remarks, " Imbalance in %s: %s%s to %s%s, median %s%s.", what, mark,
                   text_duration(spread.low).text, mark, text_duration(spread.high).text, mark,
                   text_duration(spread.median).text);
}

void remarks_on_ranks(struct remarks *remarks, const struct profile *profile)
{
    struct profile ranks = {0}; /* a row a rank, with its helpers summed in, and its host as its command */
    for (size_t i = 0; i < profile->processes.count; i++) {
        const struct process_row *row = profile->processes.rows[i];
        if (row->rank < 0)
            continue;
        struct process_row *rank = profile_add_processes(
            &ranks, &(struct process_row){.pid = row->rank,
                                          .rank = row->rank,
                                          .command = row->host,
                                          .gpu_ns = row->gpu_ns - MIN(row->collective_ns, row->gpu_ns),
                                          .collective_ns = row->collective_ns,
                                          .gpu_estimated = row->gpu_estimated});
        if (rank)
            rank->wall_ns = MAX(rank->wall_ns, row->wall_ns);
    }
    if (ranks.processes.count > 1)
        judge(remarks, &ranks);
    remarks->out_of_memory |= ranks.out_of_memory;
    profile_free(&ranks);
}
