/* The short way through a quick function, such as a getter: the call is only counted. PyTorch makes twenty
 * such calls for each launch, with cold caches, so this touches four lines of memory where the full path
 * touches twenty. Each full call opens the shortcut for a random number of further ones. One thread's own;
 * never allocates. Generated wrappers include it, so it includes no CUDA header. */
#pragma once

#include "common/macros.h"
#include "common/random.h"
#include "shim/library.h"

enum { INSIDE_CALL = 1, INSIDE_DRIVER = 2 };
extern THREAD_LOCAL uint8_t call_inside;

struct shortcut {
    uint64_t key;
    void *real;
    uint64_t *count; /* the `skipped` of the thread's row for this function */
    uint64_t left;
};

/* A key may be in any of a few slots from its own on, so that two busy callers do not evict each other. */
enum { SHORTCUT_SLOTS = 128, SHORTCUT_WAYS = 4 };
extern THREAD_LOCAL struct shortcut shortcuts[SHORTCUT_SLOTS + SHORTCUT_WAYS - 1];
extern THREAD_LOCAL struct thread *this_thread;

/* Raise it to close every thread's shortcuts. */
extern uint64_t shortcuts_generation;

static inline uint64_t shortcut_key(const struct library *library, unsigned index, const void *caller)
{
    uint64_t state = (uintptr_t)this_thread + __atomic_load_n(&shortcuts_generation, __ATOMIC_RELAXED);
    return (uintptr_t)caller / 4096 + ((uintptr_t)library * 4096 + index) * 0xbf58476d1ce4e5b9U +
           state * 0x94d049bb133111ebU;
}

/* The slot with this key, or else the last that it may be in. */
static inline struct shortcut *shortcut_find(uint64_t key)
{
    struct shortcut *shortcut = &shortcuts[random_slot(key, SHORTCUT_SLOTS)];
    for (int way = 1; way < SHORTCUT_WAYS && shortcut->key != key; way++)
        shortcut++;
    return shortcut;
}

static inline struct shortcut *shortcut_take(const struct library *library, unsigned index,
                                             const void *caller)
{
    uint64_t key = shortcut_key(library, index, caller);
    struct shortcut *shortcut = shortcut_find(key);
    if (shortcut->key != key || !shortcut->left || call_inside)
        return NULL;
    shortcut->left--;
    call_inside = INSIDE_CALL;
    return shortcut;
}

COLD void shortcut_fail(const struct shortcut *shortcut, const struct library *library, int status);

static inline int shortcut_leave(const struct shortcut *shortcut, const struct library *library, int status)
{
    __atomic_store_n(shortcut->count, *shortcut->count + 1, __ATOMIC_RELEASE);
    if (UNLIKELY(status))
        shortcut_fail(shortcut, library, status);
    call_inside = 0;
    return status;
}

static inline void shortcuts_close(void)
{
    __atomic_add_fetch(&shortcuts_generation, 1, __ATOMIC_RELAXED);
}
