/* Decides the chance that a piece of GPU work is timed. Pure.
 *
 * A sample costs the host or the GPU about 10 us, and is paid for from the time that the program works: a
 * launch stands for its row's usual GPU time, or for the host's time since the last launch if that is longer.
 * There are three reasons to sample:
 *  - first launches are certain, so that a short program has times;
 *  - a row that is warming up, with few samples yet, gets one for each millisecond that it stands for;
 *  - any row gets one for each 5 ms, which stretches to 20 ms as the run's samples pile up.
 * All three run up one debt, which working time pays off, and all three share one cap on unfinished samples.
 * A chance depends only on the past, so weighting a sample by its inverse leaves no bias. */
#pragma once

#include "profiler/profile/estimator.h"

enum {
    /* Working time. */
    BUDGET_WARM_UP_NS = 1000000, /* for one sample of a row that is warming up: a share of 1% */
    BUDGET_STEADY_NS = 5000000,  /* for one sample of any row: 0.2% */
    BUDGET_REPAY_NS = 4000000,   /* that pays off one sample */
    BUDGET_IDLE_NS = 100000,     /* a longer gap between two launches is not work */
    BUDGET_LEAST_NS = 2000,      /* that a launch stands for */

    /* The first launches of a kernel: three of its first shape, since the very first is cold, and one of each
     * of the next few shapes. A later shape must come twice. */
    BUDGET_FIRST_LAUNCHES = 3,
    BUDGET_FIRST_SHAPES = 12,

    /* The debt, in samples, at which each reason stops. */
    BUDGET_WARM_UP_DEBT = 1536,
    BUDGET_STEADY_DEBT = 1664,
    BUDGET_NEW_KERNEL_DEBT = 4096,

    /* A graph is sampled this much less often: a sample of it costs twice as much, and its twins take the
       rest. */
    BUDGET_GRAPH_RARITY = 8,

    /* A graph's twin counts as the samples that would cost as much. The first ones of a graph that has not
     * yet paid for them leave room for first launches. Later ones go ahead of steady samples, which would
     * otherwise keep the debt at their own limit. */
    BUDGET_SAMPLE_NS = 10000,
    BUDGET_YOUNG_TWIN_DEBT = 1280,
    BUDGET_TWIN_DEBT = 1792,
    BUDGET_FIRST_TWIN_DEBT = 3072,

    /* A sample takes three of the 1,021 places in a stream's queue. Behind a kernel that waits for the host,
     * a full queue is a deadlock. */
    BUDGET_MOST_UNFINISHED = 19,
};

/* About how much work lies between two probes of the busy account. They find a run that is longer. */
enum { BUDGET_PROBE_NS = 2000000 };

/* What a row's samples so far say about its next ones. */
struct budget_row {
    float usual_ns;
    float steady_ns; /* more than usual_ns for a row that varies, which needs more samples */
    float warm_up;   /* 1 while it has few samples, and then falls */
};

/* How far the debt allows each reason, from 0 to 1. */
struct budget_allowance {
    float warm_up, steady;
};

/* `attempts` counts the samples that were queued, whatever became of them. */
struct budget_row budget_row_of(const struct moments *samples, unsigned attempts);

/* What the busy account should expect of a launch, after a sample of `ns` has turned the row's samples from
 * `before` into `after`. That is their mean, unless the row has runs so long that probes find them. Their
 * share of the mean would go on covering idle time that nothing finds, so then only the latest samples count,
 * and a run that is unlike any before does not. */
float budget_expect(float expected_ns, double ns, const struct moments *before, const struct moments *after);

/* `worked_ns` is all the working time so far. */
struct budget_allowance budget_allow(float debt, float worked_ns);

static inline float budget_repay(float debt, float worked_ns)
{
    float left = debt - worked_ns / BUDGET_REPAY_NS;
    return left > 0 ? left : 0;
}

/* The host's part of the working time that a launch stands for. */
static inline float budget_host_ns(float gap_ns)
{
    return gap_ns > BUDGET_LEAST_NS && gap_ns < BUDGET_IDLE_NS ? gap_ns : BUDGET_LEAST_NS;
}

static inline float budget_larger(float a, float b)
{
    return a > b ? a : b;
}

/* The chance of a launch that is alone on the GPU, with nothing unfinished. It can be above 1. */
static inline float budget_chance(struct budget_row row, struct budget_allowance allowance, float host_ns)
{
    float warm_up = budget_larger(row.usual_ns, host_ns) * row.warm_up * allowance.warm_up;
    float steady = budget_larger(row.steady_ns, host_ns) * allowance.steady;
    return budget_larger(warm_up * (1.0F / BUDGET_WARM_UP_NS), steady * (1.0F / BUDGET_STEADY_NS));
}

/* What is left of a chance as the cap comes near. Each further sample makes the next one rarer, so that those
 * of a deep queue spread along all of it. */
float budget_room(unsigned unfinished);

/* Whether a row is long and varied enough that splitting it by what ran before it would help. One kernel with
 * one shape often serves several layers of a model, and its place in the step tells them apart. */
bool budget_wants_strata(const struct estimator *samples);
