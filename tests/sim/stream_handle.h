/* The functions of a simulated library whose handle holds nothing but a stream. */
#pragma once

#include <stdlib.h>

#include "library.h"

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define STREAM_HANDLE(prefix, status)                                             \
    struct prefix##Context {                                                      \
        cudaStream_t stream;                                                      \
    };                                                                            \
    EXPORT status prefix##Create(prefix##Handle_t *handle)                        \
    {                                                                             \
        *handle = calloc(1, sizeof **handle);                                     \
        return cudaFree(NULL) != cudaSuccess;                                     \
    }                                                                             \
    EXPORT status prefix##Destroy(prefix##Handle_t handle)                        \
    {                                                                             \
        free(handle);                                                             \
        return cudaDeviceSynchronize() != cudaSuccess;                            \
    }                                                                             \
    EXPORT status prefix##SetStream(prefix##Handle_t handle, cudaStream_t value)  \
    {                                                                             \
        handle->stream = value;                                                   \
        return 0;                                                                 \
    }                                                                             \
    EXPORT status prefix##GetStream(prefix##Handle_t handle, cudaStream_t *value) \
    {                                                                             \
        *value = handle->stream;                                                  \
        return 0;                                                                 \
    }
/* NOLINTEND(bugprone-macro-parentheses) */
