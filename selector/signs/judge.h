/* The one function that turns what a program was given into signs that it chooses a device. Pure. */
#pragma once

#include "selector/signs/mentions.h"
#include "selector/signs/signs.h"

enum { EVIDENCE_MOST_TEXTS = 20 };

struct evidence {
    int devices;   /* how many the program sees */
    bool launched; /* it is a rank of a known launch, so it has a reason to work out its device */
    char *const *variables;
    bool computes; /* code that is not among the texts takes a device's number from a variable */
    bool piped;    /* its standard input is a pipe */
    bool worker;   /* the code is its parent's too, whose calls of NVML cannot be seen from here */
    bool ranked;   /* it is given a rank, but no launch */
    int count;
    struct evidence_text {
        enum text_kind kind;
        const char *path;
        const char *text; /* without comments. Arguments have a line end before each */
        uint64_t file;    /* its inode, or 0 */
        bool imported;
    } texts[EVIDENCE_MOST_TEXTS];
};

struct judgement {
    bool says_zero;    /* outside its code it is given "cuda:0" or the like, as the first of a series is */
    bool computes;     /* its code takes a device's number from a variable */
    uint64_t code_key; /* changes with the lines of its code that have to do with devices or arguments */
};

struct judgement judge_evidence(const struct evidence *evidence, struct signs *signs);
