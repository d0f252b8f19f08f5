#include "profiler/report/division.h"

#include "common/macros.h"
#include "profiler/profile/frames.h"
#include "profiler/report/loop.h"
#include "profiler/report/steps.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The work of one name. The loop tells how much of it lay inside steps, and stacks only divide that. */
struct named {
    double in_steps;
    double ns, step_ns; /* of its rows of `stacks` */
};

static void count_steps(struct division_scales *scales, const struct profile *profile)
{
    for (size_t i = 0; i < profile->steps.count; i++) {
        const struct loop_row *loop = profile->steps.rows[i];
        for (size_t j = 0; j < profile->gpus.count; j++) {
            const struct gpu_row *gpu = profile->gpus.rows[j];
            if (gpu->pid != loop->pid || gpu->host != loop->host || !gpu->busy_ns)
                continue;
            scales->count += (double)loop->steady_count;
            scales->ns += (double)loop->steady_ns;
        }
    }
}

/* Each name has the share of the steps' busy time that it has of their work. So streams that overlap count
 * once. */
static bool share_out_busy_time(struct division_scales *scales, const struct profile *profile)
{
    double in_steps = 0;
    for (size_t i = 0; i < profile->work.count; i++) {
        const struct work_row *row = profile->work.rows[i];
        double ns = row->time.total * steps_share_of(profile, row);
        if (!(ns > 0))
            continue;
        struct named *named = map_find_pointer(&scales->by_name, row->name);
        if (!named &&
            (!(named = calloc(1, sizeof *named)) || !map_set_pointer(&scales->by_name, row->name, named))) {
            free(named);
            return false;
        }
        named->in_steps += ns;
        in_steps += ns;
    }
    MAP_EACH (struct named, named, &scales->by_name)
        named->in_steps *= scales->busy_ns / in_steps;
    return in_steps > 0 && isfinite(in_steps);
}

static bool is_idle(const struct stack_row *row)
{
    return !strcmp(row->kind, "idle");
}

static struct named *named_of(const struct division_scales *scales, const struct stack_row *row)
{
    return strcmp(row->kind, "gpu") ? NULL : map_find_pointer(&scales->by_name, row->name);
}

bool division_scales_make(struct division_scales *scales, const struct profile *profile)
{
    const struct loop_row *loop = steps_main(profile, NULL);
    *scales = (struct division_scales){0};
    count_steps(scales, profile);
    if (!loop || !(scales->ns > 0 && scales->count > 0))
        return false;
    struct totals totals = totals_of(profile);
    if (totals.books.busy > 0 && !totals.narrowed) /* some of the work must not be given all busy time */
        scales->busy_ns = loop_busy_share(profile, &totals, loop) * scales->ns;
    if (!(scales->busy_ns > 0) || !share_out_busy_time(scales, profile))
        return false;
    double seen = 0, margin = 0;
    for (size_t i = 0; i < profile->stacks.count; i++) {
        const struct stack_row *row = profile->stacks.rows[i];
        struct named *named = named_of(scales, row);
        double ns = (double)MIN(row->step_ns, row->ns);
        if (named) {
            named->ns += (double)row->ns;
            named->step_ns += ns;
        } else if (is_idle(row) && ns > 0) {
            seen += ns;
            margin = hypot(margin, row->error_ns * sqrt(ns / (double)row->ns));
        }
    }
    /* Looks are stretched over the idle time only as far as chance explains. The rest stays unknown. */
    scales->idle = seen > 0 ? fmin(scales->ns - scales->busy_ns, seen + margin) / seen : 0;
    return true;
}

void division_scales_free(struct division_scales *scales)
{
    map_clear(&scales->by_name, free);
}

struct stats division_time_of(const struct division_scales *scales, const struct stack_row *row)
{
    const struct named *named = named_of(scales, row);
    double seen = named && named->step_ns <= 0 ? (double)row->ns : (double)MIN(row->step_ns, row->ns);
    if (seen <= 0 || !(named || is_idle(row)))
        return (struct stats){0};
    double scale = named ? named->in_steps / (named->step_ns > 0 ? named->step_ns : named->ns) : scales->idle;
    return (struct stats){row->count, .total = scale * seen,
                          .variance = pow(scale * row->error_ns / 1.96, 2) * seen / (double)row->ns};
}

/* A frame is a sign if its file and its function hold these. An operator has no file. */
static const struct sign {
    const char *file, *function;
    enum division_part part;
} signs[] = {
    {NULL, "Backward", PART_BACKWARD},
    {NULL, "AccumulateGrad", PART_BACKWARD},
    {"/torch/autograd/", "ackward", PART_BACKWARD},
    {"/torch/_tensor.py", "backward", PART_BACKWARD},
    {"/torch/_functorch/", "CompiledFunction.backward", PART_BACKWARD},
    {"/torch/distributed/distributed_c10d.py", "", PART_COMMUNICATION},
    {"/torch/utils/data/", "", PART_DATA},
    {"/torch/optim/", "", PART_OPTIMIZER},
    {"/torch/nn/utils/clip_grad.py", "", PART_OPTIMIZER},
    {"/amp/grad_scaler.py", "step", PART_OPTIMIZER},
    {"/amp/grad_scaler.py", "unscale", PART_OPTIMIZER},
    {"/amp/grad_scaler.py", "update", PART_OPTIMIZER},
    {"/torch/nn/modules/module.py", "zero_grad", PART_OPTIMIZER},
    {"/deepspeed/runtime/", ".step", PART_OPTIMIZER},
    {"/torch/nn/modules/module.py", "_call_impl", PART_FORWARD},
    {"/torch/nn/functional.py", "", PART_FORWARD},
};

/* PART_UNKNOWN if it is no sign. */
static enum division_part part_of_frame(const struct frame *frame)
{
    for (const struct sign *sign = signs; sign < signs + COUNT_OF(signs); sign++)
        if ((sign->file ? frames_hold(frame->file, sign->file) : frame->kind == FRAME_OPERATOR) &&
            frames_hold(frame->function, sign->function))
            return sign->part;
    return frames_class(frame).size ? PART_FORWARD : PART_UNKNOWN;
}

/* The innermost sign decides, except that the backward pass and a loader may run modules. An optimizer may be
 * given a closure, as Lightning's is, and what that runs is not the optimizer's. */
static enum division_part part_of_stack(const char *stack)
{
    enum division_part part = PART_UNKNOWN;
    bool in_closure = false;
    for (struct frame frame; frames_next(&stack, &frame);) {
        enum division_part found = part_of_frame(&frame);
        if (part != PART_COMMUNICATION && (found == PART_BACKWARD || found == PART_DATA))
            return found;
        if (part == PART_UNKNOWN && !(in_closure && found == PART_OPTIMIZER))
            part = found;
        in_closure |= frames_hold(frame.function, "losure");
    }
    return part;
}

struct sorting {
    const struct division_scales *scales;
    bool has_passes; /* the step has a forward or a backward pass, so time without a stack may be theirs */
    bool is_fed;     /* it learns or has a loader, so what it copies to the GPU is data */
};

static enum division_part part_of_row(const struct stack_row *row, const struct sorting *sorting)
{
    if (!strncmp(row->call, "nccl", 4) || !strncmp(row->name, "nccl", 4) ||
        strstr(row->name, "ncclDevKernel"))
        return PART_COMMUNICATION;
    if (!strcmp(row->name, IDLE_LOADING))
        return PART_DATA;
    enum division_part part = part_of_stack(row->stack);
    if (part != PART_UNKNOWN || (sorting->has_passes && !strchr(row->stack, '(')))
        return part;
    if (sorting->is_fed && !strncmp(row->name, "HtoD", 4))
        return PART_DATA;
    return is_idle(row) ? PART_WAITING : PART_COMPUTE;
}

static void add_rows(struct division_share parts[PARTS], const struct profile *profile,
                     const struct sorting *sorting)
{
    double whole = sorting->scales->ns, busy = sorting->scales->busy_ns / whole, idle = 1 - busy;
    memset(parts, 0, PARTS * sizeof *parts);
    for (size_t i = 0; i < profile->stacks.count; i++) {
        const struct stack_row *row = profile->stacks.rows[i];
        struct stats time = division_time_of(sorting->scales, row);
        if (time.total <= 0)
            continue;
        parts[part_of_row(row, sorting)].share += time.total / whole;
        *(is_idle(row) ? &idle : &busy) -= time.total / whole;
    }
    bool has_parts = sorting->has_passes || sorting->is_fed;
    parts[has_parts ? PART_UNKNOWN : PART_COMPUTE].share += fdim(busy, 1e-9);
    parts[has_parts ? PART_UNKNOWN : PART_WAITING].share += fdim(idle, 1e-9);
}

static void divide(struct division_share parts[PARTS], const struct profile *profile,
                   const struct division_scales *scales)
{
    static const char *const names[PARTS] = {"data",          "forward",  "backward", "optimizer",
                                             "communication", "GPU work", "waiting",  "unknown"};
    struct sorting sorting = {scales};
    add_rows(parts, profile, &sorting); /* to learn what kind of program it is */
    sorting.has_passes = parts[PART_FORWARD].share + parts[PART_BACKWARD].share > 0;
    sorting.is_fed = parts[PART_DATA].share + parts[PART_BACKWARD].share > 0;
    add_rows(parts, profile, &sorting);
    for (enum division_part part = 0; part < PARTS; part++)
        parts[part].name = part == PART_COMPUTE && sorting.has_passes ? "other GPU work" : names[part];
}

bool division_of(struct division *division, const struct profile *profile)
{
    size_t alike;
    const struct loop_row *loop = steps_main(profile, &alike);
    struct division_scales scales;
    bool known = division_scales_make(&scales, profile) && alike == profile->steps.count;
    *division = (struct division){known ? (double)loop->median_ns : 0};
    if (known)
        divide(division->parts, profile, &scales);
    division_scales_free(&scales);
    return known;
}

/* The running sum is rounded, so that the whole numbers add up too. */
void division_say(FILE *out, const struct division *division)
{
    double sum = 0, whole = 0;
    long said = 0;
    for (const struct division_share *part = division->parts; part < division->parts + PARTS; part++)
        whole += part->share >= 0.005 ? part->share : 0;
    for (const struct division_share *part = division->parts; part < division->parts + PARTS; part++) {
        if (part->share < 0.005)
            continue;
        long percent = lround(100 * (sum += part->share) / whole) - said;
        if (percent)
            fprintf(out, "%s%s %ld%%", said ? ", " : "", part->name, percent);
        said += percent;
    }
}
