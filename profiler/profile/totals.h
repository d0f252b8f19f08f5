/* Figures of a whole profile, and how a figure is marked. Not thread-safe; totals_of() allocates. */
#pragma once

#include "common/text.h"
#include "profiler/profile/books.h"

/* The name of the busy time that no work's samples explain. */
#define TOTALS_UNEXPLAINED "[unexplained]"
/* The note by which a profile, even a saved one, is known to hold only some of its GPUs' work. */
#define TOTALS_NARROWED "Filtered by name or library. Each process's own totals still cover all its work."
/* The same for only some of its GPUs. */
#define TOTALS_CUT                                                                                           \
    "Filtered by GPU. What is not recorded by GPU, such as host times and each process's own totals, still " \
    "covers all its GPUs."
/* A note with one of these parts says that the profile lacks processes. */
#define TOTALS_MISSING " is missing from the report: "
#define TOTALS_LEFT_OUT " is left out, because of its record: "
#define TOTALS_MAY_BE_MISSING " may be missing."

struct totals {
    struct stats gpu;           /* all GPU work; no histogram */
    struct stats kernels;       /* the part of it in kernels and graphs; no histogram */
    struct stats host;          /* all calls; no histogram. If it is a floor, so is `calls` */
    double wall, longest;       /* summed over processes, and of the longest; 0: unknown */
    uint64_t launches, calls;   /* the launches are of kernels, outside graphs */
    size_t incomplete, running; /* processes; a running one is not counted as incomplete */
    bool shared, narrowed, cut;
    const char *lack;   /* a note that says that processes are missing, or NULL */
    bool has_version_1; /* some process is of it, and so its rows of `stacks` have no intervals */
    struct books books;
    double unexplained; /* as much of the books' as may be this work's; 0 where it is too little to show */
    double gpu_whole;   /* `gpu` and `unexplained`: what shares are of */
};

struct totals totals_of(const struct profile *profile);

/* Adds the kernels among the work to the kernels table. */
void totals_sum_kernels(struct profile *profile);

/* Fills in the totals that a process lacks, from a profile that is its alone. */
void totals_give_process(struct process_row *process, const struct profile *profile);

/* The nearest whole number of ns that a profile can hold. */
uint64_t totals_whole_ns(double ns);

/* stats_merge() without the histogram, so it cannot fail. */
void totals_add(struct stats *into, const struct stats *from);

/* A call's host time, as a floor if the call went uncounted. It borrows the histogram. */
struct stats totals_host_time(const struct call_row *call);

/* The time of a row of `stacks`, with its interval. */
struct stats totals_stack_time(const struct stack_row *row);

/* "" for a measured total, "~" for an estimate, "<" for an upper bound, ">" for a floor or where much was not
 * timed, and "?" where both of the last hold, so that the truth may lie on either side. */
const char *totals_mark(const struct stats *stats);

/* Whether that mark is "<", ">" or "?". */
bool totals_is_bound(const struct stats *stats);

/* Whether its margin says how far off it may be. Not so for a bound, nor if it leaves out any work. */
bool totals_has_interval(const struct stats *stats);

/* How many pieces of work ran or waited at once, on average, while the GPU was busy. 1 unless streams clearly
 * overlapped. Without the books it is the least that the wall time allows. */
double totals_overlap(const struct totals *totals, const struct profile *profile);

/* A time with a mark: "~1.25 ms". */
struct text totals_marked(const char *mark, double ns);

/* A count, as ">10,000" if it is a floor. */
struct text totals_count(uint64_t count, bool floor);

/* A total with its own mark. Empty if there is none. */
struct text totals_time(const struct stats *stats);

bool totals_is_kernel(const struct work_row *work);
bool totals_is_graph(const struct work_row *work);

/* Whether a library, and not the driver or the runtime, goes by this name. */
bool totals_is_library(const char *library);
