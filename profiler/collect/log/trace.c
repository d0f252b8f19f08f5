#include "profiler/collect/log/trace.h"

#include "common/clock.h"
#include "common/name.h"
#include "common/options.h"
#include "common/random.h"
#include "profiler/collect/log/spool.h"
#include "profiler/record/record.h"
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>

enum kind { CALLS, WORK, RANGES, KINDS };

/* Streams are drawn as threads, with ids above any that Linux gives. */
enum { FIRST_LANE = 1 << 23, MOST_LANES = 1024, NAME_WIDTH = 120 };

struct lane {
    uint32_t id;
    uint64_t start_ns, end_ns; /* of its latest work */
};

static struct spool spool;
static struct {
    bool decided;
    uint64_t bytes, last_range, last_arrow, left_out[KINDS];
    struct map lanes, names; /* under the timer's lock */
} state;
static THREAD_LOCAL bool thread_named;

static void begin_event(struct line *line, const char *type, uint32_t track, uint64_t ns)
{
    line->size = 0;
    line_text(line, ",{\"ph\":\"");
    line_text(line, type);
    line_text(line, "\",\"pid\":");
    line_signed(line, spool.pid);
    line_text(line, ",\"tid\":");
    line_fixed(line, track, 0);
    line_text(line, ",\"ts\":");
    line_fixed(line, ns, 3);
}

static void begin_slice(struct line *line, uint32_t track, uint64_t start_ns, uint64_t end_ns,
                        const char *category)
{
    begin_event(line, "X", track, start_ns);
    line_text(line, ",\"dur\":");
    line_fixed(line, end_ns - start_ns, 3);
    line_text(line, ",\"cat\":\"");
    line_text(line, category);
    line_text(line, "\",\"name\":");
}

static void add_field(struct line *line, const char *before, const char *text)
{
    line_text(line, before);
    line_quoted(line, text);
}

static void send(struct line *line)
{
    line_text(line, "}");
    line_end(line);
    __atomic_add_fetch(&state.bytes, line->size, __ATOMIC_RELAXED);
    spool_add(&spool, line);
}

/* A mark across the whole process. */
static void make_note(struct line *line, const char *text)
{
    begin_event(line, "i", (uint32_t)spool.pid, clock_ns());
    add_field(line, ",\"s\":\"p\",\"cat\":\"gpushim\",\"name\":", text);
}

static COLD void add_note(const char *text)
{
    struct line line;
    make_note(&line, text);
    send(&line);
}

static bool has_room(enum kind kind)
{
    static const char *const things[KINDS] = {"calls", "pieces of GPU work", "ranges"};
    int most = kind == CALLS ? TRACE_MOST_CALL_BYTES : TRACE_MOST_BYTES;
    if (!spool_is_open(&spool))
        return false;
    if (LIKELY(OBSERVE(state.bytes) < (uint64_t)most - (64 << 10))) /* the rest is for notes */
        return true;
    if (!__atomic_fetch_add(&state.left_out[kind], 1, __ATOMIC_RELAXED)) {
        char text[96];
        snprintf(text, sizeof text, "The timeline reached %d MiB, so it leaves out later %s.", most >> 20,
                 things[kind]);
        add_note(text);
        record_note("%s", text);
    }
    return false;
}

static COLD void name_track(uint32_t track, const char *name)
{
    struct line line;
    begin_event(&line, "M", track, 0);
    add_field(&line, ",\"name\":\"thread_name\",\"args\":{\"name\":", name);
    line_text(&line, "}");
    send(&line);
}

static uint32_t own_track(void)
{
    if (UNLIKELY(!thread_named)) {
        char name[17] = "";
        prctl(PR_GET_NAME, name);
        name_track(spool_thread_id(), name);
        thread_named = true;
    }
    return spool_thread_id();
}

void trace_call(const char *name, const char *library, const char *error, uint64_t start_ns)
{
    if (!has_room(CALLS))
        return;
    struct line line;
    uint64_t end_ns = clock_ns();
    begin_slice(&line, own_track(), start_ns, end_ns, library);
    line_text(&line, "\"");
    line_text(&line, name);
    line_text(&line, "\"");
    if (error) {
        add_field(&line, ",\"args\":{\"error\":", error);
        line_text(&line, "}");
    }
    send(&line);
}

void trace_range(const char *name, uint64_t start_ns, bool nests)
{
    if (!has_room(RANGES))
        return;
    struct line line;
    uint64_t end_ns = clock_ns();
    if (nests) {
        begin_slice(&line, own_track(), start_ns, end_ns, "nvtx");
        line_quoted(&line, name);
        send(&line);
        return;
    }
    uint64_t id = __atomic_add_fetch(&state.last_range, 1, __ATOMIC_RELAXED);
    for (int ends = 0; ends < 2; ends++) {
        begin_event(&line, ends ? "e" : "b", own_track(), ends ? end_ns : start_ns);
        line_text(&line, ",\"cat\":\"nvtx\",\"id2\":{\"local\":\"");
        line_hex(&line, id);
        add_field(&line, "\"},\"name\":", name);
        send(&line);
    }
}

static struct lane *lane_of(unsigned gpu, CUstream stream)
{
    stream = stream == CU_STREAM_LEGACY ? NULL : stream;
    uint64_t hash = random_mix(random_mix((uintptr_t)stream) + gpu);
    struct lane *lane = map_find(&state.lanes, hash, NULL, NULL);
    if (lane || state.lanes.count >= MOST_LANES || !(lane = malloc(sizeof *lane)))
        return lane;
    *lane = (struct lane){FIRST_LANE + (uint32_t)state.lanes.count};
    if (!map_add(&state.lanes, hash, lane)) {
        free(lane);
        return NULL;
    }
    char name[64];
    if (stream > CU_STREAM_PER_THREAD)
        snprintf(name, sizeof name, "GPU %u stream %p", gpu, (void *)stream);
    else
        snprintf(name, sizeof name, "GPU %u %s", gpu, stream ? "per-thread streams" : "default stream");
    name_track(lane->id, name);
    return lane;
}

static const char *name_of(const struct work_key *key)
{
    uint64_t hash = random_mix(key->name);
    char *name = map_find(&state.names, hash, NULL, NULL);
    if (!name && (name = name_short(record_text_at(key->name), NAME_WIDTH)) &&
        !map_add(&state.names, hash, name)) {
        free(name);
        name = NULL;
    }
    return name ? name : record_text_at(key->name);
}

static void add_shape(struct line *line, const char *before, const uint32_t sides[3])
{
    for (int i = 0; i < 3; i++) {
        line_text(line, i ? "," : before);
        line_fixed(line, sides[i], 0);
    }
    line_text(line, "]");
}

/* Each end belongs to the slice round it. An id is global, so it holds the pid for merged timelines. */
static void add_arrow(const struct timed_work *work, uint32_t lane, uint64_t arrives_ns)
{
    uint64_t id = (uint64_t)spool.pid << 32 | ++state.last_arrow;
    struct line line;
    for (int ends = 0; ends < 2; ends++) {
        begin_event(&line, ends ? "f" : "s", ends ? lane : (uint32_t)work->thread,
                    ends ? arrives_ns : work->queued_ns);
        line_text(&line, ",\"cat\":\"launch\",\"name\":\"launch\",\"id\":\"");
        line_hex(&line, id);
        line_text(&line, ends ? "\",\"bp\":\"e\"" : "\"");
        send(&line);
    }
}

void trace_work(const struct timed_work *work)
{
    const struct record_work *row = work->row;
    uint64_t start_ns = work->start_ns, ns = (uint64_t)work->ns;
    static const char *const kinds[WORK_KINDS] = {"kernel", "copy", "memset", "graph"};
    const struct work_key *key = &row->key;
    if (!has_room(WORK))
        return;
    struct lane *lane = lane_of(key->gpu, work->stream);
    if (!lane) {
        __atomic_add_fetch(&state.left_out[WORK], 1, __ATOMIC_RELAXED);
        return;
    }
    /* A start is only an estimate, and a viewer drops slices of one track that overlap. */
    if (start_ns < lane->end_ns && start_ns + ns > lane->start_ns)
        start_ns = lane->end_ns;
    uint64_t end_ns = start_ns + ns;
    if (end_ns > lane->end_ns)
        *lane = (struct lane){lane->id, start_ns, end_ns};
    struct line line;
    begin_slice(&line, lane->id, start_ns, end_ns, kinds[key->kind]);
    line_quoted(&line, name_of(key));
    add_field(&line, ",\"args\":{\"call\":", record_text_at(row->call));
    if (key->phase)
        add_field(&line, ",\"phase\":", record_text_at(key->phase));
    if (key->call_size)
        add_field(&line, ",\"problem\":",
                  record_text_at(((struct record_call_size *)record_at(key->call_size))->text));
    if (key->kind == WORK_KERNEL && !key->is_folded) {
        add_shape(&line, ",\"grid\":[", key->grid);
        add_shape(&line, ",\"block\":[", key->block);
    }
    line_text(&line, "}");
    send(&line);
    if (!OBSERVE(state.left_out[CALLS]))
        add_arrow(work, lane->id, start_ns + (ns > 1));
}

bool trace_open(void)
{
    const struct options *options = options_get();
    if (*options->trace) {
        struct line line = {0};
        line_text(&line, "[{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":");
        line_signed(&line, record->pid);
        add_field(&line, ",\"args\":{\"name\":", record_text_at(record->command));
        line_text(&line, "}}\n");
        spool_open(&spool, "the timeline", options->trace, &line);
    }
    PUBLISH(state.decided, true);
    if (!spool_is_open(&spool))
        return false;
    if (options->timing == TIMING_AUTO)
        add_note("Only the GPU work that was timed is drawn. GPUSHIM_TIMING=all times all of it.");
    return true;
}

bool trace_may_be_wanted(void)
{
    return !OBSERVE(state.decided) || spool_is_open(&spool);
}

void trace_finish(void)
{
    if (!spool_is_open(&spool))
        return;
    struct line line;
    static const char *const fields[KINDS] = {",\"args\":{\"calls\":", ",\"gpu_work\":", ",\"ranges\":"};
    make_note(&line, "End. Its arguments count what was left out for lack of room.");
    for (enum kind kind = 0; kind < KINDS; kind++) {
        line_text(&line, fields[kind]);
        line_fixed(&line, OBSERVE(state.left_out[kind]), 0);
    }
    line_text(&line, "}}]\n");
    spool_finish(&spool, &line);
}

void trace_after_fork(void)
{
    spool_after_fork(&spool);
    thread_named = false;
    if (state.decided)
        memset(&state, 0, sizeof state);
}
