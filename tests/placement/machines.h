/* Machines for the tests and the benchmark, built from the makers' data sheets. */
#pragma once

#include "common/macros.h"
#include "selector/decision.h"

#define GIB (UINT64_C(1) << 30)

enum model { H100, A100, V100, L4, T4, MODELS };

/* Idle GPUs in PCI order. GPU i's UUID starts with "GPU-" and a0 + i in hex. Valid until the next call. */
struct machine *machine_of(int count, const enum model *models);

#define MACHINE(...) machine_of(COUNT_OF(((enum model[]){__VA_ARGS__})), (enum model[]){__VA_ARGS__})

/* Options from settings such as "GPUSHIM_COUNT=2". Valid until the next call. */
const struct options *options_of(char *const *settings);

#define OPTIONS(...) options_of((char *[]){__VA_ARGS__, NULL})

/* The decision for a job that has no other process. */
struct decision decide_alone(const struct machine *machine, struct request request);
