/* Estimates GPU time from a record's work entries, and sums it by kernel, by call and by call size. */
#pragma once

#include "common/options.h"
#include "profiler/estimate/busy.h"
#include "profiler/record/reading.h"

struct read_work {
    struct read_work *next; /* in the record's order, which is also that of its texts */
    struct work_key key;
    record_ref call, library;
    double doubtful_ns, suspect_ns, misfit_ns;
    struct sampled measured;
    double measured_doubt_ns, blind_launches, unseen_ns, serialised_launches;
    bool is_blind, was_abreast;
    struct pool *same_shape, *same_name;
    struct estimator samples;
    struct stats time;
    uint64_t count, bytes, leads;
    record_ref graph;       /* the record_graph of which it is a node, or 0 */
    const char *graph_name; /* the same */
    bool uncounted;
    struct read_place *places;
};

/* Start one as `struct work_reader reader = {reading};`. */
struct work_reader {
    struct reading *reading;
    struct map works, calls, shapes, names, graphs, likes;
    struct read_work *first, *last;
    struct record_busy busy[MAX_GPUS];
    size_t busy_count;
    struct arena arena;
};

/* Each takes the entry of its kind at `ref`. */
void estimate_take_work(struct work_reader *reader, record_ref ref);
void estimate_take_tally(struct work_reader *reader, record_ref ref);
void estimate_take_whole(struct work_reader *reader, record_ref ref);
void estimate_take_busy(struct work_reader *reader, record_ref ref);

/* The row that was taken at `ref`. NULL means that memory ran out, or else that the record is damaged. */
struct read_work *estimate_find_work(struct work_reader *reader, record_ref ref);

/* Gives each row its time. The process must have its wall time. */
void estimate_work(struct work_reader *reader);

/* Turns what was taken into rows, and frees it. */
void estimate_finish_work(struct work_reader *reader);
