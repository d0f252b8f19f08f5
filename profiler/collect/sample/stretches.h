/* While the GPU is behind, it runs the launches between two samples back to back. So the samples' events time
 * that stretch as a whole, at no further cost, and a rare long run shows that no sample has met.
 *
 * A stretch counts if one thread has launched all of the process's work, one stream has any, and it holds a
 * few kernels and nothing else. Among more, it could not tell whose the time is. */
#pragma once

#include "profiler/collect/sample/timer.h"

/* Both need LOCK_SAMPLES. The first comes while the sample is being queued, and the second as it is
 * delivered. */
void stretches_begin(struct sample *sample);
void stretches_take(const struct sample *sample);
