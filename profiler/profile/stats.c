#include "profiler/profile/stats.h"

#include "common/macros.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>

void moments_merge(struct moments *into, const struct moments *from)
{
    if (!from->samples)
        return;
    if (!into->samples) {
        *into = *from;
        return;
    }
    double gap = from->mean - into->mean, weight = into->weight + from->weight;
    double share = weight > 0 ? from->weight / weight : 0;
    into->squares += from->squares + gap * gap * into->weight * share;
    into->mean += gap * share;
    into->weight = weight;
    into->min = fmin(into->min, from->min);
    into->max = fmax(into->max, from->max);
    into->samples += from->samples;
}

double moments_deviation(const struct moments *moments)
{
    return moments->weight > 0 && moments->squares > 0 ? sqrt(moments->squares / moments->weight) : 0;
}

double stats_bucket_start(unsigned bucket)
{
    unsigned octave = bucket / STATS_OCTAVE_BUCKETS;
    return octave ? ldexp(STATS_OCTAVE_BUCKETS + bucket % STATS_OCTAVE_BUCKETS, (int)octave - 1) : bucket;
}

/* Widens the histogram to hold the buckets from `first` up to `end`. */
static bool cover(struct stats *stats, unsigned first, unsigned end)
{
    if (stats->bucket_count) {
        first = MIN(first, stats->first_bucket);
        end = MAX(end, (unsigned)stats->first_bucket + stats->bucket_count);
    }
    if (end - first == stats->bucket_count)
        return true;
    double *buckets = calloc(end - first, sizeof *buckets);
    if (!buckets)
        return false;
    if (stats->bucket_count)
        memcpy(buckets + stats->first_bucket - first, stats->buckets, stats->bucket_count * sizeof *buckets);
    free(stats->buckets);
    stats->buckets = buckets;
    stats->first_bucket = (uint16_t)first;
    stats->bucket_count = (uint16_t)(end - first);
    return true;
}

bool stats_add_to_bucket(struct stats *stats, unsigned bucket, double weight)
{
    if (!cover(stats, bucket, bucket + 1))
        return false;
    stats->buckets[bucket - stats->first_bucket] += weight;
    return true;
}

bool stats_merge(struct stats *into, const struct stats *from)
{
    if (from->bucket_count && !cover(into, from->first_bucket, from->first_bucket + from->bucket_count))
        return false;
    for (unsigned i = 0; i < from->bucket_count; i++)
        into->buckets[from->first_bucket - into->first_bucket + i] += from->buckets[i];
    into->count += from->count;
    into->untimed += from->untimed;
    into->summed += from->summed;
    into->total += from->total;
    into->variance += from->variance;
    into->slack += from->slack;
    into->upper_bound |= from->upper_bound;
    into->floor |= from->floor;
    into->rough |= from->rough;
    moments_merge(&into->moments, &from->moments);
    return true;
}

void stats_free(struct stats *stats)
{
    free(stats->buckets);
    *stats = (struct stats){0};
}

bool stats_is_estimate(const struct stats *stats)
{
    return stats->moments.samples + stats->summed < stats->count;
}

bool stats_has_total(const struct stats *stats)
{
    return stats->moments.samples || stats->total > 0;
}

double stats_mean(const struct stats *stats)
{
    return stats->count > stats->untimed ? stats->total / (double)(stats->count - stats->untimed) : 0;
}

double stats_margin(const struct stats *stats)
{
    return 1.96 * sqrt(stats->variance) + stats->slack;
}

double stats_percentile(const struct stats *stats, double fraction)
{
    double weight = 0;
    for (unsigned i = 0; i < stats->bucket_count; i++)
        weight += stats->buckets[i];
    double wanted = weight * fraction * (1 - 1e-12);
    for (unsigned i = 0; i < stats->bucket_count; i++) {
        wanted -= stats->buckets[i];
        if (wanted <= 0) {
            unsigned bucket = stats->first_bucket + i;
            double middle = (stats_bucket_start(bucket) + stats_bucket_start(bucket + 1) - 1) / 2;
            return fmin(fmax(middle, stats->moments.min), stats->moments.max);
        }
    }
    return stats->moments.max;
}
