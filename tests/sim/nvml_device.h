/* What the files of the simulated NVML share. A device's handle is its machine_gpu. Any thread. */
#pragma once

#include <nvml.h>
#include <stdatomic.h>

#include "common/macros.h"
#include "machine.h"

#define API EXPORT nvmlReturn_t

/* Checks the library's state, the handle and the place for the answer, and declares `gpu`. */
#define DEVICE(handle, answer)                                            \
    const struct machine_gpu *gpu = (const struct machine_gpu *)(handle); \
    if (!users)                                                           \
        return NVML_ERROR_UNINITIALIZED;                                  \
    if (!gpu || !(answer))                                                \
        return NVML_ERROR_INVALID_ARGUMENT;                               \
    if (gpu->lost)                                                        \
    return NVML_ERROR_GPU_IS_LOST

/* Calls of nvmlInit that no nvmlShutdown has matched. */
extern atomic_int users;

/* The percent that util= and the SIM_UTIL of live processes add up to, at most 100. */
unsigned static_load(const struct machine_gpu *gpu);
