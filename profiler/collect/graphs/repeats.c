#include "profiler/collect/graphs/repeats.h"

#include "profiler/collect/count/work_item.h"
#include "profiler/collect/cuda/streams.h"
#include "profiler/collect/graphs/traits.h"

static unsigned repeats_in_a_row;

void repeats_note_use(bool repeats)
{
    PUBLISH(repeats_in_a_row, repeats ? OBSERVE(repeats_in_a_row) + 1 : 0);
}

bool repeats_are_expected(void)
{
    enum { ENOUGH = 4 };
    return OBSERVE(repeats_in_a_row) >= ENOUGH;
}

void repeats_begin(struct thread *thread)
{
    thread->capture = (struct thread_capture){1, .is_brief = repeats_are_expected()};
}

/* `key` is the work's in the table, which has all that its row goes by. */
static void add(struct thread_capture *capture, uint64_t key, const CUlaunchConfig *config, bool leads)
{
    struct traits traits = traits_of(config);
    capture->count++;
    capture->digest = random_mix(capture->digest + key + ((uint64_t)traits.cluster << 2) +
                                 (traits.is_device_updatable << 1) + leads);
}

static uint64_t captured_key(uint64_t key)
{
    return table_stratum_key(key, 0);
}

/* A legacy launch does not tell its block. */
bool repeats_note_work(struct thread *thread, const struct work_item *item)
{
    struct thread_capture *capture = &thread->capture;
    struct record_kernel *kernel = item->operation->kernel;
    bool leads = !thread->queued++;
    if (kernel)
        __atomic_add_fetch(&kernel->captured, 1, __ATOMIC_RELAXED);
    if (!capture->digest || (capture->count && capture->stream_id != item->stream_id) ||
        item->key.kind == WORK_GRAPH || (kernel && !item->key.block[0])) {
        *capture = (struct thread_capture){0};
        return leads;
    }
    capture->stream_id = item->stream_id;
    capture->epoch = item->epoch;
    capture->salt = table_salt(item->context, item->key.phase);
    capture->short_stream = capture->is_brief && !stream_is_implicit(item->stream) ? item->stream : NULL;
    add(capture,
        kernel ? item->table_key
               : table_key(thread, thread->row, capture->salt + item->bytes,
                           (struct table_launch){item->operation}),
        item->config, leads);
    if (kernel && capture->short_stream)
        table_remember(thread, (struct table_entry){captured_key(item->table_key), .kernel = kernel});
    return leads;
}

/* The end of any capture begins a new epoch. This one may have broken, or another thread may have ended it,
 * so only the full path can tell whether the stream is still captured. */
HOT struct record_kernel *repeats_note_launch(struct thread *thread, const void *call,
                                              const struct table_launch *launch, const void *config,
                                              bool leads)
{
    if (thread->capture.epoch != OBSERVE(thread_epoch)) {
        thread->capture.short_stream = NULL;
        return NULL;
    }
    uint64_t key = table_key(thread, call, thread->capture.salt, *launch);
    const struct table_entry *entry = table_find(thread, captured_key(key));
    if (!entry)
        return NULL;
    __atomic_add_fetch(&entry->kernel->captured, 1, __ATOMIC_RELAXED);
    add(&thread->capture, key, config, leads);
    return entry->kernel;
}

void repeats_take_back(struct thread *thread, struct record_kernel *kernel)
{
    __atomic_sub_fetch(&kernel->captured, 1, __ATOMIC_RELAXED);
    thread->capture = (struct thread_capture){0};
}
