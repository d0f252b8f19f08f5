#include "selector/usage.h"

#include "common/message.h"
#include "selector/claims.h"
#include <string.h>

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

static bool can_learn(const struct placement *placement)
{
    return placement->program.key && placement->decision.outcome == OUTCOME_ORDER &&
           placement->decision.order.count > 1 && !options_limit_count(placement->request.options);
}

/* A choice that the program's own words explain will show again, and need not outlast them. */
static void learn_choice(const struct placement *placement, int ordinal)
{
    const struct sign *signs = placement->request.signs.of;
    uint64_t named = signs[SIGN_OPTION].devices | signs[SIGN_NAMED].devices;
    if (ordinal >= placement->request.ranks && !(placement->job.lone && named & GPU_BIT(ordinal)))
        sources_remember_choice(&placement->program);
}

/* The process has worked only on device 0. That is GPU `index`, or -1 if it ran no kernel. `status` is -1
 * until it exits. */
static void learn_indifference(const struct placement *placement, int index, int status)
{
    const struct request *request = &placement->request;
    if (request->ranks > 1 || request->doubtful_rank)
        return;
    bool outdone =
        index >= 0 && decision_find_better(placement->machine, request, &placement->decision, index) >= 0;
    /* One that has looked at no other card may only want to know its own. */
    bool crowded = outdone && (gpu_is_crowded(&placement->machine->gpus[index]) ||
                               request->nvml_looked == GPU_BIT(index));
    for (enum sign_kind kind = 0; kind < SIGN_NONE; kind++) {
        bool above = request->signs.of[kind].devices > 1;
        const bool disproved[] = {
            [DISPROOF_NONE] = false,
            [DISPROOF_KERNEL] = above,
            [DISPROOF_SUCCESS] = above && !status,
            [DISPROOF_ENDED] = outdone && status >= 0,
            [DISPROOF_OUTDONE] = outdone,
            [DISPROOF_CROWDED] = crowded,
        };
        if (signs_have(&request->signs, kind) && disproved[sign_rows[kind].disproof])
            sources_disprove(&placement->program, &request->signs, kind);
    }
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
    if (!usage->warned && options->verbosity != VERBOSITY_QUIET)
        usage->warned = warn(usage, placement, ordinal, index);
    if (can_learn(placement) && ordinal)
        learn_choice(placement, ordinal);
    else if (can_learn(placement) && !usage->kernels)
        learn_indifference(placement, index, -1);
    usage->kernels |= GPU_BIT(ordinal);
    usage->used |= GPU_BIT(index);
    bool guessed = decision->rule == RULE_SIGN && !sign_rows[decision->sign].firm;
    if (placement->job.lone && (guessed || !(decision->claims & GPU_BIT(index))))
        for (int i = 0; i < machine->count; i++)
            if (decision->claims & ~usage->used & GPU_BIT(i))
                claims_drop(machine->gpus[i].uuid);
}

void usage_note_exit(const struct usage *usage, const struct placement *placement, int status)
{
    /* A video codec runs no kernel. But some frameworks make a context on every device. */
    uint64_t devices = usage->kernels ?: usage->contexts;
    if (!can_learn(placement) || !devices)
        return;
    if (devices == 1 && (usage->kernels || !status))
        learn_indifference(placement, usage->used ? __builtin_ctzll(usage->used) : -1, status & 0xff);
    if (!usage->kernels && !(devices & 1))
        learn_choice(placement, __builtin_ctzll(devices));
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
