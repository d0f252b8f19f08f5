/* The detectors, on seeded runs of a made-up training loop that pass through the real series. */
#include "common/random.h"
#include "profiler/collect/watch/series.h"
#include "profiler/report/trend.h"
#include "tests/unit/unit.h"
#include <stdlib.h>
#include <string.h>

enum { RUNS = 1000 };

/* Times are in seconds. */
struct job {
    double length, start_up, warm_up, ending; /* it launches nothing in the second and the fourth */
    double warm_up_factor, step, burst;       /* a step's launches come in this share of it */
    double noise, drift, hiccups;
    double period, duty, evaluation_factor;
    double slow_from, slow_factor;
};

static double between(uint64_t *seed, double low, double high)
{
    return low + (high - low) * random_unit(seed);
}

static double spread_between(uint64_t *seed, double low, double high)
{
    return exp(between(seed, log(low), log(high)));
}

static double normal(uint64_t *seed)
{
    return sqrt(-2 * log(1 - random_unit(seed))) * cos(2 * M_PI * random_unit(seed));
}

static struct job draw_job(uint64_t *seed, bool evaluates)
{
    struct job job = {spread_between(seed, 6, 120), .slow_from = INFINITY};
    job.start_up = between(seed, 0, 0.1) * job.length;
    job.warm_up = between(seed, 0, 0.12) * job.length;
    job.ending = between(seed, 0, 0.05) * job.length;
    job.warm_up_factor = spread_between(seed, 0.2, 10);
    job.step = job.length / spread_between(seed, 100, 2000);
    job.burst = between(seed, 0.1, 1);
    job.noise = between(seed, 0, 0.06);
    job.drift = between(seed, 0, 0.015);
    job.hiccups = between(seed, 0, 2) * job.step / job.length;
    job.period = job.length / between(seed, 2, 10);
    job.duty = evaluates ? between(seed, 0.03, 0.15) : 0;
    job.evaluation_factor = spread_between(seed, 0.3, 5);
    return job;
}

static double step_length(const struct job *job, double now, double drift, uint64_t *seed)
{
    double since = now - job->start_up, length = job->step * exp(job->noise * normal(seed) + drift);
    length *= since < job->warm_up ? job->warm_up_factor : 1;
    length *= fmod(since, job->period) > job->period * (1 - job->duty) ? job->evaluation_factor : 1;
    length *= now >= job->slow_from ? job->slow_factor : 1;
    return length + (random_unit(seed) < job->hiccups ? job->length / 100 : 0);
}

/* Returns when the job was found to slow, or -1. */
static double play(const struct job *job, uint64_t *seed, double *factor)
{
    static struct record_bins series;
    double launches[1300] = {0}, drift = 0, rates[RECORD_BINS];
    double now = job->start_up;
    while (now < job->length - job->ending) {
        double kept = exp(-job->step / (job->length / 20));
        drift = kept * drift + job->drift * sqrt(1 - kept * kept) * normal(seed);
        double length = step_length(job, now, drift, seed);
        for (int i = 0; i < 20; i++)
            launches[(size_t)(10 * fmin(now + length * job->burst * i / 20, job->length))]++;
        now += length;
    }
    memset(&series, 0, sizeof series);
    for (int tick = 0; tick < job->length * 10; tick++)
        series_add(&series, (tick + 1) * 1e8, 1e8, &(struct record_bin){1e8, launches[tick]});
    size_t count = 0;
    for (; count < RECORD_BINS && series.bins[count].ns > 0; count++)
        rates[count] = series.bins[count].launches / series.bins[count].ns;
    struct slowdown found;
    if (!trend_find_slowdown(rates, count, &found))
        return -1;
    *factor = found.before / found.after;
    return (double)found.at * series.step_ns / 1e9;
}

static int false_alarms(bool evaluates, double noise)
{
    int alarms = 0;
    for (uint64_t run = 0; run < RUNS; run++) {
        uint64_t seed = random_mix(run);
        struct job job = draw_job(&seed, evaluates);
        job.noise *= noise;
        job.duty *= 2;
        alarms += play(&job, &seed, &(double){0}) >= 0;
    }
    print_message("%d false alarms in %d\n", alarms, RUNS);
    return alarms;
}

static int dated(bool evaluates, double slow_factor)
{
    int right = 0, wrong = 0;
    for (uint64_t run = 0; run < RUNS; run++) {
        uint64_t seed = random_mix(run);
        struct job job = draw_job(&seed, evaluates);
        job.slow_from = between(&seed, 0.4, 0.72) * job.length;
        job.slow_factor = slow_factor;
        double factor = 0, at = play(&job, &seed, &factor);
        bool near = fabs(at - job.slow_from) <= 0.05 * job.length && fabs(factor / slow_factor - 1) < 0.08;
        right += near;
        wrong += !near && at >= 0;
    }
    print_message("%.1f times: %d dated and sized, %d wrongly, %d missed\n", slow_factor, right, wrong,
                  RUNS - right - wrong);
    return right;
}

TEST(a_steady_run_gives_no_finding)
{
    assert_int_equal(false_alarms(false, 1), 0);
}

TEST(evaluation_and_heavy_noise_hardly_ever_give_one)
{
    assert_in_range(false_alarms(true, 1), 0, RUNS / 500);
    assert_in_range(false_alarms(true, 5), 0, RUNS / 100);
}

TEST(a_slowdown_is_dated_within_a_twentieth_of_the_run)
{
    assert_in_range(dated(false, 1.2), RUNS * 0.95, RUNS);
    assert_in_range(dated(false, 2.3), RUNS * 0.97, RUNS);
}

TEST(it_is_mostly_dated_among_evaluations_too)
{
    assert_in_range(dated(true, 1.2), RUNS * 0.8, RUNS);
    assert_in_range(dated(true, 2.3), RUNS * 0.9, RUNS);
}

TEST(a_speed_up_a_dip_and_a_halt_are_no_slowdown)
{
    const double shapes[][4] = {{1, 1, 2, 2}, {2, 2, 1, 2}, {2, 1, 1, 2}, {2, 2, 0, 0}, {2, 1, 2, 1}, {0}};
    for (size_t shape = 0; shape < COUNT_OF(shapes); shape++) {
        double rates[100];
        for (size_t i = 0; i < COUNT_OF(rates); i++)
            rates[i] = shapes[shape][i / 25];
        for (size_t count = 0; count <= COUNT_OF(rates); count += count < 12 ? 1 : 88)
            assert_false(trend_find_slowdown(rates, count, &(struct slowdown){0}));
    }
}

/* A cache fills within the first third, and each step takes some memory and gives it back. */
static bool grows(uint64_t seed, double leak, struct growth *found)
{
    double levels[TREND_MOST], filled = between(&seed, 0.01, 0.33), from = between(&seed, 0, 0.4);
    size_t count = (size_t)between(&seed, 64, TREND_MOST);
    for (size_t i = 0; i < count; i++) {
        double at = (double)i / (double)count;
        levels[i] =
            1000 * fmin(at / filled, 1) + between(&seed, 0, 30) + floor(leak * fdim(at, from) / 20) * 20;
    }
    return trend_find_growth(levels, count, found);
}

TEST(a_leak_is_growth_and_a_cache_that_fills_is_not)
{
    for (uint64_t run = 0; run < RUNS; run++) {
        struct growth found;
        assert_false(grows(random_mix(run), 0, &found));
        assert_true(grows(random_mix(run), 1000, &found));
        assert_true(found.last > found.first + 300);
    }
}

TEST(a_month_fits_the_same_bins_and_loses_nothing)
{
    static struct record_bins series;
    struct record_bin given = {0}, held = {0};
    uint64_t seed = 1;
    while (given.ns < 31 * 86400e9) {
        double ns = between(&seed, 2e8, 2e9);
        struct record_bin span = {ns, 1000, .load_ns = ns * between(&seed, 0, 1)};
        given.ns += ns;
        given.launches += span.launches;
        given.load_ns += span.load_ns;
        series_add(&series, 5e9 + given.ns, ns, &span);
    }
    size_t used = 0;
    for (const struct record_bin *bin = series.bins; bin < series.bins + RECORD_BINS; bin++) {
        assert_true(bin->load_ns >= 0 && bin->load_ns <= bin->ns && bin->ns < series.step_ns * (1 + 1e-6));
        held.ns += bin->ns;
        held.launches += bin->launches;
        held.load_ns += bin->load_ns;
        used += bin->ns > 0;
    }
    assert_in_range(used, RECORD_BINS / 2, RECORD_BINS);
    assert_near(series.origin_ns, 5e9, 1);
    assert_near(held.ns / given.ns, 1, 1e-6);
    assert_near(held.launches / given.launches, 1, 1e-6);
    assert_near(held.load_ns / given.load_ns, 1, 1e-6);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_steady_run_gives_no_finding),
        cmocka_unit_test(evaluation_and_heavy_noise_hardly_ever_give_one),
        cmocka_unit_test(a_slowdown_is_dated_within_a_twentieth_of_the_run),
        cmocka_unit_test(it_is_mostly_dated_among_evaluations_too),
        cmocka_unit_test(a_speed_up_a_dip_and_a_halt_are_no_slowdown),
        cmocka_unit_test(a_leak_is_growth_and_a_cache_that_fills_is_not),
        cmocka_unit_test(a_month_fits_the_same_bins_and_loses_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
