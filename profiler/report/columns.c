#include "profiler/report/columns.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>

static const struct cell blank;

static struct cell PRINTF(2, 3) printed(double value, const char *format, ...)
{
    struct cell cell = {.value = value};
    va_list values;
    va_start(values, format);
    vsnprintf(cell.shown.text, sizeof cell.shown.text, format, values);
    va_end(values);
    return cell;
}

static struct cell counted(uint64_t count)
{
    return count ? (struct cell){table_count(count), (double)count} : blank;
}

static struct cell sized(uint64_t bytes)
{
    return bytes ? (struct cell){text_bytes((double)bytes), (double)bytes} : blank;
}

static struct cell lasted(const char *mark, double ns)
{
    return ns > 0 ? (struct cell){totals_marked(mark, ns), ns} : blank;
}

static struct cell timed(const struct stats *stats)
{
    return (struct cell){totals_time(stats), stats->total};
}

static struct cell share(const struct stats *part, double whole)
{
    return stats_has_total(part) && whole > 0
               ? (struct cell){totals_percent(part->total / whole), part->total}
               : blank;
}

static struct cell spread(const struct stats *stats, double ns)
{
    return stats->moments.samples > 1 ? (struct cell){text_duration(ns), ns} : blank;
}

/* A time that was borrowed from other sizes says nothing about this one. */
static struct cell sampled(const struct stats *stats, struct cell cell)
{
    return stats->moments.samples ? cell : blank;
}

static struct cell average(const struct stats *stats)
{
    return stats_has_total(stats) && stats->count > stats->untimed
               ? (struct cell){text_duration(stats_mean(stats)), stats_mean(stats)}
               : blank;
}

/* A bound has no interval: the truth may lie any distance from it. */
static struct cell margin(const struct stats *stats)
{
    double fraction = stats->total > 0 ? stats_margin(stats) / stats->total : 0;
    bool matters = !totals_is_bound(stats) && fraction >= (stats_is_estimate(stats) ? 1e-9 : 0.01);
    return matters
               ? (struct cell){fraction < 1 ? totals_percent(fraction) : text_duration(stats_margin(stats)),
                               fraction}
               : blank;
}

/* An amount a nanosecond. Where some calls were not timed, the amount that goes with the time is unknown;
 * where the time is within its own error, the quotient could be anything. */
static struct cell rate(double amount, const struct stats *stats)
{
    if (amount <= 0 || stats->total <= 0 || !stats->moments.samples || stats->untimed ||
        stats_margin(stats) > stats->total / 2)
        return blank;
    double value = amount / stats->total;
    const char *mark = stats->upper_bound ? ">" : totals_mark(stats);
    if (value < 0.005)
        return stats->upper_bound ? blank : printed(value, "<0.01");
    return printed(value, "%s%.*f", mark, value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2, value);
}

/* Without printf, as are the others that a file has for each of many thousand shapes. */
static struct cell extent(const int64_t size[3])
{
    struct cell cell = {.value = (double)size[0] * (double)size[1] * (double)size[2]};
    char *end = cell.shown.text;
    for (int i = 0; size[0] && i < (size[2] > 1 ? 3 : size[1] > 1 ? 2 : 1); i++) {
        end = stpcpy(end, i ? "x" : "");
        struct text digits = table_count((uint64_t)MIN(size[i], INT32_MAX));
        for (const char *at = digits.text; *at && end + 2 < cell.shown.text + sizeof cell.shown.text; at++)
            if (*at != ',')
                *end++ = *at;
    }
    return cell;
}

static struct cell worded(const char *word, double value)
{
    struct cell cell = {.value = value};
    memcpy(cell.shown.text, word, strnlen(word, sizeof cell.shown.text - 1));
    return cell;
}

static struct cell occupied(double fraction)
{
    struct cell cell = {table_count((uint64_t)lrint(100 * fmin(fraction, 1))), fraction};
    stpcpy(strchr(cell.shown.text, '\0'), "%");
    return fraction > 0 ? cell : blank;
}

static struct cell filling(double waves)
{
    return waves > 0 ? worded(waves >= 1 ? "yes" : totals_percent(waves).text, waves) : blank;
}

static struct cell busy(const struct process_row *process)
{
    double fraction = process->wall_ns ? (double)process->gpu_ns / (double)process->wall_ns : 0;
    return fraction > 0 ? (struct cell){totals_percent(fraction), fraction} : blank;
}

/* COLUMN(name, title, drop, sums, the cell of `entry` in `listing`) */
#define COLUMN(name, title, drop, sums, expression)                                                 \
    static struct cell name##_cell(const struct listing *listing UNUSED, const struct entry *entry) \
    {                                                                                               \
        return expression;                                                                          \
    }                                                                                               \
    static const struct column name = {{title, drop}, name##_cell, sums}
#define TIME (&entry->time)
#define ROW(type) ((const struct type##_row *)entry->row)

COLUMN(gpu_share, "Share", 1, true, share(TIME, listing->totals->gpu.total));
COLUMN(host_share, "Share", 1, true, share(TIME, listing->totals->host.total));
COLUMN(total, "Total", 0, true, timed(TIME));
COLUMN(gpu_total, "Own GPU", 0, true, timed(TIME));
COLUMN(interval, "+-95%", 4, false, margin(TIME));
COLUMN(host_interval, "+-95%", 13, false, margin(TIME));
COLUMN(count, "Count", 0, true, ((struct cell){table_count(entry->count), (double)entry->count}));
COLUMN(mean, "Mean", 2, false, average(TIME));
COLUMN(deviation, "Std dev", 6, false, spread(TIME, moments_deviation(&TIME->moments)));
COLUMN(least, "Min", 8, false, spread(TIME, TIME->moments.min));
COLUMN(median, "p50", 10, false, spread(TIME, stats_percentile(TIME, 0.5)));
COLUMN(tail, "p99", 9, false, spread(TIME, stats_percentile(TIME, 0.99)));
COLUMN(most, "Max", 7, false, spread(TIME, TIME->moments.max));
COLUMN(samples, "Timed", 12, false, stats_is_estimate(TIME) ? counted(TIME->moments.samples) : blank);
COLUMN(bytes, "Bytes", 3, true, sized(entry->bytes));
COLUMN(bandwidth, "GB/s", 1, false, rate((double)entry->bytes, TIME));
COLUMN(call_gpu, "GPU time", 5, false, timed(&ROW(call)->gpu));
COLUMN(call_errors, "Errors", 3, false, counted(ROW(call)->errors));
COLUMN(grid, "Grid", 0, false, ROW(work)->grid[0] ? extent(ROW(work)->grid) : printed(0, PROFILE_OTHER));
COLUMN(block, "Block", 0, false, extent(ROW(work)->block));
COLUMN(registers, "Regs", 6, false, counted((uint64_t)ROW(work)->registers));
COLUMN(shared, "Shared", 7, false,
       sized((uint64_t)ROW(work)->static_shared + (uint64_t)ROW(work)->dynamic_shared));
COLUMN(occupancy, "Occupancy", 1, false, occupied(ROW(work)->occupancy));
COLUMN(limiter, "Limited by", 3, false, worded(ROW(work)->limiter, *ROW(work)->limiter));
COLUMN(best_block, "Best block", 5, false, counted((uint64_t)ROW(work)->best_block));
COLUMN(fills, "Fills GPU", 4, false, filling(ROW(work)->waves));
COLUMN(shape_total, "Total", 8, true, sampled(TIME, timed(TIME)));
COLUMN(shape_count, "Count", 9, true, counted(entry->count));
COLUMN(shape_mean, "Mean", 10, false, sampled(TIME, average(TIME)));
COLUMN(flops, "TFLOP/s", 0, false, rate(ROW(problem)->flops / 1000, TIME));
COLUMN(phase_count, "Count", 0, true, counted(entry->count)); /* 0: the range was still open */
COLUMN(phase_wall, "Wall", 0, false, timed(&ROW(phase)->wall));
COLUMN(phase_mean, "Mean wall", 2, false, average(&ROW(phase)->wall));
COLUMN(rank, "Rank", 0, false,
       ROW(process)->rank < 0 ? blank : printed((double)ROW(process)->rank, "%" PRId64, ROW(process)->rank));
COLUMN(pid, "PID", 1, false, printed((double)ROW(process)->pid, "%" PRId64, ROW(process)->pid));
COLUMN(wall, "Wall", 2, false, lasted("", (double)ROW(process)->wall_ns));
COLUMN(process_gpu, "GPU time", 0, false, lasted(ROW(process)->gpu_mark, (double)ROW(process)->gpu_ns));
COLUMN(process_busy, "Of wall", 4, false, busy(ROW(process)));
COLUMN(collectives, "Collectives", 3, false,
       lasted(ROW(process)->gpu_mark, (double)ROW(process)->collective_ns));
COLUMN(process_host, "In calls", 5, false,
       lasted(totals_mark(&listing->totals->host), (double)ROW(process)->host_ns));
COLUMN(state, "State", 0, false,
       ROW(process)->running    ? printed(1, "running")
       : ROW(process)->complete ? blank
                                : printed(2, "incomplete"));
COLUMN(site_time, "Total", 0, true, lasted("", TIME->total));

#define SPREAD &deviation, &least, &median, &tail, &most

const struct column *const kernel_columns[] = {&gpu_share, &total, &interval, &count,
                                               &samples,   &mean,  SPREAD,    NULL};
const struct column *const copy_columns[] = {&gpu_share, &total,     &interval, &count, &samples,
                                             &bytes,     &bandwidth, &mean,     SPREAD, NULL};
const struct column *const call_columns[] = {&host_share, &total, &host_interval, &count, &call_errors,
                                             &mean,       SPREAD, &call_gpu,      NULL};
const struct column *const shape_columns[] = {&shape_total, &shape_count, &shape_mean, &grid,
                                              &block,       &registers,   &shared,     &occupancy,
                                              &limiter,     &best_block,  &fills,      NULL};
const struct column *const problem_columns[] = {&gpu_share, &total, &interval,  &count, &mean,
                                                &flops,     &bytes, &bandwidth, NULL};
const struct column *const phase_columns[] = {&gpu_share,  &gpu_total,  &interval, &phase_count,
                                              &phase_wall, &phase_mean, NULL};
const struct column *const process_columns[] = {
    &rank, &pid, &wall, &process_gpu, &process_busy, &collectives, &process_host, &state, NULL};
const struct column *const site_columns[] = {&count, &site_time, &bytes, NULL};
