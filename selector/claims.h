/* Claims on GPUs, kept on the board. A claim says nothing of its holder but a pid. One thread at a time. */
#pragma once

#include "selector/gpu.h"

enum { CLAIMS_MOST = 512, CLAIMS_GPU_BITS = 24 };

struct claim {
    int pid;      /* one of the job's processes; 0 if it is in another container */
    uint64_t tag; /* the same for all of them */
    bool working; /* the job has run a kernel there */
    bool exclusive;
    uint64_t required; /* its GPUSHIM_MIN_FREE, rounded up */
};

/* Names a GPU on the board, in CLAIMS_GPU_BITS bits. */
uint64_t claims_key(const char *uuid);

void claims_take(const char *uuid, uint64_t job, const struct options *options, bool working);
void claims_drop(const char *uuid);

/* The claims on a GPU, one for each job but `job`. They stay valid until the next call. */
int claims_list(const char *uuid, uint64_t job, const struct claim **claims);

/* Works out a GPU's demand from its processes and claims, leaving out those of `job`. */
void claims_survey(struct gpu *gpu, uint64_t job);
