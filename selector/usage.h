/* Follows which GPUs the process really works on: keeps its claims true, learns whether it chooses, and says
 * once what could not be known when the order was chosen. One thread at a time. */
#pragma once

#include "selector/placement.h"
#include "selector/sharing.h"

struct usage {
    uint64_t used;                     /* GPUs that have had a kernel */
    uint64_t kernels, contexts;        /* device numbers that have had one */
    uint64_t reread, hidden[MAX_GPUS]; /* GPUs that were checked for sharing, and what was hidden there */
    bool warned, spoken, said_late;
    bool exported, imported; /* GPU memory */
};

/* The first kernel on a GPU is about to be launched. */
void usage_note(struct usage *usage, const struct placement *placement, int ordinal, const char *uuid);

/* The process has offered GPU memory to another, or has tried to open another's. */
void usage_note_sharing(struct usage *usage, const struct placement *placement, bool offers, bool succeeded);

/* The process is ending with this status. */
void usage_note_exit(struct usage *usage, const struct placement *placement, int status);

/* Whether another process works on GPU `index`, which has just been read again. */
bool usage_is_shared(struct usage *usage, const struct placement *placement, int index, const struct gpu *now,
                     const struct own_use *own);
