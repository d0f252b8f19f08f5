/* The inside of the simulated libcuda. Any thread. Locks are taken in this order: driver_lock, a stream's
 * lock, the lock of a GPU's busy time. A launch takes only its stream's, and in real time the last. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/queue.h>

#include "common/cuda_compat.h"
#include "common/macros.h"
#include "tests/sim/machine.h"
#include "tests/sim/sim.h"

#define API EXPORT CUresult
#define REQUIRE(condition, error) \
    do {                          \
        if (!(condition))         \
            return (error);       \
    } while (0)
#define VALID(condition) REQUIRE(condition, CUDA_ERROR_INVALID_VALUE)
#define TRY(call)                  \
    do {                           \
        CUresult result_ = (call); \
        if (result_)               \
            return result_;        \
    } while (0)
/* Holds a mutex to the end of the block. */
#define LOCKED(mutex) \
    pthread_mutex_t *locked UNUSED __attribute__((cleanup(driver_unlock))) = driver_take(mutex)

/* Some files are compiled twice: cuda.h then gives their functions the _ptsz and _ptds names. */
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
#define OR_DEFAULT(stream) ((stream) ? (stream) : CU_STREAM_PER_THREAD)
#else
#define OR_DEFAULT(stream) ((stream) ? (stream) : CU_STREAM_LEGACY)
#endif

static inline pthread_mutex_t *driver_take(pthread_mutex_t *mutex)
{
    pthread_mutex_lock(mutex);
    return mutex;
}

static inline void driver_unlock(pthread_mutex_t **mutex)
{
    pthread_mutex_unlock(*mutex);
}

/* init.c */

extern pthread_mutex_t driver_lock;
extern struct driver {
    _Atomic bool ready;
    bool realtime, launch_blocking, reuse_handles, truth;
    uint64_t delay_timeout_period, backlog_ns, false_times_from, hand_over_ns;
    _Atomic int64_t crowded_readings;
    int connections;
    bool is_old;
    int device_count;
    const struct machine_gpu *devices[MACHINE_MAX_GPUS];
} driver;

int driver_version(void);

static inline CUresult driver_check(void)
{
    return driver.ready ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

static inline CUresult driver_check_device(CUdevice device)
{
    TRY(driver_check());
    return device >= 0 && device < driver.device_count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

/* object.c: what a handle points to. Its memory is never freed, so a stale handle can be told. */

/* A context owns the kinds before its own. */
enum kind { STREAM, EVENT, MEMORY, MODULE, CONTEXT, FUNCTION, LIBRARY, KERNEL, GRAPH, KINDS };

struct object {
    enum kind kind;
    _Atomic bool dead;
    uint64_t id;
    CUcontext context; /* its owner, or NULL */
    TAILQ_ENTRY(object) link;
};
TAILQ_HEAD(objects, object);

/* Held for reading by a thread that follows a pointer to an object that another may be destroying. */
extern pthread_rwlock_t object_reuse;

/* Both need driver_lock. A new object is zeroed. */
void *object_new(enum kind kind, size_t size, CUcontext context);
void object_destroy(void *object);

/* Fails for NULL or another kind of handle, and aborts for a destroyed one. */
CUresult object_check(const void *handle, enum kind kind);

/* context.c */

enum { MAX_CONTEXTS = 128 };

struct CUctx_st {
    struct object object;
    CUdevice device;
    int number;        /* unique among active contexts, below MAX_CONTEXTS */
    int retained;      /* or for a created one, attached */
    CUcontext primary; /* of a green one, which owns nothing but its streams */
    _Atomic bool active;
    _Atomic uint64_t life; /* a primary context keeps its handle over a reset, but not this */
    _Atomic CUresult sticky;
    atomic_int streams, blocking_streams;
    _Atomic uint64_t filled_until;
    unsigned *_Atomic filled_for; /* the release word of the last kernel that filled the GPU */
    uint64_t retired_tail;        /* the end of destroyed streams' work */
    size_t limits[CU_LIMIT_MAX];
    CUstream legacy;
    struct objects owned[CONTEXT];
};

/* The calling thread's context, if it is fit for work. */
CUresult context_current(CUcontext *context);

static inline CUcontext context_owner(CUcontext context)
{
    return context && context->primary ? context->primary : context;
}

/* The first gives a context its legacy stream, and the second ends it and its streams. They need driver_lock.
 */
void context_begin(CUcontext context);
void context_end_streams(CUcontext context);

/* green.c */

CUgreenCtx green_of(CUcontext context);
CUresult green_destroy(CUcontext context);
void green_end_all(CUcontext primary); /* needs driver_lock */

/* busy.c: when each GPU was busy. */

struct span {
    uint64_t start, end;
    bool is_host_copy;
};

struct spans {
    struct span *all;
    size_t count, room;
};

void busy_start(void);

/* Adds a span to a list, or lengthens the last one. */
void busy_append(struct spans *spans, struct span span);

/* The stream's GPU is busy for this span, whose times are final. Needs the stream's lock. */
void busy_add(CUstream stream, struct span span);

/* Keeps the spans of the stream's GPU from piling up. No lock may be held. */
void busy_make_room(CUstream stream);

void busy_write_truth(FILE *file);

/* timeline.c: when queued work runs. */

/* Work whose end is not known yet: a kernel that runs until it is released, or a delay. */
struct blocker {
    TAILQ_ENTRY(blocker) link;
    unsigned *word; /* NULL for a delay, which has the next six */
    pthread_t owner;
    uint64_t limit_ns;
    unsigned events;
    bool has_work, is_complete, was_prolonged;
    uint64_t number, queued_at, ends_at;
    struct kernel_name *name; /* NULL if the stream only waits for another's kernel */
    struct spans behind;      /* busy time up to the next blocker, counted from ends_at */
};

/* The nodes of a capture that its next one is to follow. */
struct last_nodes {
    CUgraphNode nodes[32];
    size_t count;
};

struct CUstream_st {
    struct object object;
    pthread_mutex_t lock;
    unsigned flags, queued;
    int priority;
    CUsynchronizationPolicy policy;
    bool was_copying;             /* its last work was a copy to or from the host */
    bool is_green;                /* it was made by cuGreenCtxStreamCreate */
    _Atomic uint64_t tail;        /* when its last work ends */
    _Atomic uint64_t holds_until; /* it holds a connection until then */
    unsigned *_Atomic holds_for;  /* or until this word is set */
    unsigned places;              /* taken in its queue, behind a kernel that is held */
    uint64_t starts[32]; /* of every so many things in its queue, which blocks until the oldest has begun */
    unsigned next_start;
    uint64_t blockers_queued;
    TAILQ_HEAD(blockers, blocker) blockers;
    LIST_HEAD(, CUevent_st) waiting;
    struct capture *_Atomic capture;
    struct last_nodes captured;
    uint64_t launches;
    struct recent {
        CUevent event;
        uint64_t recording;
    } recent[SIM_BACKLOG_DEPTH]; /* the first event after each of the last launches */
    _Atomic bool is_full;        /* the holder of its lock sleeps, and it has no blockers */
    LIST_ENTRY(CUstream_st) among_all;
    char own_cache_line[64];
};

struct CUevent_st {
    struct object object;
    unsigned flags;
    _Atomic uint64_t stamp; /* 0 until it is recorded */
    _Atomic(CUstream)
        behind; /* the stream whose blockers it waits for; that one's lock guards the next two */
    uint64_t blocker;
    LIST_ENTRY(CUevent_st) link;
    _Atomic uint64_t recordings;
    _Atomic bool backlogged;
    _Atomic uint64_t capture_id; /* if it was last recorded in a capture */
    struct last_nodes captured;
};

struct work {
    uint64_t ns;
    struct kernel_name *name; /* of a kernel */
    void *target;             /* of a copy or a memset */
    const void *source;       /* of a copy */
    size_t bytes;
    unsigned pattern, pattern_bytes;
    unsigned *word; /* that releases it */
    bool is_host_copy, is_host_function, is_delay;
    bool is_dependent;   /* a programmatic dependent launch */
    uint64_t hidden_ns;  /* in a graph: the part that passes beside other nodes */
    CUfunction function; /* these two describe a kernel to a capture */
    const CUlaunchConfig *shape;
};

/* Calls what the program gave to sim_intercept(). No lock may be held. */
void intercept(const char *place);

uint64_t timeline_now(void);

/* Returns when the simulated clock has reached `time`. */
void timeline_reach(uint64_t time);

/* The calling thread is about to block, so a delay of its own runs out. */
void timeline_block(void);

void timeline_queue(CUstream stream, const struct work *work, bool in_graph);
void timeline_record(CUstream stream, CUevent event);
void timeline_note_record(CUstream stream); /* after one that the caller asked for */
void timeline_forget(CUevent event);
void timeline_follow(CUstream stream, CUevent event);

/* Whether the work is done. With `wait`, they return only then. */
bool timeline_stream_done(CUstream stream, bool wait);
bool timeline_event_done(CUevent event, bool wait);
void timeline_finish(CUcontext context);

/* The stream whose work ends last. */
CUstream timeline_last_stream(CUcontext context, bool *is_idle);

/* Hands in all of a stream's busy time until now. Needs driver_lock. */
void timeline_catch_up(CUstream stream);

/* Ends the blockers of a stream that is being destroyed. */
void timeline_abandon(CUstream stream);

/* tool.c */

void tool_show_call(const char *function);
void tool_show_query(void);
void tool_show_work(CUstream stream, const struct work *work, bool in_graph, struct span span);

/* connection.c */

/* What keeps new work from starting: a time, or the release word of a kernel. */
struct obstacle {
    uint64_t until;
    unsigned *word;
};

struct obstacle connection_obstacle(CUstream stream);

/* stream.c */

/* These three need driver_lock. */
extern LIST_HEAD(streams, CUstream_st) all_streams;
CUstream stream_new(CUcontext context, unsigned flags);
void stream_drop(CUstream stream);

/* Turns a handle, which may be one of the two special ones, into a stream whose context is fit for work. */
CUresult stream_resolve(CUstream *stream);

/* Runs work on a stream, or adds it to the stream's capture. */
CUresult stream_submit(CUstream stream, const struct work *work);

CUresult stream_synchronize(CUstream stream, bool wait);

/* capture.c */

CUresult capture_begin(CUstream stream, CUstreamCaptureMode mode);
CUresult capture_end(CUstream stream, CUgraph *graph);
CUresult capture_status(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id);
CUresult capture_add(CUstream stream, const struct work *work);
CUresult capture_join(CUstream stream, CUevent event);
void capture_drop(CUstream stream); /* needs driver_lock */

/* Each fails, and invalidates the captures concerned, if the call is not allowed now: one that is unsafe by
 * the thread's capture mode; use of this stream outside a capture; a wait for a whole context; a query of
 * this event. */
CUresult capture_check_unsafe(void);
CUresult capture_check_stream(CUstream stream);
CUresult capture_check_context(CUcontext context);
CUresult capture_check_event(CUevent event);

/* graph_run.c */

void graph_write_truth(FILE *file);
CUresult graph_launch(CUgraphExec executable, CUstream stream);

/* module.c */

/* One for each distinct name, for the life of the process. */
struct kernel_name {
    char *text;
    int registers, shared_bytes, max_threads;
    bool fills;
    bool has_kernel, has_function;    /* in any library or module: a new name needs no search */
    _Atomic uint64_t launches[2], ns; /* outside and inside graphs */
    struct kernel_name *next;
};

struct CUfunc_st {
    struct object object;
    struct kernel_name *name;
    CUmodule module;
    CUcontext context;
    CUfunction next; /* in its module */
    _Atomic bool loaded;
    atomic_int max_dynamic_shared;
};

/* The function for a CUfunction, or for a CUkernel in this context. */
CUresult module_resolve(CUfunction *function, CUcontext context);
void module_load_function(CUfunction function);
void module_drop(CUmodule module); /* needs driver_lock */

/* kernel.c */

struct kernel_name *kernel_name_of(const char *text); /* needs driver_lock */
struct work kernel_work(struct kernel_name *name, void **parameters);
void kernel_write_truth(FILE *file);
CUresult kernel_launch(const CUlaunchConfig *shape, CUfunction function, void **parameters, bool cooperative);

/* memory.c */

enum place { PAGEABLE, PINNED, DEVICE, MANAGED, PHYSICAL };

struct allocation {
    struct object object;
    enum place place;
    char *start;
    size_t bytes;
    const struct machine_gpu *gpu; /* the one that it fills, if any */
    bool borrowed;                 /* the program's own memory, registered */
    int further_holds;
};

CUresult memory_allocate(void **pointer, size_t bytes, enum place place, CUcontext context);
CUresult memory_free(void *pointer, bool on_host);
void memory_drop(struct allocation *allocation); /* needs driver_lock */

/* A copy of the allocation that holds this address. Its place is PAGEABLE if there is none. */
struct allocation memory_find(const void *pointer);

static inline void *memory_at(CUdeviceptr pointer)
{
    return (void *)(uintptr_t)pointer;
}
