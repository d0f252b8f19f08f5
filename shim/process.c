#include "shim/process.h"

#include "common/message.h"
#include "profiler/reader.h"
#include "profiler/report/output.h"
#include "profiler/store.h"
#include "profiler/timer.h"
#include "profiler/work.h"
#include "selector/selector.h"
#include "shim/family.h"
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static pthread_once_t started = PTHREAD_ONCE_INIT;
static uint64_t run; /* the `gpushim run` that this process is under, or 0 */

bool process_is_active(void)
{
    const struct options *options = options_get();
    return options->timing != TIMING_OFF || options->policy != POLICY_OFF || options_restrict(options);
}

static bool is_set(const char *variable)
{
    const char *value = getenv(variable);
    return value && *value;
}

static enum timing choose_timing(void)
{
    enum timing timing = options_get()->timing;
    const char *connections = getenv("CUDA_DEVICE_MAX_CONNECTIONS");
    if (timing != TIMING_HOST && connections && strtol(connections, NULL, 10) == 1) {
        record_note(
            "GPU work is counted but not timed: with CUDA_DEVICE_MAX_CONNECTIONS=1, events would make "
            "streams wait for each other.");
        return TIMING_HOST;
    }
    if (timing == TIMING_AUTO &&
        (is_set("CUDA_INJECTION64_PATH") || is_set("NV_SANITIZER_INJECTION_PORT_BASE") ||
         is_set("NV_NSIGHT_INJECTION_PORT_BASE") || is_set("NSYS_PROFILING_SESSION_ID"))) {
        record_note("GPU work is counted but not timed, because another tool is injected into the process.");
        return TIMING_HOST;
    }
    return timing;
}

/* The first of our two exit handlers. It is registered late so that it runs early, while the driver is still
 * up and before the program closes stderr. It waits for nothing: samples that are still running are lost. */
static void begin_exit(void)
{
    if (!record || record->pid != getpid())
        return;
    int saved = errno;
    message_hold_stderr();
    if (OBSERVE(driver_ready))
        timer_collect(true);
    errno = saved;
}

static void start(void)
{
    static pthread_once_t calibrated = PTHREAD_ONCE_INIT;
    static const char *const names[] = {[TIMING_AUTO] = "auto", [TIMING_ALL] = "all", [TIMING_HOST] = "host"};
    const char *variable = getenv(STORE_RUN_VARIABLE);
    run = variable ? strtoull(variable, NULL, 16) : 0;
    pthread_once(&calibrated, clock_calibrate);
    if (!record_open(run ? run : family_join()))
        return;
    enum timing timing = choose_timing();
    PUBLISH(record->timing, record_text(names[timing]));
    work_set_timing(timing);
    calls_set_measuring(options_get()->from_start);
    atexit(begin_exit);
}

bool process_attach_thread(void)
{
    int saved = errno;
    pthread_once(&started, start);
    if (record)
        calls_attach_thread();
    errno = saved;
    return this_thread;
}

static void begin_exit_with_driver(void)
{
    begin_exit();
    if (record && record->pid == getpid() && OBSERVE(driver_ready))
        contexts_check_sharing(true);
}

void process_driver_started(void)
{
    int version = 0;
    if (!record || !OBSERVE(driver_ready))
        return;
    driver.cuDriverGetVersion(&version);
    PUBLISH(record->driver_version, version);
    atexit(begin_exit_with_driver);
}

/* The last exit handler: it is registered before the loader's own, so it follows every destructor. */
static void finish(int status UNUSED, void *unused UNUSED)
{
    bool recorded = record && record->pid == getpid();
    if (!recorded && !family_has_workers())
        return;
    int saved = errno;
    struct profile profile = {0};
    if (recorded)
        PUBLISH(record->end_ticks, clock_ticks());
    if (recorded && !(run && record_survives() && store_group_is_held(run)))
        reader_add(&profile, record, RECORD_MOST_BYTES, READER_OWN_MEMORY);
    family_add_workers(&profile);
    if (profile.processes.count)
        output_deliver(&profile, options_get()->output);
    profile_free(&profile);
    errno = saved;
}

static void after_fork_in_child(void)
{
    started = (pthread_once_t)PTHREAD_ONCE_INIT;
    driver_ready = false;
    calls_after_fork();
    record_after_fork();
    selector_after_fork();
}

__attribute__((constructor)) static void load(int argc, char **argv)
{
    int saved = errno;
    on_exit(finish, NULL);
    pthread_atfork(family_before_fork, NULL, after_fork_in_child);
    selector_start(argc, argv);
    errno = saved;
}
