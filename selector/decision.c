#include "selector/decision.h"

#include "common/macros.h"
#include "selector/visible.h"
#include <string.h>

static uint64_t listed_devices(const struct machine *machine, const struct options *options)
{
    uint64_t set = options_list_devices(options) ? options->devices.indices : UINT64_MAX;
    for (int i = 0; i < options->devices.uuid_count; i++) {
        int index = gpu_find(machine, options->devices.uuids[i], strlen(options->devices.uuids[i]));
        set |= index >= 0 ? GPU_BIT(index) : 0;
    }
    return set;
}

static uint64_t in_state(const struct machine *machine, enum gpu_state state)
{
    uint64_t set = 0;
    for (int i = 0; i < machine->count; i++)
        set |= machine->gpus[i].state == state ? GPU_BIT(i) : 0;
    return set;
}

/* The reason why the program's GPUs cannot be tied to cards for certain, or RULE_POLICY if they can. */
static enum rule find_doubt(const struct machine *machine, const struct request *request,
                            const struct visible *visible, uint64_t field)
{
    if (*machine->problem)
        return RULE_NO_NVML;
    uint64_t mig = in_state(machine, GPU_MIG), lost = in_state(machine, GPU_LOST);
    bool avoids_mig = options_limit_count(request->options) && field & ~mig;
    if (visible->mig || (mig && visible->by_index) || (mig & field && !avoids_mig))
        return RULE_MIG;
    if (machine->mps_unknown && !options_restrict(request->options))
        return RULE_MPS;
    if (!visible->list.count)
        return visible->repeats ? RULE_REPEATS : RULE_NONE_VISIBLE;
    if (request->late && visible->list.count > 1)
        return RULE_LATE;
    /* A list of every GPU bounds the choice for certain, however they are numbered. */
    bool whole = visible->list.count == visible_parse(machine, NULL, true).list.count;
    if (!visible->by_index || (whole && !lost && options_restrict(request->options)))
        return RULE_POLICY;
    if (!request->bus_order && gpu_models_differ(machine))
        return RULE_MIXED;
    /* CUDA may or may not number a lost GPU, which shifts all those after it. */
    return lost && (lost & -lost) < gpu_list_mask(&visible->list, MAX_GPUS) ? RULE_LOST : RULE_POLICY;
}

static enum rule find_rule(const struct request *request, const struct decision *decision)
{
    if (options_limit_count(request->options) || !decision->field.count)
        return RULE_REQUIREMENT;
    if (request->from_run)
        return RULE_RUN;
    if (decision->field.count == 1)
        return RULE_ONLY;
    if (request->options->policy == POLICY_OFF)
        return RULE_OFF;
    return decision->sign == SIGN_NONE ? RULE_POLICY : RULE_SIGN;
}

/* A program that has asked NVML about its GPU took the variable's numbers for NVML's. One that has asked
 * about other GPUs too may have meant any of them, so then every number keeps the model that it has without
 * us. */
static struct gpu_list find_models(const struct machine *machine, const struct request *request,
                                   const struct decision *decision)
{
    if (!(request->nvml_read || request->named_cards) || !gpu_models_differ(machine))
        return (struct gpu_list){0};
    if (request->named_cards)
        return decision->field;
    struct gpu_list believed = visible_parse(machine, request->believed, true).list;
    bool only_its_own = !(request->nvml_read & ~gpu_list_mask(&believed, decision->wanted));
    return only_its_own && believed.count >= decision->wanted ? believed : decision->field;
}

static enum outcome judge_blindly(const struct request *request, const struct decision *decision)
{
    const struct options *options = request->options;
    char text[VISIBLE_TEXT_SIZE];
    /* NVML counts neither MIG instances nor, for certain, a lost GPU. */
    bool counted =
        decision->rule != RULE_NO_NVML && decision->rule != RULE_MIG && decision->rule != RULE_LOST;
    bool too_few = counted ? options->count > decision->driver.count
                           : !visible_write_first(request->visible, options->count, text);
    return options_need_figures(options) || options_list_devices(options) || too_few ? OUTCOME_REFUSED
                                                                                     : OUTCOME_BLIND;
}

struct decision decision_frame(const struct machine *machine, const struct request *request)
{
    const struct options *options = request->options;
    if (options->bad_requirement || !options->count)
        return (struct decision){options->bad_requirement ? RULE_BAD_REQUIREMENT : RULE_COUNT_ZERO,
                                 OUTCOME_REFUSED};
    struct visible visible = visible_parse(machine, request->visible, request->bus_order);
    struct decision decision = {.driver = visible.list};
    decision.field = gpu_list_filter(&visible.list, listed_devices(machine, options));
    bool is_open = request->ranks == 1 && !options_limit_count(options) && !options_job_per_process(options);
    int expected = is_open ? request->cards : request->ranks;
    decision.wanted = options->count > 0 ? options->count : MAX(MIN(expected, decision.field.count), 1);
    uint64_t field = gpu_list_mask(&decision.field, MAX_GPUS);
    decision.rule = find_doubt(machine, request, &visible, field);
    if (decision.rule != RULE_POLICY) {
        decision.outcome = judge_blindly(request, &decision);
        return decision;
    }
    decision.sign = signs_strongest(&request->signs, options_ask_to_move(options));
    decision.rule = find_rule(request, &decision);
    decision.guessed = !request->bus_order && (visible.by_index || !request->visible) &&
                       gpu_models_differ(machine) && !options_restrict(options) &&
                       view_is_plain(&request->inherited);
    decision.models = find_models(machine, request, &decision);
    for (int i = 0; i < machine->count; i++) {
        enum objection objection = ranking_objection(&machine->gpus[i], options);
        if (!options_limit_count(options) || !objection || objection >= OBJECTION_PASSING)
            decision.feasible |= field & GPU_BIT(i);
    }
    struct contest contest = decision_contest(machine, request, &decision);
    contest.eligible = decision.feasible;
    if (decision.rule == RULE_REQUIREMENT && !ranking_pick(&contest).count)
        decision.outcome = OUTCOME_REFUSED;
    return decision;
}

struct contest decision_contest(const struct machine *machine, const struct request *request,
                                const struct decision *decision)
{
    bool hides = options_limit_count(request->options);
    struct contest contest = {machine,          request->options, decision->field, decision->feasible,
                              decision->wanted, decision->models, request->seed,   .swaps = !hides};
    for (int i = 0; hides && i < machine->count; i++)
        if (ranking_objection(&machine->gpus[i], request->options))
            contest.eligible &= ~GPU_BIT(i);
    return contest;
}

bool decision_is_unknown(const struct decision *decision)
{
    return decision->outcome == OUTCOME_BLIND || (decision->outcome == OUTCOME_ORDER && decision->guessed &&
                                                  decision->precedent.basis == BASIS_KEPT);
}

int decision_find_better(const struct machine *machine, const struct request *request,
                         const struct decision *decision, int index)
{
    struct contest contest = decision_contest(machine, request, decision);
    contest.wanted = 1;
    struct gpu_list best = ranking_pick(&contest);
    return best.count && ranking_outdoes(&contest, best.at[0], index) ? best.at[0] : -1;
}

struct view decision_view(const struct machine *machine, const struct request *request,
                          const struct decision *decision)
{
    if (decision->outcome != OUTCOME_ORDER)
        return (struct view){0};
    struct view view = request->inherited;
    bool has_placeholder =
        request->believed && (!request->visible || strcmp(request->believed, request->visible) != 0);
    struct gpu_list believed =
        has_placeholder ? visible_parse(machine, request->believed, true).list : decision->driver;
    for (int place = 0; place < MIN(believed.count, decision->order.count); place++)
        view_set(&view, believed.at[place], decision->order.at[place]);
    return view;
}

uint64_t decision_gpus(const struct decision *decision, uint64_t devices)
{
    uint64_t set = 0;
    for (int place = 0; place < decision->order.count; place++)
        set |= devices & GPU_BIT(place) ? GPU_BIT(decision->order.at[place]) : 0;
    return set;
}

static void settle(const struct request *request, const struct precedent *precedent,
                   struct decision *decision)
{
    decision->outcome = OUTCOME_ORDER;
    decision->precedent = *precedent;
    decision->order = ranking_arrange(&decision->field, &precedent->winners);
    if (options_limit_count(request->options))
        decision->order.count = decision->wanted;
    bool kept = precedent->basis == BASIS_KEPT;
    for (int place = 0; kept && place < decision->order.count; place++)
        decision->order.at[place] = (uint8_t)view_real(&request->inherited, decision->order.at[place]);
    const struct sign *signs = request->signs.of;
    uint64_t named =
        decision_gpus(decision, signs[decision->rule == RULE_SIGN ? decision->sign : SIGN_OPTION].devices);
    uint64_t first = request->first_device > 0 && request->first_device < MAX_GPUS
                         ? decision_gpus(decision, GPU_BIT(request->first_device))
                         : 0;
    /* A worker's job may sit on any card that its parent named, and a rank's peers need the others. */
    bool takes_first_places =
        kept ? !named && (request->ranks > 1 || (!first && decision->rule != RULE_JOB)) : true;
    decision->claims = named | first;
    if (takes_first_places)
        decision->claims |= gpu_list_mask(&decision->order, MAX(precedent->winners.count, decision->wanted));
    if (decision_is_unknown(decision)) /* its first kernel will tell */
        decision->claims = 0;
}

void decision_pick(const struct machine *machine, const struct request *request, struct decision *decision)
{
    struct precedent precedent = {BASIS_KEPT, decision->field};
    precedent.winners.count = decision->wanted;
    if (decision->rule == RULE_SIGN && decision->sign == SIGN_FIRST &&
        !signs_have(&request->signs, SIGN_LOOKED) && !signs_have(&request->signs, SIGN_SHARES) &&
        gpu_is_crowded(&machine->gpus[decision->field.at[0]]))
        decision->rule = RULE_POLICY;
    if (decision->rule == RULE_REQUIREMENT || decision->rule == RULE_POLICY) {
        struct contest contest = decision_contest(machine, request, decision);
        struct gpu_list winners = ranking_pick(&contest);
        if (winners.count)
            precedent = (struct precedent){BASIS_POLICY, winners};
        else if (decision->rule == RULE_REQUIREMENT)
            return;
    }
    if (decision->rule == RULE_REQUIREMENT)
        precedent.basis = request->options->exclusive ? BASIS_EXCLUSIVE : BASIS_REQUIREMENT;
    settle(request, &precedent, decision);
}

bool decision_follow(const struct request *request, const struct precedent *precedent,
                     struct decision *decision)
{
    /* Free memory is not checked again: the job's own processes have taken some since. */
    if (options_limit_count(request->options) &&
        (precedent->basis < (request->options->exclusive ? BASIS_EXCLUSIVE : BASIS_REQUIREMENT) ||
         precedent->winners.count != decision->wanted ||
         gpu_list_mask(&precedent->winners, MAX_GPUS) & ~decision->feasible))
        return false;
    /* Workers that were each given a list mean its numbers as they are, even one that equals their parent's.
     */
    if (precedent->basis == BASIS_POLICY && decision->rule == RULE_SIGN && decision->sign <= SIGN_PEER_LISTS)
        return false;
    if (decision->rule != RULE_RUN && decision->rule != RULE_ONLY)
        decision->rule = RULE_JOB;
    settle(request, precedent, decision);
    return true;
}
