/* The rows of GPU work: shared ones hold the samples, and each thread has its own tally of launches. Any
 * thread. Finding a tally that the thread has used before takes no lock. */
#pragma once

#include "profiler/collect/cuda/operations.h"
#include "profiler/collect/sample/budget.h"

/* Past these, launches of a new shape share one row for their kernel. */
enum { WORK_MOST_ROWS = 16384, WORK_MOST_ROWS_OF_ONE = 512 };

/* What pieces of work compete for. */
enum engine { ENGINE_MULTIPROCESSORS, ENGINE_UPLOAD, ENGINE_DOWNLOAD, ENGINES };

struct work {
    struct work_key key;
    struct record_work *row;
    struct operation *operation;
    bool described; /* its shape's figures have been asked for */
    bool is_collective;
    uint8_t engine;
    float waves;         /* how many times over it fills its engine; a guess until it is described */
    uint32_t places;     /* the stacks that it is known to come from */
    uint32_t last_visit; /* under LOCK_QUEUES */

    /* The sampler's. They change under LOCK_SAMPLES, and the first four are read on each launch. */
    struct budget_row budget;
    float expected_ns;    /* budget_expect() */
    uint8_t firsts;       /* launches that are still to be timed for certain */
    bool has_spare_first; /* the one that is left waits until the work is routine */
    bool split;           /* into strata */
    bool early;           /* it is among the first rows of its kernel */
    bool ungated;         /* its launch blocks, and would only wait for a gate to give up */
    double bounds_weight; /* of the samples behind its row's doubtful_ns */
    uint32_t attempts, refusals, timeouts;

    struct work *next_blind; /* the busy account's */
};

struct tally {
    struct work_key key;
    struct work *work;
    struct record_tally *row;
    uint64_t routine_key; /* of the entry of routine.h that counts down to its next stack */

    /* places.c's. */
    uint64_t stack_at;     /* the count at which the next stack is due */
    uint32_t stack_weight; /* the launches that it stands for */
    uint8_t stack_purpose;
    struct record_place *place; /* of the last stack, */
    uint64_t place_at;          /* and that launch's count */
};

/* These two go field by field. A key has just been written that way, and a wider load would stall the
 * processor until those stores are done, which costs more than the rest of the look-up. */
#define WORK_KEY_FIELDS(X)        \
    X(name, 0x4f3acfff)           \
    X(phase, 0x65edd425)          \
    X(call_size, 0x62d4a6d3)      \
    X(callee, 0x4858d8db)         \
    X(grid[0], 0x57ad5869)        \
    X(grid[1], 0x7a9ed6fd)        \
    X(grid[2], 0x66a6a03f)        \
    X(block[0], 0x5e56e4a7)       \
    X(block[1], 0x680bcd29)       \
    X(block[2], 0x652cae3f)       \
    X(dynamic_shared, 0x44319ff7) \
    X(kind, 0x66c2248f)           \
    X(gpu, 0x40d7be89)            \
    X(stratum, 0x7a2a14a7)

static inline uint64_t work_key_hash(const struct work_key *key)
{
    uint64_t hash = 0;
#define X(field, factor) hash += (uint64_t)key->field * (factor);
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
#define X(field, factor) difference |= own->field ^ key->field;
    WORK_KEY_FIELDS(X)
#undef X
    return !difference;
}

/* Whose a new row is. */
struct work_owner {
    const struct record_call *call;
    record_ref graph; /* the record_graph of which it is a node, or 0 */
};

struct tally *work_add_tally(struct thread *thread, const struct work_key *key, struct operation *operation,
                             struct work_owner owner);

/* Counts one piece of work. `leads` says that it was the first of its call. */
static inline void work_count(struct record_tally *tally, uint64_t bytes, bool leads)
{
    *(volatile record_pair *)&tally->count_and_bytes = tally->count_and_bytes + (record_pair){1, bytes};
    PUBLISH(tally->leads, tally->leads + leads);
}

/* The thread's tally for work with this key in the call under way. NULL if memory ran out. */
static inline struct tally *work_find_tally(struct thread *thread, const struct work_key *key,
                                            struct operation *operation)
{
    struct tally *tally = map_find(&thread->tallies, work_key_hash(key), work_has_key, key);
    return LIKELY(tally) ? tally : work_add_tally(thread, key, operation, (struct work_owner){thread->row});
}

/* The stratum in which the thread's next launch falls, if its row is split: by the last three before it. */
static inline uint16_t work_stratum(const struct thread *thread)
{
    enum { STRATA = 251 };
    return (uint16_t)(1 + thread->previous_work % STRATA);
}

/* That stratum's tally. */
struct tally *work_find_split(struct thread *thread, const struct tally *tally);

/* It comes once for each launch, after those two. */
static inline void work_note_order(struct thread *thread, const struct work *whole)
{
    enum { HISTORY_BITS = 11 };
    thread->previous_work =
        thread->previous_work << HISTORY_BITS ^ (uint32_t)((uintptr_t)whole * 0x9e3779b97f4a7c15U >> 32);
}
