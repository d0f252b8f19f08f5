/* Places this process: gathers the facts, decides in its turn, and claims.
 * One thread at a time; allocates. */
#pragma once

#include "selector/job.h"
#include "selector/sources.h"

/* `gpushim run` copies the list that it chose into this variable. */
#define PLACEMENT_CHOSEN_VARIABLE OPTIONS_INTERNAL_PREFIX "CHOSEN"

struct placement {
    struct machine *machine; /* NULL until NVML has been read, or for want of memory */
    bool brief;              /* set by the caller: with only one GPU, nothing will depend on its abilities */
    bool watched;            /* set by the caller: usage.c will hear of the first kernel */
    bool early;              /* set by the caller: CUDA may never start, or start with another list */
    struct request request;
    struct job job;
    struct program program;
    struct decision decision;
    int root;       /* the process whose worker this one is, or itself */
    uint64_t list;  /* facts_list_key() of CUDA_VISIBLE_DEVICES as it was read */
    uint64_t giver; /* the program from which it has inherited its view, or 0 */
    uint64_t arrival_ns;
    uint64_t waited_ns; /* 0 unless it had to queue */
    bool interrupted;
};

/* Opens NVML and the registry, and completes the request from the environment. The caller has set its
 * options, and anything else that it knows. */
bool placement_begin(struct placement *placement, const struct origin *origin);

/* In place of placement_begin(), if there is surely no choice to make and nothing to check; or else returns
 * false. Does all that needs no NVML, and holds a turn, so that jobs that do choose wait to see the claim. */
bool placement_defer(struct placement *placement, const struct origin *origin);

/* Settles a deferred placement and takes its claim. The caller releases the turn. */
void placement_catch_up(struct placement *placement, struct machine *machine);

/* A job that neither waits nor wants a GPU to itself has no reason to let the queue go first. */
bool placement_minds_queue(const struct options *options);

/* Settles an open decision in this process's turn and takes its claims, unless too few GPUs qualify now. */
void placement_attempt(struct placement *placement);

/* What NVML's indices mean to the process, once its decision is settled. */
struct view placement_view(const struct placement *placement);

/* Takes back all that it has posted, so that it can be placed anew. */
void placement_withdraw(void);

/* Reads every GPU and works out the decision as things stand. Claims nothing and says nothing. */
void placement_preview(struct placement *placement);
