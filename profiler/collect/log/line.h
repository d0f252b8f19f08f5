/* Builds a line of the log or the timeline, several times faster than printf and whatever the locale. What
 * does not fit is left out. Any thread; never allocates. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct line {
    size_t size;
    char text[3072];
};

static inline void line_bytes(struct line *line, const char *bytes, size_t size)
{
    if (size < sizeof line->text - line->size) {
        memcpy(line->text + line->size, bytes, size);
        line->size += size;
    }
}

static inline void line_text(struct line *line, const char *text)
{
    line_bytes(line, text, strlen(text));
}

/* There is always room for this. */
static inline void line_end(struct line *line)
{
    line->text[line->size++] = '\n';
}

/* `value` over ten to the power of `decimals`, which is at most 9. */
void line_fixed(struct line *line, uint64_t value, unsigned decimals);
void line_signed(struct line *line, int64_t value);
void line_hex(struct line *line, uint64_t value);
void line_real(struct line *line, double value);

enum { LINE_MOST_QUOTED = 200 };

/* Text from the program, made clean and quoted as in JSON. Past LINE_MOST_QUOTED bytes it ends in "...". */
void line_quoted(struct line *line, const char *text);
