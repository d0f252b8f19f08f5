/* For a test program that runs one named case: `program CASE [WORD]`. What it prints must not depend on the
 * shim.
 */
#pragma once

#include "common/macros.h"
#include "sim.h"
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define SHOW(call) printf("%s: %d\n", #call, (int)(call))
#define MUST(call) must((int)(call), #call)
#define CASE(name)  \
    {               \
#name, name \
    }

struct named_case {
    const char *name;
    void (*run)(const char *word);
};

static inline void must(int status, const char *call)
{
    if (status) {
        fprintf(stderr, "%s: %d\n", call, status);
        _exit(1);
    }
}

static inline cudaError_t launch_on(cudaStream_t stream, const char *name, uint64_t ns)
{
    return cudaLaunchKernel(name, (dim3){1, 1, 1}, (dim3){32, 1, 1}, (void *[]){&ns}, 0, stream);
}

static inline void launch(const char *name, int count)
{
    while (count--)
        MUST(launch_on(NULL, name, 2000));
}

static inline CUcontext create_context(void)
{
    CUcontext context;
#if CUDA_VERSION >= 13000
    MUST(cuCtxCreate(&context, NULL, 0, 0));
#else
    MUST(cuCtxCreate(&context, 0, 0));
#endif
    return context;
}

static inline pthread_t start_thread(void *(*work)(void *), void *argument)
{
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, work, argument));
    return thread;
}

/* glibc's own, as other interposers reach it. */
static inline void *real_dlsym(void *handle, const char *symbol)
{
#ifdef __x86_64__
    void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
#else
    void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.17");
#endif
    return real(handle, symbol);
}

static inline int status_of(pid_t child)
{
    int status = -1;
    waitpid(child, &status, 0);
    return status;
}

static inline int run_case(char **argv, const struct named_case *cases)
{
    while (cases->name && argv[1] && strcmp(cases->name, argv[1]) != 0)
        cases++;
    if (!cases->name || !argv[1])
        return 2;
    cases->run(argv[2] ? argv[2] : "");
    return 0;
}
