/* Writes JSON. Not thread-safe; needs the C locale, as inside a report_writer. */
#pragma once

#include "profiler/profile/profile.h"
#include <stdio.h>

#define JSON_FORMAT "gpushim-profile"
#define JSON_SITES "sites" /* a view of `stacks`, and all that 0.1.0 had of them */

/* A quoted string that is also safe inside an HTML script element. */
void json_text(FILE *out, const char *text);

/* A number to three decimals, or to nine if it is below 1. */
void json_number(FILE *out, double value);

/* A flat list of pairs: each bucket that has a weight, then that weight. */
void json_histogram(FILE *out, const struct stats *stats);

/* Writes the profile, a row a line, and leaves its object open for more keys. Returns false if memory ran
 * out. */
bool json_begin_profile(FILE *out, const struct profile *profile);
