/* The runtime's own state: the way to the driver, each thread's device and last error, and the kernels. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "common/random.h"
#include "runtime.h"
#include "tests/sim/machine.h"
#include "tests/sim/sim.h"

static __typeof__(cuGetProcAddress_v2) *get_address;
static int start_result;
static __thread cudaError_t last_error;
static __thread int thread_device;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct kernel {
    char *name;
    CUkernel handle;
    struct kernel *next;
} * _Atomic kernels[1024];
static _Atomic(CUcontext) retained[MACHINE_MAX_GPUS];

void *runtime_find(const char *name, int version, int flags)
{
    void *function = NULL;
    get_address(name, &function, version, flags, NULL);
    return function;
}

static void open_driver(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    get_address = library ? dlsym(library, "cuGetProcAddress_v2") : NULL;
    if (!get_address) {
        start_result = cudaErrorInsufficientDriver;
        return;
    }
    /* The odd requests that the real runtime makes. */
    runtime_find("", 0, 0);
    runtime_find("cuGetProcAddress", 11030, 0);
    get_address = runtime_find("cuGetProcAddress", 12000, 0);
    runtime_find("cuCtxSynchronize", 13000, 0);
    int version;
    DRIVER(cuDriverGetVersion)(&version);
    start_result = DRIVER(cuInit)(0);
}

int runtime_start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_driver);
    return start_result;
}

static int bind_primary(int device)
{
    CUdevice checked;
    TRY(DRIVER(cuDeviceGet)(&checked, device));
    unsigned flags;
    int active = 0;
    if (retained[device])
        TRY(DRIVER(cuDevicePrimaryCtxGetState)(device, &flags, &active));
    if (!active) {
        CUcontext context;
        TRY(DRIVER(cuDevicePrimaryCtxRetain)(&context, device));
        retained[device] = context;
    }
    thread_device = device;
    return DRIVER(cuCtxSetCurrent)(retained[device]);
}

/* The real runtime learns the current context through private tables, which no hook sees. */
static CUresult peek_device(int *device)
{
    static CUresult (*_Atomic peek)(int *);
    if (!peek) {
        const void *table;
        DRIVER(cuGetExportTable)(&table, &(CUuuid){SIM_EXPORT_TABLE});
        peek = *(CUresult(*const *)(int *))table;
    }
    CUresult (*loaded)(int *) = peek; /* gcc calls through an _Atomic pointer with a plain load */
    return loaded(device);
}

int runtime_enter(void)
{
    TRY(runtime_start());
    int device = thread_device;
    CUresult result = peek_device(&device);
    if (result == CUDA_ERROR_INVALID_CONTEXT || result == CUDA_ERROR_CONTEXT_IS_DESTROYED)
        return bind_primary(device);
    return result;
}

int runtime_kernel(const char *name, CUfunction *handle)
{
    static CUlibrary library;
    if (!name)
        return cudaErrorInvalidDeviceFunction;
    struct kernel *_Atomic *bucket = &kernels[random_mix((uintptr_t)name) % COUNT_OF(kernels)];
    struct kernel *kernel = *bucket;
    while (kernel && strcmp(kernel->name, name) != 0)
        kernel = kernel->next;
    if (!kernel) {
        kernel = calloc(1, sizeof *kernel);
        kernel->name = strdup(name);
        pthread_mutex_lock(&lock);
        if (!library)
            DRIVER(cuLibraryLoadData)(&library, "fatbin", NULL, NULL, 0, NULL, NULL, 0);
        DRIVER(cuLibraryGetKernel)(&kernel->handle, library, name);
        kernel->next = *bucket;
        *bucket = kernel;
        pthread_mutex_unlock(&lock);
    }
    *handle = (CUfunction)kernel->handle;
    return cudaSuccess;
}

cudaError_t runtime_fail(int error)
{
    if (error != cudaErrorNotReady)
        last_error = error;
    return error;
}

API cudaPeekAtLastError(void)
{
    return last_error;
}

API cudaGetLastError(void)
{
    cudaError_t error = last_error;
    if (error != cudaErrorIllegalAddress)
        last_error = cudaSuccess;
    return error;
}

VISIBLE const char *cudaGetErrorName(cudaError_t error)
{
#define X(driver_name, runtime_name) [cuda##runtime_name] = "cuda" #runtime_name,
    static const char *const names[] = {
#include "tests/sim/errors.h"
        X(, ErrorInsufficientDriver) X(, ErrorInvalidDeviceFunction) X(, ErrorInvalidConfiguration)};
    return error < COUNT_OF(names) && names[error] ? names[error] : "unrecognized error code";
}

VISIBLE const char *cudaGetErrorString(cudaError_t error)
{
    return cudaGetErrorName(error);
}

API cudaRuntimeGetVersion(int *version)
{
    VALID(version);
    *version = CUDART_VERSION;
    return cudaSuccess;
}

API cudaSetDevice(int device)
{
    TRY(runtime_start());
    TRY(bind_primary(device));
    return cudaSuccess;
}

API cudaGetDevice(int *device)
{
    TRY(runtime_start());
    VALID(device);
    *device = thread_device;
    TRY(peek_device(device) == CUDA_ERROR_NOT_INITIALIZED ? cudaErrorInitializationError : cudaSuccess);
    return cudaSuccess;
}

API cudaDeviceReset(void)
{
    int device;
    TRY(cudaGetDevice(&device));
    TRY(DRIVER(cuDevicePrimaryCtxReset)(device));
    last_error = cudaSuccess;
    return cudaSuccess;
}
