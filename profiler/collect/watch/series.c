#include "profiler/collect/watch/series.h"

#include "common/macros.h"
#include <math.h>

static void add_share(struct record_bin *into, const struct record_bin *from, double share)
{
#define X(name) into->name += from->name * share;
    RECORD_BIN_FIELDS(X)
#undef X
}

static void coarsen(struct record_bins *series)
{
    for (size_t i = 0; i < RECORD_BINS; i++) {
        struct record_bin bin = series->bins[i];
        series->bins[i] = (struct record_bin){0};
        add_share(&series->bins[i / 2], &bin, 1);
    }
    series->step_ns *= 2;
}

void series_add(struct record_bins *series, double end_ns, double ns, const struct record_bin *span)
{
    if (!(ns > 0))
        return;
    if (series->step_ns == 0) {
        series->step_ns = SERIES_FIRST_STEP_NS;
        series->origin_ns = fmax(end_ns - ns, 0);
    }
    double to = end_ns - series->origin_ns, from = fmax(to - ns, 0);
    while (to > series->step_ns * RECORD_BINS)
        coarsen(series);
    for (size_t i = (size_t)(from / series->step_ns); (double)i * series->step_ns < to; i++) {
        double inside = fmin(to, (double)(i + 1) * series->step_ns) - fmax(from, (double)i * series->step_ns);
        add_share(&series->bins[i], span, inside / (to - from));
    }
    series->end_ns = fmax(series->end_ns, end_ns);
}
