/* Counts the work on the legacy stream that keeps other streams from running side by side. Any thread. */
#pragma once

#include "profiler/collect/cuda/batches.h"

/* Comes before work joins the stream. */
void order_note(const struct stream *stream);
