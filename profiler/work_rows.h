/* The rows of GPU work: shared ones hold the samples, and each thread has its own tally of launches. Any
 * thread. Finding a tally that the thread has used before takes no lock. */
#pragma once

#include "profiler/subjects.h"
#include <string.h>

/* Past these, launches of a new shape share one row for their kernel. */
enum { WORK_MOST_ROWS = 16384, WORK_MOST_ROWS_OF_ONE = 512 };

struct work {
    struct work_key key;
    struct record_work *row;
    struct subject *subject;
    /* Written when a sample is delivered, and read on each launch. */
    float chance;   /* by length; 0 before the first sample */
    bool split;     /* into strata */
    bool ungated;   /* its launch blocks, and would only wait for a gate to give up */
    bool tried;     /* a sample has been queued */
    bool described; /* its shape's figures have been asked for */
    uint32_t timeouts;
};

struct tally {
    struct work_key key;
    struct work *work;
    struct record_tally *row;
};

static inline uint64_t work_key_hash(const struct work_key *key)
{
    uint64_t words[sizeof *key / sizeof(uint64_t)], hash = 0;
    _Static_assert(sizeof words == sizeof *key, "the key is whole words");
    memcpy(words, key, sizeof words);
    for (size_t i = 0; i < COUNT_OF(words); i++)
        hash = ((hash << 23 | hash >> 41) ^ words[i]) * 0x9e3779b97f4a7c15U;
    return hash ^ hash >> 32;
}

/* Both struct work and struct tally begin with their key. */
static inline bool work_has_key(const void *item, const void *key)
{
    return !memcmp(item, key, sizeof(struct work_key));
}

COLD struct tally *work_add_tally(struct thread *thread, const struct work_key *key, struct subject *subject);

/* The thread's tally for work with this key in the call under way. NULL if memory ran out. */
static inline struct tally *work_find_tally(struct thread *thread, struct work_key *key,
                                            struct subject *subject)
{
    enum { STRATA = 63 };
    uint64_t hash = work_key_hash(key);
    struct tally *tally = map_find(&thread->tallies, hash, work_has_key, key);
    if (UNLIKELY(!tally))
        tally = work_add_tally(thread, key, subject);
    if (tally && OBSERVE(tally->work->split)) {
        key->stratum = (uint16_t)(1 + thread->previous_work % STRATA);
        tally = map_find(&thread->tallies, work_key_hash(key), work_has_key, key);
        if (UNLIKELY(!tally))
            tally = work_add_tally(thread, key, subject);
    }
    thread->previous_work = (uint32_t)hash;
    return tally;
}
