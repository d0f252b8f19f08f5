/* Shell patterns, against the C library's. */
#include "common/patterns.h"
#include "common/random.h"
#include "tests/unit/unit.h"
#include <fnmatch.h>
#include <string.h>

static void compose(char *text, uint64_t seed, const char *const *parts, size_t count)
{
    *text = '\0';
    for (uint64_t left = 1 + random_mix(seed) % 6; left--;)
        text = stpcpy(text, parts[random_mix(seed * 8 + left) % count]);
}

TEST(one_pattern_fits_what_fnmatch_says)
{
    static const char *const elements[] = {"a", "B", "/", "*", "*", "?", "[A-Z]", "[ac]", "[a-bC]"};
    static const char *const letters[] = {"a", "a", "B", "C", "c", "/", " ", ""};
    unsigned fitting = 0;
    for (uint64_t seed = 1; seed < 200000; seed += 2) {
        char pattern[64], text[64];
        compose(pattern, seed, elements, COUNT_OF(elements));
        compose(text, seed + 1, letters, COUNT_OF(letters));
        bool fits = !fnmatch(pattern, text, 0);
        if (patterns_match(pattern, text) != fits)
            fail_msg("\"%s\" and \"%s\"", pattern, text);
        fitting += fits;
    }
    assert_in_range(fitting, 5000, 95000);
}

TEST(the_first_pattern_that_fits_decides)
{
    const char *patterns = "cuGraphicsKept !cuGraphics* cuGraph* cuInit";
    assert_true(patterns_match(patterns, "cuGraphicsKept"));
    assert_false(patterns_match(patterns, "cuGraphicsMap"));
    assert_true(patterns_match(patterns, "cuGraphLaunch"));
    assert_true(patterns_match(patterns, "cuInit"));
    assert_false(patterns_match(patterns, "cuInit_v2"));
    assert_false(patterns_match("", ""));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_pattern_fits_what_fnmatch_says),
        cmocka_unit_test(the_first_pattern_that_fits_decides),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
