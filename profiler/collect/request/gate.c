#include "profiler/collect/request/gate.h"

#include "common/lock.h"
#include "profiler/collect/count/calls.h"
#include "profiler/collect/cuda/batches.h"
#include "profiler/collect/cuda/captures.h"
#include "profiler/collect/cuda/contexts.h"
#include <pthread.h>
#include <unistd.h>

enum { PAUSE_US = 100 };

/* A call raises `inside` and then reads `state`, and gate_run() does the reverse, so one sees the other. */
static struct {
    _Atomic enum {
        OPEN,
        CLOSING, /* calls still pass while a capture is open, so that it can end */
        SHUT,
    } state;
    _Atomic int inside, visitors; /* the program's threads, and ours */
    _Atomic unsigned openings;
    _Atomic bool has_held, has_had_call, takes_no_visitors;
} gate;

static THREAD_LOCAL struct {
    bool is_inside;
    unsigned openings;
    uint64_t waited_ns; /* since the gate had opened that often */
} own;

static bool lets_pass(void)
{
    return gate.state == OPEN || (gate.state == CLOSING && captures_are_open());
}

uint64_t gate_pause(void)
{
    enum { LONGEST_NS = 100 * NS_PER_MS };
    uint64_t began = clock_ns();
    usleep(PAUSE_US);
    return MIN(clock_ns() - began, LONGEST_NS);
}

/* The limit is for an action that needs this very thread. That may be CUPTI's, or hold the loader's lock
 * through many calls. */
static bool may_wait(void)
{
    enum { LONGEST_S = 10 };
    unsigned openings = gate.openings;
    if (own.openings != openings)
        own.waited_ns = 0;
    own.openings = openings;
    return own.waited_ns < (uint64_t)LONGEST_S * NS_PER_S;
}

static COLD void wait_outside(struct thread *thread)
{
    int cancelling;
    uint64_t began = clock_ticks();
    calls_expect_delay(); /* or the watcher would book the wait as the call's own time */
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);
    if (thread)
        PUBLISH(thread->is_at_gate, true);
    do {
        gate.inside--;
        gate.has_held = true;
        own.waited_ns += gate_pause();
        gate.inside++;
    } while (!lets_pass() && may_wait());
    if (thread)
        PUBLISH(thread->is_at_gate, false);
    pthread_setcancelstate(cancelling, NULL);
    calls_exclude_since(began);
}

void gate_enter(struct thread *thread)
{
    gate.inside++;
    own.is_inside = true;
    if (!gate.has_had_call)
        gate.has_had_call = true;
    if (UNLIKELY(!lets_pass()) && may_wait())
        wait_outside(thread);
}

void gate_leave(void)
{
    if (own.is_inside)
        gate.inside--;
    own.is_inside = false;
}

bool gate_begin_visit(void)
{
    gate.visitors++;
    if (gate.state != SHUT && !gate.takes_no_visitors)
        return true;
    gate.visitors--;
    return false;
}

void gate_end_visit(void)
{
    gate.visitors--;
}

void gate_turn_out(void)
{
    enum { PATIENCE_NS = 500 * NS_PER_MS };
    gate.takes_no_visitors = true;
    for (uint64_t waited_ns = 0; gate.visitors && waited_ns < PATIENCE_NS;)
        waited_ns += gate_pause();
}

static void reopen(void)
{
    gate.state = OPEN;
    gate.openings++;
}

void gate_after_fork(void)
{
    reopen();
    gate.inside = gate.visitors = 0;
    own.is_inside = false;
}

/* A call that is older than the gate shows only in its thread's row. */
static bool has_calls(void)
{
    for (const struct thread *thread = thread_first(); thread; thread = thread->next)
        if (OBSERVE(thread->row) && !OBSERVE(thread->is_at_gate))
            return true;
    return gate.inside > 0 || gate.visitors > 0;
}

struct patience {
    uint64_t end_ns;
    bool (*gives_up)(void);
};

static bool is_called_off(const struct patience *patience)
{
    return patience->gives_up && patience->gives_up();
}

/* Returns whether to go on. */
static bool pause_with(const struct patience *patience)
{
    usleep(PAUSE_US);
    return clock_ns() < patience->end_ns && !is_called_off(patience);
}

static bool shut(const struct patience *patience)
{
    do {
        gate.state = captures_are_open() ? CLOSING : SHUT;
        if (gate.state == SHUT && !has_calls() && !captures_are_open())
            return true;
    } while (pause_with(patience));
    return false;
}

/* The caller holds LOCK_ASKING. A per-thread stream has a handle only on its own thread. */
static bool is_captured(const struct stream *stream)
{
    CUstream handle = OBSERVE(stream->handle);
    const struct context *context = OBSERVE(stream->context);
    if (!OBSERVE(stream->id) || OBSERVE(stream->is_shared) || handle == CU_STREAM_PER_THREAD ||
        OBSERVE(context->is_suspended))
        return false;
    struct driver_visit visit = driver_enter(OBSERVE(context->handle));
    bool captured = captures_discover(handle);
    driver_leave(visit);
    return captured;
}

/* Waiting for a context would break a capture that began where we cannot see. */
static bool has_unseen_capture(void)
{
    bool found = false;
    lock_take(LOCK_ASKING);
    EACH_STREAM(stream)
    found |= is_captured(stream);
    lock_release(LOCK_ASKING);
    return found;
}

/* CUPTI's manual asks for a synchronization, which cannot be given up. So that comes once it has nothing to
 * wait for. */
static bool await_context(CUcontext context, const struct patience *patience)
{
    CUevent event;
    struct driver_visit visit = driver_enter(context);
    CUresult result = driver.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
    if (!result) {
        result = driver.cuCtxRecordEvent(context, event) ?: driver.cuEventQuery(event);
        while (result == CUDA_ERROR_NOT_READY && pause_with(patience))
            result = driver.cuEventQuery(event);
        driver.cuEventDestroy(event);
        result = result ?: driver.cuCtxSynchronize();
    }
    driver_leave(visit);
    return !result;
}

static bool await_gpus(const struct patience *patience)
{
    for (const struct context *each = contexts_first(); each; each = OBSERVE(each->next))
        if (OBSERVE(each->is_suspended) || !await_context(OBSERVE(each->handle), patience))
            return false;
    return true;
}

static void run(void (*action)(void))
{
    const struct context *first = contexts_first();
    lock_take(LOCK_GATE);
    struct driver_visit visit = driver_enter(first ? OBSERVE(first->handle) : NULL);
    action();
    driver_leave(visit);
    lock_release(LOCK_GATE);
}

enum gate_result gate_run(void (*action)(void), bool (*gives_up)(void), bool *has_held)
{
    struct patience patience = {clock_ns() + (uint64_t)GATE_PATIENCE_MS * NS_PER_MS, gives_up};
    *has_held = false;
    if (is_called_off(&patience))
        return GATE_BUSY;
    gate.has_held = gate.has_had_call = false;
    bool is_shut = shut(&patience), is_in_capture = is_shut ? has_unseen_capture() : gate.state == CLOSING;
    bool is_at_rest = is_shut && !is_in_capture && await_gpus(&patience);
    if (is_at_rest)
        run(action);
    reopen();
    *has_held = gate.has_held;
    return is_at_rest ? GATE_DONE : is_in_capture ? GATE_IN_CAPTURE : GATE_BUSY;
}

bool gate_has_had_call(void)
{
    return gate.has_had_call;
}

void gate_interrupt(void (*action)(void))
{
    enum { LAUNCH_MS = 200 }; /* a call that takes longer is waiting for something */
    struct patience patience = {clock_ns() + (uint64_t)LAUNCH_MS * NS_PER_MS};
    gate.state = SHUT;
    while (has_calls() && pause_with(&patience))
        continue;
    run(action);
    reopen();
}
