#include "profiler/collect/cuda/streams.h"

#include "common/clock.h"
#include <stdlib.h>

HOT_DATA uint64_t streams_recent;
HOT_DATA unsigned streams_last_width = 1;
static int connections;
static int64_t created;

/* Odd, unlike any handle, and never used again, unlike a thread's address. */
uintptr_t stream_id_of_thread(void)
{
    static uintptr_t last = STREAMS_SEVERAL;
    static THREAD_LOCAL uintptr_t id;
    return id ?: (id = __atomic_add_fetch(&last, 2, __ATOMIC_RELAXED));
}

void streams_note_use(struct context *context, uintptr_t id)
{
    for (int i = 0; i < connections && (int)OBSERVE(context->used_count) < connections; i++) {
        uintptr_t used = OBSERVE(context->used_streams[i]);
        if (!used && __atomic_compare_exchange_n(&context->used_streams[i], &used, id, false,
                                                 __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) {
            __atomic_add_fetch(&context->used_count, 1, __ATOMIC_ACQ_REL);
            return;
        }
        if (used == id)
            return;
    }
}

void streams_note_new(struct context *context, uintptr_t id)
{
    uintptr_t only = STREAMS_NONE;
    if (!__atomic_compare_exchange_n(&context->kernel_stream, &only, id, false, __ATOMIC_ACQ_REL,
                                     __ATOMIC_ACQUIRE) &&
        only != id)
        PUBLISH(context->kernel_stream, STREAMS_SEVERAL);
    __atomic_or_fetch(&streams_recent, stream_bit(id), __ATOMIC_RELAXED);
}

void streams_note_created(void)
{
    __atomic_add_fetch(&created, 1, __ATOMIC_RELAXED);
}

void streams_count_connections(bool under_mps)
{
    enum { USUAL = 8, USUAL_UNDER_MPS = 2 };
    const char *variable = getenv("CUDA_DEVICE_MAX_CONNECTIONS");
    long asked = variable ? strtol(variable, NULL, 10) : 0;
    connections = asked > 0   ? (int)MIN(asked, CONTEXTS_MOST_CONNECTIONS)
                  : under_mps ? USUAL_UNDER_MPS
                              : USUAL;
}

/* One is kept back for a sample's gate, which holds one on a stream that shares. */
int streams_spare_connections(const struct context *context)
{
    return connections - 1 - (int)OBSERVE(context->used_count);
}

bool streams_have_own_connections(const struct context *context)
{
    return streams_spare_connections(context) > 0;
}

bool streams_are_few(void)
{
    return OBSERVE(created) < connections - 1;
}

static void change(struct context *context, uintptr_t from, uintptr_t to)
{
    __atomic_compare_exchange_n(&context->kernel_stream, &from, to, false, __ATOMIC_ACQ_REL,
                                __ATOMIC_ACQUIRE);
}

/* Leaves a value of this thread's own, which any launch replaces. */
void streams_begin_drain(struct context *context)
{
    change(context, STREAMS_SEVERAL, ~stream_id_of_thread());
}

void streams_end_drain(struct context *context, bool succeeded)
{
    change(context, ~stream_id_of_thread(), succeeded ? STREAMS_NONE : STREAMS_SEVERAL);
}

unsigned streams_width(void)
{
    enum { PERIOD_NS = 100 * NS_PER_MS };
    static uint64_t earlier, period_began;
    uint64_t now = clock_ticks();
    if (clock_span_ns(now - OBSERVE(period_began)) > PERIOD_NS) {
        PUBLISH(period_began, now);
        PUBLISH(earlier, __atomic_exchange_n(&streams_recent, 0, __ATOMIC_RELAXED));
    }
    unsigned width = MAX(__builtin_popcountll(OBSERVE(earlier) | OBSERVE(streams_recent)), 1);
    if (width != OBSERVE(streams_last_width))
        PUBLISH(streams_last_width, width);
    return width;
}
