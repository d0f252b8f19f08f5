/* What a program repeats, and how its run divides round that. Pure. */
#pragma once

#include "profiler/profile/totals.h"

/* The steady steps of a profile's main loop, or without one the run after its start-up. */
struct loop {
    /* NULL: there is no loop, it is a small part of the work and the run, or other programs ran beside it */
    const struct loop_row *row;
    double wall, busy, idle;
    double gaps; /* the part of `busy` that the card counts beside launches */
    double launches, steps;
    size_t processes; /* that run it; the other figures are summed over them */
    double lives;     /* their whole wall time */
    bool is_mixed;    /* other programs are why there is no row */
};

/* The share of its steady steps in which the GPU is busy. The books must have accounts. */
double loop_busy_share(const struct profile *profile, const struct totals *totals,
                       const struct loop_row *row);

/* The loop within `run`, which is all after start-up. */
struct loop loop_within(const struct profile *profile, const struct totals *totals, struct loop run);

struct loop_part {
    struct text name; /* "warm-up", "4 evaluations" */
    double ns;
};

enum { LOOP_PARTS = 7 };

/* Divides the wall time of the loop's process, and returns the number of parts that have any. */
size_t loop_divide_run(const struct profile *profile, const struct loop_row *row,
                       struct loop_part parts[LOOP_PARTS]);
