/* The inside of the simulated cudart, which reaches the driver only through cuGetProcAddress. Any thread. */
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdatomic.h>

#include "common/macros.h"

#ifdef RUNTIME_STATIC
#define VISIBLE
#else
#define VISIBLE EXPORT
#endif
#define API VISIBLE cudaError_t

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
#define STREAM_FLAG CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM
#else
#define STREAM_FLAG CU_GET_PROC_ADDRESS_LEGACY_STREAM
#endif

/* The driver's function of this name as CUDA 12.0 has it, asked for once at each place of use. */
#define DRIVER(name) DRIVER_NAMED(name, #name)
#define DRIVER_NAMED(name, text)                               \
    ({                                                         \
        static void *_Atomic function;                         \
        if (!function)                                         \
            function = runtime_find(text, 12000, STREAM_FLAG); \
        (__typeof__(name) *)function;                          \
    })

/* Returns a failure, and makes it the thread's last error. */
#define TRY(call)                         \
    do {                                  \
        int result_ = (call);             \
        if (result_)                      \
            return runtime_fail(result_); \
    } while (0)
#define VALID(condition) TRY((condition) ? cudaSuccess : cudaErrorInvalidValue)

/* Defines a runtime function that is one driver call, made with a context. */
#define FORWARD(name, parameters, driver_name, ...)                \
    API name parameters                                            \
    {                                                              \
        TRY(runtime_enter());                                      \
        TRY(DRIVER_NAMED(driver_name, #driver_name)(__VA_ARGS__)); \
        return cudaSuccess;                                        \
    }

void *runtime_find(const char *name, int version, int flags);
cudaError_t runtime_fail(int error);

/* Initialises the driver. runtime_enter() also makes sure that the thread has a context. */
int runtime_start(void);
int runtime_enter(void);

/* The driver's kernel for what the program passes as a kernel's address, which here is its name. */
int runtime_kernel(const char *name, CUfunction *kernel);
