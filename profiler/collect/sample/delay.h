/* Keeps a stream occupied for a few microseconds, while the host queues what is to be timed. Any thread.
 *
 * A delay is a run of waits for a value that is already there, in the host's memory. The GPU reads that word
 * once for each. So a delay needs no room on the GPU, and ends by itself whatever the host does. */
#pragma once

#include "profiler/collect/cuda/driver.h"

enum {
    DELAY_MOST_WAITS = 255, /* the driver's limit for one call */
    DELAY_MOST_NS = 250000,
};

struct delay {
    float wait_ns; /* what one wait takes; 0 where there are no delays */
    CUstreamBatchMemOpParams waits[DELAY_MOST_WAITS];
};

/* `word` is mapped memory that holds 0 for as long as the context lives. Until it has been measured, a wait
 * is taken to last as long as on an H200. */
void delay_create(struct delay *delay, const uint32_t *word);

/* Queues one of about `ns`, and returns its length, or 0 if there is none. */
float delay_queue(struct delay *delay, CUstream stream, float ns);
