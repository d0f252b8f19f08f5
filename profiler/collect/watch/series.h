/* One GPU's figures over time, in a fixed number of bins, which double in width as the run goes on. Pure. */
#pragma once

#include "profiler/record/format.h"

enum { SERIES_FIRST_STEP_NS = 100 * 1000 * 1000 };

/* Spreads evenly what happened in the `ns` that ended at `end_ns`. The first span sets the origin, and a
 * later one may begin no earlier. All zeros is an empty series. */
void series_add(struct record_bins *series, double end_ns, double ns, const struct record_bin *span);
