#include "selector/usage.h"

#include "common/message.h"
#include "common/proc.h"
#include "selector/claims.h"
#include "selector/explain.h"
#include "selector/facts.h"
#include "selector/partners.h"
#include "selector/visible.h"
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool is_claimed_by_others(const struct placement *placement, const struct gpu *gpu, bool only_working)
{
    const struct claim *claims;
    int count = claims_list(gpu->uuid, placement->job.id, &claims);
    while (count && only_working && !claims[count - 1].working)
        count--;
    return count;
}

static bool warn(const struct usage *usage, const struct placement *placement, int ordinal, int index)
{
    const struct decision *decision = &placement->decision;
    const struct gpu *gpu = &placement->machine->gpus[index];
    bool alone_and_first = placement->job.lone && !usage->used;
    if (decision->precedent.basis == BASIS_KEPT)
        return false;
    if (alone_and_first && ordinal > 0 && ordinal < decision->field.count &&
        decision->field.at[ordinal] != index && !options_limit_count(placement->request.options)) {
        message("device %d is GPU %d here, since GPU %d was best and became device 0. %s", ordinal, index,
                decision->order.at[0],
                options_ask_to_move(placement->request.options)
                    ? "GPUSHIM_POLICY=off keeps the driver's numbering"
                    : "From its next run, this program keeps the driver's numbering");
        return true;
    }
    if (alone_and_first || gpu_list_place(&decision->precedent.winners, index) >= 0 ||
        !(ranking_is_busy(gpu) || is_claimed_by_others(placement, gpu, false)))
        return false;
    message("the job has spread to GPU %d (device %d), which is busy and was not chosen for it. "
            "GPUSHIM_COUNT=N gives it the N best GPUs and hides the rest",
            index, ordinal);
    return true;
}

/* Says what has waited for the program to show which GPUs it uses, and whether it set its list in vain. */
static void speak(struct usage *usage, const struct placement *placement, uint64_t gpus)
{
    const char *list = getenv(VISIBLE_VARIABLE), *remark = "";
    if (list && facts_list_key(list) != placement->list && !usage->said_late && placement->machine->count > 1)
        remark = VISIBLE_VARIABLE " was set after CUDA had started, too late to count in this process";
    if (explain_awaits_use(placement) && !usage->spoken)
        explain_use(placement, gpus, remark);
    else if (*remark && placement->request.options->verbosity != VERBOSITY_QUIET)
        message("%s", remark);
    usage->spoken = true;
    usage->said_late |= *remark != '\0';
}

static bool can_learn(const struct placement *placement)
{
    return placement->program.key && placement->decision.outcome == OUTCOME_ORDER &&
           placement->decision.order.count > 1 && !options_limit_count(placement->request.options);
}

/* The device numbers on which the job has run a kernel. */
static uint64_t devices_of_job(const struct usage *usage, const struct placement *placement)
{
    const struct gpu_list *order = &placement->decision.order;
    uint64_t devices = usage->kernels;
    for (int place = 0; place < order->count && !decision_is_unknown(&placement->decision); place++)
        if (claims_show_work(placement->machine->gpus[order->at[place]].uuid, placement->job.id))
            devices |= GPU_BIT(place);
    return devices;
}

/* An ancestor that chose for the job knew nothing of its ranks, and may never be there beside them. */
static void tell_chooser(const struct placement *placement, int devices)
{
    struct proc process;
    for (int i = 0, pid = getppid(); i < ANCESTRY_MOST_GENERATIONS && proc_read(pid, &process); i++) {
        uint64_t run = job_of(pid) == placement->job.id ? facts_read(FACT_RUN, pid) : 0;
        if (run)
            habits_note_spread(run, devices);
        pid = process.parent;
    }
}

/* A job's processes come here side by side, so each looks again after it has written. */
static void learn_devices(const struct usage *usage, const struct placement *placement)
{
    const struct request *request = &placement->request;
    for (uint64_t noted = 0, devices; (devices = noted | devices_of_job(usage, placement)) != noted;) {
        noted = devices;
        int span = 64 - __builtin_clzll(devices);
        bool are_first = !(devices & (devices + 1));
        if (are_first && span > 1 && placement->decision.rule == RULE_JOB)
            tell_chooser(placement, span);
        /* A launch's size comes with each run. But its parent may have been placed before there was one. */
        bool outgrown = are_first && span > placement->decision.precedent.winners.count;
        if (devices == 1 && request->ranks == 1 && launch_read(false).ranks > 1)
            continue; /* this is that parent, and its ranks are yet to come */
        if (request->ranks == 1 || span > request->ranks || outgrown)
            habits_note_devices(&placement->program, request, devices, placement->job.lone);
        else if (placement->decision.precedent.basis == BASIS_KEPT)
            habits_note_launch(&placement->program, request->ranks);
    }
}

/* The process has worked only on device 0. That is GPU `index`, or -1 if it ran no kernel. */
static void learn_indifference(const struct placement *placement, int index, int status)
{
    const struct request *request = &placement->request;
    if (request->doubtful_rank || !placement->program.key || placement->decision.outcome != OUTCOME_ORDER)
        return;
    if (signs_have(&request->signs, SIGN_LOOKED))
        habits_note_asking(&placement->program);
    if (!can_learn(placement))
        return;
    bool outdone =
        index >= 0 && decision_find_better(placement->machine, request, &placement->decision, index) >= 0;
    habits_note_indifference(&placement->program, request, &(struct plain_run){outdone, status});
}

void usage_note(struct usage *usage, const struct placement *placement, int ordinal, const char *uuid)
{
    const struct machine *machine = placement->machine;
    const struct decision *decision = &placement->decision;
    const struct options *options = placement->request.options;
    claims_take(uuid, placement->job.id, options, true);
    int index =
        machine ? gpu_find(machine, uuid, strlen(uuid)) : -1; /* a deferred one has only a claim to take */
    if (index < 0 || usage->used & GPU_BIT(index) || decision->outcome != OUTCOME_ORDER)
        return;
    speak(usage, placement, GPU_BIT(index));
    if (!usage->warned && options->verbosity != VERBOSITY_QUIET)
        usage->warned = warn(usage, placement, ordinal, index);
    usage->kernels |= GPU_BIT(ordinal);
    if (usage->kernels == 1)
        learn_indifference(placement, index, -1);
    if (can_learn(placement))
        learn_devices(usage, placement);
    /* The parent may have meant the driver's number after all. Unmoved, it is right either way. */
    if (decision->precedent.basis == BASIS_KEPT && decision->field.at[ordinal] != index)
        habits_note_choice(placement->giver);
    usage->used |= GPU_BIT(index);
    bool guessed = decision->rule == RULE_SIGN && decision->sign >= SIGN_NAMED;
    if (placement->job.lone && (guessed || !(decision->claims & GPU_BIT(index))))
        for (int i = 0; i < machine->count; i++)
            if (decision->claims & ~usage->used & GPU_BIT(i))
                claims_drop(machine->gpus[i].uuid);
}

void usage_note_sharing(struct usage *usage, const struct placement *placement, bool offers, bool succeeded)
{
    bool *noted = offers ? &usage->exported : &usage->imported;
    if (*noted)
        return;
    *noted = true;
    struct partner own = {
        placement->program.id,     placement->job.kin,           placement->list,
        placement_view(placement), placement->request.ranks > 1, placement->job.id != placement->job.kin};
    int apart = offers ? 0 : partners_note_import(&own, succeeded);
    if (offers)
        partners_note_export(&own);
    if (apart && placement->request.options->verbosity != VERBOSITY_QUIET)
        message("this program shares GPU memory with %s, whose devices are other cards than its own. From "
                "their next run, they get the same ones",
                proc_describe(apart).text);
}

void usage_note_exit(struct usage *usage, const struct placement *placement, int status)
{
    /* A video codec runs no kernel. But some frameworks make a context on every device. */
    uint64_t devices = usage->kernels ?: usage->contexts;
    if (placement->machine)
        speak(usage, placement, decision_gpus(&placement->decision, devices));
    if (devices == 1 && (usage->kernels || !status))
        learn_indifference(placement, usage->used ? __builtin_ctzll(usage->used) : -1, status & 0xff);
    if (can_learn(placement) && devices && !usage->kernels &&
        __builtin_ctzll(devices) >= placement->decision.wanted)
        habits_note_devices(&placement->program, &placement->request, devices, placement->job.lone);
}

bool usage_is_shared(struct usage *usage, const struct placement *placement, int index, const struct gpu *now,
                     const struct own_use *own)
{
    const struct gpu *first = &placement->machine->gpus[index];
    uint64_t before = usage->reread & GPU_BIT(index) ? usage->hidden[index] : first->total - first->free;
    usage->reread |= GPU_BIT(index);
    usage->hidden[index] = sharing_hidden(now);
    return sharing_is_seen(now, before, own) || is_claimed_by_others(placement, now, true);
}
