/* `cramped CASE BYTES`: does one thing on a thread with that much stack, or with "least" the least there can
 * be, in the locale of the environment. The stack is the file "stack", which begins as all ones. With the
 * variable STARTED, the main thread starts the runtimes, whose dlopen() alone takes 7 KiB. */
#include "cases.h"

#include <cublas_v2.h>
#include <fcntl.h>
#include <locale.h>
#include <signal.h>
#include <sys/mman.h>
#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#else
#define nvtxRangePushA(name)
#define nvtxRangePop()
#define nvtxRangeEnd(id)
#endif

static void *start(void *unused UNUSED)
{
    MUST(cuInit(0));
    return NULL;
}

static void *work(void *unused UNUSED)
{
    void *memory;
    cublasHandle_t handle;
    cudaStream_t stream;
    MUST(cudaMalloc(&memory, 2 << 20) || cublasCreate(&handle) || cudaStreamCreate(&stream));
    for (int i = 0; i < 300; i++) {
        nvtxRangePushA("step");
        launch("_Z6kernelISt6vectorIiSaIiEEEvT_", 10);
        MUST(launch_on(stream, "other", 50000) || cudaMemsetAsync(memory, 0, 64, stream));
        MUST(cudaDeviceSynchronize());
        nvtxRangePop();
    }
    nvtxRangeEnd(nvtxRangeStartA("apart"));
    MUST(cublasDestroy(handle) || cudaFree(memory) || !dlsym(RTLD_DEFAULT, "cuGraphLaunch"));
    return NULL;
}

static void *graph(void *unused UNUSED)
{
    CUstream stream;
    CUgraph captured;
    CUgraphExec executable;
    MUST(cudaStreamCreate(&stream) || cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    MUST(launch_on(stream, "node", 100000) || cuStreamEndCapture(stream, &captured));
    MUST(cuGraphInstantiateWithFlags(&executable, captured, 0));
    for (int i = 0; i < 400; i++)
        MUST(cuGraphLaunch(executable, stream) || cuStreamSynchronize(stream));
    MUST(cudaDeviceReset());
    return NULL;
}

/* The last failure is that of a launch on the short path. */
static void *fail(void *unused UNUSED)
{
    void *memory;
    MUST(!cudaSetDevice(99) || !cudaMalloc(&memory, (size_t)1 << 40));
    for (int i = 0; i < 5000; i++)
        MUST(!launch_on(NULL, "faults", i == 4000 ? SIM_FAULT : 1000) != (i <= 4000));
    return NULL;
}

static void *split(void *unused UNUSED)
{
    pid_t child = fork();
    if (!child)
        _exit(0);
    MUST(status_of(child));
    return NULL;
}

static void *leave(void *unused UNUSED)
{
    launch("last", 100);
    exit(0);
}

static void exit_now(int number UNUSED)
{
    exit(0); /* NOLINT: unsafe, and what programs do on Ctrl+C */
}

static void leave_from_handler(void *stack, size_t bytes)
{
    launch("last", 100);
    MUST(sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = bytes}, NULL));
    MUST(sigaction(SIGINT, &(struct sigaction){.sa_handler = exit_now, .sa_flags = SA_ONSTACK}, NULL));
    raise(SIGINT);
}

int main(int argc, char **argv)
{
    enum { GUARD = 1 << 20 };
    static const struct {
        const char *name;
        void *(*run)(void *);
    } cases[] = {CASE(start), CASE(work), CASE(graph), CASE(fail), CASE(split), CASE(leave)};
    MUST(argc != 3 || !setlocale(LC_ALL, ""));
    if (getenv("STARTED"))
        MUST(cudaFree(NULL) || cublasCreate(&(cublasHandle_t){NULL}));
    size_t bytes = strtoul(argv[2], NULL, 10) ?: (size_t)PTHREAD_STACK_MIN;
    int file = open("stack", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    char *stack = (char *)mmap(NULL, GUARD + bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + GUARD;
    int sharing = strcmp(argv[1], "split") ? MAP_SHARED : MAP_PRIVATE; /* a child needs its own */
    MUST(ftruncate(file, (off_t)bytes) ||
         mmap(stack, bytes, PROT_READ | PROT_WRITE, sharing | MAP_FIXED, file, 0) != stack);
    memset(stack, 0xff, bytes);
    pthread_t thread;
    pthread_attr_t attributes;
    MUST(pthread_attr_init(&attributes) || pthread_attr_setstack(&attributes, stack, bytes));
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        if (!strcmp(argv[1], cases[i].name))
            return pthread_create(&thread, &attributes, cases[i].run, NULL) || pthread_join(thread, NULL) ||
                   write(file, stack, bytes) < 0;
    if (!strcmp(argv[1], "handler"))
        leave_from_handler(stack, bytes);
    return 2;
}
