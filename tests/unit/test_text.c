/* Text for people: cleaning, durations and sizes. */
#include "common/random.h"
#include "common/text.h"
#include "tests/unit/unit.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void assert_cleans(const char *text, const char *expected)
{
    char copy[64];
    snprintf(copy, sizeof copy, "%s", text);
    assert_string_equal(text_clean(copy), expected);
}

TEST(printable_text_of_any_language_is_kept)
{
    assert_cleans("gemm<float, 4> é 行列 🙂", "gemm<float, 4> é 行列 🙂");
}

TEST(nothing_can_steer_a_terminal)
{
    assert_cleans("a\033[2Jb\r\n\t\x7f", "a?[2Jb????");
    assert_cleans("\xc2\x9b", "??"); /* the one-character control sequence introducer */
    assert_cleans((char[]){'\xe2', '\x80', '\xae', 0}, "???"); /* right-to-left override */
}

TEST(broken_utf8_is_replaced)
{
    assert_cleans("\xc0\xaf", "??");           /* overlong */
    assert_cleans("\xed\xa0\x80", "???");      /* a surrogate */
    assert_cleans("\xf4\x90\x80\x80", "????"); /* past the last code */
    assert_cleans("x\xe8\xa1", "x??");         /* cut short */
    assert_cleans("\x80\xff", "??");
}

TEST(figures_have_three_digits_and_the_next_unit_when_rounding_reaches_it)
{
    static const struct {
        double ns;
        const char *text;
    } cases[] = {{0, "0 ns"},           {-0.2, "0 ns"},      {812, "812 ns"},   {999.4, "999 ns"},
                 {999.6, "1.00 us"},    {9996, "10.0 us"},   {99960, "100 us"}, {1.25e6, "1.25 ms"},
                 {-1.05e6, "-1.05 ms"}, {150e9, "2.50 min"}, {7200e9, "2.00 h"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_string_equal(text_duration(cases[i].ns).text, cases[i].text);
    assert_string_equal(text_bytes(512).text, "512 B");
    assert_string_equal(text_bytes(1024).text, "1.00 KiB");
    assert_string_equal(text_bytes(79.6 * 0x1p30).text, "79.6 GiB");
}

TEST(a_printed_duration_is_within_half_a_percent)
{
    static const struct {
        const char *name;
        double ns;
    } units[] = {{" ns", 1}, {" us", 1e3}, {" ms", 1e6}, {" s", 1e9}, {" min", 60e9}, {" h", 3600e9}};
    uint64_t seed = 1;
    for (int round = 0; round < 50000; round++) {
        double ns = pow(10, 2 + 14 * random_unit(&seed)), read = 0;
        struct text text = text_duration(ns);
        char *unit;
        double number = strtod(text.text, &unit);
        for (size_t i = 0; i < COUNT_OF(units); i++)
            read += strcmp(unit, units[i].name) ? 0 : number * units[i].ns;
        assert_near(read, ns, ns * 0.005);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(printable_text_of_any_language_is_kept),
        cmocka_unit_test(nothing_can_steer_a_terminal),
        cmocka_unit_test(broken_utf8_is_replaced),
        cmocka_unit_test(figures_have_three_digits_and_the_next_unit_when_rounding_reaches_it),
        cmocka_unit_test(a_printed_duration_is_within_half_a_percent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
