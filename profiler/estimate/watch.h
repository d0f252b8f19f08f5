/* Reads what the watcher keeps, and the calls that have not returned. */
#pragma once

#include "profiler/record/reading.h"

/* A call counts as under way once it has lasted this long. */
enum { ESTIMATE_LEAST_WAIT_NS = 500 * 1000 * 1000 };

/* Sets reading->now_ticks, and moves the end of a process that died up to its last sign of life. */
void estimate_find_now(struct reading *reading);

/* If the call at `ref` is under way, adds it to the waits and returns its time so far. Else 0. */
double estimate_take_wait(struct reading *reading, record_ref ref);

/* Counts the row towards the process's collectives, if it is one. */
void estimate_count_collectives(struct reading *reading, const struct call_row *row);

/* Copies a GPU's record_watch, if it is there, and adds its unfinished work. */
bool estimate_read_watch(struct reading *reading, record_ref ref, struct record_watch *copy);
