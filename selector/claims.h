/* Claims on GPUs, kept in the registry. A claim says nothing of its holder but a pid. One thread at a time.
 */
#pragma once

#include "selector/demand.h"

enum { CLAIMS_GPU_BITS = 24 };

/* Names a GPU in the registry, in CLAIMS_GPU_BITS bits. */
uint64_t claims_key(const char *uuid);

void claims_take(const char *uuid, uint64_t job, const struct options *options, bool working);
void claims_drop(const char *uuid);

/* The claims on a GPU, one for each job but `job`. They stay valid until the next call. */
int claims_list(const char *uuid, uint64_t job, const struct claim **claims);

/* Whether another process of this job has run a kernel on a GPU. */
bool claims_show_work(const char *uuid, uint64_t job);

/* Works out a GPU's demand from its processes and claims, leaving out those of `job`. */
void claims_survey(struct gpu *gpu, uint64_t job);
