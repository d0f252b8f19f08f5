#include "profiler/collect/request/request.h"

#include "common/text.h"
#include "profiler/collect/count/calls.h"
#include "profiler/collect/count/phases.h"
#include "profiler/collect/log/feed.h"
#include "profiler/collect/log/trace.h"
#include "profiler/collect/request/activity.h"
#include "profiler/collect/request/cupti.h"
#include "profiler/collect/request/gate.h"
#include "profiler/collect/sample/sampler.h"
#include "profiler/collect/sample/timer.h"
#include "profiler/collect/steps/steps.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { TICK_MS = 2, FLUSH_MS = 100 };

/* The longest waits: for the GPU to finish what was traced, and of a process that exits. */
enum { WORK_MS = 5000, EXIT_MS = 2000 };

void (*request_watch_calls)(bool on);

static pid_t answering_in; /* the process in which the thread runs, or 0 */
static bool is_exiting;
static bool is_exact; /* CUPTI gives the timeline's work */

/* Of detaching CUPTI. */
static struct {
    uint64_t rest_ms, due_ns;
} retry;

/* Under LOCK_TIMELINES. */
static struct {
    uint32_t wanted, count; /* 0: any number; and how many have ended */
    uint64_t began_ns;      /* of the present one, or 0 */
    uint64_t watched_ns;    /* from when all calls are seen. A step that began earlier would not be whole */
} steps;

static uint64_t deadline(uint64_t ms)
{
    return clock_ns() + ms * NS_PER_MS;
}

static bool exits(void)
{
    return OBSERVE(is_exiting);
}

static bool must_end(void)
{
    return exits() || cupti_is_wanted() || feed_is_broken();
}

static bool has_all_steps(void)
{
    return steps.wanted && steps.count == steps.wanted;
}

static void note_step(uint64_t ns)
{
    lock_take(LOCK_TIMELINES);
    if (ns == STEPS_NONE_YET)
        ns = steps.watched_ns = clock_ns();
    ns = ns == STEPS_NOW ? clock_ns() : ns == STEPS_AT_CALL ? trace_present_call.began_ns : ns;
    if (ns > MAX(steps.began_ns, steps.watched_ns) && !has_all_steps()) {
        trace_asked_start_at(ns);
        steps.count += steps.began_ns && trace_asked_step(steps.count + 1, steps.began_ns, ns);
        if (has_all_steps())
            trace_asked_stop_at(ns);
        steps.began_ns = ns;
    }
    lock_release(LOCK_TIMELINES);
}

static void collect_activity(void)
{
    static uint64_t due_ns;
    if (clock_ns() >= due_ns) {
        cupti_flush();
        due_ns = deadline(FLUSH_MS);
    }
    activity_draw(false);
}

static void tick(void)
{
    feed_pump(TICK_MS);
    if (cupti_is_attached())
        collect_activity();
    if (!is_exact && gate_begin_visit()) {
        timer_collect();
        gate_end_visit();
    }
}

/* CUPTI slows the program for as long as it stays, but so does each try that holds up a call in vain. */
static void try_to_detach(bool (*gives_up)(void))
{
    if (!cupti_is_attached() || exits())
        return;
    bool has_held = cupti_detach(gives_up);
    if (!cupti_is_attached())
        retry.rest_ms = 0;
    else if (has_held)
        retry.rest_ms = MAX(4 * retry.rest_ms, GATE_PATIENCE_MS);
    retry.due_ns = deadline(has_held ? retry.rest_ms : 0);
}

/* A program that makes no call loses nothing by CUPTI. It may be stuck, and each try keeps the watcher from
 * finding out where. */
static bool is_retry_due(void)
{
    return cupti_is_wanted() || (clock_ns() >= retry.due_ns && gate_has_had_call());
}

/* Returns why it ended early, or NULL. */
static const char *follow(void)
{
    uint64_t began = clock_ns();
    lock_take(LOCK_TIMELINES);
    steps_observe(note_step);
    steps = (__typeof__(steps)){OBSERVE(record->request.steps), .watched_ns = clock_ns()};
    if (!steps.wanted)
        trace_asked_start_at(began);
    lock_release(LOCK_TIMELINES);
    for (;; tick()) {
        uint64_t for_ms = MIN(OBSERVE(record->request.for_ms), REQUEST_MOST_MS);
        lock_take(LOCK_TIMELINES);
        bool is_whole = has_all_steps();
        lock_release(LOCK_TIMELINES);
        if (is_whole || clock_ns() >= began + for_ms * NS_PER_MS || feed_is_broken())
            return NULL;
        if (trace_asked_is_full())
            return "It ends here, at its limit of size.";
        if (is_exact && activity_is_behind())
            return "It ends here, since work came faster than it could be written.";
        if (exits())
            return "It ends here, since the process exits.";
        if (cupti_is_wanted())
            return "It ends here, since the program has started a profiler of its own.";
    }
}

static void await_samples(void)
{
    sampler_serve_trace(SAMPLER_FINISHES);
    uint64_t end = deadline(WORK_MS);
    while (timer_has_unfinished() && trace_asked_untimed() && clock_ns() < end && !exits() &&
           !feed_is_broken())
        tick();
    tick(); /* another thread may be delivering the last sample */
    char text[LINE_MOST_QUOTED];
    uint64_t missing = trace_asked_untimed();
    snprintf(text, sizeof text, "It lacks %s piece%s of GPU work, which had not ended or could not be timed.",
             PLURAL(missing, "s"));
    if (missing)
        trace_asked_say(text);
}

static void say_what_cupti_owes(void)
{
    char text[LINE_MOST_QUOTED];
    uint64_t missing = cupti_take_losses();
    snprintf(text, sizeof text,
             "It lacks at least %s piece%s of GPU work, which had not ended or found no room.",
             PLURAL(missing, "s"));
    if (missing)
        trace_asked_say(text);
    if (activity_is_owed())
        trace_asked_say("It may lack some GPU work, which CUPTI keeps until other work has ended.");
}

/* Detaching yields all the work. A process that exits is spared that, and gives what has ended. */
static void await_activity(void)
{
    enum { PAUSE_MS = 10 };
    uint64_t end = deadline(WORK_MS);
    activity_recall_buffers();
    try_to_detach(exits);
    for (cupti_flush(); activity_is_owed() && clock_ns() < end && !must_end(); cupti_flush())
        feed_pump(PAUSE_MS);
    if (cupti_is_wanted())
        try_to_detach(exits);
    say_what_cupti_owes();
    activity_close_timeline();
    if (cupti_is_attached() && !exits()) {
        trace_asked_say("CUPTI stays attached, and slows the program, until that comes to rest.");
        record_note(
            "CUPTI stayed attached after `gpushim trace` until the program came to rest. No GPU work was "
            "timed meanwhile.");
    }
}

static void choose_source(void)
{
    const char *obstacle = cupti_attach(must_end);
    char text[LINE_MOST_QUOTED];
    snprintf(text, sizeof text, "GPU work is not recorded exactly, since %s.", obstacle ?: "");
    is_exact = !obstacle;
    trace_asked_say_source(is_exact, is_exact ? "GPU work is recorded exactly, by CUPTI." : text);
    if (is_exact) /* so that this comes ahead of CUPTI's own handlers */
        atexit(request_finish);
    sampler_serve_trace(is_exact ? SAMPLER_STANDS_ASIDE : SAMPLER_TIMES_ALL);
}

static void begin_timeline(void)
{
    trace_asked_begin();
    record_note("`gpushim trace` took a timeline, and the program was slower for that while.");
    request_watch_calls(true);
    feed_pump(TICK_MS);
    request_watch_calls(true); /* a thread may have been opening a short path */
    choose_source();
    if (!is_exact && !sampler_may_time())
        trace_asked_say("It has no GPU work, since that is not timed in this process.");
    if (!OBSERVE(calls_measuring))
        trace_asked_say("The program has paused measuring, and nothing is drawn until it resumes.");
    request_watch_calls(true); /* so that each thread sees the sampler's new part */
    if (!is_exact)
        tick(); /* a call may be under way that chose not to be timed */
}

static void end_timeline(const char *reason)
{
    trace_asked_stop_at(clock_ns());
    steps_observe(NULL);
    if (reason)
        trace_asked_say(reason);
    tick(); /* a call that began just before the end may have yet to queue its work */
    request_watch_calls(cupti_is_attached());
    if (is_exact)
        await_activity();
    else
        await_samples();
    request_watch_calls(cupti_is_attached());
    sampler_serve_trace(cupti_is_attached() ? SAMPLER_STANDS_ASIDE : SAMPLER_AS_USUAL);
    phases_end_timeline();
}

static void serve(void)
{
    char path[PATH_MAX + sizeof REQUEST_PIPE_SUFFIX];
    PUBLISH(record->request.is_pending, 0);
    snprintf(path, sizeof path, "%s" REQUEST_PIPE_SUFFIX, record_path());
    if (!feed_open(path))
        return;
    begin_timeline();
    end_timeline(follow());
    feed_drain(0);
    feed_close();
}

static bool is_called_away(void)
{
    return exits() || (OBSERVE(record->request.is_pending) && !cupti_is_wanted());
}

/* Drops CUPTI's records until it can go. */
static void linger(void)
{
    enum { LOOK_US = 10000 };
    while (cupti_is_attached() && !is_called_away()) {
        collect_activity();
        usleep(LOOK_US);
        if (is_retry_due())
            try_to_detach(is_called_away);
    }
    if (!cupti_is_attached()) {
        request_watch_calls(false);
        sampler_serve_trace(SAMPLER_AS_USUAL);
    }
}

static void *answer(void *unused UNUSED)
{
    pthread_setname_np(pthread_self(), "gpushim-trace");
    do {
        serve();
        linger();
    } while (cupti_is_attached() && !exits());
    cupti_abandon();
    PUBLISH(answering_in, 0);
    return NULL;
}

/* The new thread takes no signal, since the watcher takes none. */
void request_poll(void)
{
    pthread_t thread;
    if (LIKELY(!OBSERVE(record->request.is_pending)) || OBSERVE(answering_in) || OBSERVE(is_exiting))
        return;
    PUBLISH(answering_in, getpid());
    if (pthread_create(&thread, NULL, answer, NULL))
        PUBLISH(answering_in, 0);
    else
        pthread_detach(thread);
}

bool request_is_served(void)
{
    return OBSERVE(answering_in);
}

void request_finish(void)
{
    if (__atomic_exchange_n(&is_exiting, true, __ATOMIC_SEQ_CST))
        return;
    for (uint64_t end = deadline(EXIT_MS); OBSERVE(answering_in) == getpid() && clock_ns() < end;)
        usleep(TICK_MS * 1000);
}
