/* The layout of a record file, which is all that its writer and its reader share.
 *
 * A header is followed by entries, which are only ever appended. An entry exists once `used` covers it.
 * Each changing field has one writer at a time and changes by one aligned store, so a reader needs no lock
 * and a kill at any instruction leaves a whole record. Records are run-time state in the machine's byte
 * order: a reader refuses any other version. The format that lasts is the JSON profile. */
#pragma once

#include "profiler/profile/estimator.h"
#include "profiler/profile/schema.h"
#include "profiler/record/skipped.h"

#define RECORD_MAGIC "GPUSHIMR"
enum { RECORD_ALIGNMENT = 64, RECORD_MOST_BYTES = 512 << 20 };

/* An entry's offset in the file. 0 is none, and reads as the empty string. */
typedef uint32_t record_ref;

/* Where there was no room for some entries. */
enum { RECORD_CUT_FILE = 1, RECORD_CUT_MEMORY = 2 };

struct record_header {
    char magic[8] __attribute__((nonstring));
    uint32_t version;
    uint32_t used; /* bytes, this header included */
    uint64_t start_us, start_ticks;
    double tick_ns;
    uint64_t end_ticks;    /* 0 until the process reaches its exit handlers */
    uint64_t paused_ticks; /* the length of the pauses that are over */
    uint64_t pause_ticks;  /* when the present pause began, or 0 */
    int32_t pid, rank, driver_version, runtime_version;
    record_ref host, command, timing;
    uint32_t cut;
    int32_t first_gpu; /* what the reports call CUDA's device 0 */
    union {            /* the process's last sign of life, on both clocks */
        struct {
            uint64_t ticks, unix_ns;
        };
        record_pair both;
    } life;
} __attribute__((aligned(RECORD_ALIGNMENT)));

enum record_type {
    RECORD_TEXT = 1,
    RECORD_OCTAVE,
    RECORD_CALL,
    RECORD_WORK,
    RECORD_TALLY,
    RECORD_CALL_SIZE,
    RECORD_WHOLE,
    RECORD_MEMORY,
    RECORD_GRAPH,
    RECORD_MIX,
    RECORD_BUSY,
    RECORD_WATCH,
    RECORD_PLACE,
    RECORD_TABLES, /* the first of one for each table */
    RECORD_TYPES = RECORD_TABLES + TABLE_COUNT
};

/* The type of a table's rows: RECORD_OF(errors) for a struct record_error. */
#define RECORD_OF(table) ((enum record_type)(RECORD_TABLES + TABLE_##table))

struct record_entry {
    uint32_t size, type;
};

struct record_text {
    struct record_entry entry;
    char text[];
};

/* Part of a histogram, made when a sample first falls in it. */
struct record_octave {
    struct record_entry entry;
    double weights[STATS_OCTAVE_BUCKETS];
};

/* Samples of a duration. The writer fills the copy that is not current and then raises `version`. */
struct record_series {
    uint32_t version;
    record_ref octaves[STATS_OCTAVES];
    struct estimator copies[2];
};

/* The rows that are stored as tables.def declares them. A GPU of -1 is the process's first, except in
 * `stacks`. */
#define STORED_TEXT record_ref
#define STORED_INTEGER int32_t
#define STORED_COUNT uint64_t
#define STORED_REAL double
#define STORED_FLAG uint32_t
#define STORED_STATS struct record_series
#define COMPUTED_TABLE(...)
#define COMPUTED(...)
#define COLUMN(type, name, ...) STORED_##type name;
#define TABLE(table, row, options, ...) \
    struct record_##row {               \
        struct record_entry entry;      \
        __VA_ARGS__                     \
    };
#include "profiler/profile/tables.def"

/* Raise the first number when a layout in this file changes. The rest follows tables.def by itself. */
enum {
    RECORD_VERSION = (9 << 24)
#define COMPUTED_TABLE(...)
#define COMPUTED(...)
#define COLUMN(type, name, ...) +sizeof(STORED_##type) * sizeof #name
#define TABLE(table, row, options, ...) +RECORD_OF(table) * (0 __VA_ARGS__)
#include "profiler/profile/tables.def"
};

/* One thread's calls of one function. Their count is that of the samples and the skipped together. */
struct record_call {
    struct record_entry entry;
    record_ref name, library;
    uint64_t entered_ticks; /* when the call under way began, or 0 */
    uint64_t last_ticks;
    struct record_skipped skipped;
    uint64_t errors;
    uint16_t is_quick; /* the skipped were not timed */
    uint16_t was_long; /* one that was drawn has been */
    int32_t thread;    /* the kernel's id of the thread that has the row now */
    struct record_series host;
    record_ref stack; /* of the call under way, if it was taken after `last_ticks` */
    uint64_t stack_ticks;
    uint64_t drawn_ticks;                /* when a call was last drawn for a stack */
    uint32_t stack_gap, stack_countdown; /* the mean number of calls between two stacks, and those left */
};

enum work_kind { WORK_KERNEL, WORK_COPY, WORK_MEMSET, WORK_GRAPH, WORK_KINDS };

/* What makes two pieces of GPU work alike. It has no padding, so that it can be hashed and compared whole. */
struct work_key {
    record_ref name, phase, call_size;
    uint32_t callee; /* above WORK_CALLEE_BITS, the number of the graph of which it is a node */
    uint32_t grid[3], block[3], dynamic_shared;
    uint8_t kind, gpu;
    uint16_t stratum; /* splits a row for the sake of its estimate; no report shows it */
};

enum { WORK_CALLEE_BITS = 20 };

/* The stratum of a row that takes the shapes for which there is no room. */
enum { WORK_FOLDED = UINT16_MAX };

/* How a kernel's launch shape uses the GPU. Zeros are unknown. */
struct record_shape {
    uint32_t registers, static_shared, best_block;
    record_ref limiter;
    float occupancy, waves;
};

struct record_work {
    struct record_entry entry;
    struct work_key key;
    record_ref call, library;
    record_ref graph;   /* the record_graph of which it is a node, or 0 */
    uint32_t uncounted; /* it may also have run where the GPU alone decides that */
    struct record_shape shape;
    uint32_t upper_bound;                   /* some samples include the host's delay */
    double doubtful_ns;                     /* the mean of the samples that were not trusted, or 0 */
    int64_t suspect_ns;                     /* by how much stretches that held it ran longer than predicted */
    int64_t measured_ns, measured_launches; /* its share of stretches in which the GPU never paused */
    int64_t measured_doubt_ns;              /* how far their ends may be off, in all */
    int64_t blind_launches;                 /* booked before the row had a time */
    int64_t unseen_ns;                      /* idle time in which those, since ended, may have run */
    uint32_t is_blind, was_abreast;         /* one may be unfinished; other streams had work while one did */
    int64_t serialised_percent;             /* of a launch: what was serialised before the row had a time */
    struct record_series time;
};

/* One thread's share of a work row. */
struct record_tally {
    struct record_entry entry;
    record_ref work;
    union {
        struct {
            uint64_t count, bytes;
        };
        record_pair count_and_bytes;
    };
    uint64_t leads; /* how many were the first work of their call */
};

/* The launches of a work row that come from one stack. */
struct record_place {
    struct record_entry entry;
    record_ref work, stack;
    union { /* those that were timed */
        struct {
            uint64_t samples, sampled_ns;
        };
        record_pair timed;
    };
    uint64_t launches;  /* an estimate, which only tells the row's places from each other */
    uint64_t moment_ms; /* the sum of their times since the record began */
    uint32_t tries;     /* to have one timed */
    bool is_known;
};

/* From the end of one launch on a stream to the start of the next, on an H200. */
enum { RECORD_GAP_NS = 800 };

/* When a GPU had work, from the first launch there up to the predicted end of the last. Times are ns since
 * the record began. Threads write it with no lock, since a lost update only blurs it. */
struct record_busy {
    struct record_entry entry;
    int64_t until_ns, idle_ns;
    int64_t gaps_ns;                 /* between launches: neither idle nor busy */
    int64_t overlap_ns;              /* work that was predicted to run beside other work */
    int64_t backlogged;              /* launches that were predicted to wait their turn */
    int64_t overrun_ns, underrun_ns; /* the corrections */
    int64_t suspected_ns;            /* the overruns that were large enough to have suspects */
    int64_t surprise_ns;             /* those of them in work whose usual time was known */
    int64_t late_waits;              /* that made a correction */
    int64_t unseen_ns;               /* idle time in which blind launches, since ended, may have run */
    int64_t serialised_ns, first_ns, startup_ns;
    int32_t gpu, streams;
    uint32_t is_blind; /* a blind launch may be unfinished */
};

/* The busy time up to `end_ns`. */
static inline double record_busy_ns(const struct record_busy *busy, double end_ns)
{
    double span = (double)busy->until_ns - (double)busy->first_ns - (double)busy->idle_ns;
    double past = span - (end_ns < (double)busy->until_ns ? (double)busy->until_ns - end_ns : 0);
    return past > 0 && span > (double)busy->gaps_ns ? past * (1 - (double)busy->gaps_ns / span) : 0;
}

/* The graphs of one name. Their launches are the work rows of that name. */
struct record_graph {
    struct record_entry entry;
    record_ref name, reason; /* why its nodes were last not timed */
    uint32_t nodes;
    double summed_ns, covered_ns; /* of the twins: their nodes' times, and those with overlap counted once */
};

/* What one launch of a graph adds to the tallies, and how many such launches there were. */
struct record_mix {
    struct record_entry entry;
    uint64_t launches, count;
    struct record_member {
        record_ref work;
        uint32_t count;
        uint64_t leads, bytes;
    } members[];
};

/* The size of a library call, and what one such call computes or moves. */
struct record_call_size {
    struct record_entry entry;
    record_ref text;
    uint32_t partial; /* some of its work was folded into rows of no call size, so a rate would be too high */
    double flops;
    uint64_t bytes;
};

/* The GPU times of calls of which all the work was timed. */
struct record_whole {
    struct record_entry entry;
    record_ref call, library, call_size;
    struct record_series time;
};

enum { RECORD_CURVE_POINTS = 127 };

/* Point i is the most that was held during step i. */
struct record_curve {
    uint64_t step_ns, count;
    uint64_t points[RECORD_CURVE_POINTS];
};

/* The process's memory on one GPU. What is owed is the program's to free, and has leaked if the run is over.
 */
struct record_memory {
    struct record_entry entry;
    int32_t gpu;
    uint32_t version; /* its lowest bit picks the curve */
    uint64_t held, peak, allocations, alive, peak_alive, owed, owed_bytes;
    struct record_curve curves[2];
};

/* What happened on a GPU in a span of time: the columns of the table `series`. */
#define RECORD_BIN_FIELDS(X) \
    X(ns) X(launches) X(new_kernels) X(busy_ns) X(load_ns) X(joules) X(capped_ns) X(hot_ns) X(braked_ns)

struct record_bin {
#define X(name) double name;
    RECORD_BIN_FIELDS(X)
#undef X
};

enum { RECORD_BINS = 128, RECORD_UNFINISHED = 4 };

/* Bin i begins i steps after the origin. Times are since the first CUDA call. */
struct record_bins {
    double origin_ns, step_ns, end_ns;
    struct record_bin bins[RECORD_BINS];
};

struct record_state {
    record_ref unfinished[RECORD_UNFINISHED]; /* work rows, the oldest first */
    uint64_t still_ticks;                     /* since when the oldest is the same, with no new launch */
    struct record_bins series;
};

/* What the watcher knows of one GPU. It fills the copy that is not current and then raises `version`. */
struct record_watch {
    struct record_entry entry;
    int32_t gpu;
    uint32_t version;
    struct record_state copies[2];
};
