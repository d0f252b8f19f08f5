#include "profiler/collect/request/activity.h"

#include "profiler/collect/count/thread.h"
#include "profiler/collect/cuda/contexts.h"
#include "profiler/collect/cuda/copies.h"
#include "profiler/collect/log/feed.h"
#include "profiler/collect/log/trace.h"
#include <errno.h>
#include <sys/mman.h>

/* CUPTI takes a buffer for each thread that launches, and keeps it until all of its work has ended. */
enum { BUFFER_BYTES = 512 << 10, MOST_BUFFERS = 256, REFUSED_BUFFERS = 2 * MOST_BUFFERS };

/* Of the timeline's text that the command has yet to read. */
enum { MOST_BACKLOG_BYTES = 4 << 20, MOST_HELD_BACKLOG_BYTES = 24 << 20 };

/* CUPTI numbers all calls, and a launch stays here until some later ones have the same remainder. */
enum { LAUNCH_SETS = 1 << 14, LAUNCH_WAYS = 4 };

struct buffer {
    struct buffer *next;
    uint64_t serial;
    size_t used;
    uint8_t records[];
};

struct launch {
    uint32_t correlation; /* 0 while the rest changes */
    struct trace_origin origin;
};

static struct {
    __typeof__(cuptiActivityGetNextRecord) *next_record;
    int64_t clock_lead_ns;
    struct launch (*launches)[LAUNCH_WAYS]; /* it stays mapped, since a callback may be late */
    struct buffer *returned;                /* the newest first */
    uint64_t lent, freed;                   /* buffers, ever */
    uint64_t last_recalled, owed;
    uint64_t incomplete;
    bool survives_refusal, has_timeline;
} all;

static void *map(size_t size)
{
    int saved = errno;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    errno = saved;
    return memory == MAP_FAILED ? NULL : memory;
}

bool activity_begin(__typeof__(cuptiActivityGetNextRecord) *next_record, bool survives_refusal)
{
    all.next_record = next_record;
    PUBLISH(all.survives_refusal, survives_refusal);
    PUBLISH(all.freed, OBSERVE(all.lent));
    if (!all.launches)
        PUBLISH(all.launches, map(LAUNCH_SETS * sizeof *all.launches));
    return all.launches;
}

void activity_end(void)
{
    all.owed = 0;
    if (all.launches)
        madvise(all.launches, LAUNCH_SETS * sizeof *all.launches, MADV_DONTNEED);
}

void activity_open_timeline(int64_t clock_lead_ns)
{
    all.clock_lead_ns = clock_lead_ns;
    all.incomplete = 0;
    all.has_timeline = true;
}

void activity_close_timeline(void)
{
    all.has_timeline = false;
}

static uint64_t buffers_out(void)
{
    uint64_t freed = OBSERVE(all.freed);
    return OBSERVE(all.lent) - freed;
}

void activity_lend(uint8_t **records, size_t *size, size_t *most_records)
{
    bool refuses = OBSERVE(all.survives_refusal) && buffers_out() >= REFUSED_BUFFERS;
    struct buffer *buffer = refuses ? NULL : map(BUFFER_BYTES);
    *records = buffer ? buffer->records : NULL;
    *size = buffer ? BUFFER_BYTES - sizeof *buffer : 0;
    *most_records = 0;
    if (buffer)
        buffer->serial = __atomic_add_fetch(&all.lent, 1, __ATOMIC_RELAXED);
}

void activity_take(CUcontext context UNUSED, uint32_t stream UNUSED, uint8_t *records, size_t size UNUSED,
                   size_t used)
{
    if (!records)
        return;
    struct buffer *buffer = (struct buffer *)(records - sizeof *buffer);
    buffer->used = used;
    buffer->next = OBSERVE(all.returned);
    while (!__atomic_compare_exchange_n(&all.returned, &buffer->next, buffer, true, __ATOMIC_RELEASE,
                                        __ATOMIC_RELAXED))
        continue;
}

/* Only a launch that has waited for tens of thousands of calls can be overwritten as it is read. */
__attribute__((no_sanitize("thread"))) void activity_note_launch(uint32_t correlation)
{
    struct launch *set = all.launches[correlation % LAUNCH_SETS], *oldest = set;
    for (struct launch *each = set; each < set + LAUNCH_WAYS && oldest->correlation != correlation; each++)
        if (each->correlation == correlation || each->correlation < oldest->correlation)
            oldest = each;
    PUBLISH(oldest->correlation, 0);
    oldest->origin = trace_present_call;
    oldest->origin.queued_ns = clock_ns();
    oldest->origin.began_ns = oldest->origin.began_ns ?: oldest->origin.queued_ns;
    oldest->origin.call_size = this_thread ? this_thread->call_size : 0;
    PUBLISH(oldest->correlation, correlation);
}

/* Of a graph's nodes, only the first has the arrow and the line. */
__attribute__((no_sanitize("thread"))) static struct trace_origin find_origin(uint32_t correlation,
                                                                              bool is_node)
{
    struct launch *set = all.launches[correlation % LAUNCH_SETS];
    for (struct launch *each = set; correlation && each < set + LAUNCH_WAYS; each++) {
        if (OBSERVE(each->correlation) != correlation)
            continue;
        struct trace_origin origin = each->origin;
        if (is_node)
            each->origin = (struct trace_origin){origin.began_ns, .phase = origin.phase};
        return origin;
    }
    return (struct trace_origin){0};
}

/* What each kind of record has, though in a place of its own. */
struct common {
    uint64_t start, end;
    uint32_t device, stream, correlation, graph;
};

#define COMMON(of)                                                                                 \
    (struct common)                                                                                \
    {                                                                                              \
        (of)->start, (of)->end, (of)->deviceId, (of)->streamId, (of)->correlationId, (of)->graphId \
    }

static void draw(struct trace_work work, struct common common)
{
    const struct device *device = common.device < MAX_GPUS ? device_if_used((int)common.device) : NULL;
    work.origin = find_origin(common.correlation, common.graph);
    if (!common.start || common.end < common.start) {
        all.incomplete += trace_asked_holds(work.origin.began_ns);
        return;
    }
    work.gpu = device ? (unsigned)device->gpu : common.device;
    work.start_ns = common.start - (uint64_t)all.clock_lead_ns;
    work.end_ns = common.end - (uint64_t)all.clock_lead_ns;
    work.is_exact = true;
    work.stream = common.stream;
    if (work.start_ns <= work.origin.queued_ns) /* the clocks are not that close, and no arrow runs back */
        work.origin.thread = 0;
    trace_work(&work);
}

static enum copy_side side_of(uint8_t memory)
{
    return memory == CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE ? SIDE_PAGEABLE
           : memory == CUPTI_ACTIVITY_MEMORY_KIND_PINNED ? SIDE_PINNED
                                                         : SIDE_DEVICE;
}

static const char *copy_name(uint8_t from, uint8_t to)
{
    const struct operation *operation = copies_operation(side_of(from), side_of(to));
    return operation ? record_text_at(operation->name) : "copy";
}

/* Later versions of these records only add fields. */
static void draw_record(const CUpti_Activity *any)
{
    if (any->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
        const CUpti_ActivityKernel9 *kernel = (const void *)any;
        draw((struct trace_work){kernel->name ?: "(unnamed)", WORK_KERNEL,
                                 .grid = (uint32_t[]){kernel->gridX, kernel->gridY, kernel->gridZ},
                                 .block = (uint32_t[]){kernel->blockX, kernel->blockY, kernel->blockZ}},
             COMMON(kernel));
    } else if (any->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
        const CUpti_ActivityMemcpy5 *copy = (const void *)any;
        draw((struct trace_work){copy_name(copy->srcKind, copy->dstKind), WORK_COPY, .bytes = copy->bytes},
             COMMON(copy));
    } else if (any->kind == CUPTI_ACTIVITY_KIND_MEMCPY2) {
        const CUpti_ActivityMemcpyPtoP4 *copy = (const void *)any;
        draw((struct trace_work){"PtoP", WORK_COPY, .bytes = copy->bytes}, COMMON(copy));
    } else if (any->kind == CUPTI_ACTIVITY_KIND_MEMSET) {
        const CUpti_ActivityMemset4 *fill = (const void *)any;
        draw((struct trace_work){"memset", WORK_MEMSET, .bytes = fill->bytes}, COMMON(fill));
    }
}

static void draw_buffer(struct buffer *buffer, bool is_program_held)
{
    for (CUpti_Activity *one = NULL; buffer->used && !all.next_record(buffer->records, buffer->used, &one);)
        draw_record(one);
    feed_drain(is_program_held ? MOST_HELD_BACKLOG_BYTES : MOST_BACKLOG_BYTES);
}

void activity_draw(bool is_program_held)
{
    struct buffer *oldest = NULL, *next;
    for (struct buffer *each = __atomic_exchange_n(&all.returned, NULL, __ATOMIC_ACQUIRE); each;
         each = next) {
        next = each->next;
        each->next = oldest;
        oldest = each;
    }
    for (struct buffer *each = oldest; each; each = next) {
        if (all.has_timeline)
            draw_buffer(each, is_program_held);
        all.owed -= all.owed && each->serial <= all.last_recalled;
        next = each->next;
        munmap(each, BUFFER_BYTES);
        PUBLISH(all.freed, all.freed + 1);
    }
}

bool activity_is_behind(void)
{
    return buffers_out() > MOST_BUFFERS;
}

void activity_recall_buffers(void)
{
    all.last_recalled = OBSERVE(all.lent);
    all.owed = all.last_recalled - all.freed;
}

bool activity_is_owed(void)
{
    return all.owed;
}

uint64_t activity_incomplete(void)
{
    return all.incomplete;
}
