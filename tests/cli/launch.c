/* launch KERNEL COUNT NS [END [WORKERS]]: launches a kernel through the driver, and then ends in one of the
 * ways below. With WORKERS, that many forks do it instead, one after another. */
#include <cuda.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void launch(CUfunction kernel, long count, uint64_t ns)
{
    while (count--)
        if (cuLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, NULL, (void *[]){&ns}, NULL))
            exit(4);
    cuCtxSynchronize();
}

static void work(char **argv, const char *end)
{
    CUcontext context;
    CUmodule module;
    CUfunction kernel;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
        cuModuleLoadData(&module, "image") || cuModuleGetFunction(&kernel, module, argv[1]))
        exit(3);
    long count = strtol(argv[2], NULL, 10);
    uint64_t ns = strtoull(argv[3], NULL, 10);
    launch(kernel, count, ns);
    if (!strcmp(end, "kill"))
        raise(SIGKILL);
    if (!strcmp(end, "_exit"))
        _exit(0);
    if (!strcmp(end, "exec"))
        execl(argv[0], argv[0], argv[1], argv[2], argv[3], NULL);
    if (!strcmp(end, "wait") || !strcmp(end, "repeat")) {
        puts("ready");
        fflush(stdout);
    }
    if (!strcmp(end, "wait"))
        getchar();
    while (!strcmp(end, "repeat") && !usleep(10000))
        launch(kernel, count, ns);
}

int main(int argc, char **argv)
{
    if (argc <= 5)
        work(argv, argc > 4 ? argv[4] : "");
    for (long workers = argc > 5 ? strtol(argv[5], NULL, 10) : 0; workers--; wait(NULL)) {
        if (!fork()) {
            work(argv, argv[4]);
            return 0;
        }
    }
    return 0;
}
