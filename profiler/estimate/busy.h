/* Holds sampled times against the measure of a GPU's busy time. Pure. */
#pragma once

#include "profiler/profile/profile.h"
#include "profiler/record/format.h"

/* Some launches, and their time. */
struct sampled {
    double total_ns;
    uint64_t launches;
};

/* Blind launches were booked before their rows had a time. */
struct blind {
    double least_ns, most_ns; /* of their time, what the account may have taken for idle */
    double abreast_ns;        /* the time of those that may have overlapped other work */
};

/* The most work that the account allows for, where the samples give `total_ns`. */
double reader_accounted_ns(const struct record_busy *busy, double total_ns, struct blind blind);

/* The share of blind launches' estimated `guess_ns` that a single stream cannot have run. `samples_ns` is the
 * plain sum of all samples. */
double reader_blind_excess(const struct record_busy *busy, double total_ns, double guess_ns,
                           double samples_ns);

/* Holds a row's estimate against its share of the stretches that were measured whole, to within `doubt_ns`.
 * The total moves to the measure if that is lower, or if chance explains the difference. Returns by how much
 * the samples may be off beyond chance. */
double reader_fit(struct stats *time, struct sampled measured, double doubt_ns);

/* A sample that met a rare long run stands for many launches. If the account's `suspect_ns` has the long runs
 * that the samples met, whose plain sum is `samples_ns`, it would have seen others. Then as much of the GPU's
 * `excess_ns` over the account comes off the total as chance explains, and the interval widens by that.
 * Returns how much did. */
double reader_trim(struct stats *time, double samples_ns, double suspect_ns, double excess_ns);

/* Fills in the GPU's start-up, busy, unexplained and serialised time. `sampled` is all its work. */
void reader_balance(struct gpu_row *gpu, const struct record_busy *busy, struct sampled sampled,
                    struct blind blind, double serialised_ns, double wall_ns, double paused_ns);
