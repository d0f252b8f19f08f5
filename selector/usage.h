/* Follows which GPUs the process really works on: keeps its claims true, and says once what could not be
 * known when the order was chosen. One thread at a time. */
#pragma once

#include "selector/placement.h"

struct usage {
    uint64_t used; /* GPUs that have had a kernel */
    bool warned;
};

/* The first kernel on a GPU is about to be launched. */
void usage_note(struct usage *usage, const struct placement *placement, int ordinal, const char *uuid);

/* Whether another process works on a GPU whose processes have just been read. */
bool usage_is_shared(const struct placement *placement, const struct gpu *gpu);
