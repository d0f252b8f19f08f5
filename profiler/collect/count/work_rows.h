/* The rows of GPU work: shared ones hold the samples, and each thread has its own tally of launches. Any
 * thread. Finding a tally that the thread has used before takes no lock. */
#pragma once

#include "profiler/collect/cuda/batches.h"
#include "profiler/collect/cuda/operations.h"
#include "profiler/collect/sample/budget.h"
#include "profiler/collect/steps/pulses.h"

/* Past these, launches of a new shape share one row for their kernel. */
enum { WORK_MOST_ROWS = 16384, WORK_MOST_ROWS_OF_ONE = 512 };

struct work {
    struct work_key key;
    struct record_work *row;
    struct operation *operation;
    bool described; /* its shape's figures have been asked for */
    bool is_collective;
    uint8_t engine;
    float waves;     /* how many times over it fills its engine; a guess until it is described */
    uint32_t places; /* the stacks that it is known to come from */

    /* The sampler's. They change under LOCK_SAMPLES. */
    float usual_ns, spread;    /* its samples' mean, and their deviation as a share of that */
    uint32_t times;            /* samples that have been kept */
    uint8_t firsts;            /* how many of its first launches are timed for certain */
    bool is_split;             /* into strata */
    double bounds_weight;      /* of the samples behind its row's doubtful_ns */
    double run_ns, run_probes; /* of the twin's run that is being read */
    double spoken_for;         /* its graph's, at the last run that timed it; or 0 */
    double lost_weight;        /* of a graph's samples since the last that was kept */
    uint32_t attempts, unfinished;
    float queuing_ns; /* what the host has lately taken to queue a sample; any thread writes it */
};

struct tally {
    struct work_key key;
    struct work *work;
    struct record_tally *row;
    struct pulse_share share;

    /* The sampler's. */
    uint64_t planned_at;       /* the count from which its row's draw holds */
    uint64_t sampled_at;       /* a graph's count after its last sample */
    enum budget_account payer; /* for a stack */
    float cost_ns;             /* of a sample */
    float held_ns;             /* for which its last sample held up the work */
    float timed_part;          /* the chance that a launch which is drawn is timed too, */
    float steady_part;         /* and that it is kept at all while the program times itself */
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
    X(stratum, 0x5c8f3b11)        \
    X(is_folded, 0x7a2a14a7)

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

/* Counts one piece of work. It `follows` if it was not the first of its call. */
static inline void work_count(struct record_tally *tally, uint64_t bytes, bool follows)
{
    record_pair_store(&tally->count_and_bytes, tally->count_and_bytes + (record_pair){1, bytes});
    PUBLISH(tally->follows, tally->follows + follows);
}

/* The thread's tally for work with this key. NULL if memory ran out. */
static inline struct tally *work_find_tally(struct thread *thread, const struct work_key *key,
                                            struct operation *operation, struct work_owner owner)
{
    struct tally *tally = map_find(&thread->tallies, work_key_hash(key), work_has_key, key);
    return LIKELY(tally) ? tally : work_add_tally(thread, key, operation, owner);
}

/* For a launch that is counted in this stratum of a row that is split. */
struct tally *work_find_stratum(struct thread *thread, struct tally *whole, uint8_t stratum);

/* The part of the GPU that runs such work. */
enum engine work_engine(const struct work_key *key);
