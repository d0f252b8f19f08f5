/* Finds where a text gives a device a number: `--gpu 1`, `device: 1`, `"cuda:1"`, `set_device(1)`. It knows
 * no language, only the names and the punctuation that they all use. Pure. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define DIGITS "0123456789"

enum text_kind { TEXT_CODE, TEXT_SETTINGS, TEXT_VARIABLE, TEXT_ARGUMENTS };

struct mention {
    const char *start,
        *end;          /* from the word that means a device to its last number; nothing in it is secret */
    bool names_device; /* as "set_device" does, and "device_count" does not */
    uint64_t devices;  /* bit N: device N; 0 if no number follows */
};

/* Finds the first name for a device in `text` after mention->end, or from the start if that is NULL. Numbers
 * from `limit` up do not count. */
bool mentions_next(const char *text, enum text_kind kind, int limit, struct mention *mention);

/* The numbers that code gives to the name that ends here. */
uint64_t mentions_read_value(const char *end, bool option, int limit);

/* The numbers below `limit` in a list such as "3", "2,3", "0-3" or `0", "1`. Moves *at past it. */
uint64_t mentions_read_numbers(const char **at, int limit);

/* Blanks out comments, documentation strings and help texts, and keeps the lines where they are. */
void mentions_blank_comments(char *text);
