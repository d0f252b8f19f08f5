#include "profiler/collect/count/memory.h"

#include "profiler/collect/count/calls.h"
#include "profiler/collect/stacks/stacks.h"
#include <stdlib.h>

struct mapping {
    uint64_t bytes;
    struct allocation *allocation; /* NULL for memory that was made elsewhere */
};

/* These change under LOCK_ALLOCATIONS. The child of a fork never uses them, since it has no driver. */
static struct record_memory *accounts[MAX_GPUS];
static uint64_t pooled[MAX_GPUS];
static struct map spaces[MEMORY_SPACES], mappings;
static struct allocation *spares; /* linked through `next_spare` */

static bool exiting;

/* The CUDA runtime destroys its contexts in an exit handler, which must not pass for the program freeing its
 * memory. Ours is registered at the first allocation, after the runtime's, and so runs before it. */
static void note_exit(void)
{
    PUBLISH(exiting, true);
}

static struct record_memory *open_account(const struct device *device)
{
    enum { FIRST_STEP_NS = 100 * NS_PER_US };
    struct record_memory **account = &accounts[device->ordinal];
    if (UNLIKELY(!*account)) {
        struct record_memory fresh = {.gpu = device->gpu, .curves[0].step_ns = FIRST_STEP_NS};
        *account = record_add(RECORD_MEMORY, &fresh, sizeof fresh);
    }
    return *account;
}

/* Doubles the step, in the copy that no reader is meant to look at. */
static COLD struct record_curve *coarsen(struct record_memory *account)
{
    const struct record_curve *old = &account->curves[account->version & 1];
    struct record_curve *curve = &account->curves[~account->version & 1];
    *curve = (struct record_curve){.step_ns = 2 * old->step_ns, .count = (old->count + 1) / 2};
    for (uint64_t i = 0; i < old->count; i++)
        curve->points[i / 2] = MAX(curve->points[i / 2], old->points[i]);
    PUBLISH(account->version, account->version + 1);
    return curve;
}

static inline void set_held(struct record_memory *account, uint64_t bytes, uint64_t ticks)
{
    uint64_t now = (uint64_t)(int64_t)clock_span_ns(ticks - record->start_ticks);
    struct record_curve *curve = &account->curves[account->version & 1];
    while (UNLIKELY(now >= curve->step_ns * RECORD_CURVE_POINTS))
        curve = coarsen(account);
    while (now >= curve->step_ns * curve->count) {
        PUBLISH(curve->points[curve->count], account->held);
        PUBLISH(curve->count, curve->count + 1);
    }
    PUBLISH(curve->points[curve->count - 1], MAX(curve->points[curve->count - 1], bytes));
    PUBLISH(account->held, bytes);
    PUBLISH(account->peak, MAX(account->peak, bytes));
}

static void book_pool(const struct allocation *allocation, uint64_t bytes)
{
    struct record_gpu *row = allocation->device->row;
    uint64_t now = pooled[allocation->device->ordinal] += bytes;
    if (row && !row->pool)
        PUBLISH(row->pool, record_text(allocation->pool));
    if (row)
        PUBLISH(row->pool_bytes, MAX(row->pool_bytes, now));
}

/* `sign` is 1 when the allocation comes and -1 when it goes. */
static inline void book(const struct allocation *allocation, int sign)
{
    struct record_memory *account = accounts[allocation->device->ordinal];
    uint64_t bytes = sign * allocation->bytes;
    /* The program's own calls have just read the clock. A library's may have begun long ago. */
    bool timed = allocation->owed && this_thread && this_thread->started;
    set_held(account, account->held + bytes, timed ? this_thread->started : clock_ticks());
    PUBLISH(allocation->device->peak_bytes, account->peak);
    PUBLISH(account->alive, account->alive + sign);
    PUBLISH(account->peak_alive, MAX(account->peak_alive, account->alive));
    if (allocation->place)
        PUBLISH(allocation->place->bytes, allocation->place->bytes + bytes);
    if (allocation->pool)
        book_pool(allocation, bytes);
    if (allocation->owed) {
        PUBLISH(account->owed, account->owed + sign);
        PUBLISH(account->owed_bytes, account->owed_bytes + bytes);
        stacks_book(allocation->site, sign, allocation->bytes);
    }
}

static void *find(const struct map *map, uint64_t key)
{
    return map_find(map, random_mix(key), NULL, NULL);
}

static void take_out(enum memory_space space, struct allocation *allocation)
{
    map_remove(&spaces[space], random_mix(allocation->key), allocation);
    book(allocation, -1);
    allocation->next_spare = spares;
    spares = allocation;
}

static bool put_in(enum memory_space space, uint64_t key, const struct allocation *allocation)
{
    struct allocation *stale = find(&spaces[space], key); /* freed in a way that we do not see */
    if (UNLIKELY(stale) && stale->mappings)
        map_remove(&spaces[space], random_mix(key), stale);
    else if (UNLIKELY(stale))
        take_out(space, stale);
    if (UNLIKELY(!spares))
        spares = calloc(1, sizeof *spares);
    struct allocation *kept = spares;
    if (!kept || !map_add(&spaces[space], random_mix(key), kept))
        return false;
    spares = kept->next_spare;
    *kept = *allocation;
    kept->key = key;
    kept->holds = 1;
    book(kept, 1);
    return true;
}

void memory_add(enum memory_space space, uint64_t key, const struct allocation *allocation)
{
    static bool watching_exit;
    if (UNLIKELY(!OBSERVE(watching_exit)) && !__atomic_exchange_n(&watching_exit, true, __ATOMIC_RELAXED))
        atexit(note_exit);
    lock_take(LOCK_ALLOCATIONS);
    struct record_memory *account = open_account(allocation->device);
    if (account && put_in(space, key, allocation))
        PUBLISH(account->allocations, account->allocations + allocation->counted);
    lock_release(LOCK_ALLOCATIONS);
}

/* What this thread's last free let go of, if it has a device. */
static THREAD_LOCAL struct allocation freed;

void memory_free(enum memory_space space, uint64_t key)
{
    freed.device = NULL;
    lock_take(LOCK_ALLOCATIONS);
    struct allocation *allocation = find(&spaces[space], key);
    if (allocation && allocation->holds && !--allocation->holds && !allocation->mappings) {
        freed = *allocation;
        take_out(space, allocation);
    }
    lock_release(LOCK_ALLOCATIONS);
}

void memory_undo_free(enum memory_space space)
{
    freed.owed = freed.counted = false;
    if (freed.device)
        memory_add(space, freed.key, &freed);
    freed.device = NULL;
}

void memory_retain(uint64_t handle)
{
    lock_take(LOCK_ALLOCATIONS);
    struct allocation *allocation = find(&spaces[MEMORY_HANDLE], handle);
    if (allocation)
        allocation->holds++;
    lock_release(LOCK_ALLOCATIONS);
}

void memory_map(uint64_t address, uint64_t bytes, uint64_t handle)
{
    struct mapping *mapping = malloc(sizeof *mapping);
    if (!mapping)
        return;
    lock_take(LOCK_ALLOCATIONS);
    *mapping = (struct mapping){bytes, find(&spaces[MEMORY_HANDLE], handle)};
    if (!map_add(&mappings, random_mix(address), mapping))
        free(mapping);
    else if (mapping->allocation)
        mapping->allocation->mappings++;
    lock_release(LOCK_ALLOCATIONS);
}

void memory_unmap(uint64_t address, uint64_t bytes)
{
    lock_take(LOCK_ALLOCATIONS);
    struct mapping *mapping;
    for (uint64_t at = address; at - address < bytes && (mapping = find(&mappings, at));) {
        struct allocation *allocation = mapping->allocation;
        if (allocation && !--allocation->mappings && !allocation->holds)
            take_out(MEMORY_HANDLE, allocation);
        map_remove(&mappings, random_mix(at), mapping);
        at += mapping->bytes;
        free(mapping);
    }
    lock_release(LOCK_ALLOCATIONS);
}

uint64_t memory_held(const struct device *device)
{
    lock_take(LOCK_ALLOCATIONS);
    uint64_t bytes = accounts[device->ordinal] ? accounts[device->ordinal]->held : 0;
    lock_release(LOCK_ALLOCATIONS);
    return bytes;
}

bool memory_would_peak(const struct device *device, uint64_t bytes)
{
    lock_take(LOCK_ALLOCATIONS);
    const struct record_memory *account = accounts[device->ordinal];
    bool peaks = !account || account->held + bytes > account->peak;
    lock_release(LOCK_ALLOCATIONS);
    return peaks;
}

void memory_forget_context(const struct context *context)
{
    if (OBSERVE(exiting))
        return;
    lock_take(LOCK_ALLOCATIONS);
    const struct map *pointers = &spaces[MEMORY_POINTER];
    /* A removal moves a later item into the slot, so the slot is looked at again. */
    for (size_t at = 0; at < pointers->capacity;) {
        struct allocation *allocation = pointers->slots[at].item;
        if (allocation && allocation->context == context)
            take_out(MEMORY_POINTER, allocation);
        else
            at++;
    }
    lock_release(LOCK_ALLOCATIONS);
}
