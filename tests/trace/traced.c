/* A loop that runs until its input ends: `traced RANGE`. Between two steps it obeys a line of input, and
 * answers with a line. */
#include "tests/safety/cases.h"
#include "tests/sim/tool.h"
#include <cupti_activity.h>
#include <fcntl.h>
#include <nvtx3/nvToolsExt.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>

CUresult sim_intercept(void (*function)(const char *place));

static const char *range;
static CUstream stream, captured, held;
static CUgraphExec graph;
static CUdeviceptr memory;
static bool is_idle, only_launches;
static atomic_bool ends;
static unsigned released;

static void step(void)
{
    static char batch[1000];
    nvtxRangePushA(range);
    MUST(cuMemcpyHtoDAsync(memory, batch, sizeof batch, stream));
    MUST(cuMemsetD8Async(memory, 0, 2000, stream));
    for (int i = 0; i < 3; i++)
        MUST(launch_on(stream, "_Z4kickPf", 200000));
    MUST(cuGraphLaunch(graph, stream));
    MUST(cuStreamSynchronize(stream));
    nvtxRangePop();
}

static CUgraphExec finish_capture(CUstream on)
{
    CUgraph made;
    CUgraphExec executable;
    MUST(launch_on(on, "first_node", 100000));
    MUST(launch_on(on, "second_node", 300000));
    MUST(cuStreamEndCapture(on, &made));
    MUST(cuGraphInstantiate(&executable, made, 0));
    MUST(cuGraphDestroy(made));
    return executable;
}

static void *capture_again_and_again(void *unused)
{
    CUstream own;
    MUST(cudaFree(NULL));
    MUST(cuStreamCreate(&own, CU_STREAM_NON_BLOCKING));
    while (!ends) {
        MUST(cuStreamBeginCapture(own, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
        CUgraphExec executable = finish_capture(own);
        MUST(cuGraphLaunch(executable, own));
        MUST(launch_on(own, "beside", 2000000));
        MUST(cuStreamSynchronize(own));
        MUST(cuGraphExecDestroy(executable));
    }
    return unused;
}

/* The program's own profiler. */
static void *cupti;
static int profiled;
#define CUPTI(name) ((__typeof__(name) *)dlsym(cupti, #name))

static void lend(uint8_t **buffer, size_t *size, size_t *most_records UNUSED)
{
    *buffer = malloc(*size = 1 << 20);
}

static void take(CUcontext context UNUSED, uint32_t id UNUSED, uint8_t *buffer, size_t size UNUSED,
                 size_t used)
{
    for (CUpti_Activity *record = NULL; !CUPTI(cuptiActivityGetNextRecord)(buffer, used, &record);)
        profiled++;
    free(buffer);
}

static void on_call(void *unused UNUSED, CUpti_CallbackDomain domain UNUSED, CUpti_CallbackId id UNUSED,
                    const void *data)
{
    if (((const CUpti_CallbackData *)data)->callbackSite != CUPTI_API_EXIT)
        return;
    MUST(CUPTI(cuptiActivityDisable)(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL));
    MUST(CUPTI(cuptiFinalize)());
}

static CUpti_SubscriberHandle subscriber;

static void open_cupti(void)
{
    char soname[32];
    snprintf(soname, sizeof soname, "libcupti.so.%d", CUDA_VERSION / 1000);
    cupti = dlopen(soname, RTLD_NOW);
}

static int start_profiler(void)
{
    open_cupti();
    MUST(CUPTI(cuptiSubscribe)(&subscriber, on_call, NULL));
    MUST(CUPTI(cuptiActivityRegisterCallbacks)(lend, take));
    MUST(CUPTI(cuptiActivityEnable)(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL));
    step();
    MUST(CUPTI(cuptiActivityDisable)(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL));
    MUST(CUPTI(cuptiActivityFlushAll)(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
    return profiled;
}

static void finalize_profiler(void)
{
    enum { LAUNCH_KERNEL = 1 };
    MUST(CUPTI(cuptiActivityEnable)(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL));
    MUST(CUPTI(cuptiEnableCallback)(true, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, LAUNCH_KERNEL));
    step();
}

/* As a profiler may at exit, whether or not it has run. */
static void tidy_up(void)
{
    open_cupti();
    MUST(CUPTI(cuptiActivityFlushAll)(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
    MUST(CUPTI(cuptiFinalize)());
}

static void begin_unseen_capture(void)
{
    __typeof__(cuStreamBeginCapture) *begin =
        real_dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuStreamBeginCapture_v2");
    MUST(launch_on(captured, "before", 3000));
    MUST(begin(captured, CU_STREAM_CAPTURE_MODE_RELAXED));
}

static void *wait_while_cancelled(void *unused)
{
    MUST(cudaFree(NULL));
    pthread_cancel(pthread_self());
    cuStreamSynchronize(held);
    return unused;
}

static int cancel_a_wait(void)
{
    void *result;
    pthread_join(start_thread(wait_while_cancelled, NULL), &result);
    return result != PTHREAD_CANCELED;
}

static void *drop_stream(void *unused)
{
    CUstream own;
    MUST(cudaFree(NULL));
    MUST(cuStreamCreate(&own, CU_STREAM_NON_BLOCKING));
    MUST(cuStreamBeginCapture(own, CU_STREAM_CAPTURE_MODE_RELAXED));
    MUST(cuStreamDestroy(own));
    return unused;
}

static void *drop_context(void *unused)
{
    CUcontext context = create_context();
    CUstream own;
    MUST(cuStreamCreate(&own, CU_STREAM_NON_BLOCKING));
    MUST(cuStreamBeginCapture(own, CU_STREAM_CAPTURE_MODE_RELAXED));
    MUST(cuCtxDestroy(context));
    return unused;
}

static void *drop_thread(void *unused)
{
    MUST(cudaFree(NULL));
    MUST(cuStreamBeginCapture(CU_STREAM_PER_THREAD, CU_STREAM_CAPTURE_MODE_RELAXED));
    return unused;
}

static void reset_and_exit(int signal UNUSED)
{
    MUST(cuDevicePrimaryCtxReset(0));
    exit(0);
}

static void interrupt(const char *place)
{
    if (!strcmp(place, "memory"))
        raise(SIGINT);
}

static void interrupt_a_call(void)
{
    size_t bytes;
    sigaction(SIGINT, &(struct sigaction){.sa_handler = reset_and_exit}, NULL);
    for (int i = 0; i < 3; i++)
        MUST(launch_on(stream, "long", 60000000000));
    sim_intercept(interrupt);
    cuMemGetInfo(&bytes, &bytes);
}

static int fork_and_wait(void)
{
    int status;
    pid_t child = fork();
    if (!child)
        _exit(0);
    waitpid(child, &status, 0);
    return status;
}

/* As a daemon does. A file of its own gets the number of the pipe. */
static int reuse_descriptors(void)
{
    enum { FIRST = 700 };
    return dup2(open("own", O_WRONLY | O_CREAT, 0600), FIRST) != FIRST;
}

static bool exits_slowly;

static void exit_slowly(void)
{
    exits_slowly = true;
    exit(0);
}

static pthread_t threads[3];
static size_t thread_count;

#define IS(command) (!strcmp(line, command "\n"))

static int obey(const char *line)
{
    is_idle |= IS("idle");
    only_launches |= IS("only launch");
    if (IS("exit"))
        exit_slowly();
    for (int i = 0; IS("flood") && i < 1000; i++)
        MUST(launch_on(stream, "brief", 1));
    if (IS("step"))
        step();
    if (IS("capture"))
        MUST(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_RELAXED));
    if (IS("capture unseen"))
        begin_unseen_capture();
    if (IS("end capture"))
        MUST(cuGraphExecDestroy(finish_capture(captured)));
    if (IS("hold"))
        MUST(cudaLaunchKernel("held", (dim3){10000, 1, 1}, (dim3){1, 1, 1},
                              (void *[]){&(uint64_t){SIM_HOLD}, &(unsigned *){&released}}, 0, held));
    if (IS("release"))
        __atomic_store_n(&released, 1, __ATOMIC_RELEASE);
    if (IS("cancel"))
        MUST(cancel_a_wait());
    if (IS("drop stream"))
        pthread_join(start_thread(drop_stream, NULL), NULL);
    if (IS("drop context"))
        pthread_join(start_thread(drop_context, NULL), NULL);
    if (IS("drop thread"))
        pthread_join(start_thread(drop_thread, NULL), NULL);
    if (IS("end thread"))
        pthread_exit(NULL);
    if (IS("interrupt"))
        interrupt_a_call();
    if (IS("finalize"))
        finalize_profiler();
    if (IS("tidy"))
        tidy_up();
    while (IS("threads") && thread_count < COUNT_OF(threads))
        threads[thread_count++] = start_thread(capture_again_and_again, NULL);
    return IS("attached")  ? sim_has_tool()
           : IS("profile") ? start_profiler()
           : IS("fork")    ? fork_and_wait()
           : IS("reuse")   ? reuse_descriptors()
                           : 0;
}

/* It comes after gpushim's handlers, answers `exit`, and obeys the rest of the input. */
static void obey_at_exit(void)
{
    if (!exits_slowly)
        return;
    printf("0\n");
    for (char line[32]; fgets(line, sizeof line, stdin);)
        printf("%d\n", obey(line));
}

static void work(void)
{
    if (!only_launches)
        return step();
    MUST(launch_on(stream, "brief", 1));
    usleep(1000);
}

int main(int argc, char **argv)
{
    atexit(obey_at_exit);
    range = argv[argc - 1];
    setvbuf(stdin, NULL, _IONBF, 0);
    setvbuf(stdout, NULL, _IONBF, 0);
    MUST(cudaFree(NULL));
    MUST(cuMemAlloc(&memory, 2000));
    MUST(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    MUST(cuStreamCreate(&captured, CU_STREAM_NON_BLOCKING));
    MUST(cuStreamCreate(&held, CU_STREAM_NON_BLOCKING));
    MUST(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    graph = finish_capture(stream);
    nvtxRangePushA("the whole loop");
    for (int i = 0; i < 40; i++)
        step();
    MUST(write(STDOUT_FILENO, "ready\n", 6) != 6); /* in one piece, since two may share a pipe */
    for (char line[32];;) {
        if (!poll(&(struct pollfd){STDIN_FILENO, POLLIN}, 1, is_idle ? -1 : 0))
            work();
        else if (fgets(line, sizeof line, stdin))
            printf("%d\n", obey(line));
        else
            break;
    }
    ends = true;
    while (thread_count)
        pthread_join(threads[--thread_count], NULL);
    return 0;
}
