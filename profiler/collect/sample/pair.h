/* A pair of events round a piece of work, and what it takes to make the pair read true. A pair belongs to one
 * thread at a time.
 *
 * On an idle stream the start event would fire at once, and the pair would include the host's delay in
 * queuing the work. So a gate kernel holds the stream until the work is queued. It gives up after a time
 * limit: one that only the host could open would deadlock with any blocking call. */
#pragma once

#include "profiler/collect/cuda/driver.h"
#include <stdint.h>

enum {
    PAIR_SLOT_WORDS = 2,
    PAIR_CALIBRATED = 16,
    /* Only one of a gate's threads does anything. But a kernel of smaller blocks asks for more of them on
     * each multiprocessor, and so for a larger share of shared memory, which cannot change while another
     * kernel runs there. With this many, a gate started beside every kernel that was tried on an H200. */
    PAIR_GATE_THREADS = 256,
    /* With this many launches queued behind it, a pair reads longer: the GPU is then still fetching commands.
     */
    PAIR_BACKLOG = 11,
    /* Close polling leaves a pair 2 us unsure, since a query is that slow, yet it repeats to 0.2 us. */
    PAIR_SURE_NS = 4000,
};

struct pair {
    CUevent start, stop;
    CUevent end; /* has no timing, and so holds no connection: it tells of the work's end until `stop` can */
    CUstream stream;
    volatile uint32_t *slot; /* mapped: the ticket that opens the gate, then the last that it gave up on */
    uint32_t ticket;
    bool gated, backlogged; /* what kept the start event from firing until the work was queued */
    bool failed;
    uint64_t queued_ns; /* when the start event was queued */
    uint64_t host_ns;   /* how long after that the work had been */

    /* While there is only an end event, and for a stop event that came after the work's end. */
    uint64_t running_ns; /* when the work was last seen unfinished */
    double late_ns;      /* about how much later than the work's end the stop event fired */
    double unsure_ns;    /* by how much that may be off */
};

/* What a pair adds to the time of the kernel in it. */
struct pair_overhead {
    double alone_ns, backlogged_ns, polled_ns;
};

/* Loads the gate into the current context. */
bool pair_load_gate(void);

/* The kernels of a graph's twin, which that has loaded too. */
bool pair_load_stamps(CUfunction *stamping, CUfunction *exporting);

/* The block size at which a kernel of ours fits wherever this one does. `function` may be NULL. */
unsigned pair_threads_beside(CUfunction function, const uint32_t block[3]);

/* Makes the events in the current context. */
bool pair_create(struct pair *pair, uint32_t *slot);

/* Queues a gate that gives up after `gate_ns`, unless that is 0, and then the start event. */
void pair_begin(struct pair *pair, CUstream stream, uint64_t gate_ns, unsigned gate_threads);

/* Queues the stop event, or with `stop_later` the end event, and opens the gate. */
void pair_end(struct pair *pair, bool stop_later);

/* These two queue the stop event that pair_end() left for later, and need relaxed capture mode. The first
 * puts it behind the work. The second returns false while the work runs, and then puts it on `idle`, a stream
 * where it waits for nothing. */
void pair_stop(struct pair *pair);
bool pair_poll(struct pair *pair, CUstream idle);

bool pair_has_started(const struct pair *pair);

/* Returns false while it is still running. It may then turn out to have `failed`. */
bool pair_read(struct pair *pair, double *ns);

/* For a pair that has been read: whether its start event waited until the work was queued. */
bool pair_was_held(const struct pair *pair);

/* Times empty kernels on an idle stream, for about 3 ms. Pairs differ by 0.2 us according to where their
 * memory lies, so it takes several. On a card that others keep busy it gives up after a while, with the
 * figures of an H200. Returns false if a pair read less than nothing. */
bool pair_calibrate(struct pair *const pairs[PAIR_CALIBRATED], CUstream stream, CUstream idle,
                    struct pair_overhead *overhead);
