#include "scenes.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>

cudaError_t cudaProfilerStart(void);

void scenes_fail(const char *text, int line)
{
    fprintf(stderr, "line %d failed: %s\n", line, text);
    exit(1);
}

void scenes_launch(const char *name)
{
    uint64_t ns = 5000;
    OK(cudaLaunchKernel(name, (dim3){1, 1, 1}, (dim3){32, 1, 1}, (void *[]){&ns}, 0, NULL));
}

static void *run(void *action)
{
    ((void (*)(void))action)();
    return NULL;
}

void scenes_on_threads(int count, void (*action)(void))
{
    pthread_t threads[8];
    for (int i = 0; i < count; i++)
        OK(pthread_create(&threads[i], NULL, run, action));
    for (int i = 0; i < count; i++)
        OK(pthread_join(threads[i], NULL));
}

SCENE(reset)
{
    OK(cudaDeviceReset());
}

SCENE(sync)
{
    OK(cudaDeviceSynchronize());
}

SCENE(measure)
{
    OK(cudaProfilerStart());
}

SCENE(second_gpu)
{
    OK(cudaSetDevice(1));
}

SCENE(killed)
{
    raise(SIGKILL);
}

int main(int argc, char **argv)
{
    enum { MISSING = 77 };
    for (int i = 1; i < argc; i++) {
        char symbol[64];
        snprintf(symbol, sizeof symbol, "scene_%s", argv[i]);
        void (*scene)(void) = dlsym(RTLD_DEFAULT, symbol);
        if (!scene)
            return MISSING;
        scene();
    }
    return 0;
}
