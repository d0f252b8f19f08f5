#include "selector/placement.h"

#include "common/clock.h"
#include "common/macros.h"
#include "selector/claims.h"
#include "selector/facts.h"
#include "selector/history.h"
#include "selector/inventory.h"
#include "selector/key.h"
#include "selector/mps.h"
#include "selector/partners.h"
#include "selector/placeholder.h"
#include "selector/queue.h"
#include "selector/registry.h"
#include "selector/sole.h"
#include "selector/visible.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A parent that has compared the GPUs in its own view means that view's numbers. */
static void inherit(struct placement *placement, const struct ancestry *ancestry)
{
    struct request *request = &placement->request;
    struct heirloom heirloom = family_find(&(struct family){ancestry->root});
    if (heirloom.surveys && view_is_plain(&request->inherited)) {
        request->inherited = heirloom.view;
        placement->giver = heirloom.program;
    }
    if (options_restrict(request->options) || (request->visible && strstr(request->visible, "GPU-")))
        request->inherited = (struct view){0};
    if (placement->giver && !heirloom.same_list && !view_is_plain(&request->inherited))
        signs_add(&request->signs, SIGN_OWN_LIST, 0, 0, "its parent chose its GPUs");
}

/* All that comes from the environment and from other processes, and needs no NVML. */
static struct ancestry complete_request(struct placement *placement, const struct origin *origin)
{
    struct request *request = &placement->request;
    registry_open(request->options->dir);
    history_open(request->options->dir);
    struct ancestry ancestry =
        ancestry_read(origin, placement->machine ? placement->machine->count : MAX_GPUS);
    placement->root = ancestry.root;
    placement->job = job_identify(request->options, origin, &ancestry);
    placement->job.kin = placement->job.id;

    const char *chosen = getenv(PLACEMENT_CHOSEN_VARIABLE);
    request->visible = placeholder_user_list();
    request->believed = getenv(VISIBLE_VARIABLE);
    placement->list = facts_list_key(request->believed);
    request->bus_order = visible_in_bus_order();
    request->from_run = chosen && request->visible && !strcmp(chosen, request->visible);
    request->doubtful_rank = placement->job.doubtful;
    request->seed = key_add(key_add(0, clock_ns()), (uint64_t)getpid());
    if (!request->ranks)
        request->ranks = origin_launch(origin, ancestry.rank_argument).ranks;
    if (options_job_per_process(request->options))
        request->ranks = 1;
    if (!origin->command)
        inherit(placement, &ancestry);
    return ancestry;
}

static void join_partner(struct placement *placement)
{
    const struct request *request = &placement->request;
    if (!placement->program.key || request->ranks > 1 || *request->options->job ||
        options_limit_count(request->options))
        return;
    uint64_t partner = partners_find(&placement->program, &request->signs);
    placement->job.id = partner ?: placement->job.id;
    placement->job.lone &= !partner;
}

bool placement_begin(struct placement *placement, const struct origin *origin)
{
    struct request *request = &placement->request;
    placement->arrival_ns = clock_ns();
    placement->machine = inventory_open(placement->brief);
    if (!placement->machine)
        return false;
    if (placement->machine->mps_unknown && options_restrict(request->options)) {
        inventory_refresh(placement->machine, UINT64_MAX, false);
        mps_mark_by_server(placement->machine);
    }
    struct ancestry ancestry = complete_request(placement, origin);
    placement->program = sources_gather(placement->machine, origin, &ancestry, request);
    join_partner(placement);
    placement->decision = decision_frame(placement->machine, request);
    if (placement->decision.outcome == OUTCOME_OPEN && placement->decision.wanted > 1 &&
        placement->decision.wanted < placement->decision.field.count)
        inventory_read_links(placement->machine, placement->decision.feasible);
    return true;
}

bool placement_minds_queue(const struct options *options)
{
    return options_limit_count(options) && (options->wait_ns || options->exclusive);
}

static void decide(struct placement *placement, uint64_t set)
{
    struct machine *machine = placement->machine;
    struct queue_place place = {placement->arrival_ns};
    for (int i = 0; i < machine->count; i++) {
        struct gpu *gpu = &machine->gpus[i];
        if (!(set & GPU_BIT(i)))
            continue;
        claims_survey(gpu, placement->job.id);
        gpu->demand.queued =
            placement_minds_queue(placement->request.options) && queue_is_ahead(&place, gpu->uuid);
    }
    if (placement->decision.outcome == OUTCOME_OPEN &&
        !job_follow_order(&placement->job, machine, &placement->request, &placement->decision))
        decision_pick(machine, &placement->request, &placement->decision);
}

static void post(const struct placement *placement)
{
    const struct machine *machine = placement->machine;
    for (int i = 0; i < machine->count; i++)
        if (placement->decision.claims & GPU_BIT(i))
            claims_take(machine->gpus[i].uuid, placement->job.id, placement->request.options, false);
    job_post_order(&placement->job, machine, &placement->request, &placement->decision);
    if (placement->program.key && placement->decision.rule != RULE_JOB)
        facts_post(FACT_RUN, getpid(), placement->program.run);
    struct view view = placement_view(placement);
    family_post(placement->program.id, placement->list, &view,
                options_job_per_process(placement->request.options) ? 0 : placement->root);
}

struct view placement_view(const struct placement *placement)
{
    return decision_view(placement->machine, &placement->request, &placement->decision);
}

void placement_withdraw(void)
{
    registry_withdraw(REGISTRY_CLAIM, 0, REGISTRY_LAST);
    registry_withdraw(REGISTRY_ORDER, 0, REGISTRY_LAST);
    registry_withdraw(REGISTRY_FACT, 0, REGISTRY_LAST);
}

/* NVML is read outside the turn, because it is slow and can hang. Claims cover what changes meanwhile. */
void placement_attempt(struct placement *placement)
{
    enum { MOST_TRIES = 4 };
    const struct options *options = placement->request.options;
    const struct decision open = placement->decision;
    uint64_t field =
        view_is_plain(&placement->request.inherited) ? gpu_list_mask(&open.field, MAX_GPUS) : UINT64_MAX;
    if (open.field.count > 1 || options_limit_count(options) || options->verbosity == VERBOSITY_VERBOSE)
        inventory_refresh(placement->machine, field,
                          open.field.count > 1 || options->exclusive ||
                              options->verbosity == VERBOSITY_VERBOSE);
    for (int tries = 1;; tries++) {
        uint64_t turn = registry_take_turn();
        decide(placement, field);
        if (placement->decision.outcome == OUTCOME_ORDER)
            post(placement);
        if (registry_end_turn(turn) || tries == MOST_TRIES)
            return;
        /* We were stopped, and others have chosen without seeing our claims. */
        placement_withdraw();
        placement->decision = open;
    }
}

bool placement_defer(struct placement *placement, const struct origin *origin)
{
    static char list[VISIBLE_TEXT_SIZE];
    struct request *request = &placement->request;
    if (!placement->brief || placeholder_is_set() || !sole_visible() || mps_is_running())
        return false;
    complete_request(placement, origin);
    if (!view_is_plain(&request->inherited))
        return false;
    request->late = true;
    if (request->visible) { /* the program may change its environment meanwhile */
        snprintf(list, sizeof list, "%s", request->visible);
        request->visible = request->believed = list;
    }
    job_post_member(&placement->job);
    registry_hold_turn();
    return true;
}

void placement_catch_up(struct placement *placement, struct machine *machine)
{
    placement->machine = machine;
    placement->decision = decision_frame(machine, &placement->request);
    if (placement->decision.outcome != OUTCOME_OPEN)
        return;
    decide(placement, gpu_list_mask(&placement->decision.field, MAX_GPUS));
    post(placement);
}

void placement_preview(struct placement *placement)
{
    inventory_refresh(placement->machine, UINT64_MAX, true);
    decide(placement, UINT64_MAX);
}
