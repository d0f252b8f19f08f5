/* The short way for a launch that the thread has made before, and that needs no sample and no stack: all but
 * a few in a thousand. A framework evicts our code and data between two launches, so one entry stands in for
 * the look-ups of work.c. One thread's own. The inline functions take no lock and allocate nothing. */
#pragma once

#include "profiler/collect/busy.h"
#include "profiler/collect/count/phases.h"
#include "profiler/collect/count/routine_key.h"
#include "profiler/collect/cuda/captures.h"
#include "profiler/collect/sample/marks.h"
#include "profiler/collect/sample/sampler.h"

/* An entry is in either half of one line of memory. */
enum { ROUTINE_LINES = 512 };

struct routine {
    uint64_t key;
    struct work *work;
    struct tally *tally;
    record_ref count; /* the tally's row */
    uint32_t left;    /* launches before a stack is due */
};

/* For a launch of that routine_shape() in the call under way. */
static inline uint64_t routine_key(const struct thread *thread, const struct context *context,
                                   record_ref phase, uint64_t shape)
{
    return routine_mix(routine_mix(shape, routine_pair(phase, thread->call_size)) + (uintptr_t)thread->row,
                       OBSERVE(contexts_generation)) +
           (uintptr_t)context * 0x9e3779b97f4a7c15U;
}

/* The entry with this key, or else the older of the two that it may be. */
static inline struct routine *routine_slot(const struct thread *thread, uint64_t key)
{
    struct routine *routine = thread->routines + 2 * (key >> 32) % (2 * (size_t)ROUTINE_LINES);
    return routine + (routine->key != key);
}

static inline uint64_t routine_stratum_key(uint64_t key, unsigned stratum)
{
    return key + stratum * 0xd6e8feb86659fd93U;
}

/* Comes before the driver's call. If it returns false, the launch must go through work.c. */
static inline bool routine_begin(struct thread *thread, CUstream stream, uint64_t shape)
{
    struct known_stream *known = context_recall(stream, OBSERVE(contexts_only));
    if (UNLIKELY(!known || !thread->routines || captures_include(stream)))
        return false;
    struct context *context = known->context;
    uint64_t key = routine_key(thread, context, phases_now(), shape);
    struct routine *routine = routine_slot(thread, key);
    if (UNLIKELY(routine->key != key))
        return false;
    const struct work *whole = routine->work;
    if (OBSERVE(whole->split)) {
        key = routine_stratum_key(key, work_stratum(thread));
        if (UNLIKELY((routine = routine_slot(thread, key))->key != key))
            return false;
    }
    __builtin_prefetch(record_at(routine->count), 1);

    uintptr_t id = stream_id(context, stream);
    streams_note_kernel(context, id);
    if (UNLIKELY(!routine->left || marks_watch(context, id)))
        return false;
    if (LIKELY(context->timer)) {
        if (UNLIKELY(!known->queue || OBSERVE(known->queue->id) != id))
            return false;
        if (LIKELY(OBSERVE(sampler.enabled)) && UNLIKELY(!sampler_let_pass(thread, routine->work)))
            return false;
    }
    routine->left--;
    work_note_order(thread, whole);
    thread->launch = (struct routine_launch){routine, known, stream, id};
    return true;
}

/* Comes after it, if it succeeded. If it returns false, work_end() must follow, on routine_item(). */
static inline bool routine_end(struct thread *thread, struct busy_sequel *sequel)
{
    const struct routine_launch *launch = &thread->launch;
    const struct context *context = launch->known->context;
    if (UNLIKELY(thread->launches.queued + 1 == thread->collect_at ||
                 marks_watch(context, launch->stream_id)))
        return false;
    thread->launches.queued++;
    if (LIKELY(context->timer))
        *sequel = busy_book(launch->known->queue, launch->routine->work, calls_launch_ticks(thread));
    work_count(record_at(launch->routine->count), 0, !thread->queued++);
    return true;
}

/* The launch under way, as work_begin() would have left it. */
COLD struct work_item routine_item(struct thread *thread, void *handle);

/* After a launch that went through work.c, and that the driver accepted. */
void routine_remember(struct thread *thread, const struct work_item *item);
