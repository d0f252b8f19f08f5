#include "profiler/collect/stacks/idle.h"

#include "profiler/collect/sample/stopwatch.h"
#include "profiler/collect/stacks/recall.h"
#include "profiler/collect/stacks/stack_text.h"
#include "profiler/collect/stacks/stacks.h"
#include "profiler/profile/frames.h"
#include <math.h>
#include <string.h>

/* A gap in one GPU's work, from the first look that found it. The watcher's, except as marked. */
static struct gap {
    uint64_t from_ns;
    struct record_stack looks; /* that are not booked yet */
    const char *cause;         /* NULL if only the gap's length can tell */

    /* Of the thread whose work ends it, while the device's gap_is_awaited. */
    uint64_t ended_ns;
    record_ref ended_at;
    const char *ended_in;
} gaps[MAX_GPUS];

/* The row of the call that the thread is in, and for how long. That is 0 if the call is not being timed. */
static struct record_call *call_of(const struct thread *thread, double *ns)
{
    struct record_call *row = thread ? OBSERVE(thread->row) : NULL;
    uint64_t entered = row ? OBSERVE(row->entered_ticks) : 0;
    *ns = entered ? clock_span_ns(clock_ticks() - entered) : 0;
    return row;
}

/* Libraries start in their first call, and load a kernel at its first launch. Nothing else keeps a launch
 * long while the GPU is idle. NULL if the thread is in no such call that has lasted `least_ns`. */
static const char *cause_in_call(const struct thread *thread, double least_ns)
{
    double ns;
    const struct record_call *call = call_of(thread, &ns);
    const char *name = call && ns > least_ns ? record_text_at(call->head.name) : NULL;
    if (!name || strstr(name, "nvrtcCompile"))
        return name ? IDLE_COMPILING : NULL;
    bool loads = !OBSERVE(call->last_ticks) || strstr(name, "LibraryLoad") || strstr(name, "ModuleLoad") ||
                 (ns > RECORD_LONG_CALL_NS && strstr(name, "LaunchKernel"));
    return loads ? IDLE_LIBRARY : NULL;
}

/* A frame is a sign if its file and its function hold these. The outermost sign decides, except that
 * autotuning is told apart inside compiling. */
static const struct sign {
    const char *file, *function, *cause;
} signs[] = {
    {"<frozen importlib", "", IDLE_IMPORTING},
    {"/torch/utils/data/", "", IDLE_LOADING},
    {"/torchdata/", "", IDLE_LOADING},
    {"/tensorflow/python/data/", "", IDLE_LOADING},
    {"-packages/datasets/", "", IDLE_LOADING},
    {"-packages/grain/", "", IDLE_LOADING},
    {"/nvidia/dali/", "", IDLE_LOADING},
    {"/torch/__init__.py", "compile", IDLE_COMPILING}, /* which imports the compiler */
    {"/torch/_dynamo/convert_frame.py", "", IDLE_COMPILING},
    {"/torch/_inductor/compile_fx.py", "compile", IDLE_COMPILING},
    {"/torch/_functorch/_aot_autograd/", "get_or_compile", IDLE_COMPILING},
    {"/torch/utils/cpp_extension.py", "", IDLE_COMPILING},
    {"/triton/compiler/", "compile", IDLE_COMPILING},
    {"/jax/_src/compiler.py", "", IDLE_COMPILING},
    {"/jax/_src/interpreters/", "compile", IDLE_COMPILING},
    {"/jax/_src/interpreters/", "lower", IDLE_COMPILING},
    {"/jax/_src/interpreters/partial_eval.py", "trace_to_jaxpr_dynamic", IDLE_COMPILING},
    {"/cupy/cuda/compiler.py", "", IDLE_COMPILING},
    {"/numba", "compile", IDLE_COMPILING},
    {"/triton/runtime/autotuner.py", "_bench", IDLE_TUNING},
    {"/torch/_inductor/", "autotune", IDLE_TUNING},
    {"/torch/_inductor/", "benchmark", IDLE_TUNING},
};

/* The watcher's, for a stack and for one that it reads beside that. A look must not allocate: a program may
 * fork meanwhile, which AddressSanitizer's allocator does not survive. */
static struct stack_text *fresh_text(bool is_second)
{
    static struct stack_text texts[2];
    texts[is_second].text[texts[is_second].size = 0] = '\0';
    return &texts[is_second];
}

struct sighting {
    struct stack_text *text;
    const char *cause;
    bool is_in_backward, serves_backward; /* by its innermost frame, and by its outermost */
};

/* What lies inside a sign is dropped: a compiler's stacks are deep, and all differ. */
static bool add_frame(const struct python_frame *frame, void *context)
{
    struct sighting *sighting = context;
    sighting->is_in_backward |= !sighting->text->size && python_is_in_backward(frame);
    sighting->serves_backward = strstr(frame->file, "/torch/autograd/function.py");
    for (const struct sign *sign = signs; sign < signs + COUNT_OF(signs); sign++) {
        if (!strstr(frame->file, sign->file) || !strstr(frame->function, sign->function))
            continue;
        bool is_tuning = sighting->cause && !strcmp(sighting->cause, IDLE_TUNING);
        sighting->cause = is_tuning && !strcmp(sign->cause, IDLE_COMPILING) ? IDLE_TUNING : sign->cause;
        sighting->text->text[sighting->text->size = 0] = '\0';
        break;
    }
    stack_text_add_source(frame, sighting->text);
    return true;
}

/* torch.compile leaves the backward pass to be compiled when it first runs, on a thread of PyTorch's own. */
static const char *cause_behind_backward(uintptr_t state)
{
    enum { MOST_THREADS = 32 };
    const char *cause = NULL;
    for (int i = 0; i < MOST_THREADS && !cause && (state = python_newer_thread(state)); i++) {
        struct sighting sighting = {fresh_text(true)};
        if (python_walk_other(state, add_frame, &sighting) && sighting.serves_backward)
            cause = sighting.cause;
    }
    return cause;
}

/* Returns 0 if the thread has no frames, or they cannot be read. */
static record_ref read_thread(uintptr_t state, const char **cause)
{
    struct sighting sighting = {fresh_text(false)};
    if (!python_walk_other(state, cause ? add_frame : stack_text_add_source,
                           cause ? (void *)&sighting : sighting.text))
        stacks_note_refusal();
    record_ref stack = stack_text_keep(sighting.text->text);
    if (cause)
        *cause = sighting.cause ?: sighting.is_in_backward ? cause_behind_backward(state) : NULL;
    return stack;
}

/* Looks are apart by chance, so their errors add as squares. */
static void add_look(struct record_stack *looks, uint64_t ns)
{
    looks->count++;
    looks->ns += ns;
    looks->error_ns = hypot(looks->error_ns, 1.96 * (double)ns);
}

void idle_look_at_startup(uint64_t ns)
{
    const char *cause = NULL;
    uintptr_t state = stacks_launcher().state;
    struct record_stack look = {.stack = state ? read_thread(state, &cause) : 0, .gpu = -1};
    if (!look.stack)
        return;
    look.name = record_text(cause && strcmp(cause, IDLE_IMPORTING) != 0 ? cause : IDLE_STARTUP);
    add_look(&look, ns);
    stacks_add("idle", look);
}

static record_ref mark_as_before(record_ref stack)
{
    if (!stack)
        return 0;
    struct stack_text *text = fresh_text(false);
    stack_text_add(text, FRAMES_BEFORE);
    stack_text_add_kept(text, stack);
    return stack_text_keep(text->text);
}

void idle_settle(struct device *device)
{
    enum { BETWEEN_LAUNCHES_NS = 200 * NS_PER_US }; /* a framework's launches are closer than this */
    struct gap *gap = &gaps[device->ordinal];
    bool goes_on = OBSERVE(device->gap_is_awaited), is_native = python_presence() != PYTHON_KNOWN;
    if (!gap->looks.count || (goes_on && is_native))
        return;
    if (is_native) {
        gap->looks.stack = mark_as_before(OBSERVE(gap->ended_at));
        gap->cause = OBSERVE(gap->ended_in);
    }
    bool is_short = !goes_on && OBSERVE(gap->ended_ns) < gap->from_ns + BETWEEN_LAUNCHES_NS;
    gap->looks.name = record_text(gap->cause ?: is_short ? IDLE_LAUNCHING : IDLE_HOST);
    gap->looks.gpu = device->gpu;
    if (gap->looks.stack)
        stacks_add("idle", gap->looks);
    gap->looks = (struct record_stack){0};
}

void idle_look(struct device *device, uint64_t ns)
{
    struct gap *gap = &gaps[device->ordinal];
    struct stack_thread launcher = stacks_launcher();
    if (!stacks_give_lines())
        return;
    if (!OBSERVE(device->gap_is_awaited)) {
        idle_settle(device);
        PUBLISH(gap->from_ns, OBSERVE(device->idle_since_ns));
        PUBLISH(device->gap_is_awaited, true);
        thread_new_epoch();
    }
    add_look(&gap->looks, ns);
    if (python_presence() != PYTHON_KNOWN || !launcher.state)
        return;
    const char *in_call = cause_in_call(launcher.thread, 0);
    gap->looks.stack = read_thread(launcher.state, &gap->cause);
    gap->cause = gap->cause ?: in_call;
}

void idle_end_gap(struct thread *thread, struct device *device)
{
    struct gap *gap = &gaps[device->ordinal];
    uint64_t now = record_measured_ns();
    PUBLISH(gap->ended_ns, now);
    if (python_presence() != PYTHON_KNOWN) {
        PUBLISH(gap->ended_in, cause_in_call(thread, (double)(now - OBSERVE(gap->from_ns)) / 2));
        PUBLISH(gap->ended_at, stopwatch_wants_quiet() ? 0 : recall_stack(BUDGET_WAITS, NULL));
    }
    PUBLISH(device->gap_is_awaited, false);
}

void idle_note_waits(void)
{
    enum { A_WHILE_NS = 100 * NS_PER_MS }; /* a wait shows in a report only much later */
    for (unsigned i = 0; i < STACKS_MOST_THREADS; i++) {
        struct stack_thread each = stacks_thread(i);
        double ns;
        struct record_call *row = call_of(each.thread, &ns);
        uint32_t call = row ? record_call_number(row) : 0;
        if (row && call == row->seen_call)
            ns = clock_span_ns(clock_ticks() - row->seen_ticks);
        if (!row || ns < A_WHILE_NS || OBSERVE(row->stack_call) == call)
            continue;
        record_ref stack = read_thread(each.state, NULL);
        if (stack && record_call_number(row) == call) {
            PUBLISH(row->stack, stack);
            PUBLISH(row->stack_call, call);
        }
    }
}
