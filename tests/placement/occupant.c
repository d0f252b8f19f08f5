/* A CUDA program that does the steps in $STEPS, so that its command line is free to name devices.
 *
 *   init           cuInit            set=K     cudaSetDevice
 *   context=K      a context         use=K     a context and a kernel; K may name a variable that holds it
 *   alloc=GIB      memory            nvml=I    reads GPU I's capability through NVML
 *   handle=I       keeps NVML's handle for index I, whose GiB in use `say` then gives
 *   NAME:VALUE     setenv            close     closes every descriptor above 2
 *   sleep=MS       sleeps            hold      waits for a line or the end of stdin
 *   meet=N         waits until N processes have come to this step in this folder
 *   race           eight threads do use=0 at once
 *   fork           forks a child that calls exit(), and waits for it
 *   linger         forks a child that lives until stdin ends
 *   say            prints JSON: cuInit's status, nvidia-smi's index of each device and of the one in use, the
 * time */
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <fcntl.h>
#include <nvml.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static _Atomic int in_use = -1;
static nvmlDevice_t kept;

static int index_of(int ordinal)
{
    CUuuid uuid;
    return cuDeviceGetUuid(&uuid, ordinal) ? -1 : (unsigned char)uuid.bytes[0] - 0xa0;
}

static void say(void)
{
    int status = cuInit(0), count = 0;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    cuDeviceGetCount(&count);
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    printf(
        "{\"status\": %d, \"gpu\": %d, \"pid\": %d, \"time\": %ld.%09ld, \"visible\": \"%s\", \"order\": [",
        status, in_use, getpid(), now.tv_sec, now.tv_nsec, visible ? visible : "unset");
    for (int i = 0; i < count; i++)
        printf("%s%d", i ? ", " : "", index_of(i));
    nvmlMemory_t memory = {0};
    if (kept)
        nvmlDeviceGetMemoryInfo(kept, &memory);
    printf("], \"used\": %llu}\n", memory.used >> 30);
    fflush(stdout);
}

static void enter(int ordinal, int with_kernel)
{
    CUcontext context;
    CUmodule module;
    CUfunction kernel;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, ordinal) || cuCtxSetCurrent(context))
        return;
    if (!with_kernel ||
        (!cuModuleLoadData(&module, "image") && !cuModuleGetFunction(&kernel, module, "work") &&
         !cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL)))
        in_use = index_of(ordinal);
}

static void *use_first(void *unused)
{
    enter(0, 1);
    return unused;
}

static void race(void)
{
    pthread_t threads[8];
    for (int i = 0; i < 8; i++)
        pthread_create(&threads[i], NULL, use_first, NULL);
    for (int i = 0; i < 8; i++)
        pthread_join(threads[i], NULL);
}

static void fork_and_exit(void)
{
    int status;
    if (!fork())
        exit(0);
    if (wait(&status) < 0 || status)
        exit(3);
}

static nvmlDevice_t handle_of(int index)
{
    nvmlDevice_t device;
    if (nvmlInit() || nvmlDeviceGetHandleByIndex(index, &device))
        exit(3);
    return device;
}

static void read_nvml(int index)
{
    int major, minor;
    if (nvmlDeviceGetCudaComputeCapability(handle_of(index), &major, &minor))
        exit(3);
}

static void hold(void)
{
    char letter;
    while (read(STDIN_FILENO, &letter, 1) == 1 && letter != '\n') {
    }
}

static void meet(int count)
{
    int file = open("meeting", O_WRONLY | O_CREAT | O_APPEND, 0600);
    struct stat status;
    if (write(file, ".", 1) != 1)
        exit(3);
    for (int tries = 0; !fstat(file, &status) && status.st_size < count && tries < 6000; tries++)
        usleep(10000);
}

static void do_step(const char *name, int number)
{
    CUdeviceptr memory;
    if (!strcmp(name, "init"))
        cuInit(0);
    else if (!strcmp(name, "set"))
        cudaSetDevice(number);
    else if (!strcmp(name, "context") || !strcmp(name, "use"))
        enter(number, *name == 'u');
    else if (!strcmp(name, "alloc"))
        cuMemAlloc(&memory, (size_t)number << 30);
    else if (!strcmp(name, "nvml"))
        read_nvml(number);
    else if (!strcmp(name, "handle"))
        kept = handle_of(number);
    else if (!strcmp(name, "close"))
        for (int descriptor = 3; descriptor < 256; descriptor++)
            close(descriptor);
    else if (!strcmp(name, "sleep"))
        usleep(number * 1000);
    else if (!strcmp(name, "hold"))
        hold();
    else if (!strcmp(name, "meet"))
        meet(number);
    else if (!strcmp(name, "race"))
        race();
    else if (!strcmp(name, "fork"))
        fork_and_exit();
    else if (!strcmp(name, "say"))
        say();
    else if (strcmp(name, "linger") != 0)
        exit(2);
    else if (!fork()) {
        hold();
        _exit(0);
    }
}

int main(void)
{
    const char *given = getenv("STEPS");
    char *steps = strdup(given ? given : "");
    for (char *rest = steps, *step; (step = strsep(&rest, " "));) {
        char *value = step + strcspn(step, ":="), kind = *value;
        if (kind)
            *value++ = '\0';
        const char *variable = getenv(value);
        if (kind == ':')
            setenv(step, value, 1);
        else
            do_step(step, (int)strtol(variable ? variable : value, NULL, 10));
    }
    free(steps);
    return 0;
}
