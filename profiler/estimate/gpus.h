/* Gives each GPU its busy time and its series, and widens the intervals of the work that those cast doubt on.
 */
#pragma once

#include "profiler/estimate/work.h"

/* Each takes the entry of its kind at `ref`. */
void estimate_take_busy(struct work_reader *reader, record_ref ref);
void estimate_take_watch(struct work_reader *reader, record_ref ref);

/* The rows must have their times, and the process its wall time. */
void estimate_gpus(struct work_reader *reader);
