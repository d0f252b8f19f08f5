/* The rows of GPU work: shared ones hold the samples, and each thread has its own tally of launches. Any
 * thread. Finding a tally that the thread has used before takes no lock. */
#pragma once

#include "profiler/subjects.h"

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

/* These two go field by field. A key has just been written that way, and a wider load would stall the
 * processor until those stores are done, which costs more than the rest of the look-up. */
#define WORK_KEY_FIELDS(X)                                                                          \
    X(name, 1)                                                                                      \
    X(phase, 2) X(problem, 3) X(callee, 4) X(grid[0], 5) X(grid[1], 6) X(grid[2], 7) X(block[0], 8) \
        X(block[1], 9) X(block[2], 10) X(dynamic_shared, 11) X(kind, 12) X(gpu, 13) X(stratum, 14)

static inline uint64_t work_key_hash(const struct work_key *key)
{
    uint64_t hash = 0;
#define X(field, number) hash += (uint64_t)key->field * (random_mix(number) >> 33 | 1);
    WORK_KEY_FIELDS(X)
#undef X
    hash *= 0x9e3779b97f4a7c15U;
    return hash ^ hash >> 32;
}

/* Both struct work and struct tally begin with their key. */
static inline bool work_has_key(const void *item, const void *wanted)
{
    const struct work_key *own = item, *key = wanted;
    uint32_t difference = 0;
#define X(field, number) difference |= own->field ^ key->field;
    WORK_KEY_FIELDS(X)
#undef X
    return !difference;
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
