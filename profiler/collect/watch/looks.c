#include "profiler/collect/watch/looks.h"

#include "profiler/collect/count/calls.h"
#include "profiler/collect/cuda/markers.h"
#include "profiler/collect/stacks/idle.h"
#include <math.h>
#include <string.h>

enum finding { FOUND_IDLE, FOUND_WORKING, FOUND_BEHIND, FOUND_PERHAPS_WORKING, FOUND_NOTHING };

static struct {
    uint64_t at_ns;                    /* of the last */
    uint64_t launches, launched_by_ns; /* all threads', and the look that first found as many */
    uint32_t visits;
    enum finding found[MAX_GPUS];
    enum looks_collective collective[MAX_GPUS];
    bool has_asked;
    uint64_t random;
} looks;

/* Looks are dense at first, so that a short run has enough. They are uneven, so as not to keep step with a
 * loop. */
uint64_t looks_rest_ns(void)
{
    enum { LEAST_NS = 5 * NS_PER_MS, MOST_NS = 200 * NS_PER_MS, PART_OF_RUN = 200 };
    uint64_t mean = MIN(MAX(record_measured_ns() / PART_OF_RUN, LEAST_NS), MOST_NS);
    return mean / 2 + random_next(&looks.random) % mean;
}

static bool is_on(const struct stream *stream, const struct device *device)
{
    return batches_are_pending(stream) && OBSERVE(stream->context)->device == device;
}

/* A stream behind a host function or another GPU's event is unfinished with the GPU idle, and so are those
 * that wait for it. A wait that blocks speaks for the streams that cannot be asked. So does a launch that
 * blocks, less surely: its thread may just not be running. */
static enum finding find(const struct device *device, bool may_ask, bool launch_blocks)
{
    bool unfinished = false, unknown = false, held = false;
    bool is_behind = looks.at_ns - looks.launched_by_ns > RECORD_BEHIND_NS;
    EACH_STREAM(stream)
    {
        if (!is_on(stream, device))
            continue;
        bool is_blocked = OBSERVE(stream->blocked_calls), asks = may_ask && !launch_blocks;
        if (is_blocked && asks)
            markers_poll(stream);
        enum progress progress = is_blocked ? PROGRESS_UNFINISHED
                                 : asks     ? markers_ask(stream)
                                            : PROGRESS_UNKNOWN;
        is_behind |= progress == PROGRESS_BEHIND;
        unfinished |= progress == PROGRESS_UNFINISHED || progress == PROGRESS_BEHIND ||
                      (progress == PROGRESS_UNKNOWN && OBSERVE(OBSERVE(stream->context)->waits));
        unknown |= progress == PROGRESS_UNKNOWN;
        held |= batches_are_held(stream);
    }
    if (!unfinished && !unknown)
        return FOUND_IDLE;
    if (held || (!unfinished && !launch_blocks))
        return FOUND_NOTHING;
    if (!unfinished && looks.found[device->ordinal] == FOUND_BEHIND) /* so the queue is full */
        return FOUND_BEHIND;
    return !unfinished ? FOUND_PERHAPS_WORKING : is_behind ? FOUND_BEHIND : FOUND_WORKING;
}

static bool runs_collective(const struct stream *stream)
{
    return batches_hold_collective(stream) && markers_oldest(stream).has_collective;
}

/* A stream that could not be asked may have come further than is known. A launch that blocks shows that it
 * does not move on, but another call shows nothing. */
static enum looks_collective find_collective(const struct device *device, bool may_ask, bool launch_blocks)
{
    enum looks_collective found = LOOKS_NO_COLLECTIVE;
    EACH_STREAM(stream)
    if (is_on(stream, device) && batches_hold_collective(stream) &&
        (!may_ask || launch_blocks || runs_collective(stream)))
        found = !may_ask        ? LOOKS_COLLECTIVE_UNSEEN
                : launch_blocks ? LOOKS_COLLECTIVE_QUEUED
                                : LOOKS_COLLECTIVE_RUNS;
    return found;
}

typedef void visitor(struct record_work *work, void *argument);

/* Visits each row once that the rings have in a pending batch on the device, each thread's oldest first. With
 * `only`, that is on this stream and up to that batch. */
static void visit_pending(const struct device *device, const struct stream *only, uint64_t last,
                          visitor *visit, void *argument)
{
    looks.visits++;
    for (const struct thread *thread = thread_first(); thread; thread = thread->next) {
        const struct record_ring *ring = OBSERVE(thread->ring);
        uint64_t count = ring ? OBSERVE(ring->count) : 0;
        for (uint64_t at = count - MIN(count, RECORD_RING_NOTES); at < count; at++) {
            uint64_t note = OBSERVE(ring->notes[at % RECORD_RING_NOTES]);
            const struct stream *stream = batches_pending_in(note, only, last);
            if (!stream || !is_on(stream, device) || note & RECORD_NOTE_VOID)
                continue;
            struct record_work *work = record_at(record_note_tally(note)->work);
            if (work->last_look != looks.visits)
                visit(work, argument);
            work->last_look = looks.visits;
        }
    }
}

static void suspect(struct record_work *work, void *ns)
{
    PUBLISH(work->suspect_ns, work->suspect_ns + *(const uint64_t *)ns);
}

static void look_at(struct device *device, uint64_t ns, bool is_late, enum finding found)
{
    struct record_busy *busy = OBSERVE(device->busy);
    idle_settle(device);
    looks.found[device->ordinal] = found;
    uint64_t *sum = found == FOUND_IDLE                         ? &busy->idle_ns
                    : is_late || found == FOUND_PERHAPS_WORKING ? &busy->late_working_ns
                                                                : &busy->working_ns;
    if (found == FOUND_NOTHING || !ns)
        return;
    PUBLISH(*sum, *sum + ns);
    PUBLISH(busy->behind_ns, busy->behind_ns + (found == FOUND_BEHIND && !is_late) * ns);
    PUBLISH(busy->squared_us2, busy->squared_us2 + (uint64_t)pow((double)ns / NS_PER_US, 2));
    if (found == FOUND_IDLE)
        return idle_look(device, ns);
    if (looks.collective[device->ordinal] == LOOKS_COLLECTIVE_RUNS)
        PUBLISH(busy->collective_ns, busy->collective_ns + ns);
    idle_look_at_work(device);
    visit_pending(device, NULL, UINT64_MAX, suspect, &ns);
}

void looks_begin(void)
{
    for (struct thread *thread = thread_first(); thread; thread = thread->next) {
        struct record_call *row = OBSERVE(thread->row);
        thread->seen_row = row && row->is_sampled ? row : NULL;
        thread->seen_call = row ? record_call_number(row) : 0;
    }
}

/* Books the calls that are still under way, and are not being timed. */
static void find_long_calls(uint64_t ns)
{
    uint64_t now = clock_ticks();
    for (struct thread *thread = thread_first(); thread; thread = thread->next) {
        struct record_call *row = thread->seen_row;
        if (!row || row != OBSERVE(thread->row) || record_call_number(row) != thread->seen_call ||
            OBSERVE(row->entered_ticks))
            continue;
        if (row->seen_call != thread->seen_call) {
            PUBLISH(row->seen_ticks, now);
            PUBLISH(row->seen_call, thread->seen_call);
        }
        uint64_t at_least_ns = (uint64_t)clock_span_ns(now - row->seen_ticks) + RECORD_LONG_CALL_NS;
        PUBLISH(row->longest_ns, MAX(row->longest_ns, at_least_ns));
        calls_add_long(row, (double)ns);
        /* On average, a look meets a call halfway through. */
        PUBLISH(row->long_squares_us2,
                row->long_squares_us2 + 2 * (at_least_ns / NS_PER_US) * (ns / NS_PER_US));
    }
}

/* A launch that waits for a full queue may hold the driver's lock, and with that the watcher. So each that is
 * under way is given time to end. One that is being timed may be loading its kernel, with the GPU idle. */
static bool any_launch_blocks(void)
{
    enum { PATIENCE_NS = 200 * NS_PER_US };
    uint64_t end = clock_ns() + PATIENCE_NS;
    for (const struct thread *thread = thread_first(); thread; thread = thread->next) {
        const struct record_call *row = OBSERVE(thread->row);
        if (!row || !OBSERVE(row->has_queued) || OBSERVE(row->entered_ticks))
            continue;
        for (uint32_t call = record_call_number(row);
             OBSERVE(thread->row) == row && record_call_number(row) == call;)
            if (clock_ns() > end)
                return true;
    }
    return false;
}

static void note_launches(void)
{
    uint64_t launches = thread_count_launches();
    if (launches != looks.launches || !OBSERVE(calls_measuring))
        looks.launched_by_ns = looks.at_ns;
    looks.launches = launches;
}

void looks_take(bool is_late, bool may_ask)
{
    uint64_t now = record_measured_ns();
    uint64_t ns = OBSERVE(calls_measuring) ? now - MIN(looks.at_ns, now) : 0;
    looks.at_ns = now;
    note_launches();
    find_long_calls(ns);
    bool launch_blocks = any_launch_blocks(), any_work = false;
    looks.has_asked = may_ask && !launch_blocks;
    for (int ordinal = 0; ordinal < MAX_GPUS; ordinal++) {
        struct device *device = device_if_used(ordinal);
        const struct record_busy *busy = device ? OBSERVE(device->busy) : NULL;
        if (!busy)
            continue;
        enum finding found = find(device, may_ask, launch_blocks);
        looks.collective[ordinal] = find_collective(device, may_ask, launch_blocks);
        look_at(device, MIN(ns, now - MIN(busy->startup_ns, now)), is_late, found);
        any_work = true;
    }
    if (!any_work && ns)
        idle_look_at_startup(ns);
}

bool looks_have_asked(void)
{
    return looks.has_asked;
}

void looks_finish(void)
{
    for (int ordinal = 0; ordinal < MAX_GPUS; ordinal++)
        if (device_if_used(ordinal))
            idle_settle(device_if_used(ordinal));
}

struct listing {
    record_ref *rows;
    size_t count;
};

/* The last place goes to the latest, which may be a collective, or the one launch that the program waits for.
 */
static void list(struct record_work *work, void *argument)
{
    struct listing *listing = argument;
    listing->rows[MIN(listing->count, RECORD_UNFINISHED - 1)] = record_ref_of(work);
    listing->count++;
}

/* The streams that wait for a collective tell less than the one that runs it. One whose oldest stretch has no
 * work waits for another. One that could not be asked may have come as far as its last collective. */
struct looks_state looks_state_of(const struct device *device, record_ref rows[RECORD_UNFINISHED])
{
    enum finding found = looks.found[device->ordinal];
    struct looks_state state = {.collective = looks.collective[device->ordinal]};
    state.is_working =
        found == FOUND_WORKING || found == FOUND_BEHIND || state.collective == LOOKS_COLLECTIVE_RUNS;
    uint64_t oldest = UINT64_MAX;
    memset(rows, 0, RECORD_UNFINISHED * sizeof *rows);
    EACH_STREAM(stream)
    {
        if (OBSERVE(stream->context)->device != device)
            continue;
        state.progress += OBSERVE(stream->finished);
        bool is_unasked = state.collective == LOOKS_COLLECTIVE_QUEUED && batches_hold_collective(stream);
        uint64_t age = is_unasked || runs_collective(stream) ? 0 : OBSERVE(stream->finished) + 1;
        uint64_t last = is_unasked ? OBSERVE(stream->collective_batch) : markers_oldest(stream).last_batch;
        record_ref own[RECORD_UNFINISHED] = {0};
        if (batches_are_pending(stream) && age < oldest)
            visit_pending(device, stream, last, list, &(struct listing){own});
        if (own[0]) {
            memcpy(rows, own, sizeof own);
            oldest = age;
        }
    }
    return state;
}
