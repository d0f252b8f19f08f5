/* Every way in which a context ends: `endings WAY [WORD]`. Twice, it makes a context, allocates 1 MiB,
 * launches 250 kernels, and ends it while the last are running. The variable ROUNDS makes that many short
 * rounds of it, and prints the bytes of heap that are in use after a tenth of them and after all. */
#include "cases.h"

#include "common/cuda_compat.h"
#include <malloc.h>
#include <sys/mman.h>

#if CUDA_VERSION < 12050
CUresult cuGreenCtxCreate(CUgreenCtx *green, void *resources, CUdevice device, unsigned flags);
CUresult cuGreenCtxDestroy(CUgreenCtx green);
CUresult cuGreenCtxStreamCreate(CUstream *stream, CUgreenCtx green, unsigned flags, int priority);
#endif
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

static int launches = 250;
static CUfunction function;

static void load(void)
{
    CUmodule module;
    MUST(cuModuleLoadData(&module, ""));
    MUST(cuModuleGetFunction(&function, module, "work"));
}

static void queue(CUstream stream, int count, uint64_t ns)
{
    while (count--)
        MUST(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&ns}, NULL));
}

static void work(CUstream stream)
{
    CUdeviceptr memory;
    load();
    MUST(cuMemAlloc(&memory, 1 << 20));
    queue(stream, launches, 100000);
}

static CUstream new_stream(void)
{
    CUstream stream;
    MUST(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

static void retain(void)
{
    CUcontext context;
    MUST(cuDevicePrimaryCtxRetain(&context, 0));
    MUST(cuCtxSetCurrent(context));
}

static CUgreenCtx enter_green(void)
{
    CUgreenCtx green;
    CUcontext context;
    MUST(cuGreenCtxCreate(&green, NULL, 0, 1) || cuCtxFromGreenCtx(&context, green));
    MUST(cuCtxPushCurrent(context));
    return green;
}

static CUcontext leave(void)
{
    CUcontext context;
    MUST(cuCtxPopCurrent(&context));
    return context;
}

static CUstream green_stream(CUgreenCtx green)
{
    CUstream stream;
    MUST(cuGreenCtxStreamCreate(&stream, green, CU_STREAM_NON_BLOCKING, 0));
    return stream;
}

/* With "first", the version that a program built before CUDA 11 calls. */
static void destroy(const char *version)
{
    CUresult (*first)(CUcontext) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuCtxDestroy");
    CUcontext context = create_context();
    work(new_stream());
    MUST(*version ? first(context) : cuCtxDestroy(context));
}

static void release(const char *version)
{
    CUresult (*first)(CUdevice) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuDevicePrimaryCtxRelease");
    retain();
    work(new_stream());
    MUST(*version ? first(0) : cuDevicePrimaryCtxRelease(0));
}

static void reset(const char *version)
{
    CUresult (*first)(CUdevice) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuDevicePrimaryCtxReset");
    retain();
    work(new_stream());
    MUST(*version ? first(0) : cuDevicePrimaryCtxReset(0));
}

static void runtime_reset(const char *word UNUSED)
{
    MUST(cudaFree(NULL));
    work(NULL);
    MUST(cudaDeviceReset());
}

/* As by a module that was opened with RTLD_DEEPBIND. The next allocation is kept from the same address. */
static void unseen_reset(const char *word UNUSED)
{
    CUresult (*unseen)(CUdevice) = real_dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuDevicePrimaryCtxReset_v2");
    retain();
    work(NULL);
    MUST(cuCtxSynchronize());
    MUST(unseen(0));
    MUST(mmap(NULL, 1 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED);
}

/* The memory outlives the first detach, so two allocations are alive at once. */
static void detach(const char *word UNUSED)
{
    CUcontext context = create_context();
    CUdeviceptr memory;
    MUST(cuCtxAttach(&context, 0));
    work(NULL);
    MUST(cuCtxDetach(context));
    MUST(cuMemAlloc(&memory, 1 << 20));
    MUST(cuCtxDetach(context));
}

/* Nothing else holds the primary context. */
static void green(const char *stream_kind)
{
    CUgreenCtx context = enter_green();
    CUstream stream = *stream_kind == 'p'   ? CU_STREAM_PER_THREAD
                      : *stream_kind == 'd' ? NULL
                                            : green_stream(context);
    work(stream);
    MUST(*stream_kind ? 0 : cuStreamDestroy(stream));
    leave();
    MUST(cuGreenCtxDestroy(context));
}

static void converted(const char *word UNUSED)
{
    enter_green();
    work(NULL);
    MUST(cuCtxDestroy(leave()));
}

/* The primary context lives on. The watcher has time to look at the streams, which are still pending. */
static void green_left_streams(const char *how)
{
    retain();
    CUgreenCtx context = enter_green();
    CUstream streams[] = {green_stream(context), new_stream()};
    load();
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        queue(streams[i], launches / 2, 1000);
    CUcontext handle = leave();
    MUST(*how ? cuCtxDestroy(handle) : cuGreenCtxDestroy(context));
    usleep(200000);
}

static void green_limits(const char *word UNUSED)
{
    size_t bytes;
    CUgreenCtx context = enter_green();
    MUST(cuCtxGetLimit(&bytes, CU_LIMIT_MALLOC_HEAP_SIZE));
    printf("%zu\n", bytes >> 20);
    leave();
    MUST(cuGreenCtxDestroy(context));
}

int main(int argc UNUSED, char **argv)
{
    static const struct named_case cases[] = {
        CASE(destroy), CASE(release), CASE(reset),     CASE(runtime_reset),      CASE(unseen_reset),
        CASE(detach),  CASE(green),   CASE(converted), CASE(green_left_streams), CASE(green_limits),
        {NULL}};
    const char *variable = getenv("ROUNDS");
    long rounds = variable ? strtol(variable, NULL, 10) : 2;
    launches = variable ? 4 : launches;
    MUST(cuInit(0));
    for (long round = 1; round <= rounds; round++) {
        MUST(run_case(argv, cases));
        if (variable && (round == rounds / 10 || round == rounds))
            printf("%zu\n", mallinfo2().uordblks + mallinfo2().hblkhd);
    }
    return 0;
}
