/* Reading the options from an environment, and expanding names. */
#include "common/options.h"
#include "tests/unit/said.h"
#include <stdio.h>

static struct options options;

/* Returns the complaints. */
#define READ(...) (said_start(), options_read(&options, (char *[]){__VA_ARGS__, NULL}, true), said_end())

TEST(an_empty_value_is_unset_and_other_variables_are_not_ours)
{
    assert_string_equal(
        READ("PATH=/bin", "GPUSHIM_COUNT=", "GPUSHIM_FROM_START= \r", "GPUSHIM_INTERNAL_RUN=1"), "");
    assert_int_equal(options.count, -1);
    assert_true(options.from_start);
    assert_false(options.bad_requirement);
}

TEST(case_spaces_and_line_ends_do_not_matter)
{
    assert_string_equal(
        READ("GPUSHIM_POLICY= Memory\r\n", "GPUSHIM_MIN_FREE=\t1 gib ", "GPUSHIM_JOB= My Job\r"), "");
    assert_int_equal(options.policy, POLICY_MEMORY);
    assert_int_equal(options.min_free, 1 << 30);
    assert_string_equal(options.job, "My Job");
}

TEST(a_bad_setting_is_named_and_takes_its_default)
{
    assert_string_equal(READ("GPUSHIM_TIMING=fast"),
                        "gpushim: GPUSHIM_TIMING=\"fast\" is not valid; accepted: auto, "
                        "all, host, off. Using the default: auto\n");
    assert_int_equal(options.timing, TIMING_AUTO);
    assert_false(options.bad_requirement);
}

TEST(every_bad_requirement_denies_the_gpus)
{
    static char *const variables[] = {"GPUSHIM_DEVICES=x", "GPUSHIM_COUNT=x",     "GPUSHIM_MIN_FREE=20",
                                      "GPUSHIM_MIN_CC=x",  "GPUSHIM_EXCLUSIVE=x", "GPUSHIM_WAIT=x"};
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        assert_non_null(strstr(READ(variables[i], "GPUSHIM_POLICY=auto"), "The program gets no GPU"));
        assert_true(options.bad_requirement);
    }
}

TEST(a_misspelt_name_gets_the_whole_list)
{
    assert_non_null(strstr(READ("gpushim_policy=off"), "gpushim_policy is not an option"));
    assert_int_equal(options.policy, POLICY_AUTO);
    const char *complaint = READ("GPUSHIM_MINFREE=1G");
    for (const struct option_row *row = option_rows; row->name; row++)
        assert_non_null(strstr(complaint, row->name));
}

TEST(each_stated_default_is_the_real_one)
{
    static struct options defaults;
    options_read(&defaults, NULL, false);
    for (const struct option_row *row = option_rows; row->name; row++) {
        options_read(&options, NULL, false);
        if (strcmp(row->fallback, "unset") != 0 && !strchr(row->fallback, ' '))
            assert_true(options_set(&options, row, row->fallback));
        assert_memory_equal(&options, &defaults, sizeof options);
    }
}

TEST(the_innermost_launcher_gives_the_rank)
{
    clearenv();
    assert_int_equal(options_rank(), -1);
    setenv("SLURM_PROCID", "1", true);
    setenv("RANK", "first", true);
    assert_int_equal(options_rank(), 1);
    setenv("RANK", "12", true);
    assert_int_equal(options_rank(), 12);
}

TEST(patterns_expand_or_say_that_they_do_not_fit)
{
    char result[PATH_MAX], expected[PATH_MAX], host[HOST_NAME_MAX + 1] = "";
    setenv("RANK", "12", true);
    gethostname(host, HOST_NAME_MAX);
    snprintf(expected, sizeof expected, "%d.%s.12.%%p.%%x.%%", getpid(), host);
    assert_true(options_expand("%p.%h.%r.%%p.%x.%", result, sizeof result));
    assert_string_equal(result, expected);
    assert_true(options_expand("a%r", result, 4));
    assert_false(options_expand("a%r", result, 3));
}

TEST(a_relative_path_stays_with_the_first_folder)
{
    char before[PATH_MAX], after[PATH_MAX];
    assert_true(options_expand_path("out.json", before));
    assert_int_equal(chdir("/proc"), 0);
    assert_true(options_expand_path("out.json", after));
    assert_int_equal(*before, '/');
    assert_string_equal(before, after);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_empty_value_is_unset_and_other_variables_are_not_ours),
        cmocka_unit_test(case_spaces_and_line_ends_do_not_matter),
        cmocka_unit_test(a_bad_setting_is_named_and_takes_its_default),
        cmocka_unit_test(every_bad_requirement_denies_the_gpus),
        cmocka_unit_test(a_misspelt_name_gets_the_whole_list),
        cmocka_unit_test(each_stated_default_is_the_real_one),
        cmocka_unit_test(the_innermost_launcher_gives_the_rank),
        cmocka_unit_test(patterns_expand_or_say_that_they_do_not_fit),
        cmocka_unit_test(a_relative_path_stays_with_the_first_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
