/* A CUDA program that does what its arguments say, step by step: `play launch add 5000 100 sync`.
 * It is built against the shared, the static and the per-thread runtime. */
#include "common/macros.h"
#include "common/random.h"
#include "sim.h"
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

cudaError_t cudaProfilerStart(void);
cudaError_t cudaProfilerStop(void);

static char **words;
static cudaStream_t stream;
static dim3 grid = {1, 1, 1}, block = {32, 1, 1};
static size_t shared;

static uint64_t number(void)
{
    return strtoull(*words++, NULL, 0);
}

static void check(int status)
{
    if (status)
        printf("error %d\n", status);
}

static void launch_one(const char *name, uint64_t ns)
{
    check(cudaLaunchKernel(name, grid, block, (void *[]){&ns}, shared, stream));
}

static void launch(void) /* NAME NS COUNT */
{
    const char *name = *words++;
    for (uint64_t ns = number(), count = number(); count--;)
        launch_one(name, ns);
}

static void shape(void) /* GRID BLOCK SHARED */
{
    grid.x = number();
    block.x = number();
    shared = number();
}

static void shapes(void) /* NAME COUNT: each launch has a new grid, and takes 10 ns a block */
{
    const char *name = *words++;
    for (uint64_t count = number(); count; count--) {
        grid.x = count;
        launch_one(name, 1000 + 10 * count);
    }
}

static void kernels(void) /* COUNT TIMES: that many different kernels */
{
    uint64_t count = number(), times = number();
    char(*names)[32] = calloc(count, sizeof *names);
    for (uint64_t i = 0; i < count * times; i++) {
        snprintf(names[i % count], sizeof *names, "kernel_%lu", (unsigned long)(i % count));
        launch_one(names[i % count], 2000);
    }
    words[-1] = (char *)names; /* the runtime knows a kernel by this address */
}

static void pattern(void) /* drift|alternate|rare|layers COUNT SEED */
{
    const char *name = *words++;
    uint64_t count = number(), seed = number();
    for (uint64_t i = 0; i < count; i++) {
        if (*name == 'l') /* one kernel and shape, whose time depends on the layer before it */
            launch_one((const char *[]){"small", "medium", "large"}[i % 3], 20000);
        launch_one(name, *name == 'd'   ? 5000 + 45000 * i / count
                         : *name == 'a' ? (i % 2 ? 50000 : 5000)
                         : *name == 'l' ? 10000U << 2 * (i % 3)
                                        : (random_next(&seed) % 100 ? 10000 : 500000));
    }
}

static void *launch_many(void *count)
{
    cudaStream_t own;
    check(cudaStreamCreate(&own));
    for (uint64_t ns = 3000, left = *(uint64_t *)count; left--;)
        check(cudaLaunchKernel("threaded", grid, block, (void *[]){&ns}, 0, own));
    check(cudaStreamSynchronize(own));
    return NULL;
}

static void threads(void) /* THREADS COUNT */
{
    pthread_t started[64];
    uint64_t many = number(), count = number();
    for (uint64_t i = 0; i < many; i++)
        pthread_create(&started[i], NULL, launch_many, &count);
    for (uint64_t i = 0; i < many; i++)
        pthread_join(started[i], NULL);
}

static void transfer(void) /* BYTES COUNT: pageable up, pinned down, device to device, and a memset */
{
    size_t bytes = number();
    void *pageable = calloc(1, bytes), *pinned, *first, *second;
    check(cudaMallocHost(&pinned, bytes));
    check(cudaMalloc(&first, bytes));
    check(cudaMalloc(&second, bytes));
    for (uint64_t count = number(); count--;) {
        check(cudaMemcpy(first, pageable, bytes, cudaMemcpyHostToDevice));
        check(cudaMemcpyAsync(pinned, first, bytes, cudaMemcpyDeviceToHost, stream));
        check(cudaMemcpyAsync(second, first, bytes, cudaMemcpyDeviceToDevice, stream));
        check(cudaMemsetAsync(second, 0, bytes, stream));
    }
    free(pageable);
}

static void download(void)
{
    static void *result;
    check(result ? cudaSuccess : cudaMalloc(&result, sizeof(float)));
    check(cudaMemcpyAsync(&(float){0}, result, sizeof(float), cudaMemcpyDeviceToHost, stream));
}

static void graph(void) /* NODES LAUNCHES: of kernels that take 10 us */
{
    cudaGraph_t captured;
    cudaGraphExec_t executable;
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (uint64_t nodes = number(); nodes--;)
        launch_one("node", 10000);
    check(cudaStreamEndCapture(stream, &captured));
    check(cudaGraphInstantiate(&executable, captured, 0));
    for (uint64_t count = number(); count--;)
        check(cudaGraphLaunch(executable, stream));
    check(cudaGraphExecDestroy(executable));
    check(cudaGraphDestroy(captured));
}

static void gemm(void) /* SIDE COUNT */
{
    cublasHandle_t handle;
    int side = (int)number();
    float one = 1;
    check(cublasCreate(&handle));
    for (uint64_t count = number(); count--;)
        check(cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, side, side, side, &one, NULL, side, NULL, side,
                          &one, NULL, side));
    check(cublasDestroy(handle));
}

static void getters(void) /* COUNT */
{
    int device;
    for (uint64_t count = number(); count--;)
        check(cudaGetDevice(&device));
}

static void allocate(void) /* BYTES */
{
    void *memory;
    check(cudaMalloc(&memory, number()));
}

static void query(void)
{
    check(cudaStreamQuery(stream));
}

static void new_stream(void)
{
    check(cudaStreamCreate(&stream));
}

static void destroy(void)
{
    check(cudaStreamDestroy(stream));
    stream = NULL;
}

static void finish(void)
{
    check(cudaStreamSynchronize(stream));
}

static void
several(void) /* NAME STREAMS ROUNDS NS LEGACY: after each LEGACY launches, a tiny one on the legacy stream */
{
    cudaStream_t streams[64];
    const char *name = *words++;
    uint64_t count = number(), rounds = number(), ns = number(), legacy = number();
    for (uint64_t i = 0; i < count; i++)
        check(cudaStreamCreate(&streams[i]));
    for (uint64_t i = 0; i < count * rounds; i++) {
        stream = streams[i % count];
        launch_one(name, ns);
        stream = NULL;
        if (legacy && i % legacy == legacy - 1)
            launch_one("tiny", 1000);
    }
}

static void rest(void) /* MS */
{
    usleep(number() * 1000);
}

static void device(void) /* ORDINAL */
{
    check(cudaSetDevice((int)number()));
}

static void synchronize(void)
{
    check(cudaDeviceSynchronize());
}

static void reset(void)
{
    check(cudaDeviceReset());
}

static void start(void)
{
    check(cudaProfilerStart());
}

static void stop(void)
{
    check(cudaProfilerStop());
}

static void now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    printf("%ld%09ld\n", (long)time.tv_sec, time.tv_nsec);
}

static void die(void) /* SIGNAL */
{
    raise((int)number());
}

int main(int argc UNUSED, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } steps[] = {{"launch", launch},   {"shape", shape},       {"shapes", shapes},     {"kernels", kernels},
                 {"pattern", pattern}, {"threads", threads},   {"transfer", transfer}, {"download", download},
                 {"graph", graph},     {"gemm", gemm},         {"getters", getters},   {"allocate", allocate},
                 {"query", query},     {"stream", new_stream}, {"device", device},     {"sync", synchronize},
                 {"reset", reset},     {"start", start},       {"stop", stop},         {"now", now},
                 {"several", several}, {"rest", rest},         {"die", die},           {"destroy", destroy},
                 {"finish", finish}};
    for (words = argv + 1; *words;) {
        size_t i = 0;
        while (i < COUNT_OF(steps) && strcmp(steps[i].name, *words) != 0)
            i++;
        if (i == COUNT_OF(steps))
            return 2;
        words++;
        steps[i].run();
    }
    return 0;
}
