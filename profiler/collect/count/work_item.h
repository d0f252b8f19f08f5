/* One piece of GPU work on its way through the profiler: a kernel, a copy, a memset or a graph launch. */
#pragma once

#include "profiler/collect/cuda/operations.h"

struct work_item {
    /* From work_locate(). */
    struct context *context;
    CUstream stream; /* with the per-thread stream made explicit */
    uintptr_t stream_id;

    /* From the hook. */
    struct work_key key;         /* its kind and shape; for copies, grid[0] is a class of sizes */
    void *handle;                /* of a kernel or a graph */
    struct operation *operation; /* of anything but a kernel, whose work_begin() finds */
    uint64_t bytes;
    bool blocking;      /* the call may wait for the GPU, so it must not be put behind a gate */
    bool pinned;        /* a copy between the GPU and pinned memory, which does not block */
    bool serial;        /* it holds a connection while anything ahead of it on its stream is unfinished */
    bool may_be_serial; /* it is a dependent launch, but only for speed */
    bool untimed;       /* it must not be sampled */
    CUevent records, waits_for; /* if it only does that */

    /* From work_begin(). */
    struct known_handle *kernel;
    bool captured;
    struct tally *tally, *whole; /* they differ where a kernel's row is split into strata */
    uint64_t routine_key;
    struct sample *sample;
    uint64_t wait_began; /* in ticks, if it is blocking */
};
