/* Rules on what the host did while the GPU idled. Every run loads, compiles and plans at its start, and may
 * save at its end. So a cause counts if it is in the steps, goes on through the run, or is most of a long
 * one.
 */
#include "profiler/report/idle.h"
#include "common/clock.h"
#include "profiler/profile/causes.h"
#include "profiler/report/advice/rule.h"
#include <math.h>

static const double LEAST_BREAKS_NS = NS_PER_S / 3.0;
enum { OFTEN = 3 }; /* occasions */

/* The idle time of some rows, in the mean worker. */
struct seen {
    struct lines_top top;
    double ns, step_ns;
};

static double of_each(const struct facts *facts, double ns)
{
    return ns / (double)facts->workers;
}

static struct seen see(const struct facts *facts, struct lines_choice choice)
{
    struct lines_top top = lines_top(facts->profile, choice);
    double accounts = (double)MAX(facts->totals->books.accounts, facts->workers);
    double ns = fmin(top.total / accounts, of_each(facts, fdim(facts->wall, facts->busy)));
    return (struct seen){top, ns, fmin(top.step_ns / accounts, ns)};
}

/* Older profiles do not tell how often. */
static double repeated_ns(const struct stack_row *row, const void *facts)
{
    return !row->occasions || row->occasions >= rule_often(facts, OFTEN) ? (double)row->ns : 0;
}

/* Libraries start up and data loads in a run's first seconds, so a short one must be far emptier. */
static bool is_long(const struct facts *facts, double each)
{
    return each >= 10.0 * NS_PER_S ||
           (each >= 2.0 * NS_PER_S && of_each(facts, facts->busy - facts->gaps) < each / 10);
}

/* Whether it has this share of the steps, by so many looks that half of it is sure. */
static bool is_in_steps(const struct facts *facts, const struct seen *seen, double share)
{
    return facts->loop.row && seen->step_ns >= share * of_each(facts, facts->loop.wall) &&
           seen->top.margin_ns * sqrt(seen->step_ns / seen->ns) < seen->top.step_ns / 2;
}

/* The mean worker's wall time, up to when its interpreter began to exit. */
static double run_of(const struct facts *facts)
{
    return of_each(facts, facts->wall - facts->exiting);
}

static double work_at_ns(const struct facts *facts)
{
    return lines_top(facts->profile, (struct lines_choice){"gpu"}).at_ns;
}

/* The host may take long to get that far. Steady work that lasts to the end shows when it had. */
static bool goes_on(const struct facts *facts, const struct seen *seen)
{
    double run = run_of(facts);
    double began = fmax(of_each(facts, facts->startup) + seen->ns, 2 * work_at_ns(facts) - run);
    return seen->top.at_ns > began - seen->ns / 2 + (run - began) / 5 && seen->ns >= NS_PER_S &&
           seen->ns >= run / 8;
}

static bool matters(const struct facts *facts, const struct seen *seen)
{
    return is_in_steps(facts, seen, 0.1) || goes_on(facts, seen) ||
           (is_long(facts, seen->ns) && seen->ns >= run_of(facts) / 2);
}

/* Whether it lies at the run's end, after the GPU's work. */
static bool comes_last(const struct facts *facts, const struct seen *seen)
{
    double run = fdim(facts->loop.lives, facts->exiting) / (double)facts->loop.processes;
    return seen->top.at_ns - seen->ns / 2 > (work_at_ns(facts) + run - seen->ns) / 2;
}

/* Ends the evidence with its line, and returns the stake. */
static double conclude(const struct facts *facts, struct finding *finding, const struct seen *seen)
{
    const struct lines_top *top = &seen->top;
    struct line_words line = lines_at(lines_main(*top));
    SAY_MORE(finding, "%s%s.",
             !*line.text                      ? ""
             : top->amount < 0.8 * top->total ? ", chiefly"
                                              : ",",
             line.text);
    finding->apart = !facts->loop.row || seen->step_ns < seen->ns / 2;
    finding->stake_is = STAKE_AT_MOST;
    return (finding->apart ? seen->ns : seen->step_ns) * (double)facts->workers;
}

/* How often the looks met a cause at one place, and at all of them, for each process of the loop. They can
 * miss some. */
struct occasions {
    uint64_t most, all;
};

static struct occasions count_occasions(const struct facts *facts, const char *cause)
{
    struct occasions sum = {0};
    for (size_t i = 0; i < facts->profile->stacks.count; i++) {
        const struct stack_row *row = facts->profile->stacks.rows[i];
        if (!strcmp(row->kind, "idle") && !strcmp(row->name, cause))
            sum = (struct occasions){MAX(sum.most, row->occasions), sum.all + row->occasions};
    }
    return (struct occasions){sum.most / facts->loop.processes, sum.all / facts->loop.processes};
}

static void say_how_often(const struct facts *facts, struct finding *finding, const char *cause)
{
    uint64_t times = count_occasions(facts, cause).most;
    SAY(finding, "the GPU idled");
    if (times > 1)
        SAY_MORE(finding, " for this at least %s times", text_count(times).text);
}

static double loading(const struct facts *facts, struct finding *finding)
{
    struct seen seen = see(facts, (struct lines_choice){"idle", IDLE_LOADING});
    if (*seen.top.stack && !strstr(seen.top.stack, "/torch/utils/data/"))
        finding->remedy = "Prepare batches ahead and in parallel, or do less for each item.";
    SAY(finding, "the GPU waited for its next batch");
    return matters(facts, &seen) ? conclude(facts, finding, &seen) : 0;
}

static double logging(const struct facts *facts, struct finding *finding)
{
    struct seen seen = see(facts, (struct lines_choice){"idle", IDLE_LOGGING});
    bool is_summary = comes_last(facts, &seen) && !is_in_steps(facts, &seen, 0.1);
    SAY(finding, "the GPU waited while the program logged");
    return matters(facts, &seen) && !is_summary ? conclude(facts, finding, &seen) : 0;
}

static double if_repeated(const struct facts *facts, struct finding *finding, const char *cause)
{
    struct seen seen =
        see(facts, (struct lines_choice){"idle", cause, .amount = repeated_ns, .context = facts});
    say_how_often(facts, finding, cause);
    return matters(facts, &seen) ? conclude(facts, finding, &seen) : 0;
}

static double compiling(const struct facts *facts, struct finding *finding)
{
    return if_repeated(facts, finding, IDLE_COMPILING);
}

static double autotuning(const struct facts *facts, struct finding *finding)
{
    return if_repeated(facts, finding, IDLE_TUNING);
}

/* Loading one model takes many calls, and may be most of a run. */
static double setting_up(const struct facts *facts, struct finding *finding)
{
    struct seen seen = see(facts, (struct lines_choice){"idle", IDLE_MODEL});
    return is_in_steps(facts, &seen, 0.1) ? if_repeated(facts, finding, IDLE_MODEL) : 0;
}

static double recompiling(const struct facts *facts, struct finding *finding)
{
    struct seen seen = see(facts, (struct lines_choice){"idle", IDLE_RECOMPILING});
    struct occasions again = count_occasions(facts, IDLE_RECOMPILING);
    if (again.most > 1)
        SAY(finding, "torch.compile compiled one function at least %s times",
            text_count(again.most + 1).text);
    else
        SAY(finding, "%s compiled twice", again.all > 1 ? "functions were" : "one function was");
    return seen.ns >= fmax(LEAST_BREAKS_NS, run_of(facts) / 10) ? conclude(facts, finding, &seen) : 0;
}

static double saving_ns(const struct stack_row *row, const void *unused UNUSED)
{
    bool copies = !strncmp(row->name, "DtoH", 4) && causes_equal(causes_of_stack(row->stack), IDLE_SAVING);
    return copies ? (double)row->ns : 0;
}

static double checkpoints(const struct facts *facts, struct finding *finding)
{
    struct seen seen = see(facts, (struct lines_choice){"idle", IDLE_SAVING});
    if (count_occasions(facts, IDLE_SAVING).most < 2 || comes_last(facts, &seen))
        return 0;
    seen.ns += lines_top(facts->profile, (struct lines_choice){"gpu", .amount = saving_ns}).total /
               (double)facts->workers;
    say_how_often(facts, finding, IDLE_SAVING);
    return seen.ns >= fmax(LEAST_BREAKS_NS, of_each(facts, facts->loop.wall) / 10)
               ? conclude(facts, finding, &seen)
               : 0;
}

struct planner {
    const char *prefix;
    const struct facts *facts;
};

/* A library plans each shape when it first meets it, which is in the warm-up and the first evaluation. */
static double planned_ns(const struct stack_row *row, const void *context)
{
    const struct planner *planner = context;
    if (!strstr(row->call, planner->prefix) || row->occasions < rule_often(planner->facts, OFTEN))
        return 0;
    return (double)(planner->facts->loop.row ? row->step_ns : row->ns);
}

static double planning(const struct facts *facts, struct finding *finding)
{
    static const struct {
        const char *prefix, *name, *remedy;
    } libraries[] = {
        {"cudnn", "cuDNN", "Pad inputs to a few shapes, and leave cudnn.benchmark off if they must vary."},
        {"cublas", "cuBLAS", "Keep the algorithm that it chose for each shape, or use fewer shapes."},
        {"cufft", "cuFFT", "Make each plan once and keep it, or use fewer sizes."},
        {"cusparse", "cuSPARSE", "Analyse each matrix once, and keep the result."},
    };
    for (size_t i = 0; i < COUNT_OF(libraries); i++) {
        struct seen seen =
            see(facts, (struct lines_choice){"idle", IDLE_PLANNING, .amount = planned_ns,
                                             .context = &(struct planner){libraries[i].prefix, facts}});
        if (!(facts->loop.row ? is_in_steps(facts, &seen, 0.1) : matters(facts, &seen)))
            continue;
        bool attends = !i && strstr(seen.top.stack, "ttention");
        finding->remedy = attends ? "Call torch.backends.cuda.enable_cudnn_sdp(False), or keep lengths fixed "
                                    "with a static cache."
                                  : libraries[i].remedy;
        SAY(finding, "%s planned %s anew while the GPU idled", libraries[i].name,
            attends ? "attention" : "its work");
        return conclude(facts, finding, &seen);
    }
    return 0;
}

static double host_work(const struct facts *facts, struct finding *finding)
{
    struct seen seen = see(facts, (struct lines_choice){"idle", IDLE_HOST, .amount = lines_step_ns});
    SAY(finding, "the GPU waited for the program's own code");
    return is_in_steps(facts, &seen, 0.25) ? conclude(facts, finding, &seen) : 0;
}

/* Kernels need not be tiny for a framework to take longer over each than the GPU does. */
static double launching(const struct facts *facts, struct finding *finding)
{
    struct seen seen = see(facts, (struct lines_choice){"idle", IDLE_LAUNCHING, .amount = lines_step_ns});
    const struct loop *loop = &facts->loop;
    if (!is_in_steps(facts, &seen, 0.4) || loop->idle < 0.4 * loop->wall || loop->launches < 1)
        return 0;
    SAY(finding, "the host takes %s for each of a step's %s launches, and the GPU only %s",
        text_duration(loop->wall / loop->launches).text,
        text_count(totals_whole_ns(loop->row->launches)).text,
        text_duration(loop->busy / loop->launches).text);
    finding->subject = IDLE_LAUNCHING;
    finding->remedy = rule_fewer_launches(facts);
    conclude(facts, finding, &seen);
    finding->stake_is = STAKE_ABOUT; /* the host's other work between launches goes with them */
    return fdim(loop->idle, facts->explained);
}

/* The GPU waited for the host for most of the run, whatever that did. */
static double idle_gpu(const struct facts *facts, struct finding *finding)
{
    const struct totals *totals = facts->totals;
    struct idle_cause causes[IDLE_CAUSES];
    size_t count = idle_divide(facts->profile, totals, causes);
    double named = facts->exiting;
    for (size_t i = 0; i < count; i++)
        named += causes[i].is_named ? causes[i].ns * (double)facts->workers : 0;
    double idle = fmin(facts->idle - facts->margin, facts->outside) - named;
    if (totals->books.most > 0.5) /* the mean is low because some GPU was barely used */
        return 0;
    if (!(facts->timed || facts->booked) || totals->shared || totals->gpu.count < rule_often(facts, 20) ||
        idle < (facts->wall - facts->startup) / 2 || !is_long(facts, of_each(facts, idle)))
        return 0;
    bool waits = count && causes_equal(causes[0].name, IDLE_WAITING);
    SAY(finding, "it worked for %s of the run%s, and the program spent %s of the run outside CUDA.",
        text_percent(facts->busy / (facts->wall - facts->startup)).text,
        facts->booked ? " after start-up" : "", text_percent(facts->outside / facts->wall).text);
    rule_say_line(facts, finding, (struct lines_choice){"idle", waits ? IDLE_WAITING : IDLE_HOST});
    if (waits)
        finding->remedy = "It mostly waited for input, from a thread, a process or a client. Feed it faster.";
    finding->apart = facts->loop.idle < facts->idle / 2;
    finding->stake_is = facts->booked ? STAKE_AT_MOST : STAKE_ABOUT;
    return fdim(facts->idle, named);
}

#define SPEED_UP "Speed up the host's work between launches, or overlap it with the GPU's."

const struct rule idle_rules[] = {
    {"Idle GPU", idle_gpu, SPEED_UP, CLAIM_IDLE, LEVEL_REST},
    {"Host work", host_work, SPEED_UP, CLAIM_IDLE, LEVEL_PATTERN},
    {"Launch overhead", launching, NULL, CLAIM_IDLE, LEVEL_REST},
    {"Data loading", loading, "Load in more workers (num_workers), or do less for each item."},
    {"Compiling", compiling, "Keep the compiler's cache, and avoid compiling anew for each shape."},
    {"Compiling again", recompiling,
     "Keep its inputs' shapes fixed, or pass dynamic=True. TORCH_LOGS=recompiles says what changed."},
    {"Autotuning", autotuning, "Keep the tuner's cache, and tune for fewer shapes."},
    {"Library planning", planning},
    {"Checkpoints", checkpoints, "Save less often, or in the background, as dcp.async_save does."},
    {"Logging", logging, "Log less often, or hand the values to another thread."},
    {"Model set-up", setting_up, "Build and load the model once, and keep it."},
    {0},
};
