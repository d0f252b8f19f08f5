/* The things that a process does to itself around its CUDA calls. */
#include "cases.h"

#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>

static atomic_bool stopping;

/* Enough rows that the record has to grow. */
static void launch_many_kernels(void)
{
    static char names[400][16];
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        snprintf(names[i], sizeof *names, "kernel_%zu", i);
        launch(names[i], 1);
    }
}

static void workers(const char *word UNUSED)
{
    int version;
    MUST(cuDriverGetVersion(&version));
    for (int i = 0; i < 3; i++) {
        pid_t child = fork();
        if (!child) {
            launch("worker", 10);
            if (i)
                raise(SIGKILL);
            _exit(0);
        }
        SHOW(status_of(child));
    }
    launch("parent", 5);
}

static void fork_after_init(const char *word UNUSED)
{
    launch("parent", 5);
    pid_t child = fork();
    if (!child)
        _exit((int)launch_on(NULL, "child", 1000));
    SHOW(WEXITSTATUS(status_of(child)));
    if (!(child = fork()))
        execlp("true", "true", NULL);
    SHOW(status_of(child));
    launch("parent", 5);
}

static int fork_and_ask(struct dl_phdr_info *module UNUSED, size_t size UNUSED, void *context UNUSED)
{
    pid_t child = fork();
    if (!child) {
        alarm(30);
        _exit(getenv("CUDA_VISIBLE_DEVICES") != NULL);
    }
    SHOW(status_of(child));
    return 1;
}

/* The child inherits the loader's lock, as when another thread is loading a library or throwing. */
static void fork_in_loader(const char *word UNUSED)
{
    dl_iterate_phdr(fork_and_ask, NULL);
}

static void orphan(const char *word UNUSED)
{
    launch("parent", 5);
    printf("%d\n", getpid());
    fflush(stdout);
    if (fork())
        raise(SIGKILL);
    puts("forked");
    fflush(stdout);
    getchar();
}

static void *stay_in_hooks(void *unused UNUSED)
{
    for (void *function; !stopping;) {
        MUST(cuGetProcAddress("cuStreamQuery", &function, 12000, 0, NULL));
        MUST(cuMemFree(1) == CUDA_SUCCESS);
    }
    return NULL;
}

static void fork_in_hooks(const char *word UNUSED)
{
    launch("parent", 1);
    pthread_t threads[] = {start_thread(stay_in_hooks, NULL), start_thread(stay_in_hooks, NULL)};
    for (int i = 0, version; i < 100; i++) {
        pid_t child = fork();
        if (!child) {
            alarm(20);
            cuDriverGetVersion(&version);
            _exit(!dlopen("libresolv.so.2", RTLD_NOW));
        }
        MUST(status_of(child));
    }
    stopping = true;
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
}

static void launch_at_thread_end(void *unused UNUSED)
{
    launch("ending", 1);
}

static void *come_and_go(void *key)
{
    launch("brief", 2);
    pthread_setspecific(*(pthread_key_t *)key, key);
    return NULL;
}

static void threads(const char *count)
{
    pthread_key_t key;
    launch("first", 1); /* so that the key's destructor runs after the shim's */
    pthread_key_create(&key, launch_at_thread_end);
    for (long left = strtol(count, NULL, 10); left > 0; left -= 2) {
        pthread_t other = start_thread(come_and_go, &key);
        pthread_join(start_thread(come_and_go, &key), NULL);
        pthread_join(other, NULL);
    }
}

static void launch_at_exit(void)
{
    launch("at_exit", 1);
}

static void handlers(const char *plugin)
{
    atexit(launch_at_exit);
    MUST(!dlopen(plugin, RTLD_NOW));
    atexit(launch_at_exit);
}

/* Every low descriptor, stderr too, comes to name a file of the program's. */
static void descriptors(const char *word UNUSED)
{
    launch("before", 1);
    for (int i = 2; i < 64; i++)
        close(i);
    for (int i = 2; i < 64; i++)
        MUST(open("data", O_RDWR | O_CREAT, 0600) != i);
    launch_many_kernels();
    for (int i = 2; i < 64; i++)
        MUST(lseek(i, 0, SEEK_END));
}

static void close_stderr(void)
{
    fclose(stderr);
}

static void closing_stderr(const char *word UNUSED)
{
    atexit(close_stderr);
    launch("before", 1);
}

static void directory(const char *word UNUSED)
{
    launch("before", 1);
    MUST(chdir("elsewhere"));
    launch_many_kernels();
}

static void long_output(const char *word UNUSED)
{
    launch("before", 1);
    printf("%6000s\n", "end");
}

static void exit_now(int number UNUSED)
{
    exit(0); /* NOLINT: unsafe, and what programs do on Ctrl+C */
}

/* The signal comes when the driver writes its result. By then the last sample is ready to be read. */
static void exit_in_call(const char *word UNUSED)
{
    launch("before", 3);
    usleep(20000);
    signal(SIGSEGV, exit_now);
    cuDriverGetVersion(mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    _exit(1);
}

static void *call_while_cancelled(void *reached)
{
    int version;
    pthread_cancel(pthread_self());
    MUST(cuDriverGetVersion(&version));
    *(bool *)reached = true;
    pthread_testcancel();
    return NULL;
}

static void cancelled(const char *word UNUSED)
{
    bool reached = false;
    pthread_join(start_thread(call_while_cancelled, &reached), NULL);
    SHOW(reached);
    launch("after", 1);
}

static void *launch_and_exit(void *unused UNUSED)
{
    launch_many_kernels();
    exit(0);
}

static void small_stack(const char *word UNUSED)
{
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, MAX(64 << 10, PTHREAD_STACK_MIN));
    MUST(pthread_create(&thread, &attributes, launch_and_exit, NULL));
    pthread_join(thread, NULL);
}

static void *launch_for_ever(void *unused UNUSED)
{
    for (;;)
        launch("busy", 1);
    return NULL;
}

static void exit_while_busy(const char *word UNUSED)
{
    launch("busy", 1);
    for (int i = 0; i < 4; i++)
        start_thread(launch_for_ever, NULL);
    usleep(20000);
}

static void *work_and_end(void *unused UNUSED)
{
    launch("last", 1);
    return NULL;
}

static void main_ends_first(const char *word UNUSED)
{
    launch("first", 1);
    start_thread(work_and_end, NULL);
    pthread_exit(NULL);
}

/* Prints its pid, and ends in the way that the word names. */
static void end(const char *way)
{
    launch("before", 1000);
    launch_many_kernels();
    printf("%d\n", getpid());
    fflush(stdout);
    if (!strcmp(way, "abort"))
        abort();
    if (!strcmp(way, "_exit"))
        _exit(0);
    if (!strcmp(way, "quick_exit"))
        quick_exit(0);
    if (!strcmp(way, "exec"))
        execlp("true", "true", NULL);
    if (!strcmp(way, "wait"))
        getchar();
    else if (*way)
        raise((int)strtol(way, NULL, 10));
}

/* Memsets of one size, while new rows keep coming. */
static void endless(const char *word UNUSED)
{
    void *memory;
    MUST(cudaMalloc(&memory, 1000));
    MUST(cudaMemset(memory, 0, 1000));
    puts("started");
    fflush(stdout);
    for (unsigned i = 0;; i++) {
        MUST(cudaMemset(memory, 0, 1000));
        if (i % 256 == 0)
            MUST(cudaLaunchKernel("shaped", (dim3){i / 256 + 1, 1, 1}, (dim3){1, 1, 1}, NULL, 0, NULL));
    }
}

static cudaStream_t doomed;

/* It rests, so that the watcher has time to look. */
static void clean_up(int signal UNUSED)
{
    /* NOLINTBEGIN(bugprone-signal-handler): programs do this all the same */
    cudaError_t error = doomed ? cudaStreamDestroy(doomed) : cudaDeviceReset();
    usleep(100000);
    /* NOLINTEND(bugprone-signal-handler) */
    _exit(error);
}

/* A signal comes during a wait, and its handler destroys the "stream" or the "context". */
static void interrupted(const char *word)
{
    cudaStream_t stream;
    MUST(cudaStreamCreate(&stream) || cudaStreamDestroy(stream) || cudaDeviceReset() ||
         cudaStreamCreate(&stream));
    doomed = strcmp(word, "stream") ? NULL : stream;
    for (int i = 0; i < 50; i++)
        MUST(launch_on(stream, "k", 1000) || cudaDeviceSynchronize());
    signal(SIGALRM, clean_up);
    MUST(launch_on(stream, "k", 30000000000));
    ualarm(100000, 0);
    MUST(cudaDeviceSynchronize() + 1);
}

static void occupy_a_stream(void)
{
    cudaStream_t stream;
    MUST(cudaSetDevice(0));
    MUST(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    MUST(launch_on(stream, "long", 1000000000000));
}

/* More streams have work than gpushim can tell apart. */
static void resets_in_a_crowd(const char *word UNUSED)
{
    for (int i = 0; i < 1100; i++)
        occupy_a_stream();
    for (int i = 0; i < 100; i++) {
        MUST(cudaSetDevice(1));
        launch("brief", 1);
        MUST(cudaDeviceReset());
        occupy_a_stream();
    }
}

int main(int argc UNUSED, char **argv)
{
    static const struct named_case cases[] = {CASE(workers),
                                              CASE(fork_after_init),
                                              CASE(fork_in_loader),
                                              CASE(orphan),
                                              CASE(fork_in_hooks),
                                              CASE(threads),
                                              CASE(handlers),
                                              CASE(descriptors),
                                              CASE(closing_stderr),
                                              CASE(directory),
                                              CASE(long_output),
                                              CASE(exit_in_call),
                                              CASE(cancelled),
                                              CASE(small_stack),
                                              CASE(exit_while_busy),
                                              CASE(main_ends_first),
                                              CASE(end),
                                              CASE(endless),
                                              CASE(interrupted),
                                              CASE(resets_in_a_crowd),
                                              {NULL}};
    return run_case(argv, cases);
}
