/* A placement in words. One thread at a time; allocates. */
#pragma once

#include "selector/placement.h"

struct words {
    char text[768];
};

/* What the program would get, and the rule that decided. */
struct words explain_summary(const struct placement *placement);

/* Why a GPU is no candidate or does not qualify; empty if it does. */
struct words explain_objection(const struct placement *placement, int index);

/* The processes that hold memory on a GPU, but for this one. */
struct words explain_holders(const struct gpu *gpu);

/* The summary on stderr, and each GPU's part in it if it is a refusal or the user wants to know. It says
 * nothing if explain_awaits_use(). */
void explain_placement(const struct placement *placement);

/* Whether the line must wait: a program that keeps the driver's order may use any of its GPUs. */
bool explain_awaits_use(const struct placement *placement);

/* The line that has waited, for a program that uses this set of GPUs, which may be empty. */
void explain_use(const struct placement *placement, uint64_t gpus, const char *remark);

void explain_waiting(const struct placement *placement);
