#include "common/random.h"
#include "profiler/profile/stats.h"
#include "tests/unit/known_time.h"
#include "tests/unit/unit.h"
#include <stdlib.h>

enum { SAMPLES = 500, TRIALS = 200 };

static int ascending(const void *left, const void *right)
{
    return (*(const double *)left > *(const double *)right) -
           (*(const double *)left < *(const double *)right);
}

TEST(known_values_give_known_figures)
{
    static const double values[] = {2, 4, 4, 4, 5, 5, 7, 9};
    struct stats stats = {0};
    for (size_t i = 0; i < COUNT_OF(values); i++)
        assert_true(stats_add(&stats, values[i]));
    assert_near(stats.total, 40, 0);
    assert_near(stats_mean(&stats), 5, 0);
    assert_near(moments_deviation(&stats.moments), 2, 1e-12);
    assert_near(stats_percentile(&stats, 0.5), 4, 0);
    assert_near(stats_percentile(&stats, 0.99), 9, 0);
    assert_false(stats_is_estimate(&stats));
    stats_free(&stats);
}

TEST(every_duration_lies_in_its_bucket)
{
    for (unsigned bucket = 0; bucket < STATS_BUCKETS; bucket++) {
        assert_int_equal(stats_bucket(stats_bucket_start(bucket)), bucket);
        assert_int_equal(stats_bucket(stats_bucket_start(bucket + 1) - 1), bucket);
    }
    assert_int_equal(stats_bucket(1e300), STATS_BUCKETS - 1);
}

TEST(merging_any_split_matches_the_samples_themselves)
{
    uint64_t seed = 1;
    for (int trial = 0; trial < TRIALS; trial++) {
        struct stats parts[4] = {0}, all = {0};
        double values[SAMPLES], sum = 0, squares = 0, range = 1 + 25 * random_unit(&seed);
        size_t count = 1 + random_next(&seed) % SAMPLES;
        for (size_t i = 0; i < count; i++) {
            sum += values[i] = floor(exp(range * random_unit(&seed)));
            assert_true(stats_add(&parts[random_next(&seed) % COUNT_OF(parts)], values[i]));
        }
        for (size_t i = 0; i < COUNT_OF(parts); i++) {
            assert_true(stats_merge(&all, &parts[i]));
            stats_free(&parts[i]);
        }
        for (size_t i = 0; i < count; i++)
            squares += pow(values[i] - sum / (double)count, 2);
        qsort(values, count, sizeof *values, ascending);
        assert_int_equal(all.count, count);
        assert_near(all.total, sum, 0);
        assert_near(all.moments.min, values[0], 0);
        assert_near(all.moments.max, values[count - 1], 0);
        assert_near(moments_deviation(&all.moments), sqrt(squares / (double)count), 1e-9 * values[count - 1]);
        for (size_t percent = 1; percent <= 100; percent++) {
            double exact = values[(count * percent + 99) / 100 - 1];
            assert_near(stats_percentile(&all, (double)percent / 100), exact, exact / 32);
        }
        stats_free(&all);
    }
}

TEST(a_small_spread_survives_ten_billion_large_samples)
{
    struct stats stats = {0};
    for (int i = 0; i < 1000; i++)
        stats_add(&stats, 1e9 + (i % 2 ? 3 : -3));
    while (stats.count < 10000000000) {
        struct stats copy = {0};
        stats_merge(&copy, &stats);
        stats_merge(&stats, &copy);
        stats_free(&copy);
    }
    for (int i = 0; i < 1000; i++)
        stats_add(&stats, 1e9 + (i % 2 ? 3 : -3));
    assert_near(moments_deviation(&stats.moments), 3, 1e-4);
    assert_near(stats_mean(&stats), 1e9, 1e-3);
    stats_free(&stats);
}

TEST(a_weight_counts_as_that_many_samples)
{
    struct moments weighted = {0}, repeated = {0};
    moments_add(&weighted, 10, 3);
    moments_add(&weighted, 50, 1);
    for (int i = 0; i < 4; i++)
        moments_add(&repeated, i < 3 ? 10 : 50, 1);
    assert_near(weighted.mean, 20, 1e-12);
    assert_near(moments_deviation(&weighted), moments_deviation(&repeated), 1e-12);
}

TEST(sampling_errors_add_in_squares_and_the_methods_own_in_full)
{
    struct stats into = {.variance = 9, .slack = 1};
    stats_merge(&into, &(struct stats){.variance = 16, .slack = 2, .upper_bound = true});
    assert_near(stats_margin(&into), 1.96 * 5 + 3, 1e-12);
    assert_true(into.upper_bound);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(known_values_give_known_figures),
        cmocka_unit_test(every_duration_lies_in_its_bucket),
        cmocka_unit_test(merging_any_split_matches_the_samples_themselves),
        cmocka_unit_test(a_small_spread_survives_ten_billion_large_samples),
        cmocka_unit_test(a_weight_counts_as_that_many_samples),
        cmocka_unit_test(sampling_errors_add_in_squares_and_the_methods_own_in_full),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
