#include "profiler/collect/log/line.h"

#include "common/text.h"
#include <stdio.h>

enum { NUMBER_SIZE = 32 };

void line_fixed(struct line *line, uint64_t value, unsigned decimals)
{
    char digits[NUMBER_SIZE], *end = digits + sizeof digits, *at = end;
    for (unsigned i = 0; i < decimals; i++, value /= 10)
        *--at = (char)('0' + value % 10);
    if (decimals)
        *--at = '.';
    do
        *--at = (char)('0' + value % 10);
    while (value /= 10);
    line_bytes(line, at, (size_t)(end - at));
}

void line_signed(struct line *line, int64_t value)
{
    if (value < 0)
        line_text(line, "-");
    line_fixed(line, value < 0 ? -(uint64_t)value : (uint64_t)value, 0);
}

void line_hex(struct line *line, uint64_t value)
{
    char digits[NUMBER_SIZE], *end = digits + sizeof digits, *at = end;
    do
        *--at = "0123456789abcdef"[value & 15];
    while (value >>= 4);
    *--at = 'x';
    *--at = '0';
    line_bytes(line, at, (size_t)(end - at));
}

void line_real(struct line *line, double value)
{
    char digits[NUMBER_SIZE];
    snprintf(digits, sizeof digits, "%.7g", value);
    char *comma = strchr(digits, ',');
    if (comma)
        *comma = '.';
    line_text(line, digits);
}

void line_quoted(struct line *line, const char *text)
{
    char clean[LINE_MOST_QUOTED + 4];
    size_t size = strnlen(text, LINE_MOST_QUOTED);
    memcpy(mempcpy(clean, text, size), "...", 4);
    clean[text[size] ? size + 3 : size] = '\0';
    line_text(line, "\"");
    for (const char *at = text_clean(clean); *at;) {
        size_t plain = strcspn(at, "\"\\");
        line_bytes(line, at, plain);
        at += plain;
        if (*at)
            line_bytes(line, (char[]){'\\', *at++}, 2);
    }
    line_text(line, "\"");
}
