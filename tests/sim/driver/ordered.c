/* Launches, events, capture and allocation on a stream. Compiled twice, once for each meaning of stream 0. */
#include "driver.h"

#define RESOLVE(stream)            \
    (stream) = OR_DEFAULT(stream); \
    TRY(stream_resolve(&(stream)))

API cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared, CUstream stream, void **parameters,
                   void **extra UNUSED)
{
    CUlaunchConfig shape = {grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, OR_DEFAULT(stream)};
    return kernel_launch(&shape, function, parameters, false);
}

API cuLaunchCooperativeKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                              unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                              CUstream stream, void **parameters)
{
    CUlaunchConfig shape = {grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, OR_DEFAULT(stream)};
    return kernel_launch(&shape, function, parameters, true);
}

API cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters,
                     void **extra UNUSED)
{
    VALID(config && (config->attrs || !config->numAttrs));
    CUlaunchConfig shape = *config;
    shape.hStream = OR_DEFAULT(shape.hStream);
    bool cooperative = false;
    for (unsigned i = 0; i < shape.numAttrs; i++)
        cooperative |=
            shape.attrs[i].id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE && shape.attrs[i].value.cooperative;
    return kernel_launch(&shape, function, parameters, cooperative);
}

API cuGraphLaunch(CUgraphExec executable, CUstream stream)
{
    RESOLVE(stream);
    return graph_launch(executable, stream);
}

API cuStreamSynchronize(CUstream stream)
{
    RESOLVE(stream);
    return stream_synchronize(stream, true);
}

API cuStreamQuery(CUstream stream)
{
    RESOLVE(stream);
    return stream_synchronize(stream, false);
}

API cuStreamGetCtx(CUstream stream, CUcontext *context)
{
    RESOLVE(stream);
    VALID(context);
    REQUIRE(!stream->is_green || driver_version() >= 13000, CUDA_ERROR_NOT_SUPPORTED);
    *context = stream->object.context;
    return CUDA_SUCCESS;
}

API cuStreamGetId(CUstream stream, unsigned long long *id)
{
    RESOLVE(stream);
    VALID(id);
    *id = stream->object.id;
    return CUDA_SUCCESS;
}

API cuStreamGetFlags(CUstream stream, unsigned *flags)
{
    RESOLVE(stream);
    VALID(flags);
    *flags = stream == stream->object.context->legacy ? CU_STREAM_DEFAULT : stream->flags;
    return CUDA_SUCCESS;
}

API cuStreamGetPriority(CUstream stream, int *priority)
{
    RESOLVE(stream);
    VALID(priority);
    *priority = stream->priority;
    return CUDA_SUCCESS;
}

/* Its one attribute is the policy for waits, which changes nothing. */
API cuStreamSetAttribute(CUstream stream, CUstreamAttrID attribute, const CUstreamAttrValue *value)
{
    RESOLVE(stream);
    VALID(attribute == CU_STREAM_ATTRIBUTE_SYNCHRONIZATION_POLICY);
    stream->policy = value->syncPolicy;
    return CUDA_SUCCESS;
}

API cuStreamGetAttribute(CUstream stream, CUstreamAttrID attribute, CUstreamAttrValue *value)
{
    RESOLVE(stream);
    VALID(attribute == CU_STREAM_ATTRIBUTE_SYNCHRONIZATION_POLICY);
    value->syncPolicy = stream->policy ?: (CUsynchronizationPolicy)-1; /* as driver 580 does */
    return CUDA_SUCCESS;
}

/* Only for waits whose value is already there. */
API cuStreamBatchMemOp(CUstream stream, unsigned count, CUstreamBatchMemOpParams *waits,
                       unsigned flags UNUSED)
{
    RESOLVE(stream);
    REQUIRE(!machine_knob("SIM_NO_WAITS"), CUDA_ERROR_NOT_SUPPORTED);
    VALID(count && count < 256);
    for (const CUstreamBatchMemOpParams *each = waits; each < waits + count; each++)
        VALID(each->operation == CU_STREAM_MEM_OP_WAIT_VALUE_32 &&
              each->waitValue.flags == CU_STREAM_WAIT_VALUE_EQ &&
              *(uint32_t *)memory_at(each->waitValue.address) == each->waitValue.value);
    return stream_submit(stream, &(struct work){(uint64_t)count * SIM_WAIT_NS, .is_delay = true});
}

API cuEventRecord(CUevent event, CUstream stream)
{
    intercept("record");
    RESOLVE(stream);
    TRY(object_check(event, EVENT));
    REQUIRE(event->object.context == context_owner(stream->object.context), CUDA_ERROR_INVALID_HANDLE);
    cuuint64_t id = 0;
    if (stream->capture) {
        CUstreamCaptureStatus status;
        TRY(capture_status(stream, &status, &id));
        REQUIRE(status == CU_STREAM_CAPTURE_STATUS_ACTIVE, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
        event->captured = stream->captured;
    } else {
        TRY(capture_check_stream(stream));
        timeline_record(stream, event);
        timeline_note_record(stream);
    }
    event->capture_id = id;
    return CUDA_SUCCESS;
}

API cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags UNUSED)
{
    return cuEventRecord(event, stream);
}

API cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags UNUSED)
{
    RESOLVE(stream);
    TRY(object_check(event, EVENT));
    if (event->capture_id)
        return capture_join(stream, event);
    if (!stream->capture)
        timeline_follow(stream, event);
    return CUDA_SUCCESS;
}

API cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
    RESOLVE(stream);
    return capture_begin(stream, mode);
}

API cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    RESOLVE(stream);
    return capture_end(stream, graph);
}

API cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    RESOLVE(stream);
    return capture_status(stream, status, NULL);
}

API cuMemAllocAsync(CUdeviceptr *pointer, size_t bytes, CUstream stream)
{
    RESOLVE(stream);
    return memory_allocate((void **)pointer, bytes, DEVICE, stream->object.context);
}

API cuMemFreeAsync(CUdeviceptr pointer, CUstream stream)
{
    RESOLVE(stream);
    return pointer ? memory_free(memory_at(pointer), false) : CUDA_SUCCESS;
}
