/* Frequent calls that are not all alike: `uneven CASE`. */
#include "tests/safety/cases.h"

#include <time.h>

CUresult sim_intercept(void (*function)(const char *place));
cudaError_t cudaProfilerStart(void);
cudaError_t cudaProfilerStop(void);

static long delay_ns;

static void delay(const char *place UNUSED)
{
    struct timespec from, now;
    clock_gettime(CLOCK_MONOTONIC, &from);
    do
        clock_gettime(CLOCK_MONOTONIC, &now);
    while ((now.tv_sec - from.tv_sec) * 1000000000 + now.tv_nsec - from.tv_nsec < delay_ns);
}

/* A quarter of the calls take 60 us. */
static void slow_getter(const char *word UNUSED)
{
    CUdevice device;
    MUST(cuInit(0));
    sim_intercept(delay);
    for (int i = 0; i < 40000; i++) {
        delay_ns = i % 4 ? 0 : 60000;
        MUST(cuDeviceGet(&device, 0));
    }
}

/* Just as sampling begins, the calls stop taking 30 us. */
static void quickening(const char *word UNUSED)
{
    cudaEvent_t event;
    MUST(cudaEventCreate(&event));
    sim_intercept(delay);
    for (int i = 0; i < 300; i++) {
        delay_ns = i < 256 ? 30000 : 0;
        MUST(cudaEventQuery(event));
    }
    sim_intercept(NULL);
}

/* The host leaves the GPU idle between 10,000 kernels of 10 us. Early on, 40 of them take 5 ms more. */
static void sparse(const char *word UNUSED)
{
    delay_ns = 40000;
    for (int i = 0; i < 10000; i++) {
        bool is_long = i / 400 == 2 && i % 10 == 0;
        MUST(launch_on(NULL, "k", is_long ? 5010000 : 10000));
        delay(NULL);
        MUST(is_long ? cudaDeviceSynchronize() : 0);
    }
    MUST(cudaDeviceSynchronize());
}

/* Each of 100 steps begins with a run of 5 ms, which is all but over when the host has queued the 39 short
 * ones. */
static void hidden(const char *word UNUSED)
{
    delay_ns = 100000;
    for (int i = 0; i < 4000; i++) {
        MUST(launch_on(NULL, "k", i % 40 ? 5000 : 5000000));
        delay(NULL);
        MUST(i % 40 == 39 ? cudaDeviceSynchronize() : 0);
    }
}

/* Four streams side by side, in 150 steps of seven runs of 50 us and one of 3 ms. The GPU idles as long
 * again. */
static void abreast(const char *word UNUSED)
{
    cudaStream_t streams[4];
    for (int i = 0; i < 4; i++)
        MUST(cudaStreamCreateWithFlags(&streams[i], cudaStreamNonBlocking));
    for (int step = 0; step < 150; step++) {
        for (int i = 0; i < 32; i++)
            MUST(launch_on(streams[i % 4], "k", i / 4 == step * step % 7 ? 3000000 : 50000));
        MUST(cudaDeviceSynchronize());
        usleep(3000);
    }
}

/* One kernel serves three layers of a step. After 30 steps, the program times 100 more with events. */
static void timed_layers(const char *word UNUSED)
{
    static const char *const before[] = {"p", "q", "r"};
    cudaEvent_t start;
    MUST(cudaEventCreate(&start));
    for (int step = 0; step < 130; step++) {
        for (int layer = 0; layer < 3; layer++) {
            MUST(step < 30 ? 0 : cudaEventRecord(start, NULL));
            MUST(launch_on(NULL, before[layer], 10000));
            MUST(launch_on(NULL, "k", 100000U << 2 * layer));
        }
        MUST(cudaDeviceSynchronize());
    }
}

static void delay_records(const char *place)
{
    if (!strcmp(place, "record"))
        delay(place);
}

/* A first launch finds the queue so full that each event waits 100 ms for a place. */
static void full_queue(const char *word UNUSED)
{
    launch("first", 1);
    MUST(cudaDeviceSynchronize());
    delay_ns = 100000000;
    sim_intercept(delay_records);
    launch("second", 1);
    sim_intercept(NULL);
}

static __typeof__(cuLaunchKernel) *launch_kernel;

/* A new module's kernel, launched by the pointer that the runtime has too. */
static CUfunction load(void)
{
    CUmodule module;
    CUfunction function;
    MUST(cudaFree(NULL));
    MUST(cuGetProcAddress("cuLaunchKernel", (void **)&launch_kernel, 12000, 0, NULL));
    MUST(cuModuleLoadData(&module, ""));
    MUST(cuModuleGetFunction(&function, module, "direct"));
    return function;
}

#define LAUNCH(function) \
    MUST(launch_kernel(function, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&(uint64_t){20000}}, NULL))

__attribute__((noinline)) static void often(CUfunction function, int count)
{
    while (count--)
        LAUNCH(function);
}

__attribute__((noinline)) static void seldom(CUfunction function)
{
    LAUNCH(function);
}

/* Two kernels of one name and shape. One has a tenth of the launches. */
static void namesakes(const char *word UNUSED)
{
    static volatile int nine = 9;
    CUfunction first = load(), second = load();
    for (int i = 0; i < 200000; i++) {
        often(first, nine);
        seldom(second);
    }
}

static void *stop(void *unused UNUSED)
{
    MUST(cudaProfilerStop());
    return NULL;
}

static void stop_meanwhile(const char *place)
{
    if (!strcmp(place, "kernel"))
        pthread_join(start_thread(stop, NULL), NULL);
}

/* Another thread pauses the profile between the runtime's launch and the driver's. */
static void paused_inside(const char *word UNUSED)
{
    MUST(cudaProfilerStart());
    CUfunction function = load();
    often(function, 3000);
    sim_intercept(stop_meanwhile);
    launch("other", 1);
    often(function, 3000);
}

int main(int argc UNUSED, char **argv)
{
    static const struct named_case cases[] = {
        CASE(slow_getter), CASE(quickening), CASE(sparse),        CASE(full_queue),   CASE(hidden),
        CASE(abreast),     CASE(namesakes),  CASE(paused_inside), CASE(timed_layers), {NULL}};
    return run_case(argv, cases);
}
