/* Programs that hang, or that run for long enough to be watched. Each ends when its input does. */
#include "tests/safety/cases.h"

#include <nvml.h>
#include <poll.h>
#ifdef HAS_NCCL
#include <nccl.h>
#endif

static unsigned released;

static void say_ready(void)
{
    puts("ready");
    fflush(stdout);
}

static bool is_told_to_end(int patience_ms)
{
    return poll(&(struct pollfd){STDIN_FILENO, POLLIN}, 1, patience_ms);
}

static void *release_when_told(void *unused UNUSED)
{
    is_told_to_end(-1);
    __atomic_store_n(&released, 1, __ATOMIC_RELEASE);
    return NULL;
}

static void hold(void)
{
    MUST(cudaLaunchKernel("_Z4spinPj", (dim3){1, 1, 1}, (dim3){1, 1, 1},
                          (void *[]){&(uint64_t){SIM_HOLD}, &(unsigned *){&released}}, 0, NULL));
}

static void *wait_for_stream(void *unused UNUSED)
{
    MUST(cudaStreamSynchronize(NULL));
    return NULL;
}

static void *launch_once(void *unused UNUSED)
{
    launch("brief", 1);
    return wait_for_stream(NULL);
}

/* The second waiting thread takes over the rows of one that has ended. */
static void stuck(const char *word UNUSED)
{
    launch("brief", 300);
    pthread_join(start_thread(launch_once, NULL), NULL);
    hold();
    pthread_t threads[] = {start_thread(release_when_told, NULL), start_thread(wait_for_stream, NULL)};
    say_ready();
    MUST(cudaDeviceSynchronize());
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
}

static void stuck_in_free(const char *word UNUSED)
{
    void *memory;
    MUST(cudaMalloc(&memory, 4));
    hold();
    say_ready();
    MUST(cudaFree(memory));
}

static void polls(const char *word UNUSED)
{
    hold();
    say_ready();
    while (cudaStreamQuery(NULL) && !is_told_to_end(1)) {
    }
}

/* A graph whose one kernel has this name, and hangs in the last of its replays. */
static void replays(const char *name)
{
    cudaStream_t stream;
    CUgraph graph;
    CUgraphExec executable;
    released = 1;
    MUST(cudaFree(NULL) || cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    MUST(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    MUST(cudaLaunchKernel(name, (dim3){1, 1, 1}, (dim3){1, 1, 1},
                          (void *[]){&(uint64_t){SIM_HOLD}, &(unsigned *){&released}}, 0, stream));
    MUST(cuStreamEndCapture(stream, &graph) || cuGraphInstantiate(&executable, graph, 0));
    for (int i = 0; i < 100; i++)
        MUST(cuGraphLaunch(executable, stream) || cuStreamSynchronize(stream));
    __atomic_store_n(&released, 0, __ATOMIC_RELEASE);
    MUST(cuGraphLaunch(executable, stream));
    say_ready();
    MUST(cuStreamSynchronize(stream));
}

#ifdef HAS_NCCL
/* It waits for them in a call, unless the count is negative. */
static void collectives(const char *word)
{
    ncclComm_t communicator;
    long count = strtol(word, NULL, 10);
    MUST(ncclCommInitAll(&communicator, 1, NULL));
    MUST(ncclSend(NULL, 1, ncclFloat, 0, communicator, NULL));
    for (long i = 0; i < labs(count); i++) {
        launch("compute", 3);
        MUST(ncclAllReduce(NULL, NULL, 1000, ncclFloat, ncclSum, communicator, NULL));
    }
    say_ready();
    if (count > 0)
        MUST(cudaDeviceSynchronize());
    is_told_to_end(-1);
}

/* The queue is full before any look can learn how far the GPU has come. */
static void collective_in_full_queue(const char *word UNUSED)
{
    ncclComm_t communicator;
    MUST(ncclCommInitAll(&communicator, 1, NULL));
    MUST(ncclAllReduce(NULL, NULL, 1000, ncclFloat, ncclSum, communicator, NULL));
    launch("brief", 3000);
    MUST(cudaDeviceSynchronize());
    hold();
    MUST(ncclAllReduce(NULL, NULL, 1000, ncclFloat, ncclSum, communicator, NULL));
    say_ready();
    launch("brief", 3000);
}

static void settle(ncclComm_t communicator, ncclResult_t state)
{
    while (state == ncclInProgress)
        MUST(ncclCommGetAsyncError(communicator, &state));
    MUST(state);
}

/* Plays a rank of RANK and WORLD_SIZE, a letter at a time. It is non-blocking if the word begins with "n". */
static void rank(const char *word)
{
    ncclResult_t (*configured)(void *, void *, size_t, int, int, ncclComm_t, void *, void *) =
        dlsym(dlopen("libnccl.so.2", RTLD_NOW), "ncclAllReduceConfig");
    int own = (int)strtol(getenv("RANK") ?: "0", NULL, 10);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclUniqueId id = {"job"};
    ncclComm_t world, half, now;
    cudaStream_t side;
    cudaEvent_t event;
    config.blocking = *word != 'n';
    id.internal[3] = *(getenv("JOB") ?: "");
    MUST(cudaFree(NULL) || cuStreamCreate(&side, CU_STREAM_NON_BLOCKING) ||
         cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    ncclResult_t state =
        ncclCommInitRankConfig(&world, (int)strtol(getenv("WORLD_SIZE") ?: "1", NULL, 10), id, own, &config);
    settle(world, state);
    settle(world, ncclCommSplit(world, own % 2, own / 2, &half, NULL));
    launch("optimise", 1); /* loading a kernel waits for the GPU */
    for (now = world; *word; word++) {
        now = *word == 'w' ? world : *word == 'h' ? half : now;
        if (*word == 'a' || *word == 's') /* an all-reduce, or a small one */
            settle(now, ncclAllReduce(NULL, NULL, *word == 'a' ? 1000 : 10, ncclFloat, ncclSum, now, side));
        if (*word == 'b')
            settle(now, ncclBroadcast(NULL, NULL, 1000, ncclFloat, 0, now, side));
        if (*word == 'c')
            settle(now, configured(NULL, NULL, 1000, ncclFloat, ncclSum, now, side, NULL));
        if (*word == 'g') {
            MUST(ncclGroupStart() || ncclAllGather(NULL, NULL, 5, ncclHalf, now, side) ||
                 ncclAllGather(NULL, NULL, 5, ncclHalf, now, side));
            settle(now, ncclGroupEnd());
        }
        if (*word == 'p') /* a pause */
            usleep(2000);
        if (*word == 'k') { /* the next waits for a kernel of another stream that hangs */
            hold();
            MUST(cuEventRecord(event, NULL) || cuStreamWaitEvent(side, event, 0));
        }
        if (*word == 'o') { /* an optimiser's kernels wait for the last */
            MUST(cuEventRecord(event, side) || cuStreamWaitEvent(NULL, event, 0));
            launch("optimise", 20);
        }
    }
    say_ready();
    if (word[-1] != '!')
        MUST(cudaDeviceSynchronize());
    is_told_to_end(-1);
    if (word[-1] == '!')
        MUST(ncclCommAbort(world) || cudaDeviceSynchronize());
}
#endif

/* Steps of `ms` milliseconds, or with a negative number one launch and then nothing. */
static void steps(const char *ms)
{
    MUST(launch_on(NULL, "step", 2000000));
    say_ready();
    while (!is_told_to_end((int)strtol(ms, NULL, 10))) {
        launch("step", 10);
        MUST(cudaDeviceSynchronize());
    }
}

static void long_steps(const char *word UNUSED)
{
    MUST(cudaFree(NULL));
    say_ready();
    while (!is_told_to_end(5))
        MUST(launch_on(NULL, "step", 5000000) || cudaDeviceSynchronize());
}

/* Launches fill the queue behind a kernel that hangs, until one of them blocks. */
static void stuck_in_launch(const char *word UNUSED)
{
    launch("brief", 3000);
    MUST(cudaDeviceSynchronize());
    hold();
    say_ready();
    launch("brief", 3000);
}

/* The capture is open while the kernel's sample is unfinished, and so is polled. */
static void capture(const char *word UNUSED)
{
    cudaStream_t streams[2];
    CUgraph graph;
    MUST(cudaFree(NULL));
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        MUST(cuStreamCreate(&streams[i], CU_STREAM_NON_BLOCKING));
    MUST(launch_on(streams[0], "long", 500000000));
    MUST(cuStreamBeginCapture(streams[1], CU_STREAM_CAPTURE_MODE_GLOBAL));
    MUST(launch_on(streams[1], "captured", 1000));
    say_ready();
    is_told_to_end(-1);
    MUST(cuStreamEndCapture(streams[1], &graph));
    MUST(cuGraphDestroy(graph));
}

static void forks(const char *word UNUSED)
{
    launch("parent", 1);
    say_ready();
    while (!is_told_to_end(1)) {
        pid_t child = fork();
        if (!child) {
            alarm(20);
            exit(nvmlInit_v2() || nvmlShutdown());
        }
        MUST(status_of(child));
        launch("parent", 1);
    }
}

int main(int argc UNUSED, char **argv)
{
    static const struct named_case cases[] = {CASE(stuck),
                                              CASE(polls),
                                              CASE(stuck_in_free),
                                              CASE(steps),
                                              CASE(long_steps),
                                              CASE(stuck_in_launch),

                                              CASE(capture),
                                              CASE(forks),
                                              CASE(replays),
#ifdef HAS_NCCL
                                              CASE(collectives),
                                              CASE(rank),
                                              CASE(collective_in_full_queue),
#endif
                                              {NULL}};
    return run_case(argv, cases);
}
