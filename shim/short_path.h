/* The short path through the functions that frameworks call most: count, and go. Python evicts our code and
 * data between two calls, so each of these functions has a slot, half a line of thread-local memory with all
 * that a call needs. A call by the full path (call.c) opens it. One thread's own; never allocates. Generated
 * wrappers include this, so it includes no CUDA header. */
#pragma once

#include "profiler/collect/count/table.h"
#include "shim/library.h"

enum { INSIDE_CALL = 1, INSIDE_DRIVER = 2 };
enum { SHORT_PATH_SLOTS = 90 };

struct slot {
    uint32_t key;
    uint32_t size; /* with `start`, the code of the last caller's module, for which `real` holds */
    uintptr_t start;
    void *real;
    /* The thread's row. NULL for a getter that is no longer counted. A launch that has only been made inside
     * other calls has one that is always due. */
    struct record_call_head *row;
} __attribute__((aligned(32)));

/* It comes out of every thread's stack, so it is kept small. */
extern THREAD_LOCAL struct short_path {
    uint8_t inside;        /* INSIDE_CALL and INSIDE_DRIVER, for the wrapped calls that the thread is in */
    struct thread *thread; /* this_thread, while a slot that has a row is open */
    void *kernel;          /* of a launch under way, in case that fails */
    const void *caller;    /* these two go from a wrapper to its full path */
    uint64_t size_key;
    struct slot slots[SHORT_PATH_SLOTS];
} short_path;

/* Versions of a function share a slot, so its key tells which it is open for. That is an even number of each
 * library's own, and twice the function's index. */
static inline uint32_t slot_key(uint32_t library_key, unsigned index, uint32_t generation)
{
    return library_key + 2 * index + generation;
}

static inline bool slot_is_open(const struct slot *slot, uint32_t library_key, unsigned index,
                                const void *caller, bool by_pointer)
{
    return LIKELY(slot->key ==
                  slot_key(library_key, index, __atomic_load_n(&thread_generation, __ATOMIC_RELAXED))) &&
           (by_pointer || LIKELY((uintptr_t)caller - slot->start < slot->size));
}

struct call;

/* `generation` is from before the call's real function was looked up. Without a thread, calls only pass. */
void slot_open(const struct call *call, unsigned index, uint32_t generation);

/* Closes all of the thread's slots. */
void short_path_close(void);

/* Keeps the size that the hooks have given the thread's call, which has the arguments of short_path.size_key.
 */
void short_path_remember_size(struct thread *thread);

/* Whether it is open for short_path.caller's module, or could be turned to that from another. */
bool slot_turn(struct slot *slot, struct library *library, unsigned index);

/* The same for a launch on this stream. */
bool short_path_turn(void *stream);

/* A launch on the stream of a brief capture (repeats.h). `config` is its CUlaunchConfig, or NULL. */
bool short_path_begin_captured(const struct slot *slot, const struct table_launch *launch,
                               const void *config);
int short_path_finish_captured(struct thread *thread, const struct library *library, uint8_t was_inside,
                               int status);

/* These end a call that has failed or has more to do, and return its status. */
COLD int short_path_end_call(struct thread *thread, const struct library *library, int status);
COLD int short_path_end_launch(struct thread *thread, const struct record_tally *tally,
                               struct api *const *place, uint8_t was_inside, int status);

/* Keeps a last call from becoming a jump, for which gcc would copy the arguments on the stack at every entry.
 */
static inline int short_path_return(int status)
{
    __asm__ volatile("");
    return status;
}

/* Each `begin` returns false if the call must take the full path, and each `finish` returns the status. */
static inline bool short_path_begin_call(struct thread *thread, struct record_call_head *row)
{
    if (UNLIKELY(row->count >= row->draw.due))
        return false;
    short_path.inside = INSIDE_CALL;
    PUBLISH(thread->row, (struct record_call *)row);
    return true;
}

/* A GEMM, whose arguments have this hash. */
static inline bool short_path_begin_sized(struct thread *thread, struct record_call_head *row, uint64_t hash)
{
    const struct table_entry *entry = table_find(thread, table_mix(hash, (uintptr_t)row));
    if (UNLIKELY(!entry || !short_path_begin_call(thread, row)))
        return false;
    thread->call_size = entry->call_size;
    return true;
}

static inline void short_path_count_call(struct thread *thread)
{
    struct record_call_head *row = (struct record_call_head *)thread->row;
    record_count_up(&row->count);
    PUBLISH(thread->row, NULL);
    short_path.inside = 0;
}

static inline int short_path_finish_call(struct thread *thread, const struct library *library, int status)
{
    if (UNLIKELY(status || thread->has_loose_ends))
        return short_path_return(short_path_end_call(thread, library, status));
    thread->call_size = thread->queued = 0;
    short_path_count_call(thread);
    return 0;
}

/* The driver's launch of a kernel, which is often inside another call. */
static ALWAYS_INLINE struct record_tally *short_path_begin_launch(struct thread *thread,
                                                                  const struct slot *slot, uint8_t inside,
                                                                  struct table_launch launch, bool may_split)
{
    struct record_call_head *row = inside ? (struct record_call_head *)thread->row : slot->row;
    if (UNLIKELY(inside ? !row : row->count >= row->draw.due))
        return NULL;
    struct record_tally *tally = table_begin(thread, row, launch, may_split);
    if (UNLIKELY(!tally))
        return NULL;
    short_path.inside = INSIDE_CALL | INSIDE_DRIVER;
    if (!inside)
        PUBLISH(thread->row, (struct record_call *)row);
    short_path.kernel = launch.kernel;
    return tally;
}

static inline int short_path_finish_launch(struct thread *thread, struct record_tally *tally,
                                           struct api *const *place, uint8_t was_inside, int status)
{
    if (UNLIKELY(status || thread->epoch != __atomic_load_n(&thread_epoch, __ATOMIC_RELAXED)))
        return short_path_return(short_path_end_launch(thread, tally, place, was_inside, status));
    record_count_up(&tally->count);
    if (!was_inside) {
        short_path_count_call(thread);
        return 0;
    }
    if (UNLIKELY(thread->queued++))
        record_count_up(&tally->follows);
    short_path.inside = INSIDE_CALL;
    return 0;
}
