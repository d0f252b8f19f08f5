/* The course of a job: the series of its processes, with their memory curves, on one axis of time. Not
 * thread-safe; allocates. */
#pragma once

#include "common/text.h"
#include "profiler/profile/profile.h"

struct course_bin {
    const struct bin_row *row;
    double end_ns;   /* since the earliest process's first CUDA call */
    double held;     /* the most memory in it */
    double own;      /* the share of it in which no earlier bin has counted the card's meters */
    double first_ns; /* from this moment on, no earlier bin of any card covers it */
};

/* One process on one GPU. */
struct course_run {
    const struct course_bin *bins;
    size_t count;
};

struct course {
    struct course_bin *bins;
    struct course_run *runs;
    size_t bin_count, run_count;
    double from_ns, to_ns;
    bool shared; /* a card was, so its load is not the job's */
};

/* Returns false if memory ran out. Free it either way. A job of under a second has no course. */
bool course_make(struct course *course, const struct profile *profile);
void course_free(struct course *course);

/* The time in which the card was throttled while it had work. */
double course_throttled_ns(const struct bin_row *row);

enum track_kind {
    TRACK_LAUNCHES,
    TRACK_BUSY,
    TRACK_LOAD,
    TRACK_MULTIPROCESSORS,
    TRACK_TENSOR,
    TRACK_BANDWIDTH,
    TRACK_PCIE,
    TRACK_NVLINK,
    TRACK_MEMORY,
    TRACK_POWER,
    TRACK_THROTTLED,
    TRACKS
};
enum { TRACK_MOST_CELLS = 128 };

/* One figure over the whole course, in equal cells. Shares are means over the runs; the rest are sums. A cell
 * leaves out the time in which no run was measured. */
struct track {
    const char *title;
    struct text top; /* what a full cell stands for */
    size_t count;
    double heights[TRACK_MOST_CELLS]; /* from 0 to 1 */
};

/* Returns false if the figure is unknown, or 0 throughout. */
bool course_track(const struct course *course, enum track_kind kind, size_t most_cells, struct track *track);

/* Figures that text.h has no words for: "0.5" or "4,000", and "312 W". */
struct text course_rate(double per_second);
struct text course_watts(double watts);
