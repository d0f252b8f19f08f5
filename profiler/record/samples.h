/* Durations that were each drawn with a known chance, as the record keeps them. Pure.
 *
 * A sample of chance p has the weight 1/p: it counts once as itself, and speaks for 1/p - 1 of the rest. */
#pragma once

#include "common/macros.h"
#include "profiler/profile/stats.h"

struct samples {
    struct moments all;  /* by their weights */
    double sum;          /* not weighted */
    struct moments rest; /* by their say */
    double squared_says;
};

/* How much a sample says about the rest. A certain one has a small say too, for when none was drawn. */
static inline double samples_say(double weight)
{
    return weight - 0.95;
}

/* The weight of one that was timed because it is unlike the rest, and so says nothing about them. */
#define SAMPLES_UNLIKE 0.5F

static inline void samples_add(struct samples *samples, double ns, double weight)
{
    /* A certain first sample is often cold, so it speaks only until there is a second. */
    if (samples->all.samples == 1 && samples->all.weight == 1) {
        samples->rest = (struct moments){0};
        samples->squared_says = 0;
    }
    moments_add(&samples->all, ns, MAX(weight, 1));
    samples->sum += ns;
    if (weight < 1)
        return;
    double say = samples_say(weight);
    moments_add(&samples->rest, ns, say);
    samples->squared_says += say * say;
}
