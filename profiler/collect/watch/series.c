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

static void correct_busy(struct record_bins *series, double ns)
{
    for (size_t i = RECORD_BINS; i-- && ns != 0;) {
        struct record_bin *bin = &series->bins[i];
        double corrected = fmin(fmax(bin->busy_ns + ns, 0), bin->ns);
        ns -= corrected - bin->busy_ns;
        bin->busy_ns = corrected;
    }
}

void series_add(struct record_bins *series, double end_ns, const struct record_bin *span)
{
    if (!(span->ns > 0))
        return;
    if (series->step_ns == 0) {
        series->step_ns = SERIES_FIRST_STEP_NS;
        series->origin_ns = fmax(end_ns - span->ns, 0);
    }
    double to = end_ns - series->origin_ns, from = fmax(to - span->ns, 0);
    while (to > series->step_ns * RECORD_BINS)
        coarsen(series);
    struct record_bin even = *span;
    even.busy_ns = fmin(fmax(span->busy_ns, 0), span->ns);
    for (size_t i = (size_t)(from / series->step_ns); (double)i * series->step_ns < to; i++) {
        double inside = fmin(to, (double)(i + 1) * series->step_ns) - fmax(from, (double)i * series->step_ns);
        add_share(&series->bins[i], &even, inside / span->ns);
    }
    series->end_ns = end_ns;
    correct_busy(series, span->busy_ns - even.busy_ns);
}
