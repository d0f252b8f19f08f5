/* Keeps programs that were started apart, and share GPU memory, in one job. Sharing shows only once both have
 * their cards, so it is remembered for their next run. One thread at a time; never allocates. */
#pragma once

#include "selector/sources.h"

/* The job of a live process with which this program has shared memory, or is likely to; or 0. */
uint64_t partners_find(const struct program *program, const struct signs *signs);

struct partner {
    uint64_t program; /* its id in the history, or 0 */
    uint64_t job;     /* the one that it would be in without any partner */
    uint64_t list;    /* facts_list_key() of its CUDA_VISIBLE_DEVICES */
    struct view view;
    bool is_rank;
    bool has_followed; /* it has joined what it took for its partner's job */
};

/* This process has offered memory to another. */
void partners_note_export(const struct partner *own);

/* It has tried to open another's. Returns that one's pid if their devices are different cards, or else 0. */
int partners_note_import(const struct partner *own, bool opened);
