#include "profiler/sampler.h"

#include <math.h>

float sampler_length_chance(const struct estimator *samples)
{
    return (float)fmin(hypot(samples->rest.mean, moments_deviation(&samples->rest)) / SAMPLER_CERTAIN_NS, 1);
}

bool sampler_wants_strata(const struct estimator *samples)
{
    enum { WORTHWHILE_NS = 2000 };
    double deviation = moments_deviation(&samples->rest);
    return deviation > WORTHWHILE_NS && deviation > 0.05 * samples->rest.mean;
}
