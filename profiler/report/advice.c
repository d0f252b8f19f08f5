/* A rule is one row and one function, which returns the time at stake in all processes, or 0. A false alarm
 * costs more trust than a missed finding, so each rule asks for repetition, and a cost on the host counts
 * only while the GPU idles. */
#include "profiler/report/advice.h"

#include "common/clock.h"
#include "common/macros.h"
#include "common/name.h"
#include "profiler/profile/frames.h"
#include "profiler/report/lines.h"
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const double LEAST_SHARE = 0.05, LEAST_STAKE = 20.0 * NS_PER_MS;

const char *const advice_stake_words[] = {"about", "up to", "at least"};

/* Times are summed over the workers: the processes with GPU work, or all if none is known to have any. */
struct facts {
    const struct profile *profile;
    const struct totals *totals;
    size_t workers;
    double wall, outside; /* and the part of it outside CUDA calls */
    bool timed;           /* nearly all GPU work has a time */
    bool booked;          /* the next three are from the books */
    double startup, busy;
    double idle;      /* after start-up; all of the wall time if nothing is known */
    double gaps;      /* the part of `busy` that the card counts beside launches, in which no work runs */
    double explained; /* the part of `idle` in which Python was seen to load data, compile or autotune */
    double overlap;
    uint64_t peak_bytes, peak_allocations;
};

/* A time of the books' mean account, as the same share of the workers' wall time. */
static double of_workers(const struct facts *facts, double ns)
{
    return facts->booked ? facts->wall * (ns / facts->totals->books.wall) : 0;
}

#define SAY(finding, ...) snprintf((finding)->evidence, sizeof(finding)->evidence, __VA_ARGS__)
#define SAY_MORE(finding, ...)                                                                        \
    snprintf(strchr((finding)->evidence, 0), sizeof(finding)->evidence - strlen((finding)->evidence), \
             __VA_ARGS__)

/* " at train.py:17" for the line that has the most of these rows' time, unless that is a small part. */
static struct line_words main_line(const struct facts *facts, struct lines_choice choice)
{
    struct lines_top top = lines_top(facts->profile, choice);
    return lines_at(top.amount >= top.total / 5 ? top.stack : "");
}

/* Adds that line in a sentence. */
static void say_line(const struct facts *facts, struct finding *finding, struct lines_choice choice)
{
    struct lines_top top = lines_top(facts->profile, choice);
    if (*top.stack && top.amount >= top.total / 5)
        SAY_MORE(finding, " %s%s.", top.amount >= 0.8 * top.total ? "It happens" : "The largest part is",
                 lines_at(top.stack).text);
}

struct spent {
    uint64_t count;
    double ns;
    const char *names;
    double repeated_ns; /* without each call's slowest, which may have started CUDA or loaded a library */
};

/* The host time of the calls in a list, which has a space before and after each name. */
static struct spent spent_in(const struct facts *facts, const char *names)
{
    struct spent spent = {.names = names};
    for (size_t i = 0; i < facts->profile->calls.count; i++) {
        const struct call_row *row = facts->profile->calls.rows[i];
        char name[64];
        if (snprintf(name, sizeof name, " %s ", row->name) >= (int)sizeof name || !strstr(names, name))
            continue;
        double firsts = row->host.moments.max * (double)facts->workers;
        spent.count += row->count;
        spent.ns += row->host.total;
        spent.repeated_ns += fmax(row->host.total - firsts, (double)row->count * row->host.moments.min);
    }
    return spent;
}

/* What could be saved of calls that wait for the GPU. The wait itself cannot, so they count for what the
 * GPU's work cannot have filled, or else for `own_ns` each. */
static double without_waiting(const struct facts *facts, struct spent spent, double own_ns)
{
    return fmax(spent.repeated_ns - facts->busy, fmin(spent.repeated_ns, own_ns * (double)spent.count));
}

/* Giving a thing back waits for the GPU. Beside that, it is taken to cost what making it does. */
static double remaking(const struct facts *facts, struct spent made, struct spent freed)
{
    double each_ns = made.repeated_ns / (double)MAX(made.count, 1);
    return fmin(made.repeated_ns + without_waiting(facts, freed, each_ns), facts->idle);
}

/* How often something must happen to be a loop, given that each process may do it `each` times at its start.
 */
static uint64_t often(const struct facts *facts, uint64_t each)
{
    return each * facts->workers;
}

enum { TINY_NS = 5 * NS_PER_US };

/* The launches of tiny kernels, unless they are few, or hide behind long ones. */
static uint64_t count_tiny(const struct facts *facts)
{
    uint64_t tiny = 0;
    for (size_t i = 0; i < facts->profile->kernels.count; i++) {
        const struct kernel_row *row = facts->profile->kernels.rows[i];
        tiny += row->gpu.moments.samples && stats_mean(&row->gpu) < TINY_NS ? row->count : 0;
    }
    tiny = MIN(tiny, facts->totals->launches); /* the others are in graphs already */
    bool hidden = facts->totals->gpu_whole > 2.0 * TINY_NS * (double)facts->totals->launches;
    return facts->timed && tiny >= often(facts, 5000) && !hidden ? tiny : 0;
}

/* Whether the idle time is no more than a framework takes to issue that many launches. */
static bool is_launch_bound(const struct facts *facts)
{
    return count_tiny(facts) && facts->explained <= (facts->idle + facts->gaps) / 2 &&
           facts->idle < 100.0 * NS_PER_US * (double)facts->totals->launches;
}

/* Libraries start up and data loads in a run's first seconds, so a short one must be far emptier. */
static bool is_long(const struct facts *facts, double idle)
{
    double each = idle / (double)facts->workers;
    return each >= 10.0 * NS_PER_S || (each >= 2.0 * NS_PER_S && facts->busy - facts->gaps < idle / 10);
}

/* The time for which the GPU waited for the host's own work, if that was most of the run. */
static double starved(const struct facts *facts, struct finding *finding)
{
    const struct totals *totals = facts->totals;
    double margin = facts->booked ? of_workers(facts, totals->books.margin) : stats_margin(&totals->gpu);
    double idle = fmin(facts->idle - margin, facts->outside);
    if (totals->books.most > 0.5) /* the mean is low because some GPU was barely used */
        return 0;
    if (!(facts->timed || facts->booked) || totals->shared || totals->gpu.count < often(facts, 20) ||
        idle < (facts->wall - facts->startup) / 2 || !is_long(facts, idle) || is_launch_bound(facts))
        return 0;
    finding->stake_is = facts->booked ? STAKE_AT_MOST : STAKE_ABOUT;
    return facts->idle;
}

static double idle_gpu(const struct facts *facts, struct finding *finding)
{
    SAY(finding, "it worked for %s of the run%s, and the program spent %s of the run outside CUDA.",
        text_percent(facts->busy / (facts->wall - facts->startup)).text,
        facts->booked ? " after start-up" : "", text_percent(facts->outside / facts->wall).text);
    say_line(facts, finding, (struct lines_choice){"idle", IDLE_HOST});
    return facts->explained > facts->idle / 2 ? 0 : starved(facts, finding);
}

/* Every run loads and compiles at its start. That counts if it goes on through the run, or is very long. */
static double seen_idle(const struct facts *facts, struct finding *finding, const char *cause)
{
    struct lines_top top = lines_top(facts->profile, (struct lines_choice){"idle", cause});
    double workers = (double)facts->workers, accounts = fmax((double)facts->totals->books.accounts, workers);
    double ns = fmin(top.total * workers / accounts, facts->wall - facts->busy), each = ns / workers;
    double run = facts->wall / workers, start = facts->startup / workers;
    /* The host may take long to get that far. Steady work that lasts to the end shows when it had. */
    double work_at_ns = lines_top(facts->profile, (struct lines_choice){"gpu"}).at_ns;
    double began = fmax(start + each, 2 * work_at_ns - run);
    bool goes_on = top.at_ns > began - each / 2 + (run - began) / 5 && each >= NS_PER_S && each >= run / 8;
    if (!goes_on && (!is_long(facts, ns) || each < run / 2))
        return 0;
    SAY(finding, "the GPU idled through it for %s of the run.", text_percent(ns / facts->wall).text);
    say_line(facts, finding, (struct lines_choice){"idle", cause});
    finding->stake_is = STAKE_AT_MOST;
    return ns;
}

static double loading(const struct facts *facts, struct finding *finding)
{
    return seen_idle(facts, finding, IDLE_LOADING);
}

static double compiling(const struct facts *facts, struct finding *finding)
{
    return seen_idle(facts, finding, IDLE_COMPILING);
}

static double autotuning(const struct facts *facts, struct finding *finding)
{
    return seen_idle(facts, finding, IDLE_TUNING);
}

/* The share of the GPU that the work fills while it runs, which no overlap can free. */
static double filled_share(const struct facts *facts)
{
    double ns = 0;
    for (size_t i = 0; i < facts->profile->work.count; i++) {
        const struct work_row *row = facts->profile->work.rows[i];
        ns += row->waves > 0 ? row->time.total * row->waves / ceil(row->waves) : 0;
    }
    return ns / fmax(facts->totals->gpu.total, 1);
}

struct serialised {
    double ns;                  /* of busy time, that the streams could save by running side by side */
    uint64_t launches, streams; /* behind the part of that which is a maximum. Version 1 measured the rest */
};

/* At best, the default stream's work and that of the streams round it all run at once. */
static struct serialised find_serialised(const struct facts *facts)
{
    struct serialised found = {0};
    double measured = 0, filled = filled_share(facts);
    for (size_t i = 0; i < facts->profile->gpus.count; i++) {
        const struct gpu_row *gpu = facts->profile->gpus.rows[i];
        double busy = (double)gpu->busy_ns, work = (double)gpu->work_ns,
               streams = (double)gpu->serialised_streams;
        measured += fmin((double)gpu->serialised_ns, busy);
        if (!gpu->serialising || !gpu->work_ns || work > 0.75 * streams * busy) /* they overlap as it is */
            continue;
        double least_work = facts->totals->gpu.upper_bound ? fmin(work, busy) : work;
        found.ns += fdim(busy, least_work * fmax(1 / (streams + 1), filled));
        found.launches += gpu->serialising;
        found.streams = MAX(found.streams, gpu->serialised_streams);
    }
    if (found.launches < MAX(often(facts, 5), facts->totals->launches / 50))
        found = (struct serialised){0};
    found.ns =
        (found.ns + measured) * (double)facts->workers / fmax((double)facts->totals->books.accounts, 1);
    return found;
}

static double default_stream(const struct facts *facts, struct finding *finding)
{
    struct serialised serialised = find_serialised(facts);
    SAY(finding, "work on the default stream kept the other streams from running side by side.");
    if (serialised.launches) {
        SAY_MORE(finding, " %s launches on it came among the unfinished work of up to %s streams.",
                 text_count(serialised.launches).text, text_count(serialised.streams).text);
        finding->stake_is = STAKE_AT_MOST;
    }
    return serialised.ns;
}

static double pageable_ns(const struct stack_row *row, const void *unused UNUSED)
{
    return strstr(row->name, " pageable") ? (double)row->ns : 0;
}

enum { LARGE_COPY = 256 << 10 }; /* below it, a copy's time is latency, which pinning does not cure */

static bool is_large_copy(const struct work_row *row)
{
    return !strcmp(row->kind, "copy") && row->count && row->bytes / row->count >= LARGE_COPY;
}

static double direction_ns(const struct stack_row *row, const void *direction)
{
    return strncmp(row->name, direction, strlen(direction)) ? 0 : (double)row->ns;
}

/* Inputs and results of one size look the same, so a round trip is only suggested. */
static bool say_round_trip(const struct facts *facts, struct finding *finding)
{
    static const char *const directions[] = {"DtoH", "HtoD"};
    double bytes[2] = {0};
    uint64_t counts[2] = {0};
    struct line_words at[2];
    for (int way = 0; way < 2; way++) {
        for (size_t i = 0; i < facts->profile->work.count; i++) {
            const struct work_row *row = facts->profile->work.rows[i];
            bool counted =
                is_large_copy(row) && !strncmp(row->name, directions[way], strlen(directions[way]));
            bytes[way] += counted ? (double)row->bytes : 0;
            counts[way] += counted ? row->count : 0;
        }
        at[way] = main_line(facts,
                            (struct lines_choice){"gpu", .amount = direction_ns, .context = directions[way]});
    }
    if (MIN(counts[0], counts[1]) < often(facts, 10) ||
        fabs(bytes[0] - bytes[1]) > (bytes[0] + bytes[1]) / 10)
        return false;
    SAY_MORE(
        finding,
        " About as much comes down%s as goes up%s. If that is a round trip, do the host's part on the GPU.",
        at[0].text, at[1].text);
    return true;
}

static double pageable_copies(const struct facts *facts, struct finding *finding)
{
    struct stats time = {0};
    uint64_t bytes = 0;
    for (size_t i = 0; i < facts->profile->work.count; i++) {
        const struct work_row *row = facts->profile->work.rows[i];
        if (is_large_copy(row) && strstr(row->name, "pageable")) {
            totals_add(&time, &row->time);
            bytes += row->bytes;
        }
    }
    /* Filling the GPU's memory once and reading it back is loading, and pinning would cost as much as it
     * saves. */
    bool repeated = bytes / 2 > facts->peak_bytes || time.count >= often(facts, 2000);
    if (time.count < often(facts, 10) || !repeated)
        return 0;
    SAY(finding, "%s copies moved %s through pageable memory.", text_count(time.count).text,
        text_bytes((double)bytes).text);
    if (say_round_trip(facts, finding))
        finding->remedy = "Otherwise keep those buffers in pinned memory (cudaMallocHost, pin_memory=True).";
    else
        say_line(facts, finding, (struct lines_choice){"gpu", .amount = pageable_ns});
    return time.total;
}

static double allocation_loop(const struct facts *facts, struct finding *finding)
{
    struct spent made = spent_in(
        facts, " cudaMalloc cudaMallocPitch cudaMalloc3D cudaMallocManaged cudaMallocHost cudaHostAlloc "
               "cuMemAlloc cuMemAllocPitch cuMemAllocManaged cuMemAllocHost cuMemHostAlloc ");
    struct spent freed = spent_in(facts, " cudaFree cudaFreeHost cuMemFree cuMemFreeHost ");
    /* What was all alive at once was not made in a loop, however many there were. */
    if (MIN(made.count, freed.count) < MAX(often(facts, 50), 3 * facts->peak_allocations))
        return 0;
    SAY(finding, "memory was allocated %s times and freed %s times.", text_count(made.count).text,
        text_count(freed.count).text);
    struct line_words makes = main_line(facts, (struct lines_choice){"call", .calls = made.names}),
                      frees = main_line(facts, (struct lines_choice){"call", .calls = freed.names});
    if (*frees.text)
        SAY_MORE(finding, " It is chiefly freed%s%s%s.", frees.text, *makes.text ? " and allocated" : "",
                 makes.text);
    else
        say_line(facts, finding, (struct lines_choice){"call", .calls = made.names});
    return remaking(facts, made, freed);
}

static double handle_loop(const struct facts *facts, struct finding *finding)
{
    struct spent made = spent_in(facts, " cublasCreate cublasLtCreate cusolverDnCreate cusolverSpCreate "
                                        "cusparseCreate cudnnCreate curandCreateGenerator ");
    struct spent freed = spent_in(facts, " cublasDestroy cublasLtDestroy cusolverDnDestroy cusolverSpDestroy "
                                         "cusparseDestroy cudnnDestroy curandDestroyGenerator ");
    if (made.count < often(facts, 40))
        return 0;
    SAY(finding, "%s library handles were created.", text_count(made.count).text);
    say_line(facts, finding, (struct lines_choice){"call", .calls = made.names});
    return remaking(facts, made, freed);
}

static double synchronizations(const struct facts *facts, struct finding *finding)
{
    /* A wait wastes the few microseconds of waking and launching anew, which after long work do not count. */
    enum { WASTED = 10 * NS_PER_US, SHORT_WORK = 100 * NS_PER_US };
    struct spent waits =
        spent_in(facts, " cudaDeviceSynchronize cudaStreamSynchronize cudaEventSynchronize cudaMemcpy "
                        "cuCtxSynchronize cuStreamSynchronize cuEventSynchronize cuMemcpyDtoH ");
    double between = facts->totals->gpu_whole / (double)MAX(waits.count, 1);
    if (!facts->timed || waits.count < often(facts, 1000) || between > SHORT_WORK)
        return 0;
    SAY(finding, "the host waited for the GPU %s times, once for each %s of work.",
        text_count(waits.count).text, text_duration(between).text);
    say_line(facts, finding, (struct lines_choice){"call", .calls = waits.names});
    return fmin(without_waiting(facts, waits, WASTED), facts->idle);
}

static double tiny_launches(const struct stack_row *row, const void *unused UNUSED)
{
    return row->ns < row->count * TINY_NS ? (double)row->count : 0;
}

/* A graph also removes the host's work between launches, which in a framework is several times theirs. */
static double tiny_kernels(const struct facts *facts, struct finding *finding)
{
    struct spent launches = spent_in(
        facts, " cudaLaunchKernel cudaLaunchKernelExC __cudaLaunchKernel cuLaunchKernel cuLaunchKernelEx ");
    uint64_t tiny = count_tiny(facts);
    if (!tiny)
        return 0;
    double unused = facts->idle + facts->gaps;
    SAY(finding,
        "%s launches ran for under 5 us, about what launching one costs, and the GPU idled%s for %s of the "
        "run.",
        text_count(tiny).text, facts->gaps > 0 ? " or was between launches" : "",
        text_percent(unused / facts->wall).text);
    say_line(facts, finding, (struct lines_choice){"gpu", .amount = tiny_launches});
    double share = (double)tiny / (double)facts->totals->launches;
    double launching = fmin(launches.repeated_ns * share, unused);
    bool bound = is_launch_bound(facts) && unused >= 4 * LEAST_SHARE * (facts->wall - facts->startup);
    finding->stake_is = bound ? STAKE_AT_MOST : STAKE_AT_LEAST;
    return bound ? unused : launching;
}

/* Libraries tune their kernels, often to a low occupancy on purpose, and the user cannot change them. */
static bool is_users_kernel(const struct work_row *row)
{
    static const char *const tuned[] = {"cutlass", "gemm", "nvjet",  "xmma",   "cudnn",   "cublas", "nccl",
                                        "flash",   "fmha", "triton", "_ZN2at", "_ZN3cub", "fusion"};
    for (size_t i = 0; i < COUNT_OF(tuned); i++)
        if (strstr(row->name, tuned[i]))
            return false;
    return !totals_is_library(row->library);
}

/* The longest launch shape that has the flaw, among the user's own kernels that take a tenth of GPU time. */
static const struct work_row *top_kernel(const struct facts *facts,
                                         bool (*flawed)(const struct facts *, const struct work_row *))
{
    const struct work_row *top = NULL;
    for (size_t i = 0; i < facts->profile->work.count; i++) {
        const struct work_row *row = facts->profile->work.rows[i];
        if (row->time.total > (top ? top->time.total : facts->totals->gpu_whole / 10) && row->grid[0] &&
            stats_mean(&row->time) >= 20 * NS_PER_US && flawed(facts, row) && is_users_kernel(row))
            top = row;
    }
    return top;
}

static double blocks_of(const struct work_row *row)
{
    return (double)row->grid[0] * (double)row->grid[1] * (double)row->grid[2];
}

static bool has_low_occupancy(const struct facts *facts UNUSED, const struct work_row *row)
{
    return row->occupancy > 0 && row->occupancy < 0.25 && row->waves >= 1;
}

/* Small grids on many streams fill the GPU together. */
static bool has_small_grid(const struct facts *facts, const struct work_row *row)
{
    for (size_t i = 0; facts->overlap < 1.5 && i < facts->profile->gpus.count; i++)
        if (facts->profile->gpus.rows[i]->gpu == row->gpu)
            return blocks_of(row) <= (double)facts->profile->gpus.rows[i]->multiprocessors / 4;
    return false;
}

static double low_occupancy(const struct facts *facts, struct finding *finding)
{
    const struct work_row *row = top_kernel(facts, has_low_occupancy);
    char *name = row ? name_short(row->name, 48) : NULL;
    if (!name)
        return 0;
    SAY(finding, "%s can reach %.0f%%, limited by %s.", name, 100 * row->occupancy,
        *row->limiter ? row->limiter : "its shape");
    if (row->best_block)
        SAY_MORE(finding, " The driver suggests blocks of %" PRId64 " threads.", row->best_block);
    say_line(facts, finding, (struct lines_choice){"gpu", row->name});
    free(name);
    return row->time.total / facts->overlap * (1 - row->occupancy);
}

/* They would also fill it where only the default stream holds them apart. */
static double small_grid(const struct facts *facts, struct finding *finding)
{
    bool held_apart = find_serialised(facts).ns > facts->busy / 4;
    const struct work_row *row = held_apart ? NULL : top_kernel(facts, has_small_grid);
    char *name = row ? name_short(row->name, 48) : NULL;
    if (!name)
        return 0;
    SAY(finding, "%s runs as %.0f block%s, so most multiprocessors have none.", name, blocks_of(row),
        blocks_of(row) == 1 ? "" : "s");
    say_line(facts, finding, (struct lines_choice){"gpu", row->name});
    free(name);
    finding->stake_is = row->suspect_ns ? STAKE_ABOUT : STAKE_AT_MOST;
    return row->time.total;
}

static const struct rule {
    const char *title;
    double (*stake)(const struct facts *facts, struct finding *finding);
    const char *remedy;
} rules[] = {
    {"Idle GPU", idle_gpu,
     "Speed up the host's work between launches, such as loading data, or overlap it with the GPU's."},
    {"Data loading", loading, "Load in more workers (num_workers), or do less for each item."},
    {"Compiling", compiling,
     "Keep the compiler's cache, and avoid compiling anew for each shape. GPUSHIM_FROM_START=0 leaves a "
     "warm-up out."},
    {"Autotuning", autotuning, "Keep the tuner's cache, and tune for fewer shapes."},
    {"Default stream", default_stream,
     "Move that work to another stream, create the others with cudaStreamNonBlocking, or compile with "
     "--default-stream per-thread."},
    {"Pageable copies", pageable_copies,
     "Keep those buffers in pinned memory (cudaMallocHost, pin_memory=True)."},
    {"Allocations in a loop", allocation_loop,
     "Allocate once and reuse the buffers, or use cudaMallocAsync."},
    {"Handles in a loop", handle_loop, "Create each once and keep it, or set GPUSHIM_HANDLE_POOL=1."},
    {"Frequent synchronization", synchronizations,
     "Queue more work between waits, and read results back less often."},
    {"Tiny kernels", tiny_kernels,
     "Capture the loop in a CUDA graph. Fusing kernels can save some of their own time too."},
    {"Low occupancy", low_occupancy, "Try larger blocks, or less of what limits it."},
    {"Small grid", small_grid, "Split the work into more blocks."},
};

static int by_stake(const void *first, const void *second)
{
    double left = ((const struct finding *)first)->stake_ns,
           right = ((const struct finding *)second)->stake_ns;
    return (left < right) - (left > right);
}

/* Helpers that only touch CUDA, as a compiler's do, would make the GPU look idle for longer than the run. */
static void add_workers(struct facts *facts)
{
    const struct profile *profile = facts->profile;
    for (size_t i = 0; i < profile->processes.count; i++) {
        const struct process_row *process = profile->processes.rows[i];
        if (!process->gpu_ns && !*process->gpu_mark)
            continue;
        facts->workers++;
        facts->wall += (double)process->wall_ns;
        facts->outside += fdim((double)process->wall_ns, (double)process->host_ns);
    }
    if (!facts->workers) {
        facts->workers = profile->processes.count;
        facts->wall = facts->totals->wall;
        facts->outside = fdim(facts->wall, facts->totals->host.total);
    }
}

static struct facts gather(const struct profile *profile, const struct totals *totals)
{
    const struct books *books = &totals->books;
    struct facts facts = {profile, totals};
    add_workers(&facts);
    facts.timed = totals->gpu.moments.samples && totals->gpu.untimed <= totals->gpu.count / 20;
    facts.booked = books_are_whole(books);
    facts.startup = of_workers(&facts, books->startup);
    facts.busy = facts.booked ? of_workers(&facts, books->busy) : totals->gpu_whole;
    facts.gaps = of_workers(&facts, books->gaps);
    facts.idle = fdim(facts.wall - facts.startup, facts.busy);
    facts.overlap = totals_overlap(totals, profile);
    for (size_t i = 0; i < profile->stacks.count; i++) {
        const struct stack_row *row = profile->stacks.rows[i];
        if (!strcmp(row->kind, "idle") &&
            (!strcmp(row->name, IDLE_LOADING) || !strcmp(row->name, IDLE_COMPILING) ||
             !strcmp(row->name, IDLE_TUNING)))
            facts.explained += (double)row->ns;
    }
    for (size_t i = 0; i < profile->gpus.count; i++) {
        facts.peak_bytes += profile->gpus.rows[i]->peak_bytes;
        facts.peak_allocations += profile->gpus.rows[i]->peak_allocations;
    }
    return facts;
}

size_t advice_find(const struct profile *profile, const struct totals *totals,
                   struct finding findings[ADVICE_MOST])
{
    struct facts facts = gather(profile, totals);
    if (facts.wall <= 0 || totals->narrowed)
        return 0;
    double run = facts.wall / (double)facts.workers,
           after_startup = run - facts.startup / (double)facts.workers;
    struct finding all[COUNT_OF(rules)];
    size_t count = 0;
    for (const struct rule *rule = rules; rule < rules + COUNT_OF(rules); rule++) {
        all[count] = (struct finding){rule->title, rule->remedy};
        all[count].stake_ns = fmin(rule->stake(&facts, &all[count]) / (double)facts.workers, run);
        count += all[count].stake_ns >= fmax(LEAST_SHARE * after_startup, LEAST_STAKE);
    }
    qsort(all, count, sizeof *all, by_stake);
    count = MIN(count, ADVICE_MOST);
    memcpy(findings, all, count * sizeof *all);
    return count;
}
