/* Text for people. Any thread; never allocates; independent of the program's locale. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* A short string by value, for use as printf("%s", text_bytes(n).text). */
struct text {
    char text[32];
};

/* The size of the byte order mark that these bytes begin with, or 0. */
size_t text_mark_size(const char *bytes, size_t size);

/* Replaces control characters, marks that reorder a line, and bytes that are not UTF-8 with '?', in place. */
char *text_clean(char *text);

/* Three significant digits and a unit: "812 ns", "1.25 ms", "2.50 min". */
struct text text_duration(double ns);

/* The same in binary units: "512 B", "79.6 GiB". */
struct text text_bytes(double bytes);

/* With commas: "12,345". */
struct text text_count(uint64_t count);

/* The arguments for "%s thing%s". */
#define PLURAL(count, ending) text_count(count).text, (count) == 1 ? "" : ending

/* "12.5%", or "<0.1%". */
struct text text_percent(double fraction);

/* The columns that clean text takes in a terminal. */
int text_width(const char *text);

/* Cuts clean text to `width` columns in place, with "..." for its middle. Returns it. */
char *text_cut(char *text, int width);

/* The same for text that says the most at its start, with ".." for its end. */
void text_cut_end(char *text, int width);

/* How many bytes of the text go on a line of `room` columns. Bytes stand in for columns, which errs to short.
 */
size_t text_line_length(const char *text, size_t room);
