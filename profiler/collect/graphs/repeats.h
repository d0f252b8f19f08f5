/* Notices a program that captures the same work at every step, only to update an executable graph from it.
 * Each capture gets a digest. Once that has repeated a few times, the next capture is *brief*: its launches
 * leave nothing else, and take a short path. One thread's own. */
#pragma once

#include "profiler/collect/count/table.h"

struct work_item;

/* An update from a capture that `repeats` the last one, or anything else that a graph has served for. */
void repeats_note_use(bool repeats);

/* Whether the next capture will be brief. */
bool repeats_are_expected(void);

/* The thread has begun a capture. */
void repeats_begin(struct thread *thread);

/* After the item has become a node of its stream's capture. Returns whether it was its call's first work. */
bool repeats_note_work(struct thread *thread, const struct work_item *item);

/* The short path: the same for a launch in this call, but before the driver has it. Returns NULL, with
 * nothing counted, if it must take the full path. Otherwise repeats_take_back() must follow if it fails. */
struct record_kernel *repeats_note_launch(struct thread *thread, const void *call,
                                          const struct table_launch *launch, const void *config, bool leads);
void repeats_take_back(struct thread *thread, struct record_kernel *kernel);
