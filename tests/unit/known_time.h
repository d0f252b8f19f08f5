#pragma once

#include "profiler/profile/stats.h"

/* Adds one thing whose duration is known. Returns false if memory ran out. */
static inline bool stats_add(struct stats *stats, double ns)
{
    stats->count++;
    stats->total += ns;
    moments_add(&stats->moments, ns, 1);
    return stats_add_to_bucket(stats, stats_bucket(ns), 1);
}
