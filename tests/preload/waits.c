/* Programs whose waits could be taken for the GPU's work: `waits CASE [WORD]`. */
#include "tests/safety/cases.h"

#include "common/clock.h"
#include <signal.h>

cudaError_t cudaProfilerStart(void);
cudaError_t cudaProfilerStop(void);

enum { LONG_MS = 400, LONG_NS = LONG_MS * NS_PER_MS };

static cudaStream_t new_stream(unsigned flags)
{
    cudaStream_t stream;
    MUST(cudaStreamCreateWithFlags(&stream, flags));
    return stream;
}

static cudaEvent_t new_event(void)
{
    cudaEvent_t event;
    MUST(cudaEventCreate(&event));
    return event;
}

static void run(cudaStream_t stream, uint64_t ns, int count)
{
    while (count--)
        MUST(launch_on(stream, "k", ns));
}

static void warm_up(cudaStream_t stream, uint64_t ns)
{
    for (int i = 0; i < 4; i++) {
        run(stream, ns, 1);
        MUST(cudaStreamSynchronize(stream));
    }
}

static void poll(cudaStream_t stream)
{
    while (cudaStreamQuery(stream))
        usleep(200);
}

/* Long after a short kernel, something else joins its stream, and the host waits for that. */
static void late_event(const char *word UNUSED)
{
    cudaEvent_t event = new_event();
    warm_up(NULL, 2000);
    for (int round = 0; round < 10; round++) {
        run(NULL, 2000, 1);
        usleep(LONG_MS * 100);
        for (int i = 0; i < 20; i++)
            MUST(cudaEventRecord(event, NULL));
        MUST(cudaEventSynchronize(event));
    }
}

/* 40 kernels of 1 ms wait for a long host function: on its "own" stream, "joined" to it, or "tied" to it. */
static void host_function(const char *how)
{
    cudaStream_t held = new_stream(cudaStreamDefault);
    cudaStream_t working = *how == 'o' ? held : *how == 'j' ? new_stream(cudaStreamNonBlocking) : NULL;
    cudaEvent_t event = new_event();
    uint64_t ns = LONG_NS;
    warm_up(working, NS_PER_MS);
    MUST(cuLaunchHostFunc(held, NULL, &ns));
    if (*how == 'j') {
        MUST(cudaEventRecord(event, held));
        MUST(cudaStreamWaitEvent(working, event, 0));
    }
    run(working, NS_PER_MS, 40);
    poll(working);
}

/* In each of 30 steps, a kernel of 5 ms waits for one on another stream, and the host rests until after both.
 * The event comes by "direct" way, or through a third stream. */
static void pipeline(const char *how)
{
    cudaStream_t first = new_stream(cudaStreamDefault), second = new_stream(cudaStreamDefault),
                 between = new_stream(cudaStreamDefault);
    cudaEvent_t event = new_event();
    warm_up(NULL, 5 * NS_PER_MS);
    for (int step = 0; step < 30; step++) {
        run(first, 5 * NS_PER_MS, 1);
        MUST(cudaEventRecord(event, first));
        if (*how != 'd') {
            MUST(cudaStreamWaitEvent(between, event, 0));
            MUST(cudaEventRecord(event, between));
        }
        MUST(cudaStreamWaitEvent(second, event, 0));
        run(second, 5 * NS_PER_MS, 1);
        usleep(15000);
        MUST(cudaDeviceSynchronize());
    }
}

/* One GPU gets a short kernel, and the host then waits for an event of the other. */
static void other_gpu(const char *word UNUSED)
{
    warm_up(NULL, 2000);
    MUST(cudaSetDevice(1));
    cudaEvent_t event = new_event();
    for (int round = 0; round < 10; round++) {
        MUST(cudaSetDevice(1));
        run(NULL, LONG_NS / 10, 1);
        MUST(cudaEventRecord(event, NULL));
        MUST(cudaSetDevice(0));
        MUST(launch_on(NULL, "short", 20000));
        MUST(cudaEventSynchronize(event));
    }
}

/* Work goes on between two measured stretches, in each of which the GPU is idle for a while. */
static void paused(const char *word UNUSED)
{
    MUST(cudaProfilerStart());
    warm_up(NULL, 2000);
    usleep(LONG_MS * 1000);
    run(NULL, 2000, 1);
    MUST(cudaProfilerStop());
    run(NULL, LONG_NS, 1);
    usleep(LONG_MS * 950);
    MUST(cudaProfilerStart());
    MUST(cudaDeviceSynchronize());
}

/* The process is stopped in the middle of a wait, as by Ctrl+Z. */
static void stopped(const char *word UNUSED)
{
    pid_t self = getpid();
    warm_up(NULL, LONG_NS / 10);
    run(NULL, LONG_NS / 10, 1);
    if (!fork()) {
        usleep(LONG_MS * 50);
        kill(self, SIGSTOP);
        usleep(LONG_MS * 3000);
        kill(self, SIGCONT);
        _exit(0);
    }
    MUST(cudaDeviceSynchronize());
    wait(NULL);
}

static const char *counted;
static long total;

static void count_place(const char *place)
{
    __atomic_add_fetch(&total, !strcmp(place, counted), __ATOMIC_RELAXED);
}

static void begin_counting(const char *place)
{
    CUresult sim_intercept(void (*function)(const char *place));
    counted = place;
    sim_intercept(count_place);
}

/* Prints how many events are queried during 1,000 waits for one, beside 32 busy streams. */
static void crowded(const char *word UNUSED)
{
    cudaEvent_t event = new_event();
    warm_up(NULL, LONG_NS);
    for (int i = 0; i < 32; i++)
        run(new_stream(cudaStreamNonBlocking), UINT64_C(100) * NS_PER_S, 2);
    begin_counting("query");
    for (int i = 0; i < 1000; i++)
        MUST(cudaEventSynchronize(event));
    printf("%ld\n", __atomic_load_n(&total, __ATOMIC_RELAXED));
}

/* Prints how many events are recorded in a second of work, with a wait after each half millisecond. */
static void stepwise(const char *word UNUSED)
{
    warm_up(NULL, 500000);
    begin_counting("record");
    for (int i = 0; i < 500; i++)
        warm_up(NULL, 500000);
    printf("%ld\n", __atomic_load_n(&total, __ATOMIC_RELAXED));
}

int main(int argc UNUSED, char **argv)
{
    static const struct named_case cases[] = {CASE(late_event), CASE(host_function), CASE(other_gpu),
                                              CASE(paused),     CASE(stopped),       CASE(crowded),
                                              CASE(stepwise),   CASE(pipeline),      {NULL}};
    return run_case(argv, cases);
}
