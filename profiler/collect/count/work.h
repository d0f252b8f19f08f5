/* The full path of a kernel, copy, memset or graph launch: it is counted, and perhaps sampled. Any thread.
 * Allocates only for a new row or a sample. */
#pragma once

#include "profiler/collect/count/work_item.h"
#include "profiler/collect/count/work_rows.h"

/* Starts the item afresh, on this stream. Returns false if the stream has no context, so that the call is
 * about to fail, or CUDA is not usable. Only work_end() may follow then. */
bool work_locate(struct work_item *item, CUstream stream);

/* These bracket the driver's call. `thread` is NULL if the call is not being measured. An item with neither a
 * handle nor an operation is not counted: it is anything else that joins the stream. */
void work_begin(struct thread *thread, struct work_item *item);
void work_end(struct thread *thread, struct work_item *item, bool succeeded);

/* The item that work_begin() would have made of the thread's launch on the short path. */
COLD struct work_item work_of_short_path(struct thread *thread, const struct record_tally *tally,
                                         void *kernel);
