/* Places this process: gathers the facts, decides in its turn, waits if it may, and claims.
 * One thread at a time; allocates. */
#pragma once

#include "selector/job.h"

/* `gpushim run` copies the list that it chose into this variable. */
#define PLACEMENT_CHOSEN_VARIABLE OPTIONS_INTERNAL_PREFIX "CHOSEN"

struct placement {
    struct machine *machine; /* NULL before placement_begin(), or for want of memory */
    bool brief;              /* set by the caller: with only one GPU, nothing will depend on its abilities */
    struct request request;
    struct job job;
    struct decision decision;
    uint64_t arrival_ns;
    uint64_t waited_ns; /* 0 unless it had to queue */
    bool interrupted;
};

/* Opens NVML and the board, and completes the request from the environment. The caller has set its options,
 * and anything else that it knows. */
bool placement_begin(struct placement *placement, const struct origin *origin);

/* Settles the decision, takes its claims, and says so on stderr. */
void placement_choose(struct placement *placement);

/* Reads every GPU and works out the decision as things stand. Claims nothing and says nothing. */
void placement_preview(struct placement *placement);
