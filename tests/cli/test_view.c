/* A frame of `gpushim top`, from two made-up readings that lie a second apart. */
#include "cli/view.h"
#include "tests/unit/unit.h"
#include <regex.h>
#include <stdlib.h>

enum { MS = 1000000 };

static struct activity_process process;

static void add_reading(struct profile *profile, const char *source, uint64_t busy_ms, uint64_t launches)
{
    struct stats time = {launches, .total = (double)launches * MS,
                         .moments = {launches, (double)launches, MS}};
    profile_add_processes(profile, &(struct process_row){.rank = -1, .command = "app", .running = true});
    profile_add_gpus(profile, &(struct gpu_row){.busy_ns = busy_ms * MS, .busy_source = source});
    profile_add_work(profile, &(struct work_row){"kernel", "k", .count = launches, .time = time});
    profile_add_calls(profile, &(struct call_row){"cudaLaunchKernel", .count = launches, .host = time});
}

/* Checks the frame against an extended regular expression, and ends the readings. */
static void expect(const char *pattern)
{
    char *text;
    size_t size;
    regex_t regex;
    FILE *out = open_memstream(&text, &size);
    view_print(&(struct view){{&process, 1, .seconds = 1}}, out, 0);
    fclose(out);
    assert_int_equal(regcomp(&regex, pattern, REG_EXTENDED | REG_NOSUB), 0);
    if (regexec(&regex, text, 0, NULL, 0))
        fail_msg("no \"%s\" in\n%s", pattern, text);
    regfree(&regex);
    free(text);
    profile_free(&process.before);
    profile_free(&process.now);
}

TEST(busy_time_has_its_source_and_the_work_beside_it)
{
    add_reading(&process.before, "card", 5000, 1000);
    add_reading(&process.now, "card", 5600, 1300);
    expect(" 60.0% +300 +30.0% +card +30.0% +300 .*  Call\n");
}

TEST(busy_time_is_unknown_for_the_interval_in_which_its_source_changes)
{
    add_reading(&process.before, "samples", 1000, 1000);
    add_reading(&process.now, "card", 2600, 1300);
    expect(" - +300 +30.0% +30.0% ");
}

TEST(a_getter_that_went_uncounted_stays_in_view_and_makes_the_rates_floors)
{
    struct call_row getter = {"cudaGetDevice", .count = 10000, .uncounted = true};
    add_reading(&process.before, "card", 5000, 1000);
    add_reading(&process.now, "card", 5600, 1300);
    profile_add_calls(&process.before, &getter);
    profile_add_calls(&process.now, &getter);
    expect("card +>30.0% +>300 .*no longer counted.* 30.0% +300 .*cudaLaunchKernel\n +>0.0% +>0 +- "
           "+cudaGetDevice");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(busy_time_has_its_source_and_the_work_beside_it),
        cmocka_unit_test(busy_time_is_unknown_for_the_interval_in_which_its_source_changes),
        cmocka_unit_test(a_getter_that_went_uncounted_stays_in_view_and_makes_the_rates_floors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
