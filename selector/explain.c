#include "selector/explain.h"

#include "common/message.h"
#include "common/proc.h"
#include "common/text.h"
#include "selector/claims.h"
#include "selector/registry.h"
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define KEPT "the driver's order stands, because "

static const char *const reasons[] = {
    [RULE_BAD_REQUIREMENT] = "a requirement is not valid",
    [RULE_COUNT_ZERO] = "GPUSHIM_COUNT is 0",
    [RULE_JOB] = "the order of its job",
    [RULE_RUN] = "chosen by gpushim run",
    [RULE_ONLY] = "the only candidate",
    [RULE_OFF] = KEPT "the policy is off",
    [RULE_MIG] = "a MIG placement is left alone",
    [RULE_MPS] = "an MPS daemon is running, and the GPUs that it serves cannot be read",
    [RULE_REPEATS] = "CUDA_VISIBLE_DEVICES names a GPU twice, which the driver refuses",
    [RULE_NONE_VISIBLE] = "no working GPU is visible; see CUDA_VISIBLE_DEVICES and nvidia-smi",
    [RULE_MIXED] = "on mixed models the numbers in CUDA_VISIBLE_DEVICES cannot be tied to cards; "
                   "set CUDA_DEVICE_ORDER=PCI_BUS_ID",
    [RULE_LOST] = "a GPU is lost, so the numbers in CUDA_VISIBLE_DEVICES cannot be tied to cards; use UUIDs",
    [RULE_LATE] = "only one GPU had a file in /dev when CUDA started",
};

/* How to have the program moved, if there is a way besides an option. */
static const char *const remedies[SIGN_NONE] = {
    [SIGN_OPTION] = "name no device",
    [SIGN_SET_DEVICE] = "begin with device 0",
    [SIGN_RANK] = "give its ranks one GPUSHIM_JOB",
};

static const char *const states[] = {
    [GPU_PROHIBITED] = "compute is prohibited",
    [GPU_MIG] = "split by MIG",
    [GPU_LOST] = "lost",
    [GPU_DENIED] = "no permission to use it",
    [GPU_UNSERVED] = "the MPS daemon does not serve it",
};

static PRINTF(2, 3) void add(struct words *words, const char *format, ...)
{
    size_t used = strlen(words->text);
    va_list values;
    va_start(values, format);
    vsnprintf(words->text + used, sizeof words->text - used, format, values);
    va_end(values);
}

static void add_figures(struct words *words, const struct gpu *gpu)
{
    add(words, "%s", gpu->name);
    if (gpu->total)
        add(words, ", %s free", text_bytes((double)gpu->free).text);
    if (gpu->load >= 0)
        add(words, ", %d%% load", gpu->load);
    if (gpu->demand.claims)
        add(words, ", %d other job%s", gpu->demand.claims, gpu->demand.claims > 1 ? "s" : "");
}

static void add_needs(struct words *words, const struct placement *placement)
{
    const struct options *options = placement->request.options;
    int wanted = placement->decision.wanted;
    add(words, "%d %sGPU%s", wanted, options->exclusive ? "unused " : "", wanted > 1 ? "s" : "");
    if (options_list_devices(options))
        add(words, " of GPUSHIM_DEVICES");
    if (options->min_free)
        add(words, " with %s free", text_bytes((double)options->min_free).text);
    if (options->min_cc)
        add(words, " %s compute capability %d.%d", options->min_free ? "and" : "with", options->min_cc / 100,
            options->min_cc % 100);
}

static void add_sign(struct words *words, const struct placement *placement, uint64_t gpus)
{
    const struct decision *decision = &placement->decision;
    const char *remedy = remedies[decision->sign];
    add(words, KEPT "%s", placement->request.signs.of[decision->sign].words);
    /* Where the program's GPU is not known, it may be any. */
    uint64_t own = gpus ?: gpu_list_mask(&decision->field, MAX_GPUS);
    int better = -1;
    for (int i = 0; i < placement->machine->count && better < 0; i++)
        if (own & GPU_BIT(i))
            better = decision_find_better(placement->machine, &placement->request, decision, i);
    if (better >= 0 && !(gpus & GPU_BIT(better))) {
        add(words, "; GPU %d (", better);
        add_figures(words, &placement->machine->gpus[better]);
        add(words, ") is %s", gpus ? "better" : "the best");
    }
    add(words, ". To have it moved, %s%sset %s", remedy ?: "", remedy ? ", or " : "",
        decision->sign >= SIGN_NAMED                          ? "GPUSHIM_POLICY=auto"
        : decision->wanted > 1 || decision->sign == SIGN_RANK ? "GPUSHIM_COUNT"
                                                              : "GPUSHIM_COUNT=1");
}

static void add_reason(struct words *words, const struct placement *placement, uint64_t gpus)
{
    const struct decision *decision = &placement->decision;
    if (decision->rule == RULE_REQUIREMENT) {
        add(words, "the requirement is ");
        add_needs(words, placement);
    } else if (decision->rule == RULE_SIGN) {
        add_sign(words, placement, gpus);
    } else if (decision->rule == RULE_POLICY) {
        add(words, "best of %d by the %s policy", decision->field.count,
            option_policies[placement->request.options->policy]);
    } else {
        add(words, "%s",
            decision->rule == RULE_NO_NVML ? placement->machine->problem : reasons[decision->rule]);
    }
    if (decision->rule == RULE_ONLY && placement->machine->count > 1)
        add(words, " in %s",
            decision->driver.count > 1   ? "GPUSHIM_DEVICES"
            : placement->request.visible ? "CUDA_VISIBLE_DEVICES"
                                         : "working order");
    if (decision->models.count && (decision->rule == RULE_REQUIREMENT || decision->rule == RULE_POLICY))
        add(words, ", of the model that the program has %s",
            placement->request.named_cards ? "used before" : "read through NVML");
}

static void add_gpus(struct words *words, const struct placement *placement, uint64_t gpus)
{
    struct gpu_list shown = gpu_list_filter(&placement->decision.order, gpus);
    add(words, "GPU%s ", shown.count > 1 ? "s" : "");
    for (int place = 0; place < shown.count; place++)
        add(words, "%s%d", place ? "," : "", shown.at[place]);
    if (shown.count == 1) {
        add(words, " (");
        add_figures(words, &placement->machine->gpus[shown.at[0]]);
        add(words, ")");
    }
    add(words, ": ");
}

/* A request to move outranks a look at the GPUs, and what the program saw then cannot be taken back. */
static void add_outdated(struct words *words, const struct placement *placement)
{
    const struct request *request = &placement->request;
    struct view view = placement_view(placement);
    unsigned first = placement->decision.order.at[0];
    unsigned before = view_real(&request->nvml_view, view_seen(&view, first));
    if (before != first && request->nvml_looked & GPU_BIT(before))
        add(words, "; what it read from NVML before was about GPU %u", before);
}

static void add_order(struct words *words, const struct placement *placement, uint64_t gpus)
{
    const struct decision *decision = &placement->decision;
    if (gpus)
        add_gpus(words, placement, gpus);
    add_reason(words, placement, gpus);
    int hidden = decision->driver.count - decision->order.count;
    if (hidden)
        add(words, "; %d hidden", hidden);
    if (hidden && placement->request.signs.of[SIGN_OPTION].devices >> decision->order.count)
        add(words,
            ", so the device that the command line names does not exist: numbers count within the rest");
    add_outdated(words, placement);
}

static struct words summarize(const struct placement *placement, uint64_t gpus)
{
    struct words words = {""};
    const struct decision *decision = &placement->decision;
    if (decision->outcome == OUTCOME_ORDER) {
        add_order(&words, placement, gpus);
    } else {
        if (decision->outcome != OUTCOME_BLIND)
            add(&words, "no GPU: %s",
                decision->rule >= RULE_NO_NVML ? "the requirement cannot be checked or met: " : "");
        else if (placement->request.options->count > 0)
            add(&words, "the first %d in the driver's order, because ", decision->wanted);
        else
            add(&words, KEPT);
        add_reason(&words, placement, 0);
    }
    if (placement->waited_ns)
        add(&words, "; %s %s", placement->interrupted ? "interrupted after" : "waited",
            text_duration((double)placement->waited_ns).text);
    return words;
}

struct words explain_summary(const struct placement *placement)
{
    const struct decision *decision = &placement->decision;
    bool unsure =
        decision_is_unknown(decision) || (decision->rule == RULE_SIGN && decision->sign > SIGN_NAMED);
    return summarize(placement, unsure ? 0 : decision->claims ?: decision_gpus(decision, 1));
}

struct words explain_holders(const struct gpu *gpu)
{
    struct words words = {""};
    for (const struct gpu_process *each = gpu->processes; each < gpu->processes + gpu->process_count;
         each++) {
        if (each->pid == getpid())
            continue;
        add(&words, "%s%s", *words.text ? "; " : "", proc_describe(each->pid).text);
        if (each->bytes)
            add(&words, ", %s", text_bytes((double)each->bytes).text);
    }
    return words;
}

static void add_passing_objection(struct words *words, const struct placement *placement,
                                  const struct gpu *gpu, enum objection objection)
{
    const struct claim *claims;
    if (objection == OBJECTION_TOO_FULL)
        add(words, "only %s free", text_bytes((double)ranking_available(gpu)).text);
    if (objection == OBJECTION_TOO_FULL && gpu->demand.promised)
        add(words, ", once other jobs have taken what they require");
    if (objection == OBJECTION_TAKEN)
        add(words, "taken, and in exclusive-process mode");
    if (objection == OBJECTION_CLAIMED)
        add(words, "claimed by %s",
            claims_list(gpu->uuid, placement->job.id, &claims) ? proc_describe(claims->pid).text : "a job");
    if (objection == OBJECTION_USED)
        add(words, "in use by %s", gpu->process_count ? explain_holders(gpu).text : "a process out of sight");
    if (objection == OBJECTION_LOADED)
        add(words, "in use, at %d%% load", gpu->load);
    if (objection == OBJECTION_QUEUED)
        add(words, "a job that came earlier waits for it");
}

struct words explain_objection(const struct placement *placement, int index)
{
    struct words words = {""};
    const struct gpu *gpu = &placement->machine->gpus[index];
    const struct decision *decision = &placement->decision;
    enum objection objection = ranking_objection(gpu, placement->request.options);
    if (objection == OBJECTION_STATE)
        add(&words, "%s", states[gpu->state]);
    else if (decision->rule >= RULE_NO_NVML || decision->rule < RULE_REQUIREMENT)
        return words;
    else if (gpu_list_place(&decision->field, index) < 0)
        add(&words, "not in %s",
            gpu_list_place(&decision->driver, index) < 0 ? "CUDA_VISIBLE_DEVICES" : "GPUSHIM_DEVICES");
    else if (objection == OBJECTION_CAPABILITY)
        add(&words, "compute capability %d.%d", gpu->capability / 100, gpu->capability % 100);
    else if (objection == OBJECTION_NO_FIGURES)
        add(&words, "NVML gives no memory figures");
    else if (objection == OBJECTION_TOO_SMALL)
        add(&words, "only %s in all", text_bytes((double)gpu->total).text);
    else
        add_passing_objection(&words, placement, gpu, objection);
    return words;
}

static void say_each(const struct placement *placement)
{
    const struct decision *decision = &placement->decision;
    struct contest contest = decision_contest(placement->machine, &placement->request, decision);
    for (int i = 0; i < placement->machine->count; i++) {
        const struct gpu *gpu = &placement->machine->gpus[i];
        struct words figures = {""}, objection = explain_objection(placement, i);
        add_figures(&figures, gpu);
        if (!*objection.text && decision->feasible & GPU_BIT(i)) {
            long long score = llround(ranking_score(&contest, i) * 1000);
            add(&objection, "%sscore %lld.%03lld", decision->outcome == OUTCOME_ORDER ? "" : "qualifies, ",
                score / 1000, score % 1000);
        }
        message("  GPU %d (%s)%s%s", i, *gpu->name ? figures.text : "unreadable", *objection.text ? ": " : "",
                objection.text);
    }
}

static bool may_use_any(const struct decision *decision)
{
    return decision->outcome == OUTCOME_ORDER && decision->precedent.basis == BASIS_KEPT &&
           decision->order.count > 1;
}

static void say(const struct placement *placement, const char *summary, const char *remark)
{
    const struct decision *decision = &placement->decision;
    int verbosity = placement->request.options->verbosity;
    bool unmet = decision->outcome == OUTCOME_REFUSED && decision->rule != RULE_COUNT_ZERO;
    /* The line on a bad value has said it all, and `gpushim run` has spoken for its command. */
    if (decision->rule == RULE_BAD_REQUIREMENT || (verbosity == VERBOSITY_QUIET && !unmet) ||
        (verbosity == VERBOSITY_NORMAL && placement->request.from_run &&
         !options_restrict(placement->request.options)))
        return;
    message("%s%s%s", summary, *remark ? ". " : "", remark);
    if (verbosity == VERBOSITY_VERBOSE || (unmet && decision->rule == RULE_REQUIREMENT))
        say_each(placement);
    if (registry_problem() && decision->outcome == OUTCOME_ORDER)
        message("claims are not shared with other jobs: %s. Set GPUSHIM_DIR to another folder",
                registry_problem());
}

bool explain_awaits_use(const struct placement *placement)
{
    return placement->watched && placement->request.options->verbosity == VERBOSITY_NORMAL &&
           may_use_any(&placement->decision) && !decision_is_unknown(&placement->decision);
}

void explain_placement(const struct placement *placement)
{
    if (!explain_awaits_use(placement))
        say(placement,
            (may_use_any(&placement->decision) ? summarize(placement, 0) : explain_summary(placement)).text,
            "");
}

void explain_use(const struct placement *placement, uint64_t gpus, const char *remark)
{
    say(placement, summarize(placement, gpus).text, remark);
}

void explain_waiting(const struct placement *placement)
{
    const struct options *options = placement->request.options;
    struct words words = {"waiting "};
    if (options->verbosity == VERBOSITY_QUIET)
        return;
    if (options->wait_ns != UINT64_MAX)
        add(&words, "up to %s ", text_duration((double)options->wait_ns).text);
    add(&words, "for ");
    add_needs(&words, placement);
    message("%s", words.text);
    say_each(placement);
}
