/* What the reports say of graphs. Not thread-safe; allocates. */
#pragma once

#include "profiler/report/listing.h"
#include <stdio.h>

/* Completes a listing of the table of graphs: under each go its nodes, and the time between them. */
void graphs_nest_nodes(struct listing *listing, const struct profile *profile);

/* Adds the part of each graph's time that no node's row holds, so that a listing of kernels is whole. */
void graphs_add_rest(struct listing *listing, const struct profile *profile);

/* An entry's count, marked ">" or shown as "?" if the GPU may have run it more often. */
struct cell graphs_count_cell(const struct entry *entry);

/* The number of nodes of a graph's own entry. */
struct cell graphs_nodes_cell(const struct entry *entry);

/* Writes a note for each reason that kept some graph's nodes from being timed. */
void graphs_explain(FILE *out, const struct profile *profile);

/* Whether the table of graphs has the whole time of these launches. If not, their own row has it. */
bool graphs_is_listed(const struct profile *profile, const struct work_row *launches);

/* Whether some graphs are from a gpushim that did not see their nodes, so that kernels, copies and library
 * calls lack what ran in them. */
bool graphs_hide_nodes(const struct profile *profile);
