/* GPUSHIM_HANDLE_POOL: keeps destroyed handles, made like new, for the next create in their context. Any
 * thread, inside a call of the handle's library. */
#pragma once

#include "profiler/collect/cuda/contexts.h"

enum { POOL_MOST = 32, POOL_MOST_ALIKE = 8, POOL_MOST_SETTINGS = 5 };

/* What is needed to pool one handle. */
struct poolable {
    void *handle;
    const struct pool_library *library; /* NULL: it cannot be pooled */
    struct context *context;
    uint64_t life; /* the context's */
    uint64_t defaults[POOL_MOST_SETTINGS];
};

/* Describes a handle that `create`, the real function of this name, has just made in the current context. */
struct poolable pool_describe(const char *name, const void *create, void *handle);

/* Whether what the function of this name sets in a handle can be undone. */
bool pool_can_undo(const struct poolable *poolable, const char *name);

/* Does what the program may rely on a destroy to do, and keeps the handle. If not, it is to be destroyed. */
bool pool_put(const struct poolable *poolable);

/* Takes out a handle that `create` made in the current context, if there is one. */
bool pool_take(const void *create, struct poolable *taken);

/* The driver has destroyed the context. Its handles are abandoned, since destroying them now could crash. */
void pool_forget_context(const struct context *context);
