/* The program's contexts and the GPUs that they are on. Any thread, once driver_ready. Allocates on the first
 * sight of a context. */
#pragma once

#include "common/options.h"
#include "common/random.h"
#include "profiler/collect/cuda/driver.h"
#include "profiler/record/record.h"

struct device {
    int ordinal; /* CUDA's */
    int gpu;     /* nvidia-smi's index if that is known, else the ordinal */
    char uuid[UUID_TEXT_SIZE];
    struct record_gpu *row; /* NULL while nothing is recorded */
    bool launched;          /* the process has launched a kernel on it */
    uint64_t peak_bytes;    /* the most that it has held there */

    /* batches.h's. */
    struct record_busy *busy;  /* NULL until its first work, and where work is not timed */
    unsigned streams, pending; /* that it has had, and that are pending */
    uint64_t idle_since_ns;    /* when none last was */

    /* A look has found it idle, and the next work is to say how the gap ended (stacks/idle.h). */
    bool gap_is_awaited;
};

enum { CONTEXTS_MOST_CONNECTIONS = 32 };

/* Never freed, since threads may still hold it when it ends. Some time after that it comes to stand for
 * another context on the same device, so whoever keeps it past a call keeps its `life` too. */
struct context {
    CUcontext handle;
    uint64_t life;         /* never used again; 0 once it has ended */
    unsigned long long id; /* the driver's, or 0 */
    struct context *next, *next_gone;
    struct device *device;
    unsigned waits;            /* calls that are blocked until work of its has ended */
    unsigned pending_blocking; /* batches.h's */

    /* From here on, each life begins with zeros. */
    struct timer *timer; /* NULL until the first work, and where work cannot be timed */
    bool timer_tried;
    uint64_t watched_streams;        /* sample/stops.h's */
    bool last_was_blocking, is_gone; /* batches.h's */
    bool is_suspended;               /* markers.h's */
    bool has_keeper;                 /* graphs/keeper.h's */
    unsigned used_count;             /* these two are streams.h's */
    uintptr_t used_streams[CONTEXTS_MOST_CONNECTIONS];
};

static inline bool context_is_alive(const struct context *context, uint64_t life)
{
    return life && OBSERVE(context->life) == life;
}

/* What only NVML knows about a GPU. The shim sets these before the first use. */
extern int (*contexts_index_of)(const char *uuid);
extern bool (*contexts_is_shared)(const char *uuid, uint64_t peak_bytes, uint64_t managed_bytes);

/* Whether the process has allocated managed memory, which NVML does not list as its own. */
extern bool contexts_have_managed;

/* Rises whenever a handle of a context, a kernel or a graph may have come to mean something else. */
extern HIDDEN uint32_t contexts_generation;

/* The same for a stream's. */
extern HIDDEN uint32_t contexts_streams_generation;

/* The handle of the one context that the process has had, or NULL once there has been another. */
extern HIDDEN CUcontext contexts_only;

/* A context has this handle. */
void contexts_note_handle(CUcontext handle);

void contexts_handles_changed(void);

/* Before a stream is destroyed, since another thread may get the same handle for a new one at once. */
void contexts_forget_streams(void);

/* The context that work on this stream runs in, or NULL. That of a green context is its primary context.
 * A NULL stream gives the current context. */
struct context *context_of(CUstream stream);

/* What a thread remembers of a stream. A created stream never changes its context. An implicit one follows
 * the current context, which is then part of its key. */
struct known_stream {
    uintptr_t key;
    struct context *context;
    struct stream *stream; /* batches.h's */
    uint32_t generation;
};

enum { CONTEXTS_KNOWN_STREAMS = 64, CONTEXTS_KNOWN_WAYS = 8 };
extern THREAD_LOCAL struct known_stream contexts_known_streams[CONTEXTS_KNOWN_STREAMS];

static inline bool stream_is_implicit(CUstream stream)
{
    return (uintptr_t)stream <= (uintptr_t)CU_STREAM_PER_THREAD;
}

/* NULL if the thread has no current context. */
CUcontext contexts_ask_current(void);

/* The first of the key's places that has it or is out of date, or else the last. PyTorch deals out 32 streams
 * in turn, and with one place each, two in five would evict each other at every launch. */
static inline struct known_stream *context_slot(uintptr_t key, uint32_t generation)
{
    size_t first = random_slot(key, CONTEXTS_KNOWN_STREAMS);
    for (size_t way = 0;; way++) {
        struct known_stream *known = &contexts_known_streams[(first + way) % CONTEXTS_KNOWN_STREAMS];
        if (LIKELY(known->key == key) || known->generation != generation || way == CONTEXTS_KNOWN_WAYS - 1)
            return known;
    }
}

/* NULL unless context_of() has lately found the stream on this thread. `current` is the current context, or
 * NULL to ask the driver if that matters. */
static inline struct known_stream *context_recall(CUstream stream, CUcontext current)
{
    uintptr_t key =
        (uintptr_t)stream + (stream_is_implicit(stream) ? (uintptr_t)(current ?: contexts_ask_current()) : 0);
    uint32_t generation = OBSERVE(contexts_streams_generation);
    struct known_stream *known = context_slot(key, generation);
    return known->key == key && known->generation == generation ? known : NULL;
}

static inline void context_count_wait(struct context *context, int change)
{
    __atomic_add_fetch(&context->waits, change, __ATOMIC_RELAXED);
}

/* The device with this CUDA ordinal, or NULL. */
struct device *device_of(int ordinal);

/* The same if the process has used it, which takes no call of the driver. */
struct device *device_if_used(int ordinal);

/* Of those that have been seen and are alive. `next` leads to the others. */
const struct context *contexts_first(void);

/* The context with this handle, if it has been seen. */
struct context *context_find(CUcontext handle);

/* That of a device's primary context, or NULL if it is not active. It holds the context for a moment, so
 * something must keep that from being the last hold: LOCK_PRIMARY_CONTEXTS, or a green context. */
CUcontext contexts_primary_handle(int ordinal);

/* The green context that a stream belongs to, or NULL. */
CUgreenCtx contexts_green_of(CUstream stream);

bool contexts_are_several(void);

/* The driver has destroyed it. */
void context_forget(struct context *context);

/* Marks each GPU in use that another process uses too. It asks NVML, which takes a while. */
void contexts_check_sharing(void);
