/* A graph's trend and the fit of its nodes, on made-up runs whose true totals are known. */
#include "common/random.h"
#include "profiler/estimate/estimator.h"
#include "profiler/estimate/fit.h"
#include "tests/unit/unit.h"
#include <string.h>

enum { TRIALS = 300, LAUNCHES = 400, FIRSTS = 3 };

typedef double duration_at(double age, uint64_t *seed);

static double growing(double age, uint64_t *seed)
{
    return 20000 + 400000 * age + 500 * random_unit(seed);
}

static double varying(double age UNUSED, uint64_t *seed)
{
    return 100000 + 200000 * random_unit(seed);
}

static double sawing(double age, uint64_t *seed UNUSED)
{
    return 100000 + 200000 * fmod(age * 5, 1);
}

static double cold_at_first(double age, uint64_t *seed)
{
    return age > 0 ? 100000 + 500 * random_unit(seed) : 5e6;
}

/* Samples come for certain at first, and then ever more seldom. Returns the true total. */
static double play(duration_at *duration, uint64_t seed, struct stats *stats)
{
    struct samples samples = {0};
    struct trend trend = {0};
    double truth = 0;
    for (int launch = 1; launch <= LAUNCHES; launch++) {
        double ns = duration((launch - 1.0) / LAUNCHES, &seed);
        truth += ns;
        if (launch > FIRSTS && random_unit(&seed) > fmax(3.0 / launch, 0.05))
            continue;
        samples_add(&samples, ns, launch - trend.launches);
        trend_add(&trend, ns, launch - trend.launches);
    }
    *stats = (struct stats){0};
    estimator_finish(&samples, LAUNCHES, stats);
    estimator_follow(stats, &trend, LAUNCHES - trend.launches, LAUNCHES, INFINITY);
    return truth;
}

TEST(a_trend_has_no_bias_and_its_interval_holds)
{
    duration_at *const all[] = {growing, varying, sawing, cold_at_first};
    for (size_t kind = 0; kind < COUNT_OF(all); kind++) {
        double error = 0;
        int held = 0;
        for (uint64_t seed = 0; seed < TRIALS; seed++) {
            struct stats stats;
            double truth = play(all[kind], random_mix(seed), &stats);
            error += (stats.total / truth - 1) / TRIALS;
            held += fabs(stats.total - truth) <= stats_margin(&stats);
        }
        print_message("kind %zu: error %.4f, held %d\n", kind, error, held);
        assert_true(fabs(error) < 0.02);
        assert_in_range(held, 93 * TRIALS / 100, TRIALS);
    }
}

TEST(a_steady_drift_is_followed_to_within_a_percent)
{
    for (uint64_t seed = 0; seed < TRIALS; seed++) {
        struct stats stats;
        double truth = play(growing, random_mix(seed), &stats);
        assert_true(fabs(stats.total / truth - 1) < 0.01);
    }
}

/* As a damaged record may hold it. */
TEST(any_trend_that_a_reader_accepts_gives_finite_figures)
{
    static const double numbers[] = {0, 1e-320, 1e-30, 0.5, 1, 2, 400, 1e19, 1e59};
    uint64_t seed = 1;
    for (int trial = 0; trial < 100 * TRIALS; trial++) {
        double all[sizeof(struct trend) / sizeof(double)];
        for (size_t i = 0; i < COUNT_OF(all); i++)
            all[i] = numbers[random_next(&seed) % COUNT_OF(numbers)];
        struct trend trend;
        memcpy(&trend, all, sizeof trend);
        struct stats stats = {LAUNCHES};
        estimator_follow(&stats, &trend, fdim(LAUNCHES, trend.launches), LAUNCHES, INFINITY);
        assert_true(stats.total >= 0 && isfinite(stats.total) && isfinite(stats_margin(&stats)));
    }
}

static struct stats row_of(double each_ns, double error_ns)
{
    return (struct stats){LAUNCHES, .total = LAUNCHES * each_ns, .variance = pow(LAUNCHES * error_ns, 2)};
}

static void fit_all(struct stats *rows, size_t count, struct stats whole, bool has_branches, bool is_partial)
{
    struct fit fit = {.is_partial = is_partial};
    for (size_t i = 0; i < count; i++)
        fit_add(&fit, &rows[i]);
    for (size_t i = 0; i < count; i++)
        fit_node(&fit, &whole, has_branches, &rows[i]);
}

TEST(what_the_nodes_of_a_chain_lack_goes_to_the_one_that_varies)
{
    for (uint64_t seed = 0; seed < TRIALS; seed++) {
        uint64_t random = random_mix(seed);
        double steady = 1e4 + 1e6 * random_unit(&random), other = 1e5 + 1e6 * random_unit(&random);
        struct stats rows[] = {row_of(steady, 10),
                               row_of(other * (0.6 + 0.8 * random_unit(&random)), other / 4)};
        fit_all(rows, COUNT_OF(rows), row_of(steady + other, 100), false, false);
        assert_true(fabs(rows[0].total / (LAUNCHES * steady) - 1) < 0.001);
        assert_true(fabs(rows[1].total / (LAUNCHES * other) - 1) < 0.01);
        assert_true(fabs(rows[1].total - LAUNCHES * other) <= stats_margin(&rows[1]));
    }
}

TEST(what_no_node_is_likely_to_hold_widens_their_intervals)
{
    struct stats rows[] = {row_of(30000, 0), row_of(10000, 0)};
    fit_all(rows, COUNT_OF(rows), row_of(80000, 0), false, false);
    assert_true(rows[0].total < LAUNCHES * 31000.0);
    assert_true(stats_margin(&rows[0]) + stats_margin(&rows[1]) > LAUNCHES * 36000.0);
}

TEST(nodes_keep_their_times_where_they_need_not_add_up)
{
    struct stats overlapping = row_of(90000, 9000), beside_a_wait = row_of(10000, 9000);
    fit_all(&overlapping, 1, row_of(50000, 0), true, false);
    fit_all(&beside_a_wait, 1, row_of(50000, 0), false, true);
    assert_true(overlapping.total == LAUNCHES * 90000.0 && beside_a_wait.total == LAUNCHES * 10000.0);
}

TEST(a_short_node_keeps_the_error_of_its_events_unless_the_whole_settles_it)
{
    struct stats alone = row_of(1550, 0), overlapping = alone, in_noise = alone;
    fit_all(&overlapping, 1, row_of(1100, 0), true, false);
    fit_all(&in_noise, 1, row_of(1100, 50000), false, false);
    assert_true(stats_margin(&overlapping) > LAUNCHES * 300.0 && stats_margin(&in_noise) > LAUNCHES * 300.0);
    alone.count *= 100;
    alone.total *= 100;
    fit_all(&alone, 1, row_of(100 * 1550, 0), false, false);
    assert_true(stats_margin(&alone) < 100 * LAUNCHES * 30.0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_trend_has_no_bias_and_its_interval_holds),
        cmocka_unit_test(a_steady_drift_is_followed_to_within_a_percent),
        cmocka_unit_test(any_trend_that_a_reader_accepts_gives_finite_figures),
        cmocka_unit_test(what_the_nodes_of_a_chain_lack_goes_to_the_one_that_varies),
        cmocka_unit_test(what_no_node_is_likely_to_hold_widens_their_intervals),
        cmocka_unit_test(nodes_keep_their_times_where_they_need_not_add_up),
        cmocka_unit_test(a_short_node_keeps_the_error_of_its_events_unless_the_whole_settles_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
