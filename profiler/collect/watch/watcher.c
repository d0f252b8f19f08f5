#include "profiler/collect/watch/watcher.h"

#include "common/background.h"
#include "common/proc.h"
#include "profiler/collect/graphs/readings.h"
#include "profiler/collect/request/gate.h"
#include "profiler/collect/request/request.h"
#include "profiler/collect/sample/timer.h"
#include "profiler/collect/stacks/idle.h"
#include "profiler/collect/steps/steps.h"
#include "profiler/collect/watch/looks.h"
#include "profiler/collect/watch/watch.h"
#include <fenv.h>
#include <linux/futex.h>
#include <pthread.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Ticks are quick for as long as the bins of the series are narrow. */
enum { QUICK_NS = 100 * NS_PER_MS, QUICK_TICKS = 256, SLOW_NS = 250 * NS_PER_MS, SHARING_TICKS = 10 };

/* The longest that an exit or a fork waits for the watcher. */
enum { PATIENCE_NS = 500 * NS_PER_MS };

static pthread_t thread;
static pid_t owner; /* the process in which it runs, or 0 */
static int stopping, kept_out;
static void (*first_task)(void);
static pthread_mutex_t in_nvml = PTHREAD_MUTEX_INITIALIZER;
static THREAD_LOCAL bool forking_with_lock;

/* Returns false once it is time to stop. */
static bool rest_until(uint64_t end)
{
    for (;;) {
        uint32_t rung = OBSERVE(record->request.bell);
        request_poll();
        uint64_t now = clock_ns();
        if (OBSERVE(stopping) || now >= end)
            return !OBSERVE(stopping);
        syscall(SYS_futex, &record->request.bell, FUTEX_WAIT, rung, &(struct timespec){0, (long)(end - now)},
                NULL, 0);
    }
}

/* Returns whether it may. If so, gate_end_visit() must follow. */
static bool enter_driver(void)
{
    return !OBSERVE(kept_out) && gate_begin_visit();
}

/* Rests, with looks on the way. */
static bool look_until(uint64_t end)
{
    enum { LATE_NS = NS_PER_MS }; /* a thread that has a processor wakes within a tenth of this */
    static uint64_t due;
    for (due = due ?: clock_ns() + looks_rest_ns(); due < end && rest_until(due);) {
        looks_begin();
        uint64_t second = clock_ns() + RECORD_LONG_CALL_NS;
        if (!rest_until(second))
            break;
        uint64_t now = clock_ns();
        bool may_ask = enter_driver();
        looks_take(now > second + LATE_NS, may_ask);
        if (may_ask)
            gate_end_visit();
        due = now + looks_rest_ns() - RECORD_LONG_CALL_NS;
    }
    return rest_until(end);
}

/* After pthread_exit() in main(), a process ends with its last thread, which must not be one of ours. */
static bool is_last_thread(void)
{
    struct proc self;
    return !OBSERVE(thread_count) && proc_read(getpid(), &self) && self.zombie &&
           self.threads <= 2 + request_is_served();
}

static void poll_nvml(bool checks_sharing)
{
    if (!OBSERVE(calls_measuring) || pthread_mutex_trylock(&in_nvml))
        return;
    if (watch_take_meters() || checks_sharing)
        contexts_check_sharing();
    watch_take_loads();
    pthread_mutex_unlock(&in_nvml);
}

static void watch(void)
{
    fesetenv(FE_DFL_ENV);
    pthread_setname_np(pthread_self(), "gpushim");
    pthread_mutex_lock(&in_nvml);
    first_task();
    pthread_mutex_unlock(&in_nvml);
    for (uint64_t tick = 0; look_until(clock_ns() + (tick < QUICK_TICKS ? QUICK_NS : SLOW_NS)); tick++) {
        if (is_last_thread()) {
            request_finish();
            return;
        }
        record_note_life();
        idle_note_waits();
        poll_nvml(tick % SHARING_TICKS == 0);
        if (!OBSERVE(stopping) && enter_driver()) {
            timer_collect();
            readings_collect();
            steps_collect();
            gate_end_visit();
        }
        if (!OBSERVE(stopping))
            watch_account(false);
    }
    if (!pthread_mutex_trylock(&in_nvml)) {
        watch_take_loads();
        pthread_mutex_unlock(&in_nvml);
    }
}

/* A ThreadSanitizer in the program sees our calls of libc but not our atomics, and would fail the program for
 * races that are none. So it is told to ignore this thread, unless gpushim itself was built with it. */
void AnnotateIgnoreReadsBegin(const char *file, int line) __attribute__((weak, visibility("default")));
void AnnotateIgnoreReadsEnd(const char *file, int line) __attribute__((weak, visibility("default")));

static void *run(void *unused UNUSED)
{
#ifdef __SANITIZE_THREAD__
    watch();
#else
    if (AnnotateIgnoreReadsBegin)
        AnnotateIgnoreReadsBegin(NULL, 0);
    watch();
    if (AnnotateIgnoreReadsEnd)
        AnnotateIgnoreReadsEnd(NULL, 0);
#endif
    return NULL;
}

bool watcher_start(void (*task)(void))
{
    enum { HEAP_BYTES = 64 << 20 }; /* of addresses, which glibc reserves for a thread that allocates */
    if (record_address_share() < HEAP_BYTES) {
        record_note("There is no series over time, since ulimit -v leaves no room for gpushim's thread.");
        return false;
    }
    first_task = task;
    int error = background_start(&thread, run, NULL);
    if (error) {
        record_note("There is no series over time, since gpushim could not start its thread: %s.",
                    strerror(error));
        return false;
    }
    PUBLISH(owner, getpid());
    return true;
}

void watcher_stop(bool may_lock)
{
    if (OBSERVE(owner) != getpid() || __atomic_exchange_n(&stopping, 1, __ATOMIC_ACQ_REL))
        return;
    __atomic_add_fetch(&record->request.bell, 1, __ATOMIC_RELEASE);
    syscall(SYS_futex, &record->request.bell, FUTEX_WAKE, 1, NULL, NULL, 0);
    struct timespec until = clock_in(PATIENCE_NS);
    if (!pthread_timedjoin_np(thread, NULL, &until) && may_lock) {
        looks_finish();
        watch_account(true);
    }
}

void watcher_keep_out(void)
{
    __atomic_add_fetch(&kept_out, 1, __ATOMIC_RELAXED);
}

void watcher_let_in(void)
{
    __atomic_sub_fetch(&kept_out, 1, __ATOMIC_RELAXED);
}

void watcher_before_fork(void)
{
    if (!OBSERVE(owner))
        return;
    struct timespec until = clock_in(PATIENCE_NS);
    forking_with_lock = !pthread_mutex_timedlock(&in_nvml, &until);
}

void watcher_after_fork_in_parent(void)
{
    if (forking_with_lock)
        pthread_mutex_unlock(&in_nvml);
    forking_with_lock = false;
}

/* CUDA does not work here if the parent had a watcher, so none will start. */
void watcher_after_fork_in_child(void)
{
    watcher_after_fork_in_parent();
    owner = 0;
    kept_out = 0;
}
