/* Rules on why the GPU's own work is slow. */
#include "profiler/report/card.h"
#include "common/clock.h"
#include "common/name.h"
#include "profiler/profile/classes.h"
#include "profiler/profile/frames.h"
#include "profiler/report/advice/rule.h"
#include "profiler/report/gemms.h"
#include "profiler/report/steps.h"
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* A shorter kernel's time is mostly that of starting and ending it. */
enum { LONG_KERNEL_NS = 20 * NS_PER_US };

/* Whether quicker kernels would make a quicker run. */
static bool sets_the_pace(const struct facts *facts)
{
    return facts->timed && facts->loop.busy >= 0.5 * facts->loop.wall;
}

/* What a share of the GPU's work takes of its busy time, which is less where streams overlap. */
static double of_busy(const struct facts *facts, double ns)
{
    return ns * fmin(facts->busy / fmax(facts->totals->gpu_whole, 1), 1);
}

static double percent_of_work(const struct facts *facts, double ns)
{
    return 100 * fmin(ns / fmax(facts->totals->gpu_whole, 1), 1);
}

/* The long kernels with a trait. Where there is a loop, those outside it do not count: a tuner tries slow
 * ones. */
struct marked {
    double ns, by_class[CLASSES];
    uint64_t count;
};

static struct marked find_marked(const struct facts *facts, enum trait trait)
{
    struct marked marked = {0};
    struct sorter sorter = {0};
    bool has_loop = facts->loop.row && facts->profile->step_work.count;
    for (size_t i = 0; i < facts->profile->work.count; i++) {
        const struct work_row *row = facts->profile->work.rows[i];
        if (stats_mean(&row->time) < LONG_KERNEL_NS)
            continue;
        struct sort sort = classes_of_work(&sorter, row);
        if (sort.trait == trait && (!has_loop || steps_share_of(facts->profile, row) >= 0.1)) {
            marked.ns += row->time.total;
            marked.by_class[sort.class] += row->time.total;
            marked.count += row->count;
        }
    }
    classes_forget(&sorter);
    return marked;
}

static double idle_tensor_cores(const struct facts *facts, struct finding *finding)
{
    enum { USUAL_GAIN = 4 }; /* of 16 bits on tensor cores over fp32, for a card whose peaks are not known */
    struct marked plain = find_marked(facts, TRAIT_FP32);
    if (plain.ns < facts->totals->gpu_whole / 4 || plain.count < rule_often(facts, 20) ||
        !facts->profile->gpus.count || !sets_the_pace(facts))
        return 0;
    const struct gpu_row *gpu = rule_card(facts);
    double fast = gemms_peak(gpu, PRECISION_16), slow = gemms_peak(gpu, PRECISION_FP32);
    if (fast == 0)
        return 0;
    SAY(finding, "%.0f%% of GPU time is in fp32 %s, which do not use them.", percent_of_work(facts, plain.ns),
        plain.by_class[CLASS_CONVOLUTION] < plain.ns / 10 ? "GEMMs"
        : plain.by_class[CLASS_GEMM] < plain.ns / 10      ? "convolutions"
                                                          : "GEMMs and convolutions");
    struct card_use use = card_use_of(facts->profile);
    if (use.fp32 > 0)
        SAY_MORE(finding, " The card counted them %.0f%% active, and its fp32 units %.0f%%.",
                 100 * use.tensor, 100 * use.fp32);
    if (gemms_peak(gpu, PRECISION_TF32) == 0)
        finding->remedy = "If the precision allows, compute in fp16 (torch.autocast).";
    return of_busy(facts, plain.ns) * (1 - (fast > 0 ? slow / fast : 1.0 / USUAL_GAIN));
}

/* Attention multiplies queries by keys, which gives the scores, and those by the values. The two products
 * have one batch and one n, and the one's m is the other's k. Their gradients have the same three sides. */
static bool are_attention(struct gemm_size scores, struct gemm_size values)
{
    enum { WIDEST_HEAD = 256 };
    return scores.batch > 1 && scores.batch == values.batch && scores.k <= WIDEST_HEAD &&
           scores.n == values.n && scores.m == values.k && scores.k == values.m;
}

static bool have_same_sides(struct gemm_size one, struct gemm_size other)
{
    return one.batch == other.batch && one.m * one.n * one.k == other.m * other.n * other.k &&
           one.m + one.n + one.k == other.m + other.n + other.k;
}

/* The time of the batched GEMMs that have the shapes of attention. */
static double find_products(const struct profile *profile)
{
    struct product {
        struct gemm_size size;
        double ns;
    } *products = calloc(profile->call_sizes.count + 1, sizeof *products), *end = products;
    double ns = 0;
    for (size_t i = 0; products && i < profile->call_sizes.count; i++) {
        const struct call_size_row *row = profile->call_sizes.rows[i];
        *end = (struct product){gemms_read_size(row->call_size), row->gpu.total};
        end += end->size.batch > 1;
    }
    for (const struct product *scores = products; scores < end; scores++) {
        const struct product *values = products;
        while (values < end && !are_attention(scores->size, values->size))
            values++;
        for (struct product *each = products; values < end && each < end; each++) {
            if (have_same_sides(each->size, scores->size)) {
                ns += each->ns;
                each->ns = 0;
            }
        }
    }
    free(products);
    return ns;
}

/* The function that called for the work, which PyTorch's own Python is not. */
static struct frame caller_of(const char *stack)
{
    struct frame frame;
    while (frames_next(&stack, &frame))
        if (frame.kind == FRAME_SOURCE && frames_owner(&frame) != OWNER_PLATFORM)
            return frame;
    return (struct frame){FRAME_OTHER};
}

static bool are_equal(struct frame_text one, struct frame_text other)
{
    return one.size == other.size && !memcmp(one.text, other.text, (size_t)one.size);
}

static bool are_one_function(const struct frame *one, const struct frame *other)
{
    return one->kind == FRAME_SOURCE && other->kind == FRAME_SOURCE &&
           are_equal(one->function, other->function) && are_equal(one->file, other->file);
}

static double softmax_ns(const struct stack_row *row, const void *sorter)
{
    return classes_recall((struct sorter *)sorter, row->name, row->call).trait == TRAIT_SOFTMAX
               ? (double)row->ns
               : 0;
}

/* Scaling, masking, casts and dropout each pass over the scores too. They are the eager kernels of the
 * softmax's own function that take about as long as it does, for each launch. */
static double find_passes(const struct profile *profile, struct sorter *sorter, const char **stack)
{
    const struct stack_row *softmax = NULL;
    for (size_t i = 0; i < profile->stacks.count; i++) {
        const struct stack_row *row = profile->stacks.rows[i];
        if (!strcmp(row->kind, "gpu") && softmax_ns(row, sorter) > (softmax ? (double)softmax->ns : 0) &&
            !strcasestr(row->name, "backward"))
            softmax = row;
    }
    *stack = softmax ? softmax->stack : "";
    struct frame home = caller_of(*stack);
    double ns = 0;
    for (size_t i = 0; softmax && i < profile->stacks.count; i++) {
        const struct stack_row *row = profile->stacks.rows[i];
        if (strcmp(row->kind, "gpu") != 0 ||
            classes_recall(sorter, row->name, row->call).trait != TRAIT_EAGER ||
            4 * (double)row->ns * (double)softmax->count < (double)softmax->ns * (double)row->count)
            continue;
        struct frame caller = caller_of(row->stack);
        ns += are_one_function(&caller, &home) ? (double)row->ns : 0;
    }
    return ns;
}

/* A fused kernel takes about as long as the products alone. */
static double unfused_attention(const struct facts *facts, struct finding *finding)
{
    struct marked softmax = find_marked(facts, TRAIT_SOFTMAX);
    double products = softmax.count >= rule_often(facts, 20) ? find_products(facts->profile) : 0;
    /* Experts' layers are such products too, but the softmax that routes to them is tiny. */
    if (products == 0 || softmax.ns < products / 10 || !sets_the_pace(facts))
        return 0;
    struct sorter sorter = {0};
    const char *stack;
    double rest = softmax.ns + find_passes(facts->profile, &sorter, &stack);
    classes_forget(&sorter);
    struct frame_module module;
    SAY(finding, "its separate GEMMs, softmax and passes over the scores take at least %.0f%% of GPU time",
        percent_of_work(facts, products + rest));
    if (frames_find_module(stack, &module))
        SAY_MORE(finding, ", in %.*s", MIN(module.name.size, 48), module.name.text);
    SAY_MORE(finding, "%s.", lines_at(stack).text);
    finding->subject = classes_names[CLASS_ELEMENTWISE]; /* which fusing them all would claim again */
    return of_busy(facts, rest);
}

static double eager_ns(const struct stack_row *row, const void *sorter)
{
    return classes_recall((struct sorter *)sorter, row->name, row->call).trait == TRAIT_EAGER
               ? (double)row->ns
               : 0;
}

/* One kernel at the memory's peak is as good as it gets. A chain of them can be fused, and then passes over
 * the data once. */
static double memory_bound(const struct facts *facts, struct finding *finding)
{
    struct card_use use = card_use_of(facts->profile);
    if (use.memory < 0.6 || !sets_the_pace(facts))
        return 0;
    struct marked eager = find_marked(facts, TRAIT_EAGER);
    struct sorter sorter = {0};
    double longest = 0;
    for (size_t i = 0; i < facts->profile->kernels.count; i++) {
        const struct kernel_row *row = facts->profile->kernels.rows[i];
        if (classes_recall(&sorter, row->symbol, "").trait == TRAIT_EAGER)
            longest = fmax(longest, row->gpu.total);
    }
    SAY(finding,
        "it is the limit, at %.0f%% of the peak. Separate elementwise kernels take %.0f%% of GPU time.",
        100 * use.memory, percent_of_work(facts, eager.ns));
    rule_say_line(facts, finding, (struct lines_choice){"gpu", .amount = eager_ns, .context = &sorter});
    classes_forget(&sorter);
    finding->subject = classes_names[CLASS_ELEMENTWISE];
    bool is_chain = eager.ns >= 0.6 * facts->totals->gpu_whole && longest < 0.75 * eager.ns &&
                    eager.count >= rule_often(facts, 100);
    return is_chain ? of_busy(facts, eager.ns - longest) : 0;
}

/* The reentrant kind also runs a backward pass of its own, which is no waste. */
static double recomputed_ns(const struct stack_row *row, const void *unused UNUSED)
{
    const char *again = strstr(row->stack, "/torch/utils/checkpoint.py"),
               *backward = strstr(row->stack, "_engine_run_backward (");
    return again && backward && again < backward ? (double)row->ns : 0;
}

/* It trades time for memory, which is a loss only if the card has plenty. */
static double recomputing(const struct facts *facts, struct finding *finding)
{
    double fullest = 0,
           ns = lines_top(facts->profile, (struct lines_choice){"gpu", .amount = recomputed_ns}).total;
    for (size_t i = 0; i < facts->profile->gpus.count; i++) {
        const struct gpu_row *gpu = facts->profile->gpus.rows[i];
        fullest =
            fmax(fullest, gpu->shared ? 1 : (double)gpu->peak_bytes / (double)MAX(gpu->memory_bytes, 1));
    }
    SAY(finding,
        "%.0f%% of GPU time computes the forward pass again to save memory, but the card is only %.0f%% "
        "full.",
        percent_of_work(facts, ns), ceil(100 * fullest));
    return fullest <= 0.25 ? of_busy(facts, ns) : 0;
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
            stats_mean(&row->time) >= LONG_KERNEL_NS && flawed(facts, row) && is_users_kernel(row))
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
    return facts->overlap < 1.5 && blocks_of(row) <= (double)rule_card(facts)->multiprocessors / 4;
}

/* More warps cannot help where a unit is at its peak already. */
static double low_occupancy(const struct facts *facts, struct finding *finding)
{
    struct card_use use = card_use_of(facts->profile);
    const struct work_row *row = card_saturated(&use).name ? NULL : top_kernel(facts, has_low_occupancy);
    char *name = row ? name_short(row->name, 48) : NULL;
    if (!name)
        return 0;
    SAY(finding, "%s can reach %.0f%%, limited by %s.", name, 100 * row->occupancy,
        *row->limiter ? row->limiter : "its shape");
    if (row->best_block)
        SAY_MORE(finding, " The driver suggests blocks of %" PRId64 " threads.", row->best_block);
    rule_say_line(facts, finding, (struct lines_choice){"gpu", row->name});
    free(name);
    finding->subject = row->name;
    return of_busy(facts, row->time.total) * (1 - row->occupancy);
}

/* They would also fill it where only the default stream holds them apart. */
static double small_grid(const struct facts *facts, struct finding *finding)
{
    bool held_apart = rule_serialised(facts).ns > facts->busy / 4;
    const struct work_row *row = held_apart ? NULL : top_kernel(facts, has_small_grid);
    char *name = row ? name_short(row->name, 48) : NULL;
    if (!name)
        return 0;
    SAY(finding, "%s runs as %.0f block%s, so most multiprocessors have none.", name, blocks_of(row),
        blocks_of(row) == 1 ? "" : "s");
    rule_say_line(facts, finding, (struct lines_choice){"gpu", row->name});
    free(name);
    finding->subject = row->name;
    finding->stake_is = row->suspect_ns ? STAKE_ABOUT : STAKE_AT_MOST;
    return of_busy(facts, row->time.total);
}

static bool fills_the_gpu(const struct facts *facts UNUSED, const struct work_row *row)
{
    return row->waves >= 0.5;
}

/* The counters are the whole run's, so they speak of one kernel only if that has most of the time. */
static double stalled_kernel(const struct facts *facts, struct finding *finding)
{
    struct card_use use = card_use_of(facts->profile);
    const struct work_row *row = card_is_stalled(&use) ? top_kernel(facts, fills_the_gpu) : NULL;
    char *name = row && row->time.total >= 0.6 * facts->totals->gpu_whole ? name_short(row->name, 32) : NULL;
    if (!name)
        return 0;
    double arithmetic = card_top_arithmetic(&use).share;
    SAY(finding,
        "%s keeps the multiprocessors %.0f%% busy, but arithmetic is at %.0f%% of its peak and memory "
        "bandwidth at %.0f%%.",
        name, 100 * use.multiprocessors, 100 * arithmetic, 100 * use.memory);
    rule_say_line(facts, finding, (struct lines_choice){"gpu", row->name});
    free(name);
    finding->subject = row->name;
    finding->stake_is = STAKE_AT_MOST;
    return of_busy(facts, row->time.total) * (1 - fmax(arithmetic, use.memory));
}

const struct rule card_rules[] = {
    {"Idle tensor cores", idle_tensor_cores,
     "If the precision allows, use bf16 (torch.autocast) or TF32 (set_float32_matmul_precision).",
     CLAIM_BUSY},
    {"Unfused attention", unfused_attention,
     "Use scaled_dot_product_attention (in transformers, attn_implementation=\"sdpa\").", CLAIM_BUSY},
    {"Memory bandwidth", memory_bound, "Fuse them (torch.compile, cupy.fuse), or use a narrower type.",
     CLAIM_BUSY, LEVEL_PATTERN},
    {"Gradient checkpointing", recomputing,
     "Turn it off if the activations fit, or keep it for fewer layers.", CLAIM_BUSY},
    {"Stalled kernel", stalled_kernel,
     "Have neighbouring threads (threadIdx.x) touch neighbouring addresses, and avoid contended atomics.",
     CLAIM_BUSY},
    {"Low occupancy", low_occupancy, "Try larger blocks, or less of what limits it.", CLAIM_BUSY},
    {"Small grid", small_grid, "Split the work into more blocks.", CLAIM_BUSY},
    {0},
};
