/* The queue of jobs that wait for a GPU, kept on the board. One thread at a time; never allocates. */
#pragma once

#include "selector/gpu.h"
#include <signal.h>

struct queue_place {
    uint64_t arrival_ns;
    sigset_t signals; /* the thread's mask before it queued */
};

/* Queues for a set of GPUs, behind those who arrived earlier. Until queue_leave(), SIGINT and SIGTERM reach
 * this thread only inside queue_pause(). */
void queue_join(struct queue_place *place, const struct machine *machine, uint64_t set);

/* Whether a job that arrived earlier waits for this GPU. One that is stopped loses its turn within a second.
 */
bool queue_is_ahead(const struct queue_place *place, const char *uuid);

/* Sleeps until it is time to look again. Returns false if the program has handled a SIGINT or SIGTERM. */
bool queue_pause(const struct queue_place *place);

void queue_leave(const struct queue_place *place);
