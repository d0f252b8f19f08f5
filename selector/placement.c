#include "selector/placement.h"

#include "common/clock.h"
#include "common/macros.h"
#include "selector/board.h"
#include "selector/claims.h"
#include "selector/fellows.h"
#include "selector/inventory.h"
#include "selector/key.h"
#include "selector/placeholder.h"
#include "selector/queue.h"
#include "selector/verdict.h"
#include "selector/visible.h"
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* NVML's load is an average over up to a second, so it outlasts the job that caused it. */
#define GRACE_NS (UINT64_C(1200) * NS_PER_MS)
#define SILENT_WAIT_NS (UINT64_C(200) * NS_PER_MS)

bool placement_begin(struct placement *placement, const struct origin *origin)
{
    struct request *request = &placement->request;
    placement->arrival_ns = clock_ns();
    placement->machine = inventory_open(placement->brief);
    if (!placement->machine)
        return false;
    board_open(request->options->dir);
    struct lineage lineage = origin_lineage(origin);
    placement->job = job_identify(request->options, origin, &lineage);

    const char *chosen = getenv(PLACEMENT_CHOSEN_VARIABLE);
    request->visible = placeholder_user_list();
    request->believed = getenv(VISIBLE_VARIABLE);
    request->bus_order = visible_in_bus_order();
    request->own_list = lineage.own_list;
    request->from_run = chosen && request->visible && !strcmp(chosen, request->visible);
    request->doubtful_rank = placement->job.doubtful;
    request->named = lineage.arguments.devices;
    request->seed = key_add(key_add(0, clock_ns()), (uint64_t)getpid());
    if (!request->ranks)
        request->ranks = origin_launch(origin).ranks;
    if (job_is_per_process(request->options))
        request->ranks = 1;
    if (request->ranks > 1 && request->ranks < placement->machine->count)
        request->other_lists = fellows_other_lists(lineage.root, placement->machine, request->bus_order);
    placement->decision = decision_frame(placement->machine, request);
    if (placement->decision.verdict == VERDICT_OPEN && placement->decision.wanted > 1 &&
        placement->decision.wanted < placement->decision.field.count)
        inventory_read_links(placement->machine, placement->decision.hopefuls);
    return true;
}

/* A job that neither waits nor wants a GPU to itself has no reason to let the queue go first. */
static bool minds_queue(const struct options *options)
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
        gpu->demand.queued = minds_queue(placement->request.options) && queue_is_ahead(&place, gpu->uuid);
    }
    if (placement->decision.verdict == VERDICT_OPEN &&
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
}

/* NVML is read outside the turn, because it is slow and can hang. Claims cover what changes meanwhile. */
static void attempt(struct placement *placement)
{
    enum { MOST_TRIES = 4 };
    const struct options *options = placement->request.options;
    const struct decision open = placement->decision;
    uint64_t field = gpu_list_mask(&open.field, MAX_GPUS);
    if (open.field.count > 1 || options_limit_count(options) || options->verbosity == VERBOSITY_VERBOSE)
        inventory_refresh(placement->machine, field,
                          open.field.count > 1 || options->exclusive ||
                              options->verbosity == VERBOSITY_VERBOSE);
    for (int tries = 1;; tries++) {
        uint64_t turn = board_take_turn();
        decide(placement, field);
        if (placement->decision.verdict == VERDICT_ORDER)
            post(placement);
        if (board_end_turn(turn) || tries == MOST_TRIES)
            return;
        /* We were stopped, and others have chosen without seeing our claims. */
        board_withdraw(BOARD_CLAIM, 0, BOARD_LAST);
        board_withdraw(BOARD_ORDER, 0, BOARD_LAST);
        placement->decision = open;
    }
}

/* Whether enough GPUs have nothing against them but a trace of load or a job that is about to choose. */
static bool deserves_grace(const struct placement *placement)
{
    int count = 0;
    for (int i = 0; i < placement->machine->count; i++) {
        enum objection objection =
            ranking_objection(&placement->machine->gpus[i], placement->request.options);
        count += placement->decision.hopefuls & GPU_BIT(i) && (!objection || objection >= OBJECTION_LOADED);
    }
    return count >= placement->decision.wanted;
}

/* Spares NVML and the board the attention of a job that is far back in the queue. */
static bool is_worth_attempting(const struct placement *placement, const struct queue_place *place)
{
    struct decision trial = placement->decision;
    int count = 0;
    for (int i = 0; i < placement->machine->count; i++)
        count += trial.hopefuls & GPU_BIT(i) && !queue_is_ahead(place, placement->machine->gpus[i].uuid);
    return count >= trial.wanted ||
           job_follow_order(&placement->job, placement->machine, &placement->request, &trial);
}

struct wait {
    struct placement *placement;
    struct queue_place place;
};

static bool goes_on(const struct placement *placement)
{
    return placement->decision.verdict == VERDICT_OPEN &&
           clock_ns() - placement->arrival_ns <
               MAX(placement->request.options->wait_ns, deserves_grace(placement) ? GRACE_NS : 0);
}

static void *keep_attempting(void *context)
{
    const struct queue_place *place = &((struct wait *)context)->place;
    struct placement *placement = ((struct wait *)context)->placement;
    const struct options *options = placement->request.options;
    bool announced = false;
    while (goes_on(placement) && !(placement->interrupted = !queue_pause(place))) {
        board_open(options->dir);
        if (is_worth_attempting(placement, place))
            attempt(placement);
        if (!announced && options->wait_ns && goes_on(placement) &&
            clock_ns() - placement->arrival_ns >= SILENT_WAIT_NS) {
            verdict_say_waiting(placement);
            announced = true;
        }
    }
    placement->waited_ns = announced ? clock_ns() - placement->arrival_ns : 0;
    return NULL;
}

static void attempt_patiently(struct placement *placement)
{
    struct wait wait = {placement, {placement->arrival_ns}};
    queue_join(&wait.place, placement->machine, placement->decision.hopefuls);
    attempt(placement);
    if (goes_on(placement)) {
        /* Naming the GPUs' users may load a library, which the other thread must find loaded. */
        for (int i = 0; i < placement->machine->count; i++)
            verdict_objection(placement, i);
        queue_attend(&wait.place, keep_attempting, &wait);
    }
    queue_leave();
}

void placement_choose(struct placement *placement)
{
    job_post_member(&placement->job);
    if (placement->decision.verdict == VERDICT_OPEN && minds_queue(placement->request.options))
        attempt_patiently(placement);
    else if (placement->decision.verdict == VERDICT_OPEN)
        attempt(placement);
    else if (placement->decision.rule == RULE_REQUIREMENT) /* it can never be met, and each GPU gets a line */
        placement_preview(placement);
    if (placement->decision.verdict == VERDICT_OPEN)
        placement->decision.verdict = VERDICT_REFUSED;
    verdict_say(placement);
}

void placement_preview(struct placement *placement)
{
    inventory_refresh(placement->machine, UINT64_MAX, true);
    decide(placement, UINT64_MAX);
}
