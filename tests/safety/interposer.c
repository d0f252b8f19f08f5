/* Somebody else's preload, written the usual way. It says what it saw. */
#include "cases.h"

#ifdef HOOKS_DLSYM
EXPORT void *dlsym(void *handle, const char *symbol)
{
    static int said;
    if (!strcmp(symbol, "cuGetProcAddress_v2") && !said++)
        puts("saw dlsym");
    return real_dlsym(handle, symbol);
}
#else
#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

EXPORT pid_t getsid(pid_t pid)
{
    return NEXT(getsid)(pid) > 0 ? 4242 : -1;
}

EXPORT cudaError_t cudaMalloc(void **pointer, size_t bytes)
{
    puts("saw cudaMalloc");
    return NEXT(cudaMalloc)(pointer, bytes);
}

EXPORT CUresult cuLaunchKernel(CUfunction f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                               unsigned bz, unsigned shared, CUstream stream, void **parameters, void **extra)
{
    puts("saw cuLaunchKernel");
    return NEXT(cuLaunchKernel)(f, gx, gy, gz, bx, by, bz, shared, stream, parameters, extra);
}
#endif
