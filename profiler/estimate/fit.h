/* Holds the times of a graph's nodes against that of the whole graph, which has more samples and no error of
 * the twin's. Pure.
 *
 * In a chain the two must agree. By least squares, their difference goes to the nodes that are most likely to
 * hold it: those whose times vary, and those too short for the events to resolve. */
#pragma once

#include "profiler/profile/stats.h"

/* The sums over one graph's rows of nodes. All zeros is empty. */
struct fit {
    double nodes_ns;
    double variance;           /* from sampling, which is each row's own */
    double short_ns, other_ns; /* errors of the method, each of which all rows of its kind share */
    double shift_ns;           /* by which the whole's total has moved since the nodes were last timed */
    bool is_partial;           /* some nodes have no time */
};

void fit_add(struct fit *fit, const struct stats *node);

/* Moves a row that has been added. Its interval narrows by what the whole tells of it, and widens by its
 * share of the method's error and of what no row is likely to hold. Returns what it has added to the row's
 * total. */
double fit_node(const struct fit *fit, const struct stats *whole, bool has_branches, struct stats *node);
