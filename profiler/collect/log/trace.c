#include "profiler/collect/log/trace.h"

#include "common/options.h"
#include "profiler/collect/log/feed.h"
#include "profiler/collect/log/spool.h"
#include "profiler/collect/log/tracks.h"
#include "profiler/record/record.h"
#include <stdio.h>
#include <sys/prctl.h>

enum kind { CALLS, WORK, RANGES, KINDS };
enum { OF_OPTION, ASKED, TIMELINES };

struct timeline {
    uint64_t from_ns, until_ns;
    uint32_t serial; /* tells it from earlier ones in its place */
    bool is_exact;
    uint64_t bytes, left_out[KINDS];
    int64_t untimed;
    struct tracks tracks; /* under LOCK_TIMELINES */
};

unsigned trace_wanted = 1 << OF_OPTION;
THREAD_LOCAL struct trace_origin trace_present_call;

static struct spool spool;
static struct timeline timelines[TIMELINES];
static uint64_t last_range, last_arrow;
static THREAD_LOCAL uint32_t thread_named_in[TIMELINES];

#define EACH_TIMELINE(each) for (struct timeline *each = timelines; each < timelines + TIMELINES; each++)

static void begin_event(struct line *line, const char *type, uint32_t track, uint64_t ns)
{
    line->size = 0;
    line_text(line, ",{\"ph\":\"");
    line_text(line, type);
    line_text(line, "\",\"pid\":");
    line_signed(line, record->pid);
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

static void send_whole(struct timeline *timeline, struct line *line)
{
    line_end(line);
    __atomic_add_fetch(&timeline->bytes, line->size, __ATOMIC_RELAXED);
    if (timeline == &timelines[ASKED])
        feed_add(line, false);
    else
        spool_add(&spool, line);
}

static void send(struct timeline *timeline, struct line *line)
{
    line_text(line, "}");
    send_whole(timeline, line);
}

/* A mark across the whole process. */
static void make_note(struct line *line, const char *text)
{
    begin_event(line, "i", (uint32_t)record->pid, clock_ns());
    add_field(line, ",\"s\":\"p\",\"cat\":\"gpushim\",\"name\":", text);
}

static COLD void add_note(struct timeline *timeline, const char *text)
{
    struct line line;
    make_note(&line, text);
    send(timeline, &line);
}

static bool is_within(const struct timeline *timeline, uint64_t ns)
{
    return ns >= OBSERVE(timeline->from_ns) && ns < OBSERVE(timeline->until_ns);
}

/* Whether the timeline takes something that began at this moment. */
static bool takes(struct timeline *timeline, enum kind kind, uint64_t ns)
{
    static const char *const things[KINDS] = {"calls", "pieces of GPU work", "ranges"};
    bool is_asked = timeline == &timelines[ASKED];
    int most = kind == CALLS && !is_asked ? TRACE_MOST_CALL_BYTES : TRACE_MOST_BYTES;
    if (!is_within(timeline, ns) || (!is_asked && !spool_is_open(&spool)))
        return false;
    if (LIKELY(OBSERVE(timeline->bytes) < (uint64_t)most - (64 << 10))) /* the rest is for notes */
        return true;
    if (!__atomic_fetch_add(&timeline->left_out[kind], 1, __ATOMIC_RELAXED)) {
        char text[96];
        snprintf(text, sizeof text, "The timeline reached %d MiB, so it leaves out later %s.", most >> 20,
                 things[kind]);
        add_note(timeline, text);
        if (!is_asked)
            record_note("%s", text);
    }
    return false;
}

static COLD void name_track(struct timeline *timeline, uint32_t track, const char *name)
{
    struct line line;
    begin_event(&line, "M", track, 0);
    add_field(&line, ",\"name\":\"thread_name\",\"args\":{\"name\":", name);
    line_text(&line, "}");
    send(timeline, &line);
}

static uint32_t own_track(struct timeline *timeline)
{
    uint32_t *named_in = &thread_named_in[timeline - timelines], serial = OBSERVE(timeline->serial);
    if (UNLIKELY(*named_in != serial)) {
        char name[17] = "";
        prctl(PR_GET_NAME, name);
        name_track(timeline, spool_thread_id(), name);
        *named_in = serial;
    }
    return spool_thread_id();
}

/* Arguments follow a slice's name, and there may be none. */
static void begin_argument(struct line *line, bool *has_any, const char *name)
{
    line_text(line, *has_any ? ",\"" : ",\"args\":{\"");
    line_text(line, name);
    line_text(line, "\":");
    *has_any = true;
}

static void add_text(struct line *line, bool *has_any, const char *name, const char *text)
{
    if (!text || !*text)
        return;
    begin_argument(line, has_any, name);
    line_quoted(line, text);
}

static void add_shape(struct line *line, bool *has_any, const char *name, const uint32_t *sides)
{
    if (!sides)
        return;
    begin_argument(line, has_any, name);
    for (int i = 0; i < 3; i++) {
        line_text(line, i ? "," : "[");
        line_fixed(line, sides[i], 0);
    }
    line_text(line, "]");
}

void trace_call(const char *name, const char *library, const char *error, record_ref source,
                uint64_t start_ns)
{
    uint64_t end_ns = clock_ns();
    EACH_TIMELINE (timeline) {
        if (!takes(timeline, CALLS, start_ns))
            continue;
        struct line line;
        bool has_any = false;
        begin_slice(&line, own_track(timeline), start_ns, end_ns, library);
        line_text(&line, "\"");
        line_text(&line, name);
        line_text(&line, "\"");
        add_text(&line, &has_any, "error", error);
        add_text(&line, &has_any, "line", record_text_at(source));
        line_text(&line, has_any ? "}" : "");
        send(timeline, &line);
    }
}

/* A range that is older than the timeline is drawn from its start. */
static void draw_range(struct timeline *timeline, const struct trace_range *range)
{
    uint64_t start_ns = MAX(range->start_ns, OBSERVE(timeline->from_ns));
    if (start_ns > range->end_ns || !takes(timeline, RANGES, start_ns))
        return;
    uint32_t thread = range->thread ?: own_track(timeline);
    struct line line;
    if (range->nests) {
        begin_slice(&line, thread, start_ns, range->end_ns, "nvtx");
        line_quoted(&line, range->name);
        send(timeline, &line);
        return;
    }
    uint64_t id = __atomic_add_fetch(&last_range, 1, __ATOMIC_RELAXED);
    for (int ends = 0; ends < 2; ends++) {
        begin_event(&line, ends ? "e" : "b", thread, ends ? range->end_ns : start_ns);
        line_text(&line, ",\"cat\":\"nvtx\",\"id2\":{\"local\":\"");
        line_hex(&line, id);
        add_field(&line, "\"},\"name\":", range->name);
        send(timeline, &line);
    }
}

void trace_range(const struct trace_range *range)
{
    draw_range(&timelines[OF_OPTION], range);
}

/* Each end belongs to the slice round it. An id is global, so it holds the pid for merged timelines. */
static void add_arrow(struct timeline *timeline, const struct trace_origin *origin, uint32_t track,
                      uint64_t arrives_ns)
{
    uint64_t id = (uint64_t)record->pid << 32 | (uint32_t)++last_arrow;
    struct line line;
    for (int ends = 0; ends < 2; ends++) {
        begin_event(&line, ends ? "f" : "s", ends ? track : (uint32_t)origin->thread,
                    ends ? arrives_ns : origin->queued_ns);
        line_text(&line, ",\"cat\":\"launch\",\"name\":\"launch\",\"id\":\"");
        line_hex(&line, id);
        line_text(&line, ends ? "\",\"bp\":\"e\"" : "\"");
        send(timeline, &line);
    }
}

static void add_details(struct line *line, const struct trace_work *work)
{
    const struct trace_origin *origin = &work->origin;
    const struct record_call_size *size = origin->call_size ? record_at(origin->call_size) : NULL;
    bool has_any = false;
    add_text(line, &has_any, "call", record_text_at(origin->call));
    add_text(line, &has_any, "line", record_text_at(origin->line));
    add_text(line, &has_any, "phase", record_text_at(origin->phase));
    add_text(line, &has_any, "problem", size ? record_text_at(size->text) : NULL);
    add_text(line, &has_any, "length", work->is_upper_bound ? "at most, since it may include waiting" : NULL);
    add_shape(line, &has_any, "grid", work->grid);
    add_shape(line, &has_any, "block", work->block);
    if (work->bytes) {
        begin_argument(line, &has_any, "bytes");
        line_fixed(line, work->bytes, 0);
    }
    line_text(line, has_any ? "}" : "");
}

static void draw_work(struct timeline *timeline, const struct trace_work *work)
{
    static const char *const kinds[WORK_KINDS] = {"kernel", "copy", "memset", "graph"};
    struct track_place place = tracks_place(&timeline->tracks, work->gpu, work->stream, work->is_exact,
                                            work->start_ns, work->end_ns);
    __atomic_sub_fetch(&timeline->untimed, 1, __ATOMIC_RELAXED);
    if (!place.track) {
        __atomic_add_fetch(&timeline->left_out[WORK], 1, __ATOMIC_RELAXED);
        return;
    }
    if (place.new_name)
        name_track(timeline, place.track, place.new_name);
    struct line line;
    uint64_t ns = work->end_ns - work->start_ns, arrives_ns = place.start_ns + (ns > 1);
    begin_slice(&line, place.track, place.start_ns, place.start_ns + ns, kinds[work->kind]);
    line_quoted(&line, tracks_name(&timeline->tracks, work->name));
    add_details(&line, work);
    send(timeline, &line);
    if (work->origin.thread && !OBSERVE(timeline->left_out[CALLS]))
        add_arrow(timeline, &work->origin, place.track, arrives_ns);
}

void trace_work(const struct trace_work *work)
{
    lock_take(LOCK_TIMELINES);
    EACH_TIMELINE (timeline)
        if (work->is_exact == timeline->is_exact &&
            takes(timeline, WORK, work->origin.began_ns ?: work->start_ns))
            draw_work(timeline, work);
    lock_release(LOCK_TIMELINES);
}

static void make_first(struct line *line)
{
    line->size = 0;
    line_text(line, "[{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":");
    line_signed(line, record->pid);
    add_field(line, ",\"args\":{\"name\":", record_text_at(record->command));
    add_field(line, ",\"host\":", record_text_at(record->host));
    line_text(line, ",\"rank\":");
    line_signed(line, record->rank);
    line_text(line, ",\"opened_ns\":");
    line_signed(line, (int64_t)clock_ns());
    line_text(line, ",\"unix_lead_ns\":");
    line_signed(line, (int64_t)(clock_unix_ns() - clock_ns()));
    line_text(line, "}}");
}

static void make_last(struct line *line, const struct timeline *timeline)
{
    static const char *const fields[KINDS] = {",\"args\":{\"calls\":", ",\"gpu_work\":", ",\"ranges\":"};
    make_note(line, "End. Its arguments count what was left out for lack of room.");
    for (enum kind kind = 0; kind < KINDS; kind++) {
        line_text(line, fields[kind]);
        line_fixed(line, OBSERVE(timeline->left_out[kind]), 0);
    }
    line_text(line, "}}]");
}

/* Threads may be looking at it meanwhile, and find that it takes nothing yet. */
static void renew(struct timeline *timeline)
{
    PUBLISH(timeline->from_ns, UINT64_MAX);
    PUBLISH(timeline->until_ns, UINT64_MAX);
    PUBLISH(timeline->serial, timeline->serial + 1);
    PUBLISH(timeline->bytes, 0);
    PUBLISH(timeline->untimed, 0);
    for (enum kind kind = 0; kind < KINDS; kind++)
        PUBLISH(timeline->left_out[kind], 0);
}

void trace_open(void)
{
    const struct options *options = options_get();
    struct timeline *timeline = &timelines[OF_OPTION];
    if (*options->trace) {
        struct line line;
        make_first(&line);
        line_end(&line);
        spool_open(&spool, "the timeline", options->trace, &line);
    }
    PUBLISH(trace_wanted, spool_is_open(&spool) << OF_OPTION);
    if (!spool_is_open(&spool))
        return;
    renew(timeline);
    PUBLISH(timeline->from_ns, 0);
    if (options->timing == TIMING_AUTO)
        add_note(timeline, "Only the GPU work that was timed is drawn. GPUSHIM_TIMING=all times all of it.");
}

void trace_finish(void)
{
    if (!spool_is_open(&spool))
        return;
    struct line line;
    make_last(&line, &timelines[OF_OPTION]);
    line_end(&line);
    spool_finish(&spool, &line);
}

void trace_after_fork(void)
{
    spool_after_fork(&spool);
    feed_after_fork();
    memset(thread_named_in, 0, sizeof thread_named_in);
    trace_present_call = (struct trace_origin){0};
    memset(timelines, 0, sizeof timelines);
    trace_wanted = 1 << OF_OPTION;
}

void trace_asked_begin(void)
{
    struct line line;
    renew(&timelines[ASKED]);
    make_first(&line);
    send_whole(&timelines[ASKED], &line);
    __atomic_or_fetch(&trace_wanted, 1 << ASKED, __ATOMIC_RELEASE);
}

void trace_asked_say_source(bool is_exact, const char *text)
{
    struct line line;
    lock_take(LOCK_TIMELINES);
    timelines[ASKED].is_exact = is_exact;
    lock_release(LOCK_TIMELINES);
    make_note(&line, text);
    add_field(&line, ",\"args\":{\"source\":", is_exact ? REQUEST_EXACT : REQUEST_SAMPLED);
    line_text(&line, "}");
    send(&timelines[ASKED], &line);
}

void trace_asked_say(const char *text)
{
    add_note(&timelines[ASKED], text);
}

bool trace_asked_is_full(void)
{
    return OBSERVE(timelines[ASKED].bytes) >= TRACE_MOST_CALL_BYTES;
}

static void set_once(uint64_t *moment, uint64_t ns)
{
    __atomic_compare_exchange_n(moment, &(uint64_t){UINT64_MAX}, ns, false, __ATOMIC_RELEASE,
                                __ATOMIC_RELAXED);
}

void trace_asked_start_at(uint64_t ns)
{
    set_once(&timelines[ASKED].from_ns, ns);
}

void trace_asked_stop_at(uint64_t ns)
{
    set_once(&timelines[ASKED].until_ns, ns);
}

bool trace_asked_holds(uint64_t ns)
{
    return is_within(&timelines[ASKED], ns);
}

bool trace_asked_step(uint32_t number, uint64_t start_ns, uint64_t end_ns)
{
    struct timeline *timeline = &timelines[ASKED];
    if (!is_within(timeline, end_ns) || !takes(timeline, RANGES, start_ns))
        return false;
    struct line line;
    if (number == 1)
        name_track(timeline, TRACKS_STEPS, "Steps");
    begin_slice(&line, TRACKS_STEPS, start_ns, end_ns, "step");
    line_text(&line, "\"step ");
    line_fixed(&line, number, 0);
    line_text(&line, "\"");
    send(timeline, &line);
    return true;
}

void trace_asked_expect_work(void)
{
    if (is_within(&timelines[ASKED], trace_present_call.began_ns))
        __atomic_add_fetch(&timelines[ASKED].untimed, 1, __ATOMIC_RELAXED);
}

uint64_t trace_asked_untimed(void)
{
    return (uint64_t)MAX(OBSERVE(timelines[ASKED].untimed), 0);
}

void trace_asked_range(const struct trace_range *range)
{
    draw_range(&timelines[ASKED], range);
}

/* The stretch itself is the one slice of its track. */
void trace_asked_end(void)
{
    struct timeline *timeline = &timelines[ASKED];
    __atomic_and_fetch(&trace_wanted, ~(1U << ASKED), __ATOMIC_RELEASE);
    lock_take(LOCK_TIMELINES);
    uint64_t from_ns = OBSERVE(timeline->from_ns), until_ns = OBSERVE(timeline->until_ns);
    PUBLISH(timeline->until_ns, 0);
    tracks_clear(&timeline->tracks);
    lock_release(LOCK_TIMELINES);
    struct line line;
    if (from_ns < until_ns) {
        name_track(timeline, TRACKS_STRETCH, "gpushim trace");
        begin_slice(&line, TRACKS_STRETCH, from_ns, until_ns, "stretch");
        line_quoted(&line, "traced");
        send(timeline, &line);
    }
    make_last(&line, timeline);
    line_end(&line);
    feed_add(&line, true);
}
