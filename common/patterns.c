#include "common/patterns.h"

#include <string.h>

/* Returns what follows the pattern's first element if that takes this letter, else NULL. */
static const char *take(const char *pattern, char letter)
{
    if (*pattern != '[')
        return *pattern == '?' || *pattern == letter ? pattern + 1 : NULL;
    bool found = false;
    for (pattern++; *pattern != ']'; pattern++) {
        char first = *pattern;
        pattern += pattern[1] == '-' ? 2 : 0;
        found |= first <= letter && letter <= *pattern;
    }
    return found ? pattern + 1 : NULL;
}

/* After a mismatch, only the last star need take one letter more. */
static bool fits(const char *pattern, const char *end, const char *text)
{
    for (const char *after_star = NULL, *retry = NULL, *next;;) {
        if (pattern < end && *pattern == '*') {
            after_star = ++pattern;
            retry = text;
        } else if (!*text) {
            return pattern == end;
        } else if (pattern < end && (next = take(pattern, *text))) {
            pattern = next;
            text++;
        } else if (after_star) {
            pattern = after_star;
            text = ++retry;
        } else {
            return false;
        }
    }
}

bool patterns_match(const char *patterns, const char *text)
{
    for (const char *end; *patterns; patterns = end + (*end != '\0')) {
        end = strchrnul(patterns, ' ');
        if (fits(patterns + (*patterns == '!'), end, text))
            return *patterns != '!';
    }
    return false;
}
