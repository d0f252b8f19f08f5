/* Divides each work row's time among the stacks that it was launched from. */
#pragma once

#include "profiler/estimate/work.h"

void estimate_take_place(struct work_reader *reader, record_ref ref);

/* Comes once every row has its final time. Adds the rows of kind "gpu" to the table of stacks. */
void estimate_divide_places(struct work_reader *reader);
