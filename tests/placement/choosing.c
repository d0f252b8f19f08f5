/* On a real GPU, times the selector's choice against probing the card with a context and a reset, as pickers
 * without NVML do. Prints both in ms, and whether choosing left a context. */
#include "common/clock.h"
#include "selector/selector.h"
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>

#define DRIVER(name) ((__typeof__(name) *)dlsym(driver, #name))

int main(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (!driver)
        return 1;
    uint64_t began = clock_ns();
    selector_start();
    selector_choose();
    selector_catch_up();
    uint64_t choosing = clock_ns() - began;

    CUcontext context;
    unsigned flags;
    int active;
    if (DRIVER(cuInit)(0) || DRIVER(cuDevicePrimaryCtxGetState)(0, &flags, &active) ||
        DRIVER(cuCtxGetCurrent)(&context))
        return 1;
    bool had_context = active || context;
    began = clock_ns();
    if (DRIVER(cuDevicePrimaryCtxRetain)(&context, 0) || DRIVER(cuDevicePrimaryCtxReset_v2)(0))
        return 1;
    printf("%.3f %.3f %d\n", (double)choosing / NS_PER_MS, (double)(clock_ns() - began) / NS_PER_MS,
           had_context);
    return 0;
}
