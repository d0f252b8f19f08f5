/* Launches through each route to the driver, with a kernel named after the route. */
#include <cuda.h>
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>

#undef cuGetProcAddress
CUresult cuGetProcAddress(const char *symbol, void **function, int version, cuuint64_t flags);

static CUmodule module;

static int launch(void *function, const char *route)
{
    CUfunction kernel;
    uint64_t ns = 7000;
    __typeof__(cuLaunchKernel) *launcher = function;
    int status = cuModuleGetFunction(&kernel, module, route);
    return status || !function || launcher(kernel, 1, 1, 1, 32, 1, 1, 0, NULL, (void *[]){&ns}, NULL);
}

int main(void)
{
    CUcontext context;
    void *old = NULL, *plain = NULL, *per_thread = NULL, *again = NULL, *unknown = &unknown;
    __typeof__(cuGetProcAddress_v2) *getter = NULL;
    int failed = cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
                 cuModuleLoadData(&module, "");
    cuGetProcAddress("cuLaunchKernel", &old, 11030, 0);
    cuGetProcAddress_v2("cuLaunchKernel", &plain, 12000, 0, NULL);
    cuGetProcAddress_v2("cuLaunchKernel", &per_thread, 12000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM,
                        NULL);
    cuGetProcAddress("cuGetProcAddress", (void **)&getter, 12000, 0);
    getter("cuLaunchKernel", &again, 12000, 0, NULL);
    cuGetProcAddress_v2("cuNoSuchFunction", &unknown, 12000, 0, NULL);
    failed |= launch(cuLaunchKernel, "linked") || launch(dlsym(RTLD_DEFAULT, "cuLaunchKernel"), "default") ||
              launch(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuLaunchKernel"), "handle") ||
              launch(old, "old") || launch(plain, "plain") || launch(per_thread, "per_thread") ||
              launch(again, "again");
    printf("unknown: %p; variants differ: %d\n", unknown, plain != per_thread);
    return failed || cuCtxSynchronize();
}
