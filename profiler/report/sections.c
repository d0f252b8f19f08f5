#include "profiler/report/sections.h"

#include "profiler/profile/sites.h"
#include "profiler/report/card.h"
#include "profiler/report/graphs.h"
#include "profiler/report/holdings.h"
#include "profiler/report/idle.h"
#include "profiler/report/lines.h"
#include "profiler/report/modules.h"
#include <inttypes.h>
#include <string.h>

static struct cell busy(const struct listing *listing, const struct process_row *process)
{
    struct process_books books = books_of_process(&listing->groups, process);
    double ns = books.busy - books.waiting;
    double fraction = ns > 0 ? ns / (double)process->wall_ns : 0;
    return books.busy > 0 ? (struct cell){text_percent(fraction), fraction} : no_cell;
}

static struct cell busy_source(const struct listing *listing, const struct process_row *process)
{
    struct process_books books = books_of_process(&listing->groups, process);
    return books_are_mixed(&listing->totals->books) ? cell_word(books_name_sources(books.sources), 0)
                                                    : no_cell;
}

/* An interval that left out the error of some processes would be too tight. */
static struct cell of_stacks(const struct listing *listing, struct cell margin)
{
    return listing->totals->has_version_1 ? no_cell : margin;
}

static struct cell count_margin(const struct entry *entry)
{
    double fraction = entry->count_error / (double)MAX(entry->count, 1);
    return fraction > 0 ? (struct cell){text_percent(fraction), fraction} : no_cell;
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

COLUMN(gpu_share, "Share", 1, true, cell_share(TIME, listing->totals->gpu_whole));
COLUMN(host_share, "Share", 1, true, cell_share(TIME, listing->totals->host.total));
COLUMN(idle_share, "Share", 1, true,
       cell_share(TIME, listing->totals->books.startup + listing->totals->books.idle));
COLUMN(in_steps, "In steps", 0, true, cell_duration("~", entry->step_ns));
COLUMN(total, "Total", 0, true, cell_total(TIME));
COLUMN(gpu_total, "Own GPU", 0, true, cell_total(TIME));
COLUMN(interval, "+-95%", 4, false, cell_margin(TIME));
COLUMN(host_interval, "+-95%", 13, false, cell_margin(TIME));
COLUMN(count, "Count", 0, true,
       !entry->count && !entry->row ? no_cell
                                    : ((struct cell){text_count(entry->count), (double)entry->count}));
COLUMN(class_count, "Count", 5, true, cell_count(entry->count));
COLUMN(floor_count, "Count", 0, true, graphs_count_cell(entry));
COLUMN(nodes, "Nodes", 5, false, graphs_nodes_cell(entry));
COLUMN(mean, "Mean", 2, false, cell_mean(TIME));
COLUMN(deviation, "Std dev", 6, false, cell_spread(TIME, moments_deviation(&TIME->moments)));
COLUMN(least, "Min", 8, false, cell_spread(TIME, TIME->moments.min));
COLUMN(median, "p50", 10, false, cell_spread(TIME, stats_percentile(TIME, 0.5)));
COLUMN(tail, "p99", 9, false, cell_spread(TIME, stats_percentile(TIME, 0.99)));
COLUMN(most, "Max", 7, false, cell_spread(TIME, TIME->moments.max));
COLUMN(samples, "Timed", 12, false, stats_is_estimate(TIME) ? cell_count(TIME->moments.samples) : no_cell);
COLUMN(bytes, "Bytes", 3, true, cell_bytes(entry->bytes));
COLUMN(alive_bytes, "Bytes", 0, true, cell_bytes(entry->bytes));
COLUMN(alive_interval, "+-95%", 0, true, cell_bytes(totals_whole_ns(entry->bytes_error)));
COLUMN(alive_blocks, "Blocks", 1, true, cell_count(entry->count));
COLUMN(bandwidth, "GB/s", 1, false, cell_rate((double)entry->bytes, TIME));
COLUMN(call_gpu, "GPU time", 5, false, cell_total(&ROW(call)->gpu));
COLUMN(call_errors, "Errors", 3, false,
       ROW(call)->errors
           ? ((struct cell){totals_count(ROW(call)->errors, entry->uncounted), (double)ROW(call)->errors})
           : no_cell);
COLUMN(grid, "Grid", 0, false,
       ROW(work)->grid[0] ? cell_extent(ROW(work)->grid) : cell_printf(0, PROFILE_OTHER));
COLUMN(block, "Block", 0, false, cell_extent(ROW(work)->block));
COLUMN(registers, "Regs", 6, false, cell_count((uint64_t)ROW(work)->registers));
COLUMN(shared, "Shared", 7, false,
       cell_bytes((uint64_t)ROW(work)->static_shared + (uint64_t)ROW(work)->dynamic_shared));
COLUMN(occupancy, "Max occupancy", 1, false, cell_occupancy(ROW(work)->occupancy));
COLUMN(limiter, "Limited by", 3, false, cell_word(ROW(work)->limiter, *ROW(work)->limiter));
COLUMN(best_block, "Best block", 5, false, cell_count((uint64_t)ROW(work)->best_block));
COLUMN(fills, "Fills GPU", 4, false, cell_waves(ROW(work)->waves));
COLUMN(shape_total, "Total", 8, true, cell_if_sampled(TIME, cell_total(TIME)));
COLUMN(shape_count, "Count", 9, true, cell_count(entry->count));
COLUMN(shape_mean, "Mean", 10, false, cell_if_sampled(TIME, cell_mean(TIME)));
COLUMN(flops, "TFLOP/s", 0, false, cell_rate(ROW(call_size)->flops / 1000, TIME));
COLUMN(phase_count, "Count", 0, true, cell_count(entry->count)); /* 0: the range was still open */
COLUMN(phase_wall, "Wall", 0, false, cell_total(&ROW(phase)->wall));
COLUMN(phase_mean, "Mean wall", 2, false, cell_mean(&ROW(phase)->wall));
COLUMN(rank, "Rank", 0, false,
       ROW(process)->rank < 0 ? no_cell
                              : cell_printf((double)ROW(process)->rank, "%" PRId64, ROW(process)->rank));
COLUMN(pid, "PID", 1, false, cell_printf((double)ROW(process)->pid, "%" PRId64, ROW(process)->pid));
COLUMN(wall, "Wall", 2, false, cell_duration("", (double)ROW(process)->wall_ns));
COLUMN(process_gpu, "GPU time", 0, false,
       cell_duration(ROW(process)->gpu_mark, (double)ROW(process)->gpu_ns));
COLUMN(process_busy, "GPU busy", 4, false, busy(listing, ROW(process)));
COLUMN(process_source, "Busy by", 4, false, busy_source(listing, ROW(process)));
COLUMN(collectives, "Collectives", 3, false,
       cell_duration(ROW(process)->gpu_mark, (double)ROW(process)->collective_ns));
COLUMN(process_host, "In calls", 5, false,
       cell_duration(totals_mark(&listing->totals->host), (double)ROW(process)->host_ns));
COLUMN(state, "State", 0, false,
       ROW(process)->running    ? cell_printf(1, "running")
       : ROW(process)->complete ? no_cell
                                : cell_printf(2, "incomplete"));
COLUMN(site_time, "Total", 0, true, cell_duration(stats_margin(TIME) > 0 ? "~" : "", TIME->total));
COLUMN(stack_interval, "+-95%", 3, true, of_stacks(listing, cell_margin(TIME)));
COLUMN(count_interval, "+-95%", 5, true, of_stacks(listing, count_margin(entry)));
COLUMN(line_time, "Total", 0, true, cell_duration("~", TIME->total));
COLUMN(line_count, "Launches", 2, true,
       cell_printf((double)entry->count, "~%s", text_count(entry->count).text));

#define SPREAD &deviation, &least, &median, &tail, &most
#define KERNEL_COLUMNS &gpu_share, &total, &interval, &count, &samples, &mean, SPREAD

/* WHERE(name, type of row, whether a section has `row`) */
#define WHERE(name, type, condition)  \
    static bool name(void *any)       \
    {                                 \
        struct type##_row *row = any; \
        return condition;             \
    }

WHERE(was_launched, kernel, row->count || row->uncounted)
WHERE(is_copy, work, row->count && !totals_is_kernel(row) && !totals_is_graph(row))
WHERE(is_library_call, call, row->gpu.count &&totals_is_library(row->library))
WHERE(may_be_in_library, work, row->count && (!*row->library || totals_is_library(row->library)))
WHERE(is_nothing, stack, !row) /* its entries are sums that no group-by gives */
WHERE(is_slow, stack, !strcmp(row->kind, SITES_SLOW))
WHERE(is_leak, stack, !strcmp(row->kind, SITES_LEAK))

static bool is_shape(void *any)
{
    struct work_row *row = any;
    if (!row->count || !totals_is_kernel(row) ||
        (!row->grid[0] && strcmp(row->call_size, PROFILE_OTHER) != 0))
        return false;
    if (!row->grid[0]) /* many shapes, which that of one must not describe */
        *row = (struct work_row){.name = row->name, .count = row->count, .time = row->time};
    row->time.bucket_count = 0;
    return true;
}

/* With the kernels stands the time of graphs that no node holds, and the time that nothing explains. */
static void add_the_rest(struct listing *listing, const struct profile *profile)
{
    graphs_add_rest(listing, profile);
    listing_append_unexplained(listing);
}

static const char *call_of(const struct entry *entry)
{
    return ROW(work)->call;
}

/* Puts under each library call what ran inside it. */
static void nest_kernels(struct listing *listing, const struct profile *profile)
{
    for (struct entry *entry = listing->entries; entry < listing->entries + listing->count; entry++) {
        entry->time = ROW(call)->gpu;
        entry->count = entry->time.count;
    }
    listing_nest(listing, profile,
                 (struct query){TABLE_work, BY(work, call) | BY(work, name), may_be_in_library}, call_of);
}

static void join_phase_work(struct listing *listing, const struct profile *profile)
{
    struct query query = {TABLE_work, BY(work, phase)};
    if (listing->count)
        profile_group(&listing->groups, profile, query);
    for (struct entry *entry = listing->entries; entry < listing->entries + listing->count; entry++) {
        const struct work_row *work =
            profile_find_group(&listing->groups, query, &(struct work_row){.phase = entry->name});
        entry->count = entry->time.count;
        entry->time = work ? work->time : (struct stats){0};
        listing_share_doubt(listing, entry, work ? (double)work->suspect_ns : 0);
    }
}

static void shorten_sites(struct listing *listing, const struct profile *profile)
{
    if (listing->count)
        sites_gather(&listing->groups, profile);
    listing->count = 0;
    listing_add(listing, &listing->groups, listing->section->rows);
}

/* A command without its program's folder. */
static const char *brief(const char *command)
{
    const char *slash = memrchr(command, '/', strcspn(command, " "));
    return slash && *command != '\'' ? slash + 1 : command;
}

/* Commands are shown where they tell processes apart. Ranks of one program need none. */
static void describe_processes(struct listing *listing, const struct profile *profile)
{
    bool differ = false;
    for (size_t i = 1; i < profile->processes.count; i++) {
        const struct process_row *row = profile->processes.rows[i], *first = profile->processes.rows[0];
        size_t telling = row->rank >= 0 && first->rank >= 0 ? strcspn(row->command, " ") + 1 : SIZE_MAX;
        differ |= strncmp(row->command, first->command, telling) != 0;
    }
    listing->count = listing->count > 1 ? listing->count : 0;
    books_group(&listing->groups, profile);
    for (struct entry *entry = listing->entries; entry < listing->entries + listing->count; entry++) {
        entry->detail = differ ? brief(ROW(process)->command) : NULL;
        entry->time.total = (double)ROW(process)->gpu_ns - (double)ROW(process)->collective_ns;
    }
}

/* clang-format off */
static const struct section sections[] = {
    {"classes", "Classes (GPU time)", "Class", {TABLE_stacks, .where = is_nothing},
     {&gpu_share, &total, &interval, &in_steps, &class_count}, 3, 8, .finish = card_list_classes},
    {"lines", "Lines (GPU time)", "Line, operator and kernel", {TABLE_stacks, .where = is_nothing},
     {&gpu_share, &line_time, &stack_interval, &line_count, &count_interval}, 3, 8, .finish = lines_list},
    {"modules", "Modules (GPU time)", "Class", {TABLE_stacks, .where = is_nothing},
     {&gpu_share, &line_time, &stack_interval, &line_count, &count_interval}, 3, 8, .finish = modules_list},
    {"idle causes", "Idle (causes)", "Cause and line", {TABLE_stacks, .where = is_nothing},
     {&idle_share, &line_time, &stack_interval, &in_steps}, 3, 8, .finish = idle_list},
    {"kernels", "Kernels", "Kernel", {TABLE_kernels, .where = was_launched},
     {&gpu_share, &total, &interval, &floor_count, &samples, &mean, SPREAD}, 5, 15, .symbols = true, .finish = add_the_rest},
    {"graphs", "Graphs", "Graph, then its nodes", {TABLE_graphs, BY(graph, name)},
     {&gpu_share, &total, &interval, &floor_count, &nodes, &mean, SPREAD}, 0, 8, .symbols = true,
     .finish = graphs_nest_nodes},
    {"copies", "Copies", "Kind", {TABLE_work, BY(work, name), is_copy},
     {&gpu_share, &total, &interval, &count, &samples, &bytes, &bandwidth, &mean, SPREAD}, 2, 5},
    {"calls", "Calls (host time)", "Call", {TABLE_calls},
     {&host_share, &total, &host_interval, &floor_count, &call_errors, &mean, SPREAD, &call_gpu}, 4, 10},
    {"processes", "Processes", "Host", {TABLE_processes},
     {&rank, &pid, &wall, &process_gpu, &process_busy, &process_source, &collectives, &process_host, &state},
     4, 8, .finish = describe_processes},
    {"phases", "Phases", "NVTX range", {TABLE_phases},
     {&gpu_share, &gpu_total, &interval, &phase_count, &phase_wall, &phase_mean}, 3, 6,
     .finish = join_phase_work},
    {"call sites", "Call sites (slow)", "Call and callers", {TABLE_stacks, .where = is_slow},
     {&count, &count_interval, &site_time, &stack_interval, &bytes}, 3, 5, .detail = "stack", .finish = shorten_sites},
    {"memory at the failure", "Alive at the failure", "Line and module that made it", {TABLE_stacks, .where = is_nothing},
     {&alive_bytes, &alive_interval, &alive_blocks}, 3, 6, .finish = holdings_list_failure},
    {"memory at the peak", "Alive at the peak", "Line and module that made it", {TABLE_stacks, .where = is_nothing},
     {&alive_bytes, &alive_interval, &alive_blocks}, 0, 6, .finish = holdings_list_peak},
    {"leaks", "Leaks", "Call and callers", {TABLE_stacks, .where = is_leak},
     {&count, &site_time, &bytes}, 3, 5, .detail = "stack", .finish = shorten_sites},
    {"library calls", "Library calls (GPU time)", "Call, then its kernels",
     {TABLE_calls, .where = is_library_call},
     {KERNEL_COLUMNS}, 0, 8, .symbols = true, .finish = nest_kernels},
    {"GEMMs and collectives", "GEMMs and collectives", "Call and size", {TABLE_call_sizes},
     {&gpu_share, &total, &interval, &count, &mean, &flops, &bytes, &bandwidth}, 0, 4, .detail = "problem"},
    {"launch shapes", "Launch shapes", "Kernel",
     {TABLE_work, BY(work, name) | BY(work, grid) | BY(work, block) | BY(work, dynamic_shared), is_shape},
     {&shape_total, &shape_count, &shape_mean, &grid, &block, &registers, &shared, &occupancy, &limiter,
      &best_block, &fills}, 0, 0, .symbols = true},
};
/* clang-format on */
_Static_assert(COUNT_OF(sections) <= SECTIONS_MOST, "raise SECTIONS_MOST");

/* These have rows only if the program or its user asked for them, or in a job of several processes. */
#define ASKED_FOR "processes", "phases", "call sites", "leaks"

/* The sections that explain each focus, the most telling first. */
static const char *const plans[BOUNDS][SECTIONS_MOST] = {
    [BOUND_UNKNOWN] = {"lines", "kernels", "copies", "calls", ASKED_FOR},
    [BOUND_GPU] = {"classes", "modules", "lines", "kernels", ASKED_FOR},
    [BOUND_BOTH] = {"idle causes", "classes", "modules", "lines", "kernels", ASKED_FOR},
    [BOUND_HOST] = {"idle causes", "modules", "lines", "calls", "kernels", ASKED_FOR},
    [BOUND_COMMUNICATION] = {"processes", "copies", "lines", "kernels", "GEMMs and collectives", ASKED_FOR},
    [BOUND_MEMORY] = {"memory at the failure", "memory at the peak", "leaks", "lines", "kernels", ASKED_FOR},
};

const struct section *sections_find(const char *id)
{
    for (size_t i = 0; i < COUNT_OF(sections); i++)
        if (!strcmp(sections[i].id, id))
            return &sections[i];
    return NULL;
}

size_t sections_order(enum bound focus, const struct section *order[SECTIONS_MOST + 1])
{
    bool placed[COUNT_OF(sections)] = {0};
    size_t filled = 0;
    for (const char *const *id = plans[focus]; *id; id++) {
        const struct section *section = sections_find(*id);
        if (section && !placed[section - sections]) {
            placed[section - sections] = true;
            order[filled++] = section;
        }
    }
    size_t chosen = filled;
    for (size_t i = 0; i < COUNT_OF(sections); i++)
        if (!placed[i])
            order[filled++] = &sections[i];
    order[filled] = NULL;
    return chosen;
}
