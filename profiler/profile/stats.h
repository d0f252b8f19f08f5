/* Statistics of durations, in nanoseconds, that merge across threads and processes. Pure; not thread-safe. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Weighted running moments (Welford's method, which stays accurate over any number of samples). A sample
 * taken with probability p has weight 1/p. All zeros is empty. */
struct moments {
    uint64_t samples;
    double weight, mean, squares; /* squares: the weighted sum of squared deviations */
    double min, max;
};

static inline void moments_add(struct moments *moments, double ns, double weight)
{
    double deviation = ns - moments->mean;
    moments->weight += weight;
    moments->mean += deviation * (weight / moments->weight);
    moments->squares += weight * deviation * (ns - moments->mean);
    moments->min = !moments->samples || ns < moments->min ? ns : moments->min;
    moments->max = ns > moments->max ? ns : moments->max;
    moments->samples++;
}

void moments_merge(struct moments *into, const struct moments *from);

/* The population standard deviation. */
double moments_deviation(const struct moments *moments);

/* A histogram has 16 buckets for each power of two, so a percentile is within 1/32 of the true one. The last
 * bucket, at 78 hours, takes everything longer. */
enum { STATS_OCTAVE_BUCKETS = 16, STATS_OCTAVES = 45, STATS_BUCKETS = STATS_OCTAVES * STATS_OCTAVE_BUCKETS };

static inline unsigned stats_bucket(double ns)
{
    uint64_t whole = ns < 0x1p48 ? (uint64_t)(int64_t)ns : (UINT64_C(1) << 48) - 1;
    unsigned shift = 59 - (unsigned)__builtin_clzll(whole | STATS_OCTAVE_BUCKETS);
    return shift * STATS_OCTAVE_BUCKETS + (unsigned)(whole >> shift);
}

/* The least duration of a bucket. */
double stats_bucket_start(unsigned bucket);

/* What is known about the durations of `count` things. All zeros is empty. */
struct stats {
    uint64_t count;
    uint64_t untimed; /* how many of them `total` leaves out, because nothing like them was timed */
    double total;     /* an estimate if moments.samples + summed < count */
    double variance;  /* of that estimate, from sampling */
    double slack;     /* what the method's own error may add to or take from the total */
    bool upper_bound; /* some samples include time that the GPU spent waiting for the host */
    bool rough;       /* some of the histogram was made up from two percentiles */
    bool floor;       /* there were more, which went uncounted. Never stored: see totals_host_time() */
    struct moments moments;
    uint64_t summed; /* how many are not samples, and yet in `total` as they were timed */
    uint16_t first_bucket, bucket_count;
    double *buckets; /* weights; allocated */
};

/* These two return false if memory ran out. */
bool stats_add_to_bucket(struct stats *stats, unsigned bucket, double weight);
bool stats_merge(struct stats *into, const struct stats *from);

void stats_free(struct stats *stats);

bool stats_is_estimate(const struct stats *stats);

/* Whether the total says anything. It can without samples, if it was estimated from like things. */
bool stats_has_total(const struct stats *stats);

/* total / the things that it covers. */
double stats_mean(const struct stats *stats);

/* Half the width of the total's 95% interval. */
double stats_margin(const struct stats *stats);

/* The nearest-rank percentile of the samples, for `fraction` in (0, 1]. */
double stats_percentile(const struct stats *stats, double fraction);
