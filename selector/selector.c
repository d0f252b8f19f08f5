/* The selector's state in a program, and the lock round it. Any thread; keeps errno; allocates. */
#include "selector/selector.h"

#include "common/clock.h"
#include "common/message.h"
#include "selector/choice.h"
#include "selector/explain.h"
#include "selector/inventory.h"
#include "selector/placeholder.h"
#include "selector/registry.h"
#include "selector/sole.h"
#include "selector/usage.h"
#include "selector/visible.h"
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
/* Held while NVML starts for a deferred placement, which the other lock must not wait for. It comes first. */
static pthread_mutex_t catching_up = PTHREAD_MUTEX_INITIALIZER;
static THREAD_LOCAL bool inside; /* NVML calls on this thread are ours */

/* A fork inherits these. */
static struct origin origin;
static bool has_placeholder;
static atomic_int first_device;
static _Atomic uint64_t nvml_read, nvml_looked;

static struct {
    struct placement placement;
    struct usage usage;
    bool behind;  /* the placement is deferred, and NVML is yet to be read */
    bool one_gpu; /* it was deferred, and the machine has no other GPU */
} state;

struct entry {
    int error, cancelling;
    bool inside;
};

static struct entry enter(void)
{
    struct entry entry = {errno, .inside = inside};
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &entry.cancelling);
    inside = true;
    return entry;
}

static void leave(const struct entry *entry)
{
    inside = entry->inside;
    pthread_setcancelstate(entry->cancelling, NULL);
    errno = entry->error;
}

static void unlock(const int *unused UNUSED)
{
    pthread_mutex_unlock(&mutex);
}

#define ENTERED __attribute__((cleanup(leave))) UNUSED const struct entry entry = enter()
#define LOCKED \
    ENTERED;   \
    __attribute__((cleanup(unlock))) UNUSED const int locked = pthread_mutex_lock(&mutex)

void selector_start(void)
{
    LOCKED;
    if (origin.pid) /* another library's constructor has called CUDA already */
        return;
    origin_note(&origin, NULL);
    has_placeholder = placeholder_start(origin.launch.ranks);
    origin_note_visible(&origin);
}

void selector_after_fork(void)
{
    int saved = errno;
    mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    catching_up = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    memset(&state, 0, sizeof state);
    registry_close();
    errno = saved;
}

void selector_note_first_device(int ordinal)
{
    first_device = ordinal;
}

void selector_note_nvml_read(unsigned index, bool its_use)
{
    if (inside || index >= MAX_GPUS)
        return;
    nvml_read |= GPU_BIT(index);
    nvml_looked |= its_use ? GPU_BIT(index) : 0;
}

static const char *text_for_driver(const struct placement *placement)
{
    static char text[VISIBLE_TEXT_SIZE];
    const struct decision *decision = &placement->decision;
    if (decision->outcome == OUTCOME_REFUSED)
        return "";
    if (decision_is_unknown(decision) && placement->request.options->count < 0)
        return NULL;
    if (decision->outcome == OUTCOME_BLIND)
        visible_write_first(placement->request.visible, decision->wanted, text);
    else if (gpu_list_equal(&decision->order, &decision->driver) && !placeholder_is_set() &&
             (placement->request.bus_order || !gpu_models_differ(placement->machine)))
        return NULL;
    else if (placement->machine->bare_uuids && placement->machine->count == 1)
        return "0";
    else
        visible_write_uuids(placement->machine, &decision->order, text);
    return text;
}

const char *selector_choose(void)
{
    LOCKED;
    const struct options *options = options_get();
    struct placement *placement = &state.placement;
    if (!origin.pid)
        origin_note(&origin, NULL);
    /* The program may have set a launch's variables since, but Python has counted the placeholder. */
    *placement = (struct placement){.request = {options, .ranks = has_placeholder ? origin.launch.ranks : 0,
                                                .first_device = first_device, .nvml_read = nvml_read,
                                                .nvml_looked = nvml_looked}};
    placement->brief = !options_restrict(options) && options->verbosity != VERBOSITY_VERBOSE;
    /* Without timing there is no watcher to catch up. */
    if (options->timing != TIMING_OFF && placement_defer(placement, &origin)) {
        PUBLISH(state.behind, true);
        return NULL;
    }
    if (!placement_begin(placement, &origin))
        return options_restrict(options) ? "" : NULL;
    choice_make(placement);
    const struct decision *decision = &placement->decision;
    if (placeholder_is_python() && !placeholder_is_set() && decision->outcome == OUTCOME_ORDER &&
        decision->order.count < decision->driver.count && options->verbosity != VERBOSITY_QUIET)
        message(
            "the requirement or CUDA_VISIBLE_DEVICES was set after Python started, so PyTorch may count the "
            "hidden GPUs and fail. Set it before, or use gpushim run");
    return text_for_driver(placement);
}

/* Whether this process was placed, or is about to be. If so, its notices are in the registry again, whatever
 * the program has closed. */
static bool resume(void)
{
    bool placed = state.placement.machine || state.behind;
    if (placed)
        registry_open(state.placement.request.options->dir);
    return placed;
}

static void finish_placement(struct machine *machine)
{
    LOCKED;
    if (resume() && machine)
        placement_catch_up(&state.placement, machine);
    registry_release_turn();
    if (machine)
        explain_placement(&state.placement);
    PUBLISH(state.behind, false);
}

/* A thread of the program may come here from a library's constructor, with the loader's lock, which starting
 * NVML needs too. So nobody takes the work on before passing through that lock, and nobody waits for ever. */
void selector_catch_up(void)
{
    enum { PATIENCE_S = 5 };
    if (!OBSERVE(state.behind) || inside)
        return;
    ENTERED;
    if (!inventory_load_library())
        dlerror();
    struct timespec until = {.tv_sec = (time_t)(clock_unix_ns() / NS_PER_S) + PATIENCE_S};
    if (pthread_mutex_timedlock(&catching_up, &until))
        return;
    if (OBSERVE(state.behind))
        finish_placement(inventory_open_without_mps(true));
    pthread_mutex_unlock(&catching_up);
}

/* exit() may have been called from a signal handler, while this thread or another is inside the selector. */
static void note_exit(int status, void *unused UNUSED)
{
    int saved = errno;
    selector_catch_up();
    if (pthread_mutex_trylock(&mutex))
        return;
    usage_note_exit(&state.usage, &state.placement, status);
    pthread_mutex_unlock(&mutex);
    errno = saved;
}

void selector_after_init(bool succeeded)
{
    if (!succeeded)
        selector_catch_up();
    LOCKED;
    if (succeeded && (state.placement.program.key || state.behind))
        on_exit(note_exit, NULL);
    if (succeeded && state.behind) {
        registry_hold_turn();
        PUBLISH(state.one_gpu, sole_on_machine()); /* cuInit has made any file that was missing */
    }
    /* The profiler asks about sharing for as long as it runs. And before cuInit, without persistence mode,
     * the driver would shut the GPUs down only to start them again. */
    if (!succeeded || options_get()->timing == TIMING_OFF)
        inventory_stop(state.placement.machine);
    if (!succeeded)
        registry_close();
}

void selector_note_context(int ordinal)
{
    LOCKED;
    if (!resume() || ordinal < 0 || ordinal >= MAX_GPUS)
        return;
    if (!state.usage.contexts)
        job_post_context();
    state.usage.contexts |= GPU_BIT(ordinal);
}

void selector_note_use(int ordinal, const char *uuid)
{
    LOCKED;
    if (resume() && ordinal < MAX_GPUS)
        usage_note(&state.usage, &state.placement, ordinal, uuid);
}

static int index_of(const char *uuid)
{
    return state.placement.machine && *uuid ? gpu_find(state.placement.machine, uuid, strlen(uuid)) : -1;
}

int selector_index_of(const char *uuid)
{
    if (!OBSERVE(state.one_gpu))
        selector_catch_up();
    LOCKED;
    return index_of(uuid);
}

/* Returns the GPU's index, or -1 if it cannot be read. */
static int read_again(const char *uuid, struct gpu *now)
{
    int index = index_of(uuid);
    return index >= 0 && inventory_reread(state.placement.machine, index, now) ? index : -1;
}

bool selector_is_shared(const char *uuid, uint64_t peak_bytes, uint64_t managed_bytes)
{
    selector_catch_up();
    LOCKED;
    struct gpu now;
    struct own_use own = {getpid(), peak_bytes, managed_bytes};
    int index = read_again(uuid, &now);
    return index >= 0 && resume() && usage_is_shared(&state.usage, &state.placement, index, &now, &own);
}

struct meters selector_read_meters(const char *uuid)
{
    int index = selector_index_of(uuid);
    return index < 0 ? (struct meters){0} : inventory_read_meters(index);
}

unsigned selector_read_loads(const char *uuid, uint64_t after_us, struct load_window *windows)
{
    int index = selector_index_of(uuid);
    return index < 0 ? 0 : inventory_read_loads(index, after_us, windows);
}

void selector_describe_holders(const char *uuid, char *text, unsigned size)
{
    selector_catch_up();
    LOCKED;
    struct gpu now;
    snprintf(text, size, "%s", read_again(uuid, &now) >= 0 ? explain_holders(&now).text : "");
}
