#include "profiler/estimate/busy.h"

#include "profiler/profile/totals.h"
#include <math.h>

/* The busy time of blind launches that no observation has made up for. */
static double lack_ns(const struct record_busy *busy, double total_ns, struct blind blind)
{
    double room = fmin(fdim((double)busy->unseen_ns, 0), fdim(total_ns, record_busy_ns(busy, INFINITY)));
    return fmin(blind.least_ns, room);
}

/* Nothing corrects the overlap of streams, which may be twice what was predicted. */
static double most_overlap_ns(const struct record_busy *busy)
{
    return 2 * (double)busy->overlap_ns;
}

double reader_accounted_ns(const struct record_busy *busy, double total_ns, struct blind blind)
{
    return record_busy_ns(busy, INFINITY) + lack_ns(busy, total_ns, blind) + most_overlap_ns(busy);
}

double reader_blind_excess(const struct record_busy *busy, double total_ns, double guess_ns,
                           double samples_ns)
{
    double most = record_busy_ns(busy, INFINITY) + fdim((double)busy->unseen_ns, 0);
    double doubt = 0.1 * total_ns + fdim((double)busy->gaps_ns, 0);
    bool possible = samples_ns < 1.1 * most; /* or the two clocks disagree */
    if (busy->streams != 1 || busy->is_blind || !possible || total_ns - most <= doubt || guess_ns <= doubt)
        return 0;
    return fmin((total_ns - most) / guess_ns, 1);
}

double reader_fit(struct stats *time, struct sampled measured, double doubt_ns)
{
    double count = (double)time->count, launches = (double)measured.launches;
    if (time->count == time->moments.samples || time->untimed || launches < fmax(count / 3, 1))
        return 0;
    double mean = measured.total_ns / launches - RECORD_GAP_NS, misfit = fabs(mean * count - time->total);
    const struct moments *seen = &time->moments;
    bool possible = mean > fmax(seen->min / 4, 2 * seen->min - seen->max); /* or the two clocks disagree */
    if (!possible || misfit < RECORD_GAP_NS * count + 0.05 * time->total + doubt_ns * count / launches)
        return 0;
    bool chance = misfit < 2 * sqrt(time->variance);
    if (chance || mean * count < time->total)
        time->total = mean * count;
    return chance ? 0 : misfit + doubt_ns;
}

double reader_trim(struct stats *time, double samples_ns, double suspect_ns, double excess_ns)
{
    const struct moments *seen = &time->moments;
    double others = (double)(time->count - time->untimed) - (double)seen->samples;
    double least = seen->max + ((double)seen->samples - 1 + others) * seen->min;
    double long_ns = samples_ns - (double)seen->samples * seen->min;
    bool rests_on_few = sqrt(time->variance) > time->total / 4;
    if (others <= 0 || seen->max <= 10 * seen->min || !rests_on_few || suspect_ns < long_ns / 2 ||
        excess_ns <= 0)
        return 0;
    double cut = fmin(fmin(excess_ns, 2 * sqrt(time->variance)), fdim(time->total, least));
    time->total -= cut;
    time->slack += cut;
    return cut;
}

/* The measure rests on each launch's usual time as it was known then, except where it was corrected. So it
 * overrules the samples only by as much as was corrected, or where the GPU was nearly always behind. */
void reader_balance(struct gpu_row *gpu, const struct record_busy *busy, struct sampled sampled,
                    struct blind blind, double serialised_ns, double wall_ns, double paused_ns)
{
    enum { GAP_DOUBT_NS = 700, WAKE_DOUBT_NS = 100000, LEAST_NS = 1000000 };
    double end_ns = wall_ns + paused_ns, startup_ns = fmin((double)busy->startup_ns, wall_ns);
    double measured = record_busy_ns(busy, end_ns) + lack_ns(busy, sampled.total_ns, blind);
    double difference = measured - sampled.total_ns;
    double gaps = fmin((double)busy->backlogged, (double)busy->gaps_ns / RECORD_GAP_NS);
    double plain_doubt = 0.02 * measured + WAKE_DOUBT_NS * (double)busy->late_waits;
    double doubt = plain_doubt + GAP_DOUBT_NS * gaps;
    double more = fmin(difference, (double)busy->overrun_ns), less = -difference;
    double unfitted = sampled.total_ns - record_busy_ns(busy, INFINITY) - blind.most_ns;
    double overlap = most_overlap_ns(busy);
    overlap = fmax(overlap, fmin(unfitted, overlap + blind.abreast_ns));
    if ((double)busy->backlogged < 0.9 * (double)sampled.launches)
        less = fmin(less, overlap + (double)busy->underrun_ns + fdim((double)busy->until_ns, end_ns));
    if (more < doubt) /* an error in the gaps comes in small steps, and a long run in one */
        more = fmin(more, (double)busy->surprise_ns);
    more = more > plain_doubt + LEAST_NS ? more : 0;
    double busy_ns = fmin(sampled.total_ns + more - (less > doubt ? less : 0), wall_ns - startup_ns);
    gpu->startup_ns = totals_whole_ns(startup_ns);
    gpu->busy_ns = totals_whole_ns(floor(busy_ns));
    gpu->unexplained_ns = totals_whole_ns(fmin(more, floor(busy_ns)));
    gpu->serialised_ns = serialised_ns > doubt ? totals_whole_ns(fmin(serialised_ns, floor(busy_ns))) : 0;
}
