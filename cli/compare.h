/* What changed between two profiles, and whether the change can be told from noise. Allocates. */
#pragma once

#include "profiler/profile/totals.h"

/* A row matters if it has this share of all GPU time, in either profile. */
#define COMPARE_LEAST_SHARE 0.01

enum side { OLD, NEW, SIDES };
/* A graph is work. So the kernels and copies that are its nodes are, like library calls, no part of the
 * total. */
enum change_kind { CHANGE_KERNEL, CHANGE_WORK, CHANGE_NODE, CHANGE_LIBRARY_CALL, CHANGE_RUN, CHANGE_HOST };

struct change {
    enum change_kind kind;
    const char *name;          /* the profile's own */
    struct stats sides[SIDES]; /* without histograms; a count of 0: not there */
    double variance, slack;    /* of the difference: by chance, and by the method */
    double over[SIDES];        /* how much of a side's total may be waiting */
    double under[SIDES];       /* how much unexplained time may belong to it */
};

struct comparison {
    struct change **changes; /* the largest first */
    size_t count;
    struct change total; /* kernels and other work, which between them hold each piece of GPU time once */
    /* The run as a whole. A side's count is 0 where the profiles do not tell. Start-up is never judged. */
    struct change busy, elapsed, startup;
    struct totals totals[SIDES];
    bool booked;           /* both have their busy time, from like sources */
    bool unlike_methods;   /* only one has processes of version 1, so their errors are not the same */
    bool overlap_unjudged; /* the old one's streams overlap, and no busy time shows whether they still do */
    struct map index, renames; /* the second is pairing.h's */
};

/* Unsure: only its noise saves it. Hidden: it is a bound, or has untimed or unexplained work. */
enum outcome { OUTCOME_PASS, OUTCOME_UNSURE, OUTCOME_HIDDEN, OUTCOME_REGRESSION };

/* Returns false if memory ran out. */
bool compare_profiles(struct comparison *comparison, const struct profile profiles[SIDES]);

void compare_free(struct comparison *comparison);

double compare_difference(const struct change *change);

/* The difference that two runs of one program may show. */
double compare_margin(const struct change *change);

/* Whether one side ran it without timing any of it, or has only a floor. */
bool compare_is_blind(const struct change *change);

/* A regression is time that matters, and grew by more than both `fraction` and its margin, even if all doubt
 * is in its favour. New rows are judged through the total, since they often replace others. */
enum outcome compare_judge(const struct comparison *comparison, const struct change *change, double fraction);

/* Whether a regression may lie in the hidden rows, with nothing else to show it. */
bool compare_may_hide(const struct comparison *comparison, double fraction);
