/* Rules on how a program calls CUDA: its streams, copies, allocations, waits and launches. */
#include "common/clock.h"
#include "profiler/profile/causes.h"
#include "profiler/report/advice/rule.h"
#include <math.h>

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

struct sifting {
    const struct loop_row *loop;
    struct lines_choice choice;
};

/* Compiling, tuning and saving make calls and copies of their own, which the program cannot mend. */
static double own_amount(const struct stack_row *row, const void *context)
{
    const struct sifting *sifting = context;
    const struct loop_row *loop = sifting->loop;
    double at_ns = row->moment / (double)MAX(row->ns, 1),
           amount = sifting->choice.amount ? sifting->choice.amount(row, NULL) : (double)row->ns;
    if (amount == 0 || (loop && (at_ns < (double)loop->from_ns || at_ns > (double)loop->to_ns)))
        return 0;
    const char *cause = causes_of_stack(row->stack);
    return !cause || causes_equal(cause, IDLE_LOADING) ? amount : 0;
}

/* The part of a stake that these rows show to be the program's own, and inside its loop. What lies outside
 * counts only if most of the run goes on it. */
static double in_loop(const struct facts *facts, struct finding *finding, struct lines_choice choice,
                      double stake)
{
    struct lines_choice own = {choice.kind, choice.name, choice.calls, own_amount,
                               &(struct sifting){NULL, choice}},
                        inside = own;
    inside.context = &(struct sifting){facts->loop.row, choice};
    double all = lines_top(facts->profile, choice).total;
    if (!(all > 0))
        return stake;
    double whole = stake * lines_top(facts->profile, own).total / all,
           part = stake * lines_top(facts->profile, inside).total / all;
    finding->apart = whole - part >= (facts->wall - facts->startup) / 2;
    return finding->apart ? whole : part;
}

static double default_stream(const struct facts *facts, struct finding *finding)
{
    struct serialised serialised = rule_serialised(facts);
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
        at[way] = rule_main_line(
            facts, (struct lines_choice){"gpu", .amount = direction_ns, .context = directions[way]});
    }
    if (MIN(counts[0], counts[1]) < rule_often(facts, 10) ||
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
    uint64_t bytes = 0, down = 0;
    for (size_t i = 0; i < facts->profile->work.count; i++) {
        const struct work_row *row = facts->profile->work.rows[i];
        if (is_large_copy(row) && strstr(row->name, "pageable")) {
            totals_add(&time, &row->time);
            bytes += row->bytes;
            down += strncmp(row->name, "DtoH", 4) ? 0 : row->bytes;
        }
    }
    if (time.count < rule_often(facts, 10))
        return 0;
    bool comes_down = down > bytes / 4 * 3;
    SAY(finding, "%s copies moved %s %s pageable memory.", text_count(time.count).text,
        text_bytes((double)bytes).text, comes_down ? "from the GPU to" : "through");
    if (comes_down)
        finding->remedy = "Keep that data on the GPU, fetch it less often, or copy it to pinned memory.";
    if (say_round_trip(facts, finding))
        finding->remedy = "Otherwise keep those buffers in pinned memory (cudaMallocHost, pin_memory=True).";
    else
        rule_say_line(facts, finding, (struct lines_choice){"gpu", .amount = pageable_ns});
    double stake = in_loop(facts, finding, (struct lines_choice){"gpu", .amount = pageable_ns}, time.total);
    /* Filling the GPU's memory once and reading it back is loading, and pinning would cost as much as it
     * saves. */
    bool is_in_steps =
        lines_top(facts->profile, (struct lines_choice){"gpu", .amount = pageable_ns}).step_ns >
        time.total / 3;
    return is_in_steps || bytes / 2 > facts->peak_bytes || time.count >= rule_often(facts, 2000) ? stake : 0;
}

static double allocation_loop(const struct facts *facts, struct finding *finding)
{
    struct spent made = rule_spent_in(
        facts, " cudaMalloc cudaMallocPitch cudaMalloc3D cudaMallocManaged cudaMallocHost cudaHostAlloc "
               "cuMemAlloc cuMemAllocPitch cuMemAllocManaged cuMemAllocHost cuMemHostAlloc ");
    struct spent freed = rule_spent_in(facts, " cudaFree cudaFreeHost cuMemFree cuMemFreeHost ");
    /* What was all alive at once was not made in a loop, however many there were. */
    if (MIN(made.count, freed.count) < MAX(rule_often(facts, 50), 3 * facts->peak_allocations))
        return 0;
    SAY(finding, "memory was allocated %s times and freed %s times.", text_count(made.count).text,
        text_count(freed.count).text);
    struct line_words makes = rule_main_line(facts, (struct lines_choice){"call", .calls = made.names}),
                      frees = rule_main_line(facts, (struct lines_choice){"call", .calls = freed.names});
    if (*frees.text)
        SAY_MORE(finding, " It is chiefly freed%s%s%s.", frees.text, *makes.text ? " and allocated" : "",
                 makes.text);
    else
        rule_say_line(facts, finding, (struct lines_choice){"call", .calls = made.names});
    return in_loop(facts, finding, (struct lines_choice){"call", .calls = made.names},
                   remaking(facts, made, freed));
}

static double handle_loop(const struct facts *facts, struct finding *finding)
{
    struct spent made = rule_spent_in(facts, " cublasCreate cublasLtCreate cusolverDnCreate cusolverSpCreate "
                                             "cusparseCreate cudnnCreate curandCreateGenerator ");
    struct spent freed =
        rule_spent_in(facts, " cublasDestroy cublasLtDestroy cusolverDnDestroy cusolverSpDestroy "
                             "cusparseDestroy cudnnDestroy curandDestroyGenerator ");
    if (made.count < rule_often(facts, 40))
        return 0;
    SAY(finding, "%s library handles were created.", text_count(made.count).text);
    rule_say_line(facts, finding, (struct lines_choice){"call", .calls = made.names});
    return in_loop(facts, finding, (struct lines_choice){"call", .calls = made.names},
                   remaking(facts, made, freed));
}

/* The loop's time without work, but for what was seen to go on something else than launching. */
static double between_launches(const struct facts *facts)
{
    double host =
        facts->loop.row ? lines_top(facts->profile, (struct lines_choice){"idle", IDLE_HOST}).step_ns : 0;
    return fdim(facts->loop.idle, facts->explained + host) + facts->loop.gaps;
}

static const char WAITS[] = " cudaDeviceSynchronize cudaStreamSynchronize cudaEventSynchronize cudaMemcpy "
                            "cuCtxSynchronize cuStreamSynchronize cuEventSynchronize cuMemcpyDtoH ";

/* Each wait empties the queue, so the host cannot get ahead in long kernels to make up for the short ones. */
static double waits_in_steps(const struct facts *facts, struct finding *finding, uint64_t all)
{
    enum { LEAST_IN_A_STEP = 10, MOST_WASTED = 100 * NS_PER_US };
    struct lines_choice choice = {"call", .calls = WAITS, .amount = lines_count};
    double count = in_loop(facts, finding, choice, (double)all), each = count / fmax(facts->loop.steps, 1);
    /* Among many more launches, they are not what keeps the queue short. */
    if (each < LEAST_IN_A_STEP || each < facts->loop.row->launches / 50 ||
        between_launches(facts) < facts->loop.wall / 5)
        return 0;
    SAY(finding, "the host waits for the GPU about %s times in a step.",
        text_count(totals_whole_ns(each)).text);
    rule_say_line(facts, finding, choice);
    finding->stake_is = STAKE_AT_MOST;
    finding->apart = false;
    return fmin(count * MOST_WASTED, between_launches(facts));
}

static double synchronizations(const struct facts *facts, struct finding *finding)
{
    /* A wait wastes the few microseconds of waking and launching anew, which after long work do not count. */
    enum { WASTED = 10 * NS_PER_US, SHORT_WORK = 100 * NS_PER_US };
    struct spent waits = rule_spent_in(facts, WAITS);
    double stake = facts->loop.row ? waits_in_steps(facts, finding, waits.count) : 0;
    if (stake > 0)
        return stake;
    double between = facts->totals->gpu_whole / (double)MAX(waits.count, 1);
    if (!facts->timed || waits.count < rule_often(facts, 1000) || between > SHORT_WORK)
        return 0;
    SAY(finding, "the host waited for the GPU %s times, once for each %s of work.",
        text_count(waits.count).text, text_duration(between).text);
    rule_say_line(facts, finding, (struct lines_choice){"call", .calls = waits.names});
    return in_loop(facts, finding, (struct lines_choice){"call", .calls = waits.names},
                   fmin(without_waiting(facts, waits, WASTED), facts->idle));
}

/* Nothing else has autograd's engine itself ask whether any value is true. */
static double nan_checks(const struct stack_row *row, const void *unused UNUSED)
{
    return strstr(row->stack, "aten::_is_any_true (operator) < _engine_run_backward (") ? (double)row->count
                                                                                        : 0;
}

/* It also takes a traceback for each operator of the forward pass, which is host work. */
static double anomaly_detection(const struct facts *facts, struct finding *finding)
{
    struct lines_choice checks = {"gpu", .amount = nan_checks};
    if (lines_top(facts->profile, checks).total < (double)rule_often(facts, 100))
        return 0;
    SAY(finding, "the backward pass%s tests every gradient for NaN, and waits for each answer.",
        rule_main_line(facts, checks).text);
    return fdim(facts->loop.idle, facts->explained) + facts->loop.gaps;
}

enum { TINY_NS = 5 * NS_PER_US };

/* The share of the launches that are of tiny kernels. Those in graphs are no launches. */
static double tiny_share(const struct facts *facts)
{
    uint64_t tiny = 0;
    for (size_t i = 0; i < facts->profile->kernels.count; i++) {
        const struct kernel_row *row = facts->profile->kernels.rows[i];
        tiny += row->gpu.moments.samples && stats_mean(&row->gpu) < TINY_NS ? row->count : 0;
    }
    return fmin((double)tiny / (double)MAX(facts->totals->launches, 1), 1);
}

static double tiny_launches(const struct stack_row *row, const void *unused UNUSED)
{
    return row->ns < row->count * TINY_NS ? (double)row->count : 0;
}

/* A graph also removes the host's work between launches, which in a framework is several times theirs. */
static double tiny_kernels(const struct facts *facts, struct finding *finding)
{
    enum { MOST_ISSUING = 100 * NS_PER_US }; /* what a framework may take for each launch */
    const struct loop *loop = &facts->loop;
    double share = tiny_share(facts), unused = between_launches(facts),
           each = (loop->row ? loop->busy - loop->gaps : facts->totals->gpu_whole) / loop->launches;
    if (!facts->timed || share * loop->launches < (double)rule_often(facts, 5000) || each > 2 * TINY_NS)
        return 0;
    if (loop->row)
        SAY(finding, "a step has %s launch%s, with %s of work each, so the GPU waits for the next.",
            PLURAL(totals_whole_ns(loop->row->launches), "es"), text_duration(each).text);
    else
        SAY(finding, "%s launches ran for under 5 us, about what launching one costs.",
            text_count(totals_whole_ns(share * loop->launches)).text);
    rule_say_line(facts, finding, (struct lines_choice){"gpu", .amount = tiny_launches});
    finding->subject = IDLE_LAUNCHING;
    finding->remedy = rule_fewer_launches(facts);
    if (unused >= loop->wall / 5 && unused < MOST_ISSUING * loop->launches) {
        finding->stake_is = STAKE_AT_MOST;
        return unused;
    }
    struct spent launches = rule_spent_in(
        facts, " cudaLaunchKernel cudaLaunchKernelExC __cudaLaunchKernel cuLaunchKernel cuLaunchKernelEx ");
    finding->stake_is = STAKE_AT_LEAST;
    return fmin(launches.repeated_ns * share *
                    fmin(loop->launches / (double)MAX(facts->totals->launches, 1), 1),
                unused);
}

const struct rule call_rules[] = {
    {"Default stream", default_stream,
     "Move that work to another stream, create the others with cudaStreamNonBlocking, or compile with "
     "--default-stream per-thread.",
     CLAIM_BUSY},
    {"Pageable copies", pageable_copies,
     "Keep those buffers in pinned memory (cudaMallocHost, pin_memory=True).", CLAIM_COPIES},
    {"Allocations in a loop", allocation_loop,
     "Allocate once and reuse the buffers, or use cudaMallocAsync."},
    {"Handles in a loop", handle_loop, "Create each once and keep it, or set GPUSHIM_HANDLE_POOL=1."},
    {"Frequent synchronization", synchronizations,
     "Read results back less often. In PyTorch, .item(), .cpu() and a tensor in an `if` all wait."},
    {"Anomaly detection", anomaly_detection,
     "Remove torch.autograd.set_detect_anomaly(True) or detect_anomaly once the NaN is found."},
    {"Tiny kernels", tiny_kernels, NULL, CLAIM_IDLE, LEVEL_PATTERN},
    {0},
};
