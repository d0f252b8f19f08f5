/* Divides each graph's time, which events measured, between its nodes and what lies between them. */
#pragma once

#include "profiler/estimate/work.h"

/* Each takes the entry of its kind at `ref`. */
void estimate_take_graph(struct work_reader *reader, record_ref ref);
void estimate_take_mix(struct work_reader *reader, record_ref ref);

/* Comes once every row has its estimate. It fills the table of graphs, and leaves in a graph's own rows only
 * the time that its nodes' rows do not hold. */
void estimate_divide_graphs(struct work_reader *reader);
