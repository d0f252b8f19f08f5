#include "cli/pace.h"

#include "common/macros.h"
#include "profiler/report/loop.h"
#include "profiler/report/steps.h"
#include "profiler/report/trend.h"
#include <math.h>

/* A card's clocks follow its heat and its power. */
#define CARD_WANDER 0.01
/* A host whose speed differs between processes is unsteady within one too, if less so. One that sleeps is
 * not. */
#define WANDER_FOR_SCATTER 10
/* It would be 4 if the blocks of a run were independent. */
#define SCATTER_OVER_ERROR 3
/* Steps that are far shorter than their work, even side by side on this many streams, only queued it. */
#define MOST_OVERLAP 8

static void fill_blocks(struct pace *pace, const struct profile *profile, const struct loop_row *loop)
{
    const struct step_bin_row *bins[STEPS_MOST_BINS];
    double lengths[STEPS_MOST_BINS];
    size_t count = steps_bins(profile, loop, bins);
    for (size_t i = 0; i < count; i++)
        lengths[i] = (double)(bins[i]->median_ns ?: bins[i]->ns / MAX(bins[i]->count, 1));
    for (size_t i = 0; count >= PACE_BLOCKS && i < PACE_BLOCKS; i++) {
        size_t from = i * count / PACE_BLOCKS, to = (i + 1) * count / PACE_BLOCKS;
        pace->blocks[i] = trend_quantile(lengths + from, to - from, 0.5);
    }
}

bool pace_of(struct pace *pace, const struct profile *profile, const struct totals *totals)
{
    size_t processes;
    const struct loop_row *loop = steps_main(profile, &processes);
    const struct books *books = &totals->books;
    if (!loop)
        return false;
    double mean = (double)(loop->mean_ns ?: loop->median_ns), working = 0;
    if (books->busy > 0)
        working = loop_busy_share(profile, totals, loop) * fdim(1, books->gaps / books->busy);
    *pace = (struct pace){loop->count,
                          .launches = loop->launches,
                          (double)loop->median_ns,
                          pow((double)loop->margin_ns / 1.96, 2),
                          mean,
                          .host_paced = fdim(1, working) * mean,
                          2 * (double)loop->steady_ns >= fmax(books->busy, books->work / MOST_OVERLAP) &&
                              2 * processes >= profile->steps.count};
    for (size_t i = 0; i < profile->steps.count; i++)
        pace->steady_count += (double)profile->steps.rows[i]->steady_count;
    fill_blocks(pace, profile, loop);
    return true;
}

/* Steps may cease to be most of the run only by getting clearly faster. As many launches in all, in steps of
 * another size, are the same work cut at other places. */
bool pace_is_comparable(const struct pace *old, const struct pace *new)
{
    double more_steps = fabs(log((double)new->count / (double)old->count));
    double more_launches =
        fabs(log((double)new->count *new->launches / ((double)old->count * old->launches)));
    bool are_most = new->is_most || (old->is_most && new->median < 0.9 * old->median);
    return are_most && !(more_steps > log(1.5) && more_launches < more_steps / 4);
}

/* About 1.7 standard deviations. */
static double scatter_of(const double blocks[PACE_BLOCKS])
{
    return trend_quantile(blocks, PACE_BLOCKS, 0.8) - trend_quantile(blocks, PACE_BLOCKS, 0.2);
}

static double margin_of(struct pace_noise noise)
{
    return COMPARE_STANDARD_ERRORS * sqrt(noise.variance) + noise.slack;
}

/* Time that only one run spent idle is a change, and not the host's speed. */
static struct pace_noise noise_of(const struct pace *old, const struct pace *new, double variance,
                                  double scatter)
{
    double host =
        fmin(TREND_HOST_WANDER * fmin(old->host_paced, new->host_paced), WANDER_FOR_SCATTER * scatter);
    return (struct pace_noise){variance, CARD_WANDER * fmin(old->median, new->median) + host};
}

/* Steps that take the same course in both runs are not unsteady: a sequence grows, or the card meets its
 * power limit. So the runs are also compared block by block. And a run that drifts far from the other is
 * no less sure to differ than one that kept the nearer of its blocks throughout. */
struct pace_noise pace_noise(const struct pace *old, const struct pace *new)
{
    if (!(*old->blocks > 0 && *new->blocks > 0))
        return noise_of(old, new, old->variance + new->variance, INFINITY);
    double differences[PACE_BLOCKS], own = fmax(scatter_of(old->blocks), scatter_of(new->blocks));
    for (size_t i = 0; i < PACE_BLOCKS; i++)
        differences[i] = new->blocks[i] - old->blocks[i];
    double scatter = scatter_of(differences);
    struct pace_noise apart = noise_of(old, new, old->variance + new->variance, own),
                      paired = noise_of(old, new, pow(scatter / SCATTER_OVER_ERROR, 2),
                                        scatter < own / 4 ? scatter : own);
    double change = new->median - old->median;
    paired.slack += fdim(fabs(change), fabs(trend_quantile(differences, PACE_BLOCKS, 0.5)));
    struct pace_noise noise = margin_of(paired) < margin_of(apart) ? paired : apart,
                      nearer = noise_of(old, new, 2 * fmin(old->variance, new->variance), own);
    nearer.slack += change > 0 ? fdim(change, trend_quantile(differences, PACE_BLOCKS, 0.2))
                               : fdim(trend_quantile(differences, PACE_BLOCKS, 0.8), change);
    return margin_of(nearer) < fmin(margin_of(noise), fabs(change)) ? nearer : noise;
}
