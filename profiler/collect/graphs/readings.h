/* Turns a twin's stamps into samples of its nodes' rows. Any thread. A context has one twin running at a
 * time, whose stamps arrive in mapped memory, so reading them needs no call to the driver. LOCK_SAMPLES
 * guards them. */
#pragma once

#include "profiler/collect/count/work_rows.h"
#include "profiler/collect/graphs/stamps.h"

/* One node of a twin that is running. */
struct reading_node {
    struct work *work;
    struct span span;
    uint16_t call_nodes; /* how many from this one on make up a library call, or 0 */
};

struct readings {
    struct context *context;
    uint64_t life;
    CUdeviceptr on_device;
    uint64_t *on_host;
    enum { READINGS_FREE, READINGS_TAKEN, READINGS_AWAITED } state;

    /* The taker's, until it calls readings_await(). */
    struct reading_node *nodes; /* room for STAMPS_MOST_NODES */
    size_t node_count;
    unsigned stamp_count;
    double weight;
    struct record_graph *graph;

    struct readings *next;
};

/* Whether the context's last twin has been read, if it has had one. */
bool readings_are_free(const struct context *context);

/* Takes the context's readings, and makes them the first time, for which the context must be current. NULL if
 * they are in use, or cannot be made. */
struct readings *readings_take(struct context *context);

/* Comes just before the twin is launched. */
void readings_clear(struct readings *readings);

/* Gives them back, to be read once they arrive if the twin was `launched`. */
void readings_await(struct readings *readings, bool launched);

bool readings_are_awaited(void);

/* Reads those that have arrived. */
void readings_collect(void);
