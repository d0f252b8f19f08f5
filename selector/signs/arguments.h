/* The options and values in a command's arguments, which have a line end before each. Pure. */
#pragma once

#include "selector/signs/mentions.h"
#include "selector/signs/names.h"

struct argument {
    const char *option, *value; /* the option's name, or NULL for a word that stands alone */
    size_t length;
    int position;
};

/* The numbers of a value that is nothing but a list of them, each of which could be a device. */
uint64_t arguments_read_list(const char *value, int limit);

/* The numbers under a name that suggests a device. Some programs count from 1, some put the number last, as
 * in "cuda=name:1", and some take a share for each device, as in "0,50". */
uint64_t arguments_read_loosely(const char *value, int limit, bool by_digit);

/* "gpu1" or "CUDA1", as a whole value or the end of one. */
uint64_t arguments_read_tagged(const char *value, int limit);

/* Steps to the next value. An option with a plural name may take several numbers. */
bool arguments_next(const char **at, struct argument *argument);

enum name_kind arguments_meaning(const struct argument *argument);

/* -1 and 0 if they give no rank and no number of ranks. They take at least one card. */
struct counts {
    int rank, ranks, cards;
} arguments_count(const char *arguments);
