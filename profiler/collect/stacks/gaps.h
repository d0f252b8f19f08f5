/* Idle time in a native program, whose threads the watcher cannot look at: a gap goes to the launch that
 * ends it. Any thread that holds no lock; allocates. */
#pragma once

#include "profiler/collect/cuda/contexts.h"

/* For a gap that busy_note_work() chose, once the work that ends it is under way. It chooses every long one,
 * and a short one by a chance in proportion to its length. */
COLD void gaps_add(const struct device *device, int64_t ns);
