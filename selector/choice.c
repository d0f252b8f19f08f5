#include "selector/choice.h"

#include "common/clock.h"
#include "common/macros.h"
#include "selector/explain.h"
#include "selector/queue.h"
#include "selector/registry.h"

/* NVML's load is an average over up to a second, so it outlasts the job that caused it. */
#define GRACE_NS (UINT64_C(1200) * NS_PER_MS)
#define SILENT_WAIT_NS (UINT64_C(200) * NS_PER_MS)

/* Whether enough GPUs have nothing against them but a trace of load or a job that is about to choose. */
static bool deserves_grace(const struct placement *placement)
{
    int count = 0;
    for (int i = 0; i < placement->machine->count; i++) {
        enum objection objection =
            ranking_objection(&placement->machine->gpus[i], placement->request.options);
        count += placement->decision.feasible & GPU_BIT(i) && (!objection || objection >= OBJECTION_LOADED);
    }
    return count >= placement->decision.wanted;
}

/* Spares NVML and the registry the attention of a job that is far back in the queue. */
static bool is_worth_attempting(const struct placement *placement, const struct queue_place *place)
{
    struct decision trial = placement->decision;
    int count = 0;
    for (int i = 0; i < placement->machine->count; i++)
        count += trial.feasible & GPU_BIT(i) && !queue_is_ahead(place, placement->machine->gpus[i].uuid);
    return count >= trial.wanted ||
           job_follow_order(&placement->job, placement->machine, &placement->request, &trial);
}

struct wait {
    struct placement *placement;
    struct queue_place place;
};

static bool goes_on(const struct placement *placement)
{
    return placement->decision.outcome == OUTCOME_OPEN &&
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
        registry_open(options->dir);
        if (is_worth_attempting(placement, place))
            placement_attempt(placement);
        if (!announced && options->wait_ns && goes_on(placement) &&
            clock_ns() - placement->arrival_ns >= SILENT_WAIT_NS) {
            explain_waiting(placement);
            announced = true;
        }
    }
    placement->waited_ns = announced ? clock_ns() - placement->arrival_ns : 0;
    return NULL;
}

static void attempt_patiently(struct placement *placement)
{
    struct wait wait = {placement, {placement->arrival_ns}};
    queue_join(&wait.place, placement->machine, placement->decision.feasible);
    placement_attempt(placement);
    if (goes_on(placement)) {
        /* Naming the GPUs' users may load a library, which the other thread must find loaded. */
        for (int i = 0; i < placement->machine->count; i++)
            explain_objection(placement, i);
        queue_attend(&wait.place, keep_attempting, &wait);
    }
    queue_leave();
}

void choice_make(struct placement *placement)
{
    job_post_member(&placement->job);
    if (placement->decision.outcome == OUTCOME_OPEN && placement_minds_queue(placement->request.options))
        attempt_patiently(placement);
    else if (placement->decision.outcome == OUTCOME_OPEN)
        placement_attempt(placement);
    else if (placement->decision.rule == RULE_REQUIREMENT) /* it can never be met, and each GPU gets a line */
        placement_preview(placement);
    if (placement->decision.outcome == OUTCOME_OPEN)
        placement->decision.outcome = OUTCOME_REFUSED;
    if (!placement->early)
        explain_placement(placement);
}
