/* Copies and memsets. Compiled twice, once for each meaning of stream 0. */
#include "driver.h"

/* Where `bytes` at this address lie. Fails if they overrun their allocation, or are wrongly said to be a
 * device's. */
static CUresult place_of(const void *pointer, size_t bytes, bool on_device, enum place *place)
{
    struct allocation allocation = memory_find(pointer);
    *place = allocation.place;
    VALID(pointer);
    VALID(*place == PAGEABLE
              ? !on_device
              : bytes <= (size_t)(allocation.start + allocation.bytes - (const char *)pointer));
    return CUDA_SUCCESS;
}

enum sides { ANY_SIDES, TO_DEVICE = 1, FROM_DEVICE = 2, ON_DEVICE = TO_DEVICE | FROM_DEVICE };

static CUresult copy(void *target, const void *source, size_t bytes, enum sides sides, CUstream stream,
                     bool async)
{
    stream = OR_DEFAULT(stream);
    TRY(stream_resolve(&stream));
    if (!bytes)
        return CUDA_SUCCESS;
    enum place to, from;
    TRY(place_of(target, bytes, sides & TO_DEVICE, &to));
    TRY(place_of(source, bytes, sides & FROM_DEVICE, &from));
    enum place slowest = MIN(to, from);
    unsigned rate = slowest == PAGEABLE ? SIM_PAGEABLE_RATE
                    : slowest == PINNED ? SIM_PINNED_RATE
                                        : SIM_DEVICE_RATE;
    if (!async)
        TRY(capture_check_stream(stream));
    TRY(stream_submit(stream, &(struct work){SIM_COPY_NS + bytes / rate, NULL, target, source, bytes,
                                             .is_host_copy = slowest <= PINNED}));
    /* An asynchronous copy into pageable memory blocks too, and a plain one within the device does not. */
    if (!stream->capture && (async ? to == PAGEABLE : slowest <= PINNED))
        timeline_stream_done(stream, true);
    return CUDA_SUCCESS;
}

static CUresult fill(CUdeviceptr pointer, unsigned pattern, unsigned pattern_bytes, size_t count,
                     CUstream stream)
{
    stream = OR_DEFAULT(stream);
    TRY(stream_resolve(&stream));
    if (!count)
        return CUDA_SUCCESS;
    struct work work = {.target = memory_at(pointer),
                        .bytes = count * pattern_bytes,
                        .pattern = pattern,
                        .pattern_bytes = pattern_bytes};
    enum place place;
    TRY(place_of(work.target, work.bytes, true, &place));
    work.ns = SIM_COPY_NS + work.bytes / SIM_DEVICE_RATE;
    return stream_submit(stream, &work);
}

#define COPIES(name, async_name, target_type, source_type, sides)                         \
    API name(target_type target, source_type source, size_t bytes)                        \
    {                                                                                     \
        return copy((void *)target, (const void *)source, bytes, sides, NULL, false);     \
    }                                                                                     \
    API async_name(target_type target, source_type source, size_t bytes, CUstream stream) \
    {                                                                                     \
        return copy((void *)target, (const void *)source, bytes, sides, stream, true);    \
    }

COPIES(cuMemcpy, cuMemcpyAsync, CUdeviceptr, CUdeviceptr, ANY_SIDES)
COPIES(cuMemcpyHtoD, cuMemcpyHtoDAsync, CUdeviceptr, const void *, TO_DEVICE)
COPIES(cuMemcpyDtoH, cuMemcpyDtoHAsync, void *, CUdeviceptr, FROM_DEVICE)
COPIES(cuMemcpyDtoD, cuMemcpyDtoDAsync, CUdeviceptr, CUdeviceptr, ON_DEVICE)

#define MEMSETS(name, async_name, type)                                              \
    API name(CUdeviceptr pointer, type pattern, size_t count)                        \
    {                                                                                \
        return fill(pointer, pattern, sizeof pattern, count, NULL);                  \
    }                                                                                \
    API async_name(CUdeviceptr pointer, type pattern, size_t count, CUstream stream) \
    {                                                                                \
        return fill(pointer, pattern, sizeof pattern, count, stream);                \
    }

MEMSETS(cuMemsetD8, cuMemsetD8Async, unsigned char)
MEMSETS(cuMemsetD16, cuMemsetD16Async, unsigned short)
MEMSETS(cuMemsetD32, cuMemsetD32Async, unsigned)
