/* The path of a kernel, copy, memset or graph launch: it is counted, and perhaps timed. Any thread. Allocates
 * only for a new row or a sample, and takes a lock only for those or while a sample's stop event is
 * still to come. */
#pragma once

#include "profiler/collect/busy.h"

/* Starts the item afresh, on this stream. Returns false if the stream has no context, so that the call is
 * about to fail, or CUDA is not usable. Only work_end() may follow then. */
bool work_locate(struct work_item *item, CUstream stream);

/* These bracket the driver's call. `thread` is NULL if the call is not being measured. An item with neither a
 * handle nor an operation is not counted: it is anything else that joins the stream. */
void work_begin(struct thread *thread, struct work_item *item);
void work_end(struct thread *thread, struct work_item *item, bool succeeded);

/* Does what the booking of a launch has left. work_end() includes it. */
COLD void work_follow_up(const struct work_item *item, struct busy_sequel sequel);
