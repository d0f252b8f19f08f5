/* Turns the events of layouts that have run into samples of their nodes' rows. They are read later and never
 * waited for. Any thread; takes LOCK_SAMPLES. */
#pragma once

#include "profiler/collect/graphs/layout.h"

/* Whether a layout may run now: it has been read, and its context has few others unread. NULL stands for a
 * new one. */
bool readings_have_room(const struct context *context, const struct layout *layout);

/* The layout has just been launched, so many launches after its twin's last run. With those, twins have
 * `spoken_for` so many of its graph's name. */
void readings_await(struct layout *layout, uint64_t launches, uint64_t spoken_for);

/* Its owner is done with the layout, which is freed once it has been read. */
void readings_drop(struct layout *layout);

bool readings_are_awaited(void);

/* Reads those that have ended. */
void readings_collect(void);
