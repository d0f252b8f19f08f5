/* What the user's running processes did lately, from two readings of their records. Reading takes no lock and
 * writes nothing, so it cannot slow them. */
#pragma once

#include "profiler/profile/profile.h"

struct activity_process {
    uint64_t start_us;
    int pid;
    struct profile now, before;
};

/* All zeros is a start. */
struct activity {
    struct activity_process *processes; /* oldest first */
    size_t count;
    uint64_t read_ns;
    double seconds; /* between the last two readings; 0 after the first */
};

/* Takes the next reading. */
void activity_read(struct activity *activity);

/* Adds what a process did between the readings to `recent`, as calls, and as kernels that include copies and
 * graphs. Only counts and totals are filled in, and a total is untimed if moments.samples is 0. A call that
 * has gone uncounted is always there, since it may still be frequent. */
void activity_add_recent(struct activity_process *process, struct profile *recent);

/* How long its mean GPU was busy between the readings, or -1 if that is unknown. *source names where that is
 * from, or is "". */
double activity_busy_ns(const struct activity_process *process, const char **source);

void activity_free(struct activity *activity);
