/* How the time of a graph, or of a row of its nodes, has moved from one sample to the next. A graph is
 * launched seldom and its times often drift, as when a sequence grows. So the launches between two samples
 * are taken to lie between those two, which a weighted mean would need many more samples to match. Pure, with
 * one writer at a time. */
#pragma once

#include "profiler/record/counter.h"

struct trend {
    double samples, launches; /* up to the last sample */
    double ns;
    double first_ns, last_ns, last_slope;
    double squared_gaps; /* of the launches between two samples, */
    double squared_ns;   /* and the same times half the squared difference of those samples */
};

/* A sample that came `launches` after the last. */
static inline void trend_add(struct trend *trend, double ns, double launches)
{
    double gap = launches - 1, step_ns = trend->samples > 0 ? ns - trend->last_ns : 0,
           slope = step_ns / launches;
    record_add_real(&trend->ns, launches * ns - gap * step_ns / 2);
    record_add_real(&trend->squared_gaps, trend->samples > 0 ? gap * gap + 1 : 0);
    record_add_real(&trend->squared_ns, (gap * gap + 1) * step_ns * step_ns / 2);
    record_add_real(&trend->first_ns, trend->samples > 0 ? 0 : ns);
    __atomic_store(&trend->last_ns, &ns, __ATOMIC_RELAXED);
    __atomic_store(&trend->last_slope, &slope, __ATOMIC_RELAXED);
    record_add_real(&trend->launches, launches);
    record_add_real(&trend->samples, 1);
}
