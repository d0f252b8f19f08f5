#include "profiler/estimate/fit.h"

#include <math.h>

/* On an H200. Two events of a twin are up to 2 us apart round a node that takes half of that, and the gap
 * before any node can be a little longer there. */
enum { SHORT_NS = 2000, SHORT_ERROR_NS = 350, OTHER_ERROR_NS = 130, LAUNCH_ERROR_NS = 1000 };

struct errors {
    double short_ns, other_ns;
};

static struct errors errors_of(const struct stats *node)
{
    double timed = (double)(node->count - node->untimed);
    return node->total < timed * SHORT_NS ? (struct errors){timed * SHORT_ERROR_NS, 0}
                                          : (struct errors){0, timed * OTHER_ERROR_NS};
}

void fit_add(struct fit *fit, const struct stats *node)
{
    struct errors errors = errors_of(node);
    fit->nodes_ns += node->total;
    fit->variance += node->variance;
    fit->short_ns += errors.short_ns;
    fit->other_ns += errors.other_ns;
    fit->is_partial |= node->untimed > 0;
}

/* Branches may overlap, so there the nodes can only be too short. Nodes without a time may be all that the
 * others lack. In both cases only a shift of the whole can show that the nodes have changed. */
double fit_node(const struct fit *fit, const struct stats *whole, bool has_branches, struct stats *node)
{
    enum { MOST_DEVIATIONS = 3 };
    if (fit->nodes_ns <= 0)
        return 0;
    if (!whole->untimed && (has_branches || fit->is_partial))
        node->slack += fit->shift_ns * node->total / fit->nodes_ns;
    struct errors own = errors_of(node);
    double launches_ns = (double)whole->count * LAUNCH_ERROR_NS, gap = whole->total - fit->nodes_ns;
    if (whole->untimed || (gap > 0 ? fit->is_partial || whole->upper_bound : has_branches)) {
        node->slack += own.short_ns;
        return 0;
    }
    double nodes_variance = fit->variance + pow(fit->short_ns, 2) + pow(fit->other_ns, 2);
    double variance = nodes_variance + whole->variance + pow(launches_ns, 2);
    node->slack +=
        own.short_ns * sqrt(fdim(1, pow(fit->short_ns, 2) / variance)); /* what the whole leaves open */
    double likely = copysign(fmin(fabs(gap), MOST_DEVIATIONS * sqrt(variance)), gap);
    double drawn = node->variance / variance,
           erred = (own.short_ns * fit->short_ns + own.other_ns * fit->other_ns) / variance;
    double moved = has_branches ? 0 : fmax(likely * (drawn + erred), -0.75 * node->total);
    node->slack += fabs(likely * erred) + fabs(likely * (drawn + erred) - moved) +
                   fabs(gap - likely) * node->total / fit->nodes_ns;
    node->variance *= has_branches || fit->is_partial ? 1 : 1 - drawn;
    node->total += moved;
    return moved;
}
