/* Samples where the calling thread is, every 50 us. workloads.py loads it to tell how much of a step is spent
 * in the shim's own code, which is a finer measure than a difference of two noisy timings. */
#include "common/macros.h"
#include <signal.h>
#include <stdint.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

EXPORT uintptr_t inside_places[1 << 20];
EXPORT volatile unsigned inside_count;
static timer_t timer;

static void note(int number, siginfo_t *info, void *context)
{
    (void)number, (void)info;
    const mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
    if (inside_count < sizeof inside_places / sizeof *inside_places)
#ifdef __x86_64__
        inside_places[inside_count++] = (uintptr_t)machine->gregs[REG_RIP];
#else
        inside_places[inside_count++] = machine->pc;
#endif
}

EXPORT void inside_start(void)
{
    struct sigevent event = {
        .sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGPROF, ._sigev_un._tid = gettid()};
    inside_count = 0;
    sigaction(SIGPROF, &(struct sigaction){.sa_sigaction = note, .sa_flags = SA_SIGINFO | SA_RESTART}, NULL);
    timer_create(CLOCK_MONOTONIC, &event, &timer);
    timer_settime(timer, 0, &(struct itimerspec){{0, 50000}, {0, 50000}}, NULL);
}

EXPORT void inside_stop(void)
{
    timer_delete(timer);
}
