/* The loop of a profile: its step as figures and in words. Pure. */
#pragma once

#include "profiler/profile/profile.h"
#include <stdio.h>

/* The profile's main loop is that with the most time in steady steps. Processes whose step is about as long
 * run it too, as the ranks of a job do. Returns the row of the middle one of those, or NULL if there is no
 * loop. Sets *processes to their number, unless that is NULL. */
const struct loop_row *steps_main(const struct profile *profile, size_t *processes);

/* Whether their steps are about as long. */
bool steps_are_alike(const struct loop_row *one, const struct loop_row *other);

/* Puts the loop's bins in order into `bins`, and returns their number. */
enum { STEPS_MOST_BINS = 64 };
size_t steps_bins(const struct profile *profile, const struct loop_row *loop,
                  const struct step_bin_row *bins[STEPS_MOST_BINS]);

/* The share of the launches of this row's name, or of a node's graph, that lay inside steady steps, from 0 to
 * 1. Its texts must be the profile's own. */
double steps_share_of(const struct profile *profile, const struct work_row *work);

/* The GPU time of the work inside steady steps, summed over streams and processes. */
double steps_work_ns(const struct profile *profile);

/* "41.2 ms ±0.4% (p99 44.0 ms), 1,200 steps". */
void steps_say(FILE *out, const struct loop_row *loop);
