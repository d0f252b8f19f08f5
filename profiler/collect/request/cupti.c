#include "profiler/collect/request/cupti.h"

#include "common/patterns.h"
#include "common/proc.h"
#include "profiler/collect/count/calls.h"
#include "profiler/collect/request/activity.h"
#include "profiler/collect/request/gate.h"
#include "profiler/record/record.h"
#include <cupti_version.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Before CUDA 12.6, detaching can crash a program that has graphs. */
enum { FIRST_SAFE_CUPTI = 24, FIRST_SAFE_DRIVER = 12060 };

/* Before CUDA 12.9, it can crash when it is denied a buffer. */
enum { FIRST_REFUSABLE_CUPTI = 27 };

#define FUNCTIONS(X)                     \
    X(cuptiActivityDisable)              \
    X(cuptiActivityEnable)               \
    X(cuptiActivityFlushAll)             \
    X(cuptiActivityGetNextRecord)        \
    X(cuptiActivityGetNumDroppedRecords) \
    X(cuptiActivityRegisterCallbacks)    \
    X(cuptiEnableCallback)               \
    X(cuptiFinalize)                     \
    X(cuptiGetCallbackName)              \
    X(cuptiGetTimestamp)                 \
    X(cuptiGetVersion)                   \
    X(cuptiSubscribe)                    \
    X(cuptiUnsubscribe)

static struct {
#define X(name) __typeof__(name) *(name);
    FUNCTIONS(X)
#undef X
} cupti;

static const CUpti_ActivityKind kinds[] = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                                           CUPTI_ACTIVITY_KIND_MEMCPY2, CUPTI_ACTIVITY_KIND_MEMSET};

const char *cupti_sonames[4];
static const char taken[] = "the program's own profiler, or another tool, has CUPTI";

static struct {
    void *library; /* it is never unloaded, since CUPTI leaves handlers behind */
    CUpti_SubscriberHandle subscriber;
    uint32_t version;
    CUptiResult result; /* of attaching */
    uint64_t dropped;   /* records, since the timeline began */

    /* A thread sets one of these two and then reads the other, so at least one sees both. */
    _Atomic pid_t held_in;
    _Atomic bool has_rival;
    _Atomic bool is_overrun; /* rivals wait no longer, so CUPTI is not ours to touch */
} state;

/* The process's environment as it began, which no thread can be changing. */
static void find_variable(const char *name, char value[PATH_MAX])
{
    enum { ROOM = 256 << 10 };
    char *words = malloc(ROOM);
    size_t size = words ? proc_read_words(getpid(), "environ", words, ROOM) : 0;
    snprintf(value, PATH_MAX, "%s", (size ? proc_find_variable(words, size, name) : NULL) ?: "");
    free(words);
}

/* `home` is a toolkit, or the folder of the runtime in a toolkit or in one of NVIDIA's wheels. */
static void *open_near(const char *home, const char *soname)
{
    static const char *const folders[] = {".",     "../../cuda_cupti/lib", "../extras/CUPTI/lib64",
                                          "lib64", "extras/CUPTI/lib64",   "../../../extras/CUPTI/lib64"};
    char path[2 * PATH_MAX];
    void *library = NULL;
    for (size_t i = 0; *home == '/' && !library && i < COUNT_OF(folders); i++) {
        snprintf(path, sizeof path, "%s/%s/%s", home, folders[i], soname);
        library = dlopen(path, RTLD_NOW);
    }
    return library;
}

enum search { LOADED, BESIDE_RUNTIME, ON_PATH, IN_CUDA_HOME, IN_TOOLKIT, SEARCHES };

static void *open_library(enum search search, const char *soname)
{
    char home[PATH_MAX] = "", name[32];
    if (search == LOADED || search == ON_PATH)
        return dlopen(soname, RTLD_NOW | (search == LOADED ? RTLD_NOLOAD : 0));
    if (search == IN_CUDA_HOME)
        find_variable("CUDA_HOME", home);
    snprintf(name, sizeof name, "libcudart%s", strchr(soname, '.'));
    void *runtime = search == BESIDE_RUNTIME ? dlopen(name, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (runtime) {
        dlinfo(runtime, RTLD_DI_ORIGIN, home);
        dlclose(runtime);
    }
    return open_near(search == IN_TOOLKIT ? "/usr/local/cuda" : home, soname);
}

/* Returns what stands in the way. */
static const char *load(void)
{
    int driver_version = OBSERVE(record->driver_version);
    if (driver_version < FIRST_SAFE_DRIVER)
        return "CUPTI cannot be detached safely under a driver before CUDA 12.6";
    for (enum search search = 0; search < SEARCHES; search++)
        for (const char **soname = cupti_sonames; !state.library && *soname; soname++)
            if (strtol(strrchr(*soname, '.') + 1, NULL, 10) <= driver_version / 1000)
                state.library = open_library(search, *soname);
    if (!state.library)
        return "no CUPTI was found, in the process or in a CUDA toolkit";
    bool is_whole = true;
#define X(name) is_whole &= (cupti.name = dlsym(state.library, #name)) != NULL;
    FUNCTIONS(X)
#undef X
    if (!is_whole || cupti.cuptiGetVersion(&state.version) || state.version < FIRST_SAFE_CUPTI)
        return "a CUPTI before CUDA 12.6 cannot be detached safely";
    return NULL;
}

static void on_launch(void *unused UNUSED, CUpti_CallbackDomain domain UNUSED, CUpti_CallbackId id UNUSED,
                      const void *data)
{
    const CUpti_CallbackData *call = data;
    if (call->callbackSite == CUPTI_API_ENTER)
        activity_note_launch(call->correlationId);
}

static void watch_launches(void)
{
    enum { MOST_FUNCTIONS = 2048 };
    const char *name;
    for (CUpti_CallbackId id = 1; id < MOST_FUNCTIONS; id++)
        if (!cupti.cuptiGetCallbackName(CUPTI_CB_DOMAIN_DRIVER_API, id, &name) && name &&
            patterns_match("cuLaunch* cuGraphLaunch* cuMemcpy* cuMemset*", name))
            cupti.cuptiEnableCallback(true, state.subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id);
}

static int64_t clock_lead_ns(void)
{
    int64_t lead = 0;
    for (uint64_t tries = 0, quickest = UINT64_MAX; tries < 5; tries++) {
        uint64_t theirs = 0, before = clock_ns();
        cupti.cuptiGetTimestamp(&theirs);
        uint64_t took = clock_ns() - before;
        lead = took < quickest ? (int64_t)(theirs - before - took / 2) : lead;
        quickest = MIN(took, quickest);
    }
    return lead;
}

/* CUPTI forgets what it has told. */
static void count_dropped(void)
{
    size_t dropped = 0;
    cupti.cuptiActivityGetNumDroppedRecords(NULL, 0, &dropped);
    state.dropped += dropped;
}

static void stop_recording(void)
{
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        cupti.cuptiActivityDisable(kinds[i]);
    cupti.cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    activity_draw(true); /* the records point into CUPTI's memory */
    count_dropped();
}

/* Subscribing is how CUPTI's clients learn of each other, so nothing comes before it. */
static void attach(void)
{
    if ((state.result = cupti.cuptiSubscribe(&state.subscriber, on_launch, NULL)))
        return;
    state.result = activity_begin(cupti.cuptiActivityGetNextRecord, state.version >= FIRST_REFUSABLE_CUPTI)
                       ? cupti.cuptiActivityRegisterCallbacks(activity_lend, activity_take)
                       : CUPTI_ERROR_OUT_OF_MEMORY;
    if (!state.result)
        watch_launches();
    for (size_t i = 0; !state.result && i < COUNT_OF(kinds); i++)
        state.result = cupti.cuptiActivityEnable(kinds[i]);
    if (state.result)
        cupti.cuptiFinalize();
}

static const char *find_obstacle(void)
{
    char injected[PATH_MAX];
    find_variable("CUDA_INJECTION64_PATH", injected);
    if (*injected || state.has_rival)
        return taken;
    return OBSERVE(calls_measuring) ? load() : "the program has paused measuring";
}

static const char *try_to_attach(bool (*gives_up)(void))
{
    bool has_held;
    enum gate_result result = gate_run(attach, gives_up, &has_held);
    if (result == GATE_IN_CAPTURE)
        return "a graph is being captured";
    if (result == GATE_BUSY)
        return state.has_rival ? taken : "the GPU did not become idle, as CUPTI needs";
    if (state.result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
        return taken;
    return state.result ? "CUPTI refused to trace this GPU with this driver" : NULL;
}

static const char *take_hold(bool (*gives_up)(void))
{
    state.is_overrun = false;
    state.held_in = getpid();
    const char *obstacle = state.has_rival ? taken : try_to_attach(gives_up);
    if (obstacle)
        state.held_in = 0;
    return obstacle;
}

const char *cupti_attach(bool (*gives_up)(void))
{
    bool has_stayed = state.held_in;
    const char *obstacle = find_obstacle();
    if (obstacle || (!has_stayed && (obstacle = take_hold(gives_up))))
        return obstacle;
    if (has_stayed) {
        cupti_flush();
        count_dropped();
    }
    state.dropped = 0;
    activity_open_timeline(clock_lead_ns());
    return NULL;
}

static bool is_ours(void)
{
    return state.held_in && !state.is_overrun;
}

void cupti_flush(void)
{
    if (!is_ours())
        return;
    cupti.cuptiActivityFlushAll(0);
    activity_draw(false);
}

uint64_t cupti_take_losses(void)
{
    if (is_ours())
        count_dropped();
    return state.dropped + activity_incomplete();
}

static void finalize(void)
{
    if (!is_ours())
        return;
    stop_recording();
    cupti.cuptiFinalize();
}

/* The rival must not be given our buffers, so recording has to stop. CUPTI is then as a profiler leaves it
 * between two sessions. We never finalize it, since we keep away until the rival has. */
static void hand_over(void)
{
    if (is_ours())
        stop_recording();
    cupti.cuptiUnsubscribe(state.subscriber);
}

bool cupti_detach(bool (*gives_up)(void))
{
    bool has_held = false;
    if (state.is_overrun || gate_run(finalize, gives_up, &has_held) != GATE_DONE) {
        if (!state.has_rival)
            return has_held;
        gate_interrupt(hand_over);
    }
    activity_end();
    state.held_in = 0;
    return has_held;
}

void cupti_abandon(void)
{
    state.is_overrun = true;
}

bool cupti_is_attached(void)
{
    return state.held_in;
}

bool cupti_is_wanted(void)
{
    return state.held_in && state.has_rival;
}

void cupti_note_rival(void)
{
    enum { PATIENCE_S = 20 };
    state.has_rival = true;
    for (uint64_t waited_ns = 0; state.held_in == getpid() && !state.is_overrun; waited_ns += gate_pause())
        if (waited_ns > (uint64_t)PATIENCE_S * NS_PER_S)
            state.is_overrun = true;
}

void cupti_forget_rival(void)
{
    state.has_rival = false;
}
