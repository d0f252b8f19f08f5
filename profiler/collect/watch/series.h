/* One GPU's figures over time, in a fixed number of bins, which double in width as the run goes on. Pure. */
#pragma once

#include "profiler/record/format.h"

enum { SERIES_FIRST_STEP_NS = 100 * 1000 * 1000 };

/* Spreads evenly what happened in the `span->ns` that ended at `end_ns`. Spans must come in order. The busy
 * time may correct earlier spans: what is below 0, or more than the span holds, goes to the latest bins that
 * can take it. All zeros is an empty series. */
void series_add(struct record_bins *series, double end_ns, const struct record_bin *span);
