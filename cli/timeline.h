/* Joins timelines into one file, and adds up their work. They may come from processes, from GPUSHIM_TRACE, or
 * from an earlier joining, on any host. Nothing in them is trusted: a line that is not one whole event of its
 * own process is left out. */
#pragma once

#include "profiler/report/report.h"
#include <zlib.h>

/* What one process's timeline holds. */
struct timeline_part {
    int pid, shown_pid;         /* they differ if an earlier part has the same */
    char host[72], notes[1024]; /* clean text. The second has its marks */
    int64_t unix_lead_ns;       /* Unix time less the clock of its times */
    int64_t opened_ns;          /* on that clock. With the host, it tells one timeline from another */
    bool is_exact;
    double stretch_ns;
    uint64_t steps, work;
};

/* All zeros is empty. */
struct timeline {
    struct profile work; /* all of it, in the table of kernels */
    struct timeline_part *parts;
    size_t part_count;
    uint64_t events;
    bool out_of_memory;
};

struct timeline_omissions {
    uint64_t damaged; /* lines */
    uint64_t repeats; /* parts that an earlier input had */
};

/* Copies the events of `in` to `out`, with their times on the clock of the first host. Returns what it left
 * out. */
struct timeline_omissions timeline_add(struct timeline *timeline, gzFile in, FILE *out);

/* Closes the array. */
void timeline_end(const struct timeline *timeline, FILE *out);

/* A line for each part that has work, and the table of all kernels, copies and memsets, by `limit`, `width`
 * and `color`. */
void timeline_print(const struct timeline *timeline, FILE *out, const struct report_settings *settings);

void timeline_free(struct timeline *timeline);
