/* Follows the process's GPU memory. Any thread, once driver_ready. Takes LOCK_ALLOCATIONS, and allocates when
 * more is alive than ever before. */
#pragma once

#include "profiler/collect/cuda/contexts.h"

enum memory_space { MEMORY_POINTER, MEMORY_HANDLE, MEMORY_SPACES };

struct allocation {
    uint64_t bytes;
    struct device *device;
    struct context *context; /* that takes it along when it is destroyed, or NULL */
    bool counted;            /* it was made while measuring */
    bool owed;               /* the program has to free it; a library's own is never a leak */
    const char *pool;        /* the framework whose allocator reserved it, which is no leak either; or NULL */
    struct record_stack *site;  /* where it was made, if it is owed and callers are recorded */
    struct record_stack *place; /* the same for any allocation, if its stack was taken */

    uint64_t key; /* memory.c's */
    unsigned holds, mappings;
    struct allocation *next_spare;
};

void memory_add(enum memory_space space, uint64_t key, const struct allocation *allocation);

/* Comes before the driver's free, after which another thread may be given the same key. */
void memory_free(enum memory_space space, uint64_t key);

/* This thread's last free has failed. The memory is still held, but is no leak: the program did ask. */
void memory_undo_free(enum memory_space space);

/* A handle's memory lasts until its last hold and its last mapping are gone. */
void memory_retain(uint64_t handle);
void memory_map(uint64_t address, uint64_t bytes, uint64_t handle);
void memory_unmap(uint64_t address, uint64_t bytes);

/* The bytes that the process holds on this device. */
uint64_t memory_held(const struct device *device);

/* Whether that many more would be more than it has ever held there. */
bool memory_would_peak(const struct device *device, uint64_t bytes);

/* The driver has destroyed the context, and its memory with it. */
void memory_forget_context(const struct context *context);
