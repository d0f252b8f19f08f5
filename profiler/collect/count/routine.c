#include "profiler/collect/count/routine.h"

#include <stdlib.h>
#include <string.h>

struct work_item routine_item(struct thread *thread, void *handle)
{
    const struct routine_launch *launch = &thread->launch;
    struct tally *tally = launch->routine->tally;
    return (struct work_item){.context = launch->known->context,
                              .stream = launch->stream,
                              .stream_id = launch->stream_id,
                              .key = tally->key,
                              .handle = handle,
                              .operation = tally->work->operation,
                              .kernel = operation_of(thread, handle, launch->known->context),
                              .tally = tally};
}

/* Launches with other keys can share a tally, as kernels of one name do. If each counted down by itself, the
 * most frequent would get nearly all the stacks. */
static void take_countdown(struct thread *thread, uint64_t key, struct tally *tally)
{
    struct routine *other = routine_slot(thread, tally->routine_key);
    if (other->key == tally->routine_key)
        other->left = 0;
    tally->routine_key = key;
}

static void keep(struct thread *thread, uint64_t key, struct tally *tally, bool has_stacks)
{
    if (has_stacks && tally->routine_key != key)
        take_countdown(thread, key, tally);
    struct routine *routine = routine_slot(thread, key);
    if (routine->key != key) {
        routine[0] = routine[-1];
        routine--;
    }
    uint64_t next = tally->row->count + 1, left = tally->stack_at - MIN(next, tally->stack_at);
    *routine = (struct routine){key, tally->work, tally, record_ref_of(tally->row),
                                has_stacks ? (uint32_t)left : UINT32_MAX};
}

/* The table is filled at a thread's first launch, which is slow anyway: a page fault in a later one could
 * spoil a program's reading. */
void routine_remember(struct thread *thread, const struct work_item *item)
{
    enum { LINE = 2 * sizeof(struct routine), BYTES = ROUTINE_LINES * LINE };
    const struct work *work = item->tally->work;
    if (!thread->routines && (thread->routines = aligned_alloc(LINE, BYTES)))
        memset(thread->routines, 0, BYTES);
    if (!thread->routines || work->is_collective ||
        (OBSERVE(sampler.enabled) && item->context->timer && OBSERVE(work->firsts) &&
         !OBSERVE(work->operation->tried)))
        return;
    keep(thread, item->routine_key, item->whole, item->context->timer);
    if (item->tally != item->whole)
        keep(thread, routine_stratum_key(item->routine_key, item->tally->key.stratum), item->tally, true);
    struct known_stream *known = context_recall(item->stream, OBSERVE(contexts_only));
    const struct busy *busy = OBSERVE(item->context->device->busy);
    if (known && busy && known->context == item->context)
        known->queue = queues_find(&busy->queues, item->stream_id);
}
