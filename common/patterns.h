/* Shell patterns for names and paths. Any thread; never allocates. Unlike fnmatch(), which takes over 30 KiB
 * of the stack in a UTF-8 locale, this takes next to none, and is the same in every locale. */
#pragma once

#include <stdbool.h>

/* `patterns` are joined by spaces, and may hold "*", "?" and sets such as "[A-Z_]". The first that fits
 * decides, and one that starts with "!" rules the text out. */
bool patterns_match(const char *patterns, const char *text);
