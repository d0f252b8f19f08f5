/* A pair of events round a piece of work, and what it takes to make the pair read true. A pair belongs to one
 * thread at a time.
 * On an idle stream the start event would fire at once, and the pair would include the host's time in
 * queuing the work. So a delay comes first. The pair reads true if it is *covered*: if that delay, or earlier
 * work, kept the start event from firing until all was queued. */
#pragma once

#include "profiler/collect/sample/delay.h"
#include <stdint.h>

enum {
    PAIR_CALIBRATED = 8,
    /* With this many launches queued behind it, a pair reads longer: the GPU is then still fetching commands.
     */
    PAIR_BACKLOG = 11,
    /* Close polling leaves a pair 2 us unsure, since a query is that slow, yet it repeats to 0.2 us. */
    PAIR_SURE_NS = 4000,
    /* What has been queued takes about half of this to reach the GPU, but now and then a little more. */
    PAIR_WAY_NS = 6000,
    /* The deviation of readings of a kernel that always takes the same time. */
    PAIR_NOISE_NS = 400,
};

struct pair {
    CUevent start, stop;
    CUevent end; /* has no timing, and so holds no connection: it tells of the work's end until `stop` can */
    CUevent blank; /* with `has_blank` it comes right before the start event, which makes an empty pair */
    bool has_blank;
    CUstream stream;
    float delay_ns; /* of the delay ahead of it, or 0 */
    bool is_covered;
    bool failed;
    uint64_t queued_ns; /* when the start event was queued */
    uint64_t host_ns;   /* how long after that the work had been */

    /* While there is only an end event, and for a stop event that came after the work's end. */
    uint64_t running_ns; /* when the work was last seen unfinished */
    double late_ns;      /* about how much later than the work's end the stop event fired */
    double unsure_ns;    /* by how much that may be off */
};

/* What a pair reads with nothing in it: as a rule, and when its stop event came by pair_poll(). */
struct pair_empty {
    float usual_ns, polled_ns;
};

/* What a pair adds to the time of the kernel in it. */
double pair_overhead_ns(const struct pair_empty *empty, const struct pair *pair, bool is_backlogged);

/* For a pair that has been read. Whatever else the GPU does can only lengthen an empty pair, and on an H200
 * the shortest is within 0.06 us of the median. So this mends a calibration that others' work has spoiled. */
void pair_recalibrate(struct pair_empty *empty, const struct pair *pair);

/* Makes the events in the current context. */
bool pair_create(struct pair *pair);

/* Queues a delay of `delay_ns`, unless that is 0, and then the start event. */
void pair_begin(struct pair *pair, CUstream stream, struct delay *delay, float delay_ns, bool with_blank);

/* Queues the stop event, or with `stop_later` the end event. */
void pair_end(struct pair *pair, bool stop_later);

/* These two queue the stop event that pair_end() left for later, and need relaxed capture mode. The first
 * puts it behind the work. The second returns false while the work runs, and then puts it on `idle`, a stream
 * where it waits for nothing. */
void pair_stop(struct pair *pair);
bool pair_poll(struct pair *pair, CUstream idle);

bool pair_has_started(const struct pair *pair);

/* compute-sanitizer takes a time that is not ready for an error of the program's. With this set, pair_read()
 * asks first, which costs as much again. */
extern bool pair_asks_first;

/* Needs relaxed capture mode. Returns false while it is still running. It may then turn out to have `failed`.
 */
bool pair_read(struct pair *pair, double *ns);

/* Times a wait of `delay`, and empty pairs, on an idle stream, in about half a millisecond. On a card that
 * others keep busy it gives up after a while, with the figures of an H200. Returns false if a pair read less
 * than nothing. */
bool pair_calibrate(struct pair *const pairs[PAIR_CALIBRATED], CUstream idle, struct delay *delay,
                    struct pair_empty *empty);
