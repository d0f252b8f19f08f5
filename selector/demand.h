/* Adds up what other jobs want of a GPU, counting each once whether NVML, a claim or both show it. Pure. */
#pragma once

#include "selector/gpu.h"

enum { DEMAND_MOST_CLAIMS = 512 };

struct claim {
    int pid;      /* one of the job's processes; 0 if it is in another container */
    uint64_t tag; /* the same for all of them */
    bool working; /* the job has run a kernel there */
    bool exclusive;
    uint64_t required; /* its GPUSHIM_MIN_FREE, rounded up */
};

/* The GPU's processes have their roles and tags. */
struct gpu_demand demand_weigh(const struct gpu *gpu, const struct claim *claims, int count);
