/* The budget and the estimator together, on made-up runs of kernels whose true total is known. */
#include "common/random.h"
#include "profiler/collect/sample/budget.h"
#include "tests/unit/unit.h"

typedef double duration_at(uint64_t launch, uint64_t count, uint64_t *seed);

static double steady(uint64_t launch UNUSED, uint64_t count UNUSED, uint64_t *seed)
{
    return 19000 + 2000 * random_unit(seed);
}

static double drifting(uint64_t launch, uint64_t count, uint64_t *seed UNUSED)
{
    return 5000 + 45000 * (double)launch / (double)count;
}

static double alternating(uint64_t launch, uint64_t count UNUSED, uint64_t *seed UNUSED)
{
    return launch % 2 ? 50000 : 5000;
}

static double rarely_long(uint64_t launch UNUSED, uint64_t count UNUSED, uint64_t *seed)
{
    return random_unit(seed) < 0.01 ? 500000 : 10000;
}

static double cold_at_first(uint64_t launch, uint64_t count, uint64_t *seed)
{
    return launch ? steady(launch, count, seed) : 1e9;
}

struct outcome {
    struct stats stats;
    double truth;
};

/* One row on one stream, whose samples finish at once. The host spends `gap_ns` between launches. */
static struct outcome run(duration_at *duration, uint64_t count, float gap_ns, uint64_t seed)
{
    struct outcome outcome = {0};
    struct estimator estimator = {0};
    struct budget_row row = {.warm_up = 1};
    float debt = 0, host_ns = budget_host_ns(gap_ns);
    for (uint64_t launch = 0; launch < count; launch++) {
        double ns = duration(launch, count, &seed);
        float chance = fminf(budget_chance(row, budget_allow(debt, (float)outcome.truth), host_ns), 1);
        chance = launch < BUDGET_FIRST_LAUNCHES ? 1 : chance;
        debt = budget_repay(debt, budget_larger(row.usual_ns, host_ns));
        outcome.truth += ns;
        if (random_unit(&seed) < chance) {
            debt++;
            estimator_add(&estimator, ns, 1 / chance);
            row = budget_row_of(&estimator.rest, estimator.all.samples);
        }
    }
    estimator_finish(&estimator, count, &outcome.stats);
    return outcome;
}

TEST(totals_have_no_bias_and_their_intervals_hold_about_95_times_in_100)
{
    enum { TRIALS = 300 };
    static const struct {
        const char *name;
        duration_at *duration;
    } kinds[] = {{"steady", steady},
                 {"drifting", drifting},
                 {"alternating", alternating},
                 {"rarely long", rarely_long},
                 {"cold at first", cold_at_first}};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        for (uint64_t count = 2000; count <= 50000; count *= 25) {
            double bias = 0, held = 0, width = 0;
            for (uint64_t seed = 0; seed < TRIALS; seed++) {
                struct outcome outcome = run(kinds[i].duration, count, 0, random_mix(seed));
                double error = outcome.stats.total - outcome.truth;
                bias += error / outcome.truth / TRIALS;
                held += (double)(fabs(error) <= stats_margin(&outcome.stats)) / TRIALS;
                width += stats_margin(&outcome.stats) / outcome.truth / TRIALS;
            }
            print_message("%s, %d launches: bias %+.1f%%, margin %.1f%%, held %.0f%%\n", kinds[i].name,
                          (int)count, bias * 100, width * 100, held * 100);
            assert_near(bias, 0, 0.05);
            assert_true(held >= 0.9 ||
                        kinds[i].duration == rarely_long); /* samples cannot show what they missed */
            assert_true(width < (kinds[i].duration == steady ? 0.03 : 1.5));
        }
    }
}

enum { SAMPLE_NS = 10000 };

static double share_of(struct outcome outcome)
{
    return (double)outcome.stats.moments.samples * SAMPLE_NS / outcome.truth;
}

TEST(a_long_run_spends_a_quarter_of_a_percent_on_samples_however_its_kernels_vary)
{
    assert_true(share_of(run(steady, 2000000, 0, 1)) < 0.0025);
    assert_true(share_of(run(alternating, 5000000, 0, 1)) < 0.003);
}

TEST(a_server_that_mostly_idles_pays_the_same_share_as_a_busy_one)
{
    assert_near(share_of(run(steady, 200000, 7e6F, 1)), share_of(run(steady, 200000, 0, 1)), 0.0001);
}

TEST(there_is_no_opening_burst)
{
    double samples = 0;
    for (uint64_t seed = 0; seed < 100; seed++)
        samples +=
            (double)(run(steady, 250, 0, random_mix(seed)).stats.moments.samples - BUDGET_FIRST_LAUNCHES);
    assert_true(samples / 100 * SAMPLE_NS < 0.011 * 250 * 20000);
}

TEST(a_total_of_nothing_but_samples_is_exact)
{
    struct outcome outcome = run(alternating, BUDGET_FIRST_LAUNCHES, 0, 1);
    assert_near(outcome.stats.total, outcome.truth, 0);
    assert_near(stats_margin(&outcome.stats), 0, 0);
}

TEST(chances_fall_towards_the_cap_and_end_there)
{
    assert_near(budget_room(0), 1, 0);
    for (unsigned unfinished = 1; unfinished < BUDGET_MOST_UNFINISHED; unfinished++)
        assert_true(budget_room(unfinished) > 0 && budget_room(unfinished) <= budget_room(unfinished - 1));
    assert_near(budget_room(BUDGET_MOST_UNFINISHED), 0, 0);
}

/* What the account expects after 400 samples, of which every `period`th up to the `last` takes `long_ns`. */
static float expected_after(double ns, double long_ns, int period, int last)
{
    struct moments samples = {0};
    float expected = 0;
    for (int i = 1; i <= 400; i++) {
        struct moments before = samples;
        double sample = i % period || i > last ? ns : long_ns;
        moments_add(&samples, sample, 100);
        expected = budget_expect(expected, sample, &before, &samples);
    }
    return expected;
}

TEST(the_busy_account_expects_long_runs_only_while_they_keep_coming)
{
    for (uint64_t trial = 0, seed = 1; trial < 200; trial++) {
        double ns = 10000 + 90000 * random_unit(&seed);
        assert_near(expected_after(ns, 2e7, 399, 400), ns, 1);
        assert_near(expected_after(ns, 2e7, 4, 40), ns, ns / 100);
        assert_near(expected_after(ns, 2e7, 4, 400), 5e6, 4e5);
        assert_near(expected_after(ns, 1e6, 4, 40), ns + (1e6 - ns) / 40, 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(totals_have_no_bias_and_their_intervals_hold_about_95_times_in_100),
        cmocka_unit_test(a_long_run_spends_a_quarter_of_a_percent_on_samples_however_its_kernels_vary),
        cmocka_unit_test(a_server_that_mostly_idles_pays_the_same_share_as_a_busy_one),
        cmocka_unit_test(there_is_no_opening_burst),
        cmocka_unit_test(a_total_of_nothing_but_samples_is_exact),
        cmocka_unit_test(chances_fall_towards_the_cap_and_end_there),
        cmocka_unit_test(the_busy_account_expects_long_runs_only_while_they_keep_coming),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
