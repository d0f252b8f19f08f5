/* What a rule of advice is given, and what it gives back. A rule is one row and one function, in the file of
 * its subject. All are pure functions of the profile, but for allocating.
 *
 * A false alarm costs more trust than a missed finding, so each rule asks for repetition, and a cost on the
 * host counts only while the GPU idles. A rule need not know of the others: advice.c gives each piece of time
 * to one finding, and drops those that are left with little. */
#pragma once

#include "profiler/report/lines.h"
#include "profiler/report/loop.h"
#include <string.h>

/* The time that a finding's stake is a part of. */
enum claim {
    CLAIM_IDLE,
    CLAIM_BUSY,
    CLAIM_COPIES /* busy time, and then idle time, since the host's part of a copy may count as either */
};

/* Times are summed over the workers: the processes with GPU work, or all if none is known to have any.
 * A rule's rows of `work` and `stacks` are summed over GPUs, so their `gpu` says nothing. */
struct facts {
    const struct profile *profile;
    const struct totals *totals;
    size_t workers;
    double wall, outside; /* and the part of it outside CUDA calls */
    bool timed;           /* nearly all GPU work has a time */
    bool booked;          /* the next three are from the books */
    double startup, busy;
    double idle;      /* after start-up; all of the wall time if nothing is known */
    double exiting;   /* the part of that in which the interpreter was shutting down */
    double margin;    /* half the width of the 95% interval of `busy`, and so of `idle` */
    double gaps;      /* the part of `busy` that the card counts beside launches, in which no work runs */
    double hung;      /* the part of `busy` in work that got stuck after the loop's steps */
    double explained; /* the idle time of `loop` that has a named cause, such as data loading or compiling */
    struct loop loop; /* judge what is in every step by this, so that no warm-up makes or hides a finding */
    double overlap;
    uint64_t peak_bytes, peak_allocations;
};

/* How a stake relates to what following the remedy can save. */
enum stake { STAKE_ABOUT, STAKE_AT_MOST, STAKE_AT_LEAST };

/* A rule gets it with the title and the remedy of its row, and may choose others by what it finds. */
struct finding {
    const char *title, *remedy; /* static. The remedy is a sentence or two, in under 100 characters */
    char evidence[400];         /* continues "Title: ". Keep it to 150, and leave the stake out */
    enum stake stake_is;
    bool apart;          /* its time is not in every step: warm-up, compiling, checkpoints */
    bool urgent;         /* it threatens the run, as a leak does: it comes first, even with no stake */
    const char *subject; /* optional: a kernel or a class. Only the first finding on a subject is given */
    /* Filled in by advice.c: */
    enum claim claim;
    double stake_ns; /* in the mean process with GPU work, and so never more than the run */
    double step_ns;  /* the same in the median step; 0 without a loop, or if it is apart */
};

/* Who gets time that several rules claim. Within one level, the largest stake does. */
enum level {
    LEVEL_CAUSE,   /* the time was seen to go on this */
    LEVEL_PATTERN, /* the program has a shape that wastes such time */
    LEVEL_REST,    /* it says only where the time is */
};

struct rule {
    const char *title;
    /* What following the remedy could save in the whole run, summed over the workers; 0 for no finding. */
    double (*stake)(const struct facts *facts, struct finding *finding);
    const char *remedy;
    enum claim claim;
    enum level level;
};

/* Each ends with a row whose title is NULL. */
extern const struct rule idle_rules[], call_rules[], card_rules[], pool_rules[];

#define SAY(finding, ...) snprintf((finding)->evidence, sizeof(finding)->evidence, __VA_ARGS__)
#define SAY_MORE(finding, ...)                                                                        \
    snprintf(strchr((finding)->evidence, 0), sizeof(finding)->evidence - strlen((finding)->evidence), \
             __VA_ARGS__)

/* " at train.py:17" for the line that has the most of these rows' time, unless that is a small part. */
struct line_words rule_main_line(const struct facts *facts, struct lines_choice choice);

/* Adds that line to the evidence, in a sentence. */
void rule_say_line(const struct facts *facts, struct finding *finding, struct lines_choice choice);

/* The card to judge the work by: the smallest of those that had much of it. All is unknown if there is none.
 */
const struct gpu_row *rule_card(const struct facts *facts);

/* The remedy for too many launches, in the terms of the program's framework. */
const char *rule_fewer_launches(const struct facts *facts);

/* How often something must happen to be a loop, if each process may do it `each` times at its start. */
uint64_t rule_often(const struct facts *facts, uint64_t each);

struct spent {
    uint64_t count;
    const char *names;
    double repeated_ns; /* without each call's slowest, which may have started CUDA or loaded a library */
};

/* The host time of the calls in a list, which has a space before and after each name. */
struct spent rule_spent_in(const struct facts *facts, const char *names);

struct serialised {
    double ns;                  /* of busy time, that the streams could save by running side by side */
    uint64_t launches, streams; /* behind the part of that which is a maximum. Version 1 measured the rest */
};

/* What the default stream cost. At best, its work and that of the streams round it all run at once. */
struct serialised rule_serialised(const struct facts *facts);
