#include "profiler/collect/count/calls.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

THREAD_LOCAL struct thread *this_thread;
unsigned calls_threads;
HOT_DATA bool calls_measuring = true;
HOT_DATA uint32_t calls_generation = 1;
HOT_DATA uint64_t calls_long_ticks;

static struct {
    struct thread *free_threads;
    struct map errors;
} shared;

static pthread_key_t thread_key;
static bool has_key;

void calls_set_measuring(bool measuring)
{
    if (__atomic_exchange_n(&calls_measuring, measuring, __ATOMIC_RELAXED) != measuring)
        record_pause(!measuring);
    calls_close_shortcuts();
}

/* A key is this plus an even address. It stays odd, so that no key is 0, and takes long steps, so that two
 * functions' keys do not meet. */
void calls_close_shortcuts(void)
{
    __atomic_add_fetch(&calls_generation, 0x9e3779baU, __ATOMIC_RELEASE);
}

/* A later destructor of the same thread may call CUDA again. It then attaches anew, and this runs again. */
static void detach_thread(void *state)
{
    struct thread *thread = state;
    if (thread != this_thread) /* from before a fork */
        return;
    if (thread->on_detach)
        thread->on_detach();
    this_thread = NULL;
    __atomic_sub_fetch(&calls_threads, 1, __ATOMIC_RELAXED);
    if (thread->callee) /* it was cancelled inside a call */
        calls_abandon(thread);
    thread->call_sample = NULL;
    lock_take(LOCK_FREE_THREADS);
    thread->next_free = shared.free_threads;
    shared.free_threads = thread;
    lock_release(LOCK_FREE_THREADS);
}

static void prepare(void)
{
    enum { LONG_NS = 50 * NS_PER_US };
    calls_long_ticks = (uint64_t)(LONG_NS / clock_span_ns(1));
    has_key = !pthread_key_create(&thread_key, detach_thread);
}

static void take_over(struct thread *thread)
{
    __atomic_add_fetch(&calls_threads, 1, __ATOMIC_RELAXED);
    thread->id = (int32_t)syscall(SYS_gettid);
    for (uint32_t i = 0; i < thread->row_count; i++)
        if (thread->rows[i])
            PUBLISH(thread->rows[i]->thread, thread->id);
}

void calls_attach_thread(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare);
    lock_take(LOCK_FREE_THREADS);
    struct thread *thread = shared.free_threads;
    if (thread)
        shared.free_threads = thread->next_free;
    lock_release(LOCK_FREE_THREADS);
    if (!thread && (thread = aligned_alloc(RECORD_ALIGNMENT, roundup(sizeof *thread, RECORD_ALIGNMENT))))
        *thread = (struct thread){.random = random_mix(clock_ticks() ^ (uintptr_t)thread)};
    if (thread)
        take_over(thread);
    this_thread = thread;
    if (has_key)
        pthread_setspecific(thread_key, thread);
}

void calls_after_fork(void)
{
    this_thread = NULL;
    calls_close_shortcuts();
    calls_threads = 0;
    calls_measuring = true;
    memset(&shared, 0, sizeof shared);
}

struct record_call *calls_add_row(struct thread *thread, const struct callee *callee)
{
    int saved = errno;
    struct record_call *row = NULL;
    if (callee->id >= thread->row_count) {
        uint32_t count = 2 * callee->id + 64;
        struct record_call **rows = reallocarray(thread->rows, count, sizeof(void *));
        if (!rows)
            goto done;
        memset(rows + thread->row_count, 0, (count - thread->row_count) * sizeof(void *));
        thread->rows = rows;
        thread->row_count = count;
    }
    struct record_call fresh = {.name = record_text(callee->name),
                                .library = record_text(callee->library),
                                .is_quick = callee->is_quick,
                                .thread = thread->id};
    row = thread->rows[callee->id] = record_add(RECORD_CALL, &fresh, sizeof fresh);
done:
    errno = saved;
    return row;
}

/* Of a quick function, no skipped call is seen to be long, so one that was drawn speaks for those too. The
 * first does not: it may only have lost its processor. */
static bool stands_for_others(struct record_call *row, uint64_t ticks)
{
    if (ticks < calls_long_ticks)
        return true;
    if (!row->is_quick || row->skipped.count < row->skipped.due)
        return false;
    bool again = row->was_long;
    PUBLISH(row->was_long, true);
    return again;
}

/* A call stands for itself, or for those that were skipped since the last draw as well. The gaps grow with
 * the count, since a sample has cold code and data, and costs many times a call that is skipped. */
void calls_add_sample(struct thread *thread, uint64_t ticks)
{
    enum { FIRST_CALLS = 256, LEAST_GAPS = 256, MOST_GAPS = 4096, PART_OF_COUNT = 256 };
    struct record_call *row = thread->row;
    const struct moments *samples = &record_series_now(&row->host)->all;
    double weight = 1;
    if (samples->samples + 1 >= FIRST_CALLS && stands_for_others(row, ticks)) {
        weight = (double)(int64_t)(samples->samples + row->skipped.count + 1) - samples->weight;
        uint64_t gaps = MIN(MAX(row->skipped.count / PART_OF_COUNT, LEAST_GAPS), MOST_GAPS);
        PUBLISH(row->skipped.due, row->skipped.count + random_next(&thread->random) % gaps);
    }
    record_series_add(&row->host, clock_span_ns(ticks), weight);
}

record_ref calls_fail(struct thread *thread, struct record_call *call, const char *error)
{
    uint64_t began = clock_ticks();
    struct record_error fresh = {.call = call->name, .name = record_text(error)};
    lock_take(LOCK_ERRORS);
    struct record_error *row =
        record_find_or_add(&shared.errors, RECORD_OF(errors), &fresh, sizeof fresh, 2 * sizeof(record_ref));
    bool first = row && !row->count;
    if (row) {
        if (!row->detail)
            PUBLISH(row->detail, record_text(thread->error_detail));
        PUBLISH(row->count, row->count + 1);
    }
    lock_release(LOCK_ERRORS);
    PUBLISH(call->errors, call->errors + 1);
    calls_exclude_since(began);
    return first ? fresh.name : 0;
}
