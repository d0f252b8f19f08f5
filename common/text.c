#include "common/text.h"

#include "common/macros.h"
#include <ctype.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* The length of the printable character at `at` if it takes several bytes of UTF-8, else 0. */
static size_t printable_length(const unsigned char *at)
{
    static const uint32_t least[] = {0, 0, 0xa0, 0x800, 0x10000};
    size_t length = *at >= 0xf8 ? 0 : *at >= 0xf0 ? 4 : *at >= 0xe0 ? 3 : *at >= 0xc0 ? 2 : 0;
    uint32_t code = *at & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (at[i] & 0x3fU);
    }
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    bool reorders = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    return code < least[length] || code > 0x10ffff || surrogate || reorders ? 0 : length;
}

size_t text_mark_size(const char *bytes, size_t size)
{
    return size >= 3 && !memcmp(bytes, "\xef\xbb\xbf", 3) ? 3 : 0;
}

char *text_clean(char *text)
{
    for (unsigned char *at = (unsigned char *)text; *at;) {
        while (*at >= ' ' && *at < 0x7f)
            at++;
        if (!*at)
            break;
        size_t length = printable_length(at);
        if (length)
            at += length;
        else
            *at++ = '?';
    }
    return text;
}

struct unit {
    const char *name;
    double size;
};

/* Without printf, whose %f follows the program's locale, and which is slow for a large report. */
static struct text scaled(double value, const struct unit *units, size_t count)
{
    struct text result;
    size_t at = 0;
    double size = fabs(value);
    while (at + 1 < count && size >= units[at + 1].size * 0.9995)
        at++;
    size = fmin(size / units[at].size, 1e15);
    int decimals = at == 0 || size >= 99.95 ? 0 : size >= 9.995 ? 1 : 2;
    long long shift = decimals == 2 ? 100 : decimals ? 10 : 1, digits = llround(size * (double)shift);
    char reversed[20], *end = stpcpy(result.text, value < 0 && digits ? "-" : "");
    int length = 0;
    for (; digits || length <= decimals; digits /= 10)
        reversed[length++] = (char)('0' + digits % 10);
    while (length--) {
        *end++ = reversed[length];
        if (decimals && length == decimals)
            *end++ = '.';
    }
    *end++ = ' ';
    stpcpy(end, units[at].name);
    return result;
}

struct text text_duration(double ns)
{
    static const struct unit units[] = {{"ns", 1},  {"us", 1e3},   {"ms", 1e6},
                                        {"s", 1e9}, {"min", 60e9}, {"h", 3600e9}};
    return scaled(ns, units, COUNT_OF(units));
}

struct text text_bytes(double bytes)
{
    static const struct unit units[] = {{"B", 1},        {"KiB", 0x1p10}, {"MiB", 0x1p20},
                                        {"GiB", 0x1p30}, {"TiB", 0x1p40}, {"PiB", 0x1p50}};
    return scaled(bytes, units, COUNT_OF(units));
}

/* wcwidth() needs a UTF-8 locale, which a machine may lack. A character's first byte tells nearly enough: the
 * East Asian scripts and the emoji are wide. */
static int byte_width(char byte)
{
    unsigned char first = (unsigned char)byte;
    return first < 0x80 ? 1 : first < 0xc0 ? 0 : first < 0xe3 ? 1 : 2;
}

int text_width(const char *text)
{
    int width = 0;
    while (*text)
        width += byte_width(*text++);
    return width;
}

char *text_cut(char *text, int width)
{
    if (text_width(text) <= width)
        return text;
    int dots = MIN(width, 3), tail_room = (width - dots) / 3, head_room = width - dots - tail_room;
    char *head = text, *tail = text + strlen(text);
    while ((head_room -= byte_width(*head)) >= 0)
        head++;
    for (char *at = tail - 1; at >= head && (tail_room -= byte_width(*at)) >= 0; at--)
        tail = byte_width(*at) ? at : tail;
    memmove(head + dots, tail, strlen(tail) + 1);
    memset(head, '.', (size_t)dots);
    return text;
}

void text_cut_end(char *text, int width)
{
    if (text_width(text) <= width)
        return;
    for (int room = MAX(width - 2, 0); (room -= byte_width(*text)) >= 0;)
        text++;
    stpcpy(text, width < 2 ? "" : "..");
}

struct text text_count(uint64_t count)
{
    struct text result;
    char *end = result.text + sizeof result.text, *at = end;
    *--at = '\0';
    for (int digits = 0; count || !digits; digits++, count /= 10) {
        if (digits && digits % 3 == 0)
            *--at = ',';
        *--at = (char)('0' + count % 10);
    }
    memmove(result.text, at, (size_t)(end - at));
    return result;
}

struct text text_percent(double fraction)
{
    uint64_t tenths = (uint64_t)llround(fmin(fmax(fraction, 0), 1e9) * 1000);
    if (!tenths && fraction > 0)
        return (struct text){"<0.1%"};
    bool whole = !tenths || tenths >= 1000;
    struct text result = text_count((tenths + (whole ? 5 : 0)) / 10);
    stpcpy(strchr(result.text, '\0'), whole ? "%" : (char[]){'.', (char)('0' + tenths % 10), '%', '\0'});
    return result;
}

size_t text_line_length(const char *text, size_t room)
{
    if (strnlen(text, room + 1) <= room)
        return strlen(text);
    const char *space = memrchr(text, ' ', room + 1);
    if (space && space > text && isdigit((unsigned char)space[-1]) && strcspn(space + 1, " .,:)") <= 3)
        space = memrchr(text, ' ', (size_t)(space - text)) ?: space; /* a figure stays with its unit */
    if (space && space > text)
        return (size_t)(space - text);
    while (room > 1 && (text[room] & 0xc0) == 0x80)
        room--;
    return room;
}
