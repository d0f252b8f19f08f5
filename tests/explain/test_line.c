#include "common/random.h"
#include "profiler/collect/log/line.h"
#include "tests/unit/unit.h"
#include <inttypes.h>
#include <stdio.h>

static const char *text_of(struct line *line)
{
    line->text[line->size] = '\0';
    return line->text;
}

TEST(numbers_read_as_printf_writes_them)
{
    uint64_t seed = 1;
    for (int i = 0; i < 20000; i++) {
        uint64_t value = i < 2 ? (uint64_t)i << 63 : random_next(&seed) >> i % 64;
        struct line line = {0};
        char expected[128];
        line_signed(&line, (int64_t)value);
        line_hex(&line, value);
        line_fixed(&line, value, 3);
        snprintf(expected, sizeof expected, "%" PRId64 "0x%" PRIx64 "%" PRIu64 ".%03" PRIu64, (int64_t)value,
                 value, value / 1000, value % 1000);
        assert_string_equal(text_of(&line), expected);
    }
}

TEST(any_bytes_are_quoted_as_one_json_string)
{
    uint64_t seed = 2;
    for (int i = 0; i < 5000; i++) {
        char text[2 * LINE_MOST_QUOTED] = "";
        for (size_t at = 0; at < i % sizeof text; at++)
            text[at] = "\"\\a\n\033\xc3\xa9\xff "[random_next(&seed) % 9];
        struct line line = {0};
        line_quoted(&line, text);
        const char *at = text_of(&line) + 1;
        for (; *at != '"'; at += 1 + (*at == '\\'))
            assert_true((unsigned char)*at >= ' ' && (*at != '\\' || at[1] == '"' || at[1] == '\\'));
        assert_int_equal(at + 1 - line.text, line.size);
    }
}

TEST(a_full_line_still_ends)
{
    struct line line = {0};
    for (size_t i = 0; i < 2 * sizeof line.text; i++)
        line_text(&line, "x");
    line_end(&line);
    assert_int_equal(line.size, sizeof line.text);
    assert_int_equal(line.text[line.size - 1], '\n');
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_read_as_printf_writes_them),
        cmocka_unit_test(any_bytes_are_quoted_as_one_json_string),
        cmocka_unit_test(a_full_line_still_ends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
