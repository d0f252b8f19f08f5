/* What a command line says about devices. Pure. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Start with zeros, and feed it each word, the program's name first. */
struct arguments {
    uint64_t devices; /* bit N: it names device N */
    bool rank;        /* it gives the process a rank */
    bool worker;      /* it is that of a child that Python's multiprocessing started */
    enum { EXPECT_PROGRAM, EXPECT_ANYTHING, EXPECT_DEVICES, EXPECT_RANK } expected;
};

void arguments_feed(struct arguments *arguments, const char *word);
