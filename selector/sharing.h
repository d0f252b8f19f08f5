/* Judges from NVML's figures whether another process uses a GPU on which this one works. Pure. */
#pragma once

#include "selector/gpu.h"

/* What is known of this process on the GPU. */
struct own_use {
    int pid;
    uint64_t peak_bytes;    /* the most that it has ever held, since its pools keep what it frees */
    uint64_t managed_bytes; /* the same for managed memory, which NVML lists under no process */
};

/* The memory in use that NVML lists under no process. */
static inline uint64_t sharing_hidden(const struct gpu *gpu)
{
    return gpu->unlisted > gpu->passed_over ? gpu->unlisted - gpu->passed_over : 0;
}

/* The GPU has just been read. Hidden memory counts only as far as it was there at the reading before too: a
 * process that ends leaves the list before its memory is free, and ours is tracked only once it is granted.
 */
bool sharing_is_seen(const struct gpu *gpu, uint64_t hidden_before, const struct own_use *own);
