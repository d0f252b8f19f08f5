/* What one user's programs did in earlier runs: hashes in a private file of 32 KiB. When it is full, a new
 * one takes the place of an old one, and without the file every run is a first run. One thread at a time;
 * never allocates. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Says where the file is: under `dir` (GPUSHIM_DIR), which must stay valid, or in the user's cache if that is
 * empty. */
void history_open(const char *dir);

bool history_has(uint64_t key);
void history_add(uint64_t key);

/* What is known of a subject, as a number from 1 to 255. The meanings are shared between versions. */
enum history_topic {
    HISTORY_DEVICES, /* a program, command or run worked on this many first devices, or HISTORY_CHOOSES */
    HISTORY_ASKS,    /* a command asks about the GPUs before it starts CUDA */
    HISTORY_SURVEYS, /* a moved program has compared GPUs through NVML */
    HISTORY_SHARES,  /* a program shares GPU memory */
    HISTORY_PAIR,    /* two programs share it with each other */
    HISTORY_DOUBTS,  /* so many runs have told against a sign */
    HISTORY_TOOL,    /* a mark: a command has read the cards' use from nvidia-smi or the like */
    HISTORY_SPREAD,  /* a mark: the processes that a run started have worked on several devices */
};

enum { HISTORY_CHOOSES = 255 };
/* Each outranks those before it. */
enum {
    HISTORY_SHARES_UNSEEN = 1, /* nobody was seen to open what it offered */
    HISTORY_SHARES_IN_JOB,
    HISTORY_SHARES_WITH_PARTNER,
    HISTORY_SHARES_WITH_STRANGER, /* only the driver's order keeps them together */
};

/* 0 if nothing is known. */
int history_get(enum history_topic topic, uint64_t subject);
void history_put(enum history_topic topic, uint64_t subject, int value);

/* For what nearly every run could say. It replaces nothing, and leaves half of the file to the rest. */
void history_put_if_roomy(enum history_topic topic, uint64_t subject, int value);

/* A mark is news for the runs that are under way, from a process that may end before they look. It counts
 * only for a `pid` that had started when it was last made. */
void history_mark(enum history_topic topic, uint64_t subject);
bool history_is_marked(enum history_topic topic, uint64_t subject, int pid);
