#include "profiler/collect/sample/budget.h"

#include <math.h>

/* 1 up to an excess of 0, and half as much for each `halving` past that. Never 0: every launch must have some
 * chance. */
static float fade(float excess, float halving)
{
    return exp2f(-fminf(fmaxf(excess / halving, 0), 12));
}

struct budget_row budget_row_of(const struct moments *samples, unsigned attempts)
{
    enum { FEW = 8, STEP_NS = 1000, MOST_STEPS = 128 };
    double deviation = moments_deviation(samples);
    float enough = FEW * (float)fmin(1 + fdim(deviation, samples->mean / 100) / STEP_NS, MOST_STEPS);
    return (struct budget_row){(float)samples->mean,
                               (float)(samples->mean + 3 * fmin(deviation, samples->mean)),
                               fade((float)attempts - enough, enough / 2)};
}

float budget_expect(float expected_ns, double ns, const struct moments *before, const struct moments *after)
{
    enum { LATEST = 32 };
    if (after->max < fmax(BUDGET_PROBE_NS, 10 * after->min))
        return (float)after->mean;
    if (ns > 4 * before->max)
        return expected_ns;
    return expected_ns + ((float)ns - expected_ns) / fminf((float)after->samples, LATEST);
}

struct budget_allowance budget_allow(float debt, float worked_ns)
{
    enum { HALVING = 8, YOUNG_NS = 1000000000, THINNEST = 4 };
    float thinning = fminf(fmaxf(worked_ns / YOUNG_NS, 1), THINNEST);
    return (struct budget_allowance){fade(debt - BUDGET_WARM_UP_DEBT, HALVING),
                                     fade(debt - BUDGET_STEADY_DEBT, HALVING) / thinning};
}

float budget_room(unsigned unfinished)
{
    enum { FREE = 5 };
    return unfinished < BUDGET_MOST_UNFINISHED ? fade((float)unfinished - FREE, 1.3F) : 0;
}

bool budget_wants_strata(const struct estimator *samples)
{
    enum { WORTHWHILE_NS = 2000 };
    double deviation = moments_deviation(&samples->rest);
    return deviation > WORTHWHILE_NS && deviation > 0.05 * samples->rest.mean;
}
