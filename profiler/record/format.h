/* The layout of a record file, which is all that its writer and its reader share.
 *
 * A header is followed by entries, which are only ever appended. An entry exists once `used` covers it.
 * Each changing field has one writer at a time and changes by one aligned store, so a reader needs no lock
 * and a kill at any instruction leaves a whole record. Records are run-time state in the machine's byte
 * order: a reader refuses any other version. The format that lasts is the JSON profile. */
#pragma once

#include "profiler/profile/schema.h"
#include "profiler/record/collectives.h"
#include "profiler/record/counter.h"
#include "profiler/record/request.h"
#include "profiler/record/samples.h"
#include "profiler/record/steps.h"
#include "profiler/record/trend.h"

#define RECORD_MAGIC "GPUSHIMR"
enum { RECORD_ALIGNMENT = 64, RECORD_MOST_BYTES = 512 << 20 };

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
    record_ref user, scheduler, job, step, given_gpus, given_uuids;
    uint64_t job_began_us, began_us;
    uint32_t cut;
    int32_t first_gpu;             /* what the reports call CUDA's device 0 */
    struct record_request request; /* the one part that another process writes */
    union {                        /* the process's last sign of life, on both clocks */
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
    RECORD_POOL,
    RECORD_GRAPH,
    RECORD_MIX,
    RECORD_BUSY,
    RECORD_WATCH,
    RECORD_PLACE,
    RECORD_RING,
    RECORD_SUSPECTS, /* a record_ring too */
    RECORD_COMMUNICATOR,
    RECORD_PULSE,
    RECORD_BEAT,
    RECORD_LOOP,
    RECORD_TABLES, /* the first of one for each table */
    RECORD_TYPES = RECORD_TABLES + TABLE_COUNT
};

/* The type of a table's rows: RECORD_OF(errors) for a struct record_error. */
#define RECORD_OF(table) ((enum record_type)(RECORD_TABLES + TABLE_##table))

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
    struct samples copies[2];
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
    RECORD_VERSION = (16 << 24)
#define COMPUTED_TABLE(...)
#define COMPUTED(...)
#define COLUMN(type, name, ...) +sizeof(STORED_##type) * sizeof #name
#define TABLE(table, row, options, ...) +RECORD_OF(table) * (0 __VA_ARGS__)
#include "profiler/profile/tables.def"
};

/* A call that is not timed is left to the watcher's looks for all but this much of its time. A sample would
 * seldom meet a rare long one, and would then stand for a thousand like it. */
enum { RECORD_LONG_CALL_NS = 1000000 };

/* One thread's calls of one function. Their count is that of the samples and of the head together. */
struct record_call {
    struct record_call_head head;
    const struct callee *callee; /* the writer's own */
    uint64_t entered_ticks;      /* when the call under way began, if it is being timed; else 0 */
    uint64_t last_ticks;         /* when the last that was timed ended */
    uint64_t errors;
    bool has_queued; /* work, in some call */
    bool is_sampled; /* the head's calls were not timed */
    bool uncounted;  /* the function has since stopped passing through gpushim */
    int32_t thread;  /* the kernel's id of the thread that has the row now */
    struct record_series host;

    /* An estimate of the time that calls which were not timed took beyond what the samples say. */
    uint64_t long_ns, long_variance_us2, longest_ns;
    uint64_t long_squares_us2; /* of the lengths of those that the looks met */
    uint64_t seen_ticks;       /* when a look first met one of those, */
    uint32_t seen_call;        /* and its record_call_number() */

    record_ref stack;
    uint32_t stack_call; /* the record_call_number() of the call that has that stack */
};

/* Tells the call under way from the row's earlier ones. */
static inline uint32_t record_call_number(const struct record_call *row)
{
    return (uint32_t)__atomic_load_n(&row->head.count, __ATOMIC_RELAXED) +
           __atomic_load_n(&row->host.version, __ATOMIC_RELAXED) + 1;
}

enum work_kind { WORK_KERNEL, WORK_COPY, WORK_MEMSET, WORK_GRAPH, WORK_KINDS };

/* What makes two pieces of GPU work alike. It has no padding, so that it can be hashed and compared whole. */
struct work_key {
    record_ref name, phase, call_size;
    uint32_t callee; /* above WORK_CALLEE_BITS, the number of the graph of which it is a node */
    uint32_t grid[3], block[3], dynamic_shared;
    uint8_t kind, gpu;
    uint8_t is_folded; /* the row takes the shapes for which there is no room */
    uint8_t stratum;   /* splits a row for the sake of its estimate; no report shows it */
};

enum { WORK_CALLEE_BITS = 20 };

/* How a kernel's launch shape uses the GPU. Zeros are unknown. */
struct record_shape {
    uint32_t registers, static_shared, best_block;
    record_ref limiter;
    float occupancy, waves;
};

/* A stream takes this much beside each launch, and the card counts it: 1.1 us in a queue on an H200, and up
 * to 1.8 alone. */
enum { RECORD_GAP_NS = 1100, RECORD_GAP_DOUBT_NS = 1000 };

struct record_work {
    struct record_entry entry;
    struct work_key key;
    record_ref call, library;
    record_ref graph;   /* the record_graph of which it is a node, or 0 */
    uint32_t uncounted; /* it may also have run where the GPU alone decides that */
    struct record_shape shape;
    uint32_t upper_bound; /* some samples include the host's delay */
    uint32_t last_look;   /* the writer's own */
    double doubtful_ns;   /* the mean of the samples that were not trusted, or 0 */
    double after_copies;  /* the weight of its samples that came right behind a copy to or from the host */
    uint64_t suspect_ns;  /* the time in which looks found the GPU at work, with this row unfinished */
    double stretch_ns,
        stretch_count;  /* its share of the stretches between samples, gaps and all, and its launches there */
    struct trend trend; /* of a graph; or of nodes, whose mean in one run of a twin is one sample */
    struct record_series time;
};

/* The launches of a work row that were drawn at one stack. */
struct record_place {
    struct record_entry entry;
    record_ref work, stack;
    double draws, say, squared_says;   /* as in struct samples */
    double moment_ns;                  /* their times since the record began, by their say */
    double timed, timed_say, timed_ns; /* those that were timed; the last is by their say */
    double timed_at_ns, timed_moment;  /* their moments, by their say and by the last */
    double step_say;                   /* of the draws inside ordinary steps */
    uint32_t tries;                    /* to have one timed */
};

/* No launch waits this long to start on a GPU that has none of the process's work, even for another's turn.
 */
enum { RECORD_BEHIND_NS = 5000000 };

/* What is known of when a GPU had work of the process's, apart from the card's own counter. Times are on the
 * clock of record_measured_ticks(), in ns. */
struct record_busy {
    struct record_entry entry;
    int32_t gpu;
    uint32_t streams;
    /* Work is pending from its launch until a wait or a look shows that it has ended, so the time with any is
     * a ceiling on the busy time. */
    union {
        struct {
            uint64_t pending_ns;    /* in the spells that are over */
            uint64_t pending_since; /* when the present one began, or 0 */
        };
        record_pair pending;
    };
    uint64_t startup_ns; /* when the first work came */
    uint64_t events;     /* that the program recorded, each of which the card counts as it does a launch */
    uint64_t delays_ns;  /* for which gpushim has held streams, which the looks take for work */
    uint64_t serialising, serialised_streams;

    /* The time that the looks stand for, by what they found. A look that came late may have waited for the
     * program to block, so it is not at a random moment. One that only met a blocked launch is as unsure. */
    uint64_t idle_ns, working_ns, late_working_ns;
    uint64_t behind_ns;     /* the part of working_ns in which the unfinished work was RECORD_BEHIND_NS old */
    uint64_t squared_us2;   /* the sum of the squares of those times */
    uint64_t collective_ns; /* with a collective running, whatever else did */
};

/* The time with pending work, up to `now_ns`. */
static inline uint64_t record_ceiling_ns(const struct record_busy *busy, uint64_t now_ns)
{
    bool is_pending = busy->pending_since && now_ns > busy->pending_since;
    return busy->pending_ns + (is_pending ? now_ns - busy->pending_since : 0);
}

/* The graphs of one name. Their launches are the work rows of that name. */
struct record_graph {
    struct record_entry entry;
    record_ref name, reason; /* why its nodes were last not timed */
    uint32_t nodes;
    uint32_t has_branches; /* which may run side by side, so that its nodes need not add up to it */
    uint32_t has_waits;    /* for the host or for events, which no node's time holds */
    uint64_t spoken_for;   /* its launches up to the last run of a twin, */
    float spoken_ns;       /* and the mean time of the whole as it stood then, or 0 */
};

/* What one launch of a graph adds to the tallies, and how many such launches there were. */
struct record_mix {
    struct record_entry entry;
    uint64_t launches, count;
    struct record_member {
        record_ref work;
        uint32_t count;
        uint64_t follows, bytes;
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

/* What happened on a GPU in a span of time: columns of the table `series`, and what gives its busy time. That
 * is the time with pending work, the usual time of the work that was launched, and the time that the card's
 * history of its load covers. In a stall, one collective has run for long, and nothing else has moved. */
#define RECORD_BIN_COLUMNS(X) X(ns) X(launches) X(load_ns) X(joules) X(capped_ns) X(hot_ns) X(braked_ns)
#define RECORD_BIN_FIELDS(X) \
    RECORD_BIN_COLUMNS(X) METERS_COUNTERS(X) X(ceiling_ns) X(work_ns) X(covered_ns) X(stall_ns)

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
    uint64_t still_ticks;                     /* since when no work has been launched, and none has ended */
    record_ref stack;                         /* where Python is meanwhile */
    bool is_pending;                          /* there may be work, */
    bool is_working;                          /* and the last look found the GPU at it */
    struct record_bins series;
};

/* What the watcher knows of one GPU. It fills the copy that is not current and then raises `version`. */
struct record_watch {
    struct record_entry entry;
    int32_t gpu;
    uint32_t version;
    struct record_state copies[2];
};
