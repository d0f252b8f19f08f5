#include "profiler/collect/stacks/stacks.h"

#include "profiler/collect/stacks/peek.h"
#include "profiler/collect/stacks/stack_text.h"
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static struct {
    bool started, lines;
    struct stack_thread threads[STACKS_MOST_THREADS];
    unsigned next_thread, launcher;
    record_ref last_launch;
    uintptr_t main_thread;
    struct map rows;
} all;

static THREAD_LOCAL bool serves_backward; /* as of its last stack */

/* Returns this thread's place, or -1 if it is not Python's. */
static int enrol(void)
{
    uintptr_t state = python_this_thread();
    if (!state)
        return -1;
    for (unsigned i = 0; i < STACKS_MOST_THREADS; i++) {
        if (OBSERVE(all.threads[i].state) == state) {
            PUBLISH(all.threads[i].thread, this_thread);
            return (int)i;
        }
    }
    if (!OBSERVE(all.main_thread))
        PUBLISH(all.main_thread, python_first_thread());
    unsigned place = __atomic_fetch_add(&all.next_thread, 1, __ATOMIC_RELAXED) % STACKS_MOST_THREADS;
    PUBLISH(all.threads[place].thread, this_thread);
    PUBLISH(all.threads[place].state, state);
    return (int)place;
}

static void look_around(void)
{
    if (OBSERVE(all.lines))
        python_start();
    native_start(python_address());
    if (python_presence() == PYTHON_KNOWN)
        peek_try_filters();
}

void stacks_start(bool lines)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    PUBLISH(all.lines, lines);
    pthread_once(&once, look_around);
    enrol();
    PUBLISH(all.started, true);
}

struct stack_thread stacks_thread(unsigned index)
{
    return (struct stack_thread){OBSERVE(all.threads[index].state), OBSERVE(all.threads[index].thread)};
}

struct stack_thread stacks_launcher(void)
{
    return stacks_thread(OBSERVE(all.launcher));
}

uintptr_t stacks_main_thread(void)
{
    return OBSERVE(all.main_thread);
}

record_ref stacks_last_launch(void)
{
    return OBSERVE(all.last_launch);
}

void stacks_note_launcher(record_ref stack)
{
    int place = serves_backward ? -1 : enrol();
    if (place < 0)
        return;
    PUBLISH(all.launcher, (unsigned)place);
    PUBLISH(all.last_launch, stack);
}

void stacks_note_refusal(void)
{
    if (python_presence() == PYTHON_KNOWN)
        record_note(
            "Idle time, waits and the backward pass have no lines, since process_vm_readv is not allowed.");
}

static bool is_in_backward(const struct python_frame *frame, void *answer)
{
    *(bool *)answer = python_is_in_backward(frame);
    return false;
}

/* PyTorch runs a GPU's backward pass on a thread of its own, while the thread that asked for it waits. Where
 * two are waiting, there is no telling whose it is. */
static void add_waiting_caller(struct stack_text *text)
{
    uintptr_t own = python_this_thread(), caller = 0;
    for (unsigned i = 0; i < STACKS_MOST_THREADS; i++) {
        uintptr_t state = stacks_thread(i).state;
        bool waits = false;
        if (state && state != own && !python_walk_other(state, is_in_backward, &waits))
            return stacks_note_refusal();
        if (waits && caller)
            return;
        caller = waits ? state : caller;
    }
    if (caller)
        python_walk_other(caller, stack_text_add_source, text);
}

struct own_frames {
    struct stack_text *text;
    bool any, begin_in_torch;
};

static bool add_own(const struct python_frame *frame, void *context)
{
    struct own_frames *own = context;
    own->any = true;
    own->begin_in_torch = strstr(frame->file, "/torch/");
    return stack_text_add_source(frame, own->text);
}

/* Where there are lines of Python, the native frames under them give only their operators. */
static void write_stack(struct stack_text *text, struct stack_text *source)
{
    struct own_frames own = {source};
    struct native_stack native;
    python_walk(add_own, &own);
    if (python_presence() == PYTHON_UNKNOWN) {
        record_note("Stacks have only native frames, since this Python's layout could not be confirmed.");
        own = (struct own_frames){source};
        source->text[source->size = 0] = '\0';
    }
    native_unwind(&native, own.any);
    stack_text_add_native(text, &native, true);
    serves_backward = python_presence() == PYTHON_KNOWN &&
                      (own.any ? own.begin_in_torch : text->size || python_this_thread());
    if (serves_backward)
        add_waiting_caller(source);
    if (own.any)
        enrol();
    if (!source->size) {
        text->text[text->size = 0] = '\0';
        stack_text_add_native(text, &native, false);
    }
    stack_text_add(text, source->text);
}

HOT bool stacks_give_lines(void)
{
    return OBSERVE(all.started) && OBSERVE(all.lines);
}

bool stacks_serves_backward(void)
{
    return serves_backward;
}

HOT float stacks_cost_ns(const struct thread *thread)
{
    enum { FULL_PATH_NS = 1500 }; /* with cold caches, beside the stack itself */
    return FULL_PATH_NS + thread->stack_ns;
}

/* A stack that took very long has named something new, or its thread was not running. The first is bounded,
 * and neither says what the next will cost. */
void stacks_charge(enum budget_account account, uint64_t began_ticks)
{
    struct thread *thread = this_thread;
    if (!thread)
        return;
    float ns = fminf((float)clock_span_ns(clock_ticks() - began_ticks), 500 * NS_PER_US);
    thread->stack_ns += (fminf(ns, 4 * stacks_cost_ns(thread)) - thread->stack_ns) / 8;
    budget_charge(account, ns);
    calls_exclude_since(began_ticks);
}

static record_ref take(enum budget_account account)
{
    uint64_t began = clock_ticks();
    struct stack_text *text = stack_text_new(), *source = stack_text_new();
    record_ref ref = 0;
    if (text && source) {
        write_stack(text, source);
        ref = stack_text_keep(text->text);
    }
    free(source);
    free(text);
    stacks_charge(account, began);
    return ref;
}

record_ref stacks_take(enum budget_account account)
{
    bool is_drawn = account == BUDGET_EARLY || account == BUDGET_DRAWN;
    return stacks_give_lines() && (is_drawn || budget_left(account) > 0) ? take(account) : 0;
}

record_ref stacks_take_asked(void)
{
    return OBSERVE(all.started) ? take(BUDGET_NEEDED) : 0;
}

struct record_stack *stacks_add(const char *kind, struct record_stack amounts)
{
    enum { KEY_BYTES = 4 * sizeof(record_ref) + sizeof(int32_t) };
    struct record_stack fresh = {.kind = record_text(kind),
                                 .stack = amounts.stack,
                                 .name = amounts.name,
                                 .call = amounts.call,
                                 .gpu = amounts.gpu};
    struct record_stack *row =
        record_find_or_add(&all.rows, RECORD_OF(stacks), &fresh, sizeof fresh, KEY_BYTES);
    if (!row)
        return NULL;
    lock_take(LOCK_STACKS);
    double moment = row->moment + (double)(amounts.ns ?: amounts.count) * record_age_ns();
    __atomic_store(&row->moment, &moment, __ATOMIC_RELAXED);
    double error_ns = hypot(row->error_ns, amounts.error_ns);
    double count_error = hypot(row->count_error, amounts.count_error);
    __atomic_store(&row->error_ns, &error_ns, __ATOMIC_RELAXED);
    __atomic_store(&row->count_error, &count_error, __ATOMIC_RELAXED);
    PUBLISH(row->ns, row->ns + amounts.ns);
    PUBLISH(row->step_ns, row->step_ns + amounts.step_ns);
    PUBLISH(row->occasions, row->occasions + amounts.occasions);
    __atomic_add_fetch(&row->count, amounts.count, __ATOMIC_RELAXED);
    lock_release(LOCK_STACKS);
    return row;
}

void stacks_after_fork(void)
{
    memset(&all, 0, sizeof all);
    stack_text_after_fork();
}
