/* The locks inside the program's process. None is recursive, and all are valid before any constructor runs.
 * Any thread; never allocates. */
#pragma once

#include "common/macros.h"
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

/* Each is named for what it guards. This is also their order: a thread may take only a lock that comes after
 * all that it holds. A build with a sanitizer checks that. */
enum lock {
    LOCK_GATE,             /* held while CUPTI comes or goes, so that its own calls pass unmeasured */
    LOCK_PRIMARY_CONTEXTS, /* held through a call that may end one, and under GPUSHIM_LIMITS begin one */
    LOCK_CONTEXT_END,      /* a context while it is being forgotten */
    LOCK_NEW_TIMER,        /* a context's timer while it is being made */
    LOCK_GRAPHS,           /* the executable ones, their names and their mixes */
    LOCK_DRAFTS,
    LOCK_LOANS,
    LOCK_STEPS, /* only ever tried */
    LOCK_SAMPLES,
    LOCK_MARKING, /* each stream has its own, held while a marker is put on it */
    LOCK_ASKING,  /* held while the driver is asked about a stream, which so cannot go meanwhile */
    LOCK_MARKERS, /* their lists. Never held through a call of the driver */
    LOCK_BATCHES,
    LOCK_WORK_ROWS,
    LOCK_OPERATIONS,
    LOCK_CONTEXTS,
    LOCK_CAPTURES,
    LOCK_EVENTS,
    LOCK_FREE_THREADS,
    LOCK_ERRORS,
    LOCK_CALL_SIZES,
    LOCK_COMMUNICATORS,
    LOCK_ALLOCATIONS, /* the driver's, and those in PyTorch's pool */
    LOCK_SHORTAGES,
    LOCK_HANDLES,
    LOCK_HANDLE_POOL,
    LOCK_STACKS,
    LOCK_BYPASS, /* the protection of pages in the program's modules */
    LOCK_NVTX_TEXTS,
    LOCK_PHASES,
    LOCK_TIMELINES,     /* their tracks and names */
    LOCK_RECORD,        /* its end, its indexes and its pauses */
    LOCK_SPOOL_FILES,   /* of the call log and the timeline */
    LOCK_SPOOL_BUFFERS, /* the same */
    LOCKS
};

void lock_take(enum lock lock);
void lock_release(enum lock lock);

/* Takes it only if it is free. The thread must not hold it already. */
bool lock_try(enum lock lock);

/* The same for a lock that each thing of a kind has. A thread holds one at most, and a fork frees none. */
void lock_take_own(enum lock lock, pthread_mutex_t *mutex);
bool lock_try_own(enum lock lock, pthread_mutex_t *mutex);
void lock_release_own(enum lock lock, pthread_mutex_t *mutex);

/* A bit for each lock that this thread holds or waits for. */
extern THREAD_LOCAL uint64_t lock_held;

/* A signal handler may interrupt a thread that holds a lock, and then call exit(), whose handlers call CUDA
 * and NVTX. Every way into the shim asks this first, and lets such a call pass unmeasured. */
static inline bool lock_any_held(void)
{
    return lock_held;
}

static inline bool lock_is_held(enum lock lock)
{
    return lock_held >> lock & 1;
}

/* In the child of a fork: frees every lock. Another thread may have left what one guards half changed, so its
 * module must forget that or never touch it again. Async-signal-safe. */
void lock_after_fork(void);
