/* Estimates GPU time from a record's work entries, and sums it by kernel, by call and by call size. */
#pragma once

#include "common/options.h"
#include "profiler/estimate/estimator.h"
#include "profiler/record/reading.h"

struct read_work {
    struct read_work *next; /* in the record's order, which is also that of its texts */
    struct work_key key;
    record_ref call, library;
    double doubtful_ns;
    double size;       /* what its time grows with, or 0 */
    double suspect_ns; /* as in the record, until the GPU's busy time is known; then as in the profile */
    double stretch_ns, stretch_count, after_copies;
    struct trend trend;
    struct pool *same_shape, *same_name;
    struct pool *same_layer, *same_kernel; /* of a node: among those of all graphs */
    struct samples samples;
    struct stats time;
    uint64_t count, bytes, follows;
    record_ref graph;       /* the record_graph of which it is a node, or 0 */
    const char *graph_name; /* the same */
    bool uncounted;
    bool is_lent; /* its time is that of other graphs' nodes */
    struct read_place *places;
};

/* Start one as `struct work_reader reader = {reading};`. */
struct work_reader {
    struct reading *reading;
    struct map works, calls, shapes, names, graphs;
    struct read_work *first, *last;
    struct read_gpu *gpus[MAX_GPUS];
    struct arena arena;
};

/* Each takes the entry of its kind at `ref`. */
void estimate_take_work(struct work_reader *reader, record_ref ref);
void estimate_take_tally(struct work_reader *reader, record_ref ref);
void estimate_take_whole(struct work_reader *reader, record_ref ref);

/* The row that was taken at `ref`. NULL means that memory ran out, or else that the record is damaged. */
struct read_work *estimate_find_work(struct work_reader *reader, record_ref ref);

/* The item with this hash, which begins as `fresh` and lasts as long as the reader; NULL if memory ran out. A
 * 64-bit hash is key enough for the rows of one record. */
void *estimate_item_of(struct work_reader *reader, struct map *map, uint64_t hash, const void *fresh,
                       size_t size);

/* The text of a record_call_size, or "" for 0. */
const char *estimate_size_text(struct reading *reading, record_ref ref);

/* Gives each row its time. */
void estimate_work(struct work_reader *reader);

/* Turns what was taken into rows, and frees it. */
void estimate_finish_work(struct work_reader *reader);
