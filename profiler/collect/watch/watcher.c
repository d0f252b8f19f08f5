#include "profiler/collect/watch/watcher.h"

#include "common/proc.h"
#include "profiler/collect/busy.h"
#include "profiler/collect/sample/timer.h"
#include "profiler/collect/stacks/idle.h"
#include "profiler/collect/watch/watch.h"
#include <fenv.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Ticks are quick for as long as the bins of the series are narrow. */
enum { QUICK_NS = 100 * NS_PER_MS, QUICK_TICKS = 256, SLOW_NS = 250 * NS_PER_MS, SHARING_TICKS = 10 };

/* The longest that an exit or a fork waits for the watcher. */
enum { PATIENCE_NS = 500 * NS_PER_MS };

static pthread_t thread;
static pid_t owner; /* the process in which it runs, or 0 */
static int stopping, kept_out, wakes;
static struct context *draining; /* by a call that keeps it out */
static uint64_t draining_since;
static pthread_mutex_t in_nvml = PTHREAD_MUTEX_INITIALIZER;
static THREAD_LOCAL bool forking_with_lock;

static struct timespec deadline(void)
{
    uint64_t ns = clock_unix_ns() + PATIENCE_NS;
    return (struct timespec){(time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S)};
}

/* A call that has lasted less than a tick may be slow by itself, with the GPU idle. */
static void wait_outside(void)
{
    struct context *context = OBSERVE(draining);
    uint64_t since = OBSERVE(draining_since);
    busy_skip_check();
    if (context && clock_span_ns(clock_ticks() - since) > QUICK_NS)
        busy_end_wait(context, 0, since, false);
}

/* Only a tick `collects`. A sample that a quicker poll saw end would become a bound that is up to 1 ms long.
 */
static void poll_driver(bool collects)
{
    if (OBSERVE(kept_out))
        return wait_outside();
    struct driver_visit visit = driver_enter(NULL);
    if (collects)
        timer_collect(NULL);
    busy_check();
    driver_leave(visit);
}

static void wake(void)
{
    __atomic_add_fetch(&wakes, 1, __ATOMIC_RELEASE);
    syscall(SYS_futex, &wakes, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

/* Makes the checks that fall due meanwhile. Returns false once it is time to stop. */
static bool rest(long ns)
{
    enum { LEAST_NS = 200 * NS_PER_US }; /* a check does not wait for its lock */
    for (uint64_t now = clock_ns(), end = now + ns; now < end; now = clock_ns()) {
        int seen = OBSERVE(wakes);
        if (OBSERVE(stopping))
            break;
        if (busy_check_due_in_ns() <= 0)
            poll_driver(false);
        long wait_ns = MIN((long)(end - now), MAX(busy_check_due_in_ns(), LEAST_NS));
        syscall(SYS_futex, &wakes, FUTEX_WAIT_PRIVATE, seen, &(struct timespec){0, wait_ns}, NULL, 0);
    }
    return !OBSERVE(stopping);
}

/* The same, with looks at the launching thread on the way. */
static bool rest_and_look(long ns)
{
    static long next_look_ns;
    for (next_look_ns = next_look_ns ?: (long)idle_rest_ns(); next_look_ns && next_look_ns < ns;) {
        if (!rest(next_look_ns))
            return false;
        idle_look();
        ns -= next_look_ns;
        next_look_ns = (long)idle_rest_ns();
    }
    next_look_ns = next_look_ns ? MAX(next_look_ns - ns, 1) : 0;
    return rest(ns);
}

/* After pthread_exit() in main(), a process ends with its last thread, which must not be this one. */
static bool is_last_thread(void)
{
    struct proc self;
    return !OBSERVE(calls_threads) && proc_read(getpid(), &self) && self.zombie && self.threads <= 2;
}

static void poll_nvml(uint64_t tick)
{
    if (!OBSERVE(calls_measuring) || pthread_mutex_trylock(&in_nvml))
        return;
    if (watch_take_meters() || tick % SHARING_TICKS == 0)
        contexts_check_sharing();
    pthread_mutex_unlock(&in_nvml);
}

static void *run(void *unused UNUSED)
{
    fesetenv(FE_DFL_ENV);
    pthread_setname_np(pthread_self(), "gpushim");
    for (uint64_t tick = 0; rest_and_look(tick < QUICK_TICKS ? QUICK_NS : SLOW_NS) && !is_last_thread();
         tick++) {
        record_note_life();
        idle_note_waits();
        poll_nvml(tick);
        if (!OBSERVE(stopping))
            poll_driver(true);
        if (!OBSERVE(stopping))
            watch_account();
    }
    return NULL;
}

void watcher_start(void)
{
    enum { HEAP_BYTES = 64 << 20 }; /* of addresses, which glibc reserves for a thread that allocates */
    if (record_address_share() < HEAP_BYTES) {
        record_note("There is no series over time, since ulimit -v leaves no room for gpushim's thread.");
        return;
    }
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&thread, NULL, run, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error) {
        record_note("There is no series over time, since gpushim could not start its thread: %s.",
                    strerror(error));
        return;
    }
    PUBLISH(owner, getpid());
    PUBLISH(busy_wake_checker, wake);
}

void watcher_stop(bool may_lock)
{
    if (OBSERVE(owner) != getpid() || __atomic_exchange_n(&stopping, 1, __ATOMIC_ACQ_REL))
        return;
    wake();
    struct timespec until = deadline();
    if (!pthread_timedjoin_np(thread, NULL, &until) && may_lock)
        watch_account();
}

void watcher_keep_out(struct context *drained)
{
    if (drained) {
        PUBLISH(draining_since, busy_begin_wait(drained, 0));
        PUBLISH(draining, drained);
    }
    __atomic_add_fetch(&kept_out, 1, __ATOMIC_RELAXED);
}

void watcher_let_in(void)
{
    if (!__atomic_sub_fetch(&kept_out, 1, __ATOMIC_RELAXED))
        PUBLISH(draining, NULL);
}

void watcher_before_fork(void)
{
    if (!OBSERVE(owner))
        return;
    struct timespec until = deadline();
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
