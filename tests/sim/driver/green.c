/* Green contexts. Each holds its primary context, and has streams of its own. Whatever else is made in one
 * belongs to the primary context. Their resources are not looked at. */
#include <stddef.h>

#include "driver.h"

struct CUdevResourceDesc_st; /* which headers before CUDA 12.4 lack */

/* Under driver_lock. */
static CUcontext greens[8];

/* A green context's own handle differs from the one that it is converted to. */
CUgreenCtx green_of(CUcontext context)
{
    return context->primary ? (CUgreenCtx)&context->primary : NULL;
}

static CUresult convert(CUgreenCtx green, CUcontext *context)
{
    VALID(green);
    *context = (CUcontext)((char *)green - offsetof(struct CUctx_st, primary));
    return object_check(*context, CONTEXT);
}

static CUcontext *place_of(CUcontext context)
{
    for (CUcontext *place = greens; place < greens + COUNT_OF(greens); place++)
        if (*place == context)
            return place;
    machine_fail("more than %zu green contexts", COUNT_OF(greens));
}

API cuGreenCtxCreate(CUgreenCtx *green, struct CUdevResourceDesc_st *resources UNUSED, CUdevice device,
                     unsigned flags UNUSED)
{
    CUcontext primary;
    VALID(green);
    TRY(cuDevicePrimaryCtxRetain(&primary, device));
    LOCKED(&driver_lock);
    CUcontext context = *place_of(NULL) = object_new(CONTEXT, sizeof *context, NULL);
    context->primary = primary;
    context->device = device;
    context->number = primary->number;
    context_begin(context);
    *green = green_of(context);
    return CUDA_SUCCESS;
}

void green_end_all(CUcontext primary)
{
    for (size_t i = 0; i < COUNT_OF(greens); i++)
        if (greens[i] && greens[i]->primary == primary)
            context_end_streams(greens[i]);
}

/* Since CUDA 13, streams that the program has not destroyed stay, and answer with an error. */
static void end(CUcontext context)
{
    LOCKED(&driver_lock);
    *place_of(context) = NULL;
    context->sticky = CUDA_ERROR_CONTEXT_IS_DESTROYED;
    bool stays = false;
    for (struct object *each = TAILQ_FIRST(&context->owned[STREAM]); each; each = TAILQ_NEXT(each, link)) {
        timeline_abandon((CUstream)each);
        stays |= ((CUstream)each)->is_green && driver_version() >= 13000;
    }
    if (stays)
        return;
    context_end_streams(context);
    object_destroy(context);
}

CUresult green_destroy(CUcontext context)
{
    CUdevice device = context->device;
    end(context);
    return cuDevicePrimaryCtxRelease(device);
}

API cuGreenCtxDestroy(CUgreenCtx green)
{
    CUcontext context;
    TRY(convert(green, &context));
    return green_destroy(context);
}

API cuCtxFromGreenCtx(CUcontext *context, CUgreenCtx green)
{
    VALID(context);
    return convert(green, context);
}

API cuGreenCtxStreamCreate(CUstream *stream, CUgreenCtx green, unsigned flags, int priority)
{
    CUcontext context;
    TRY(convert(green, &context));
    VALID(stream && flags == CU_STREAM_NON_BLOCKING);
    LOCKED(&driver_lock);
    *stream = stream_new(context, flags);
    (*stream)->priority = priority;
    (*stream)->is_green = true;
    return CUDA_SUCCESS;
}

API cuStreamGetCtx_v2(CUstream stream, CUcontext *context, CUgreenCtx *green)
{
    bool is_per_thread = stream == CU_STREAM_PER_THREAD;
    stream = OR_DEFAULT(stream);
    TRY(stream_resolve(&stream));
    VALID(context && green);
    REQUIRE(!is_per_thread || !stream->object.context->primary, CUDA_ERROR_INVALID_HANDLE);
    *context = context_owner(stream->object.context);
    *green = green_of(stream->object.context);
    return CUDA_SUCCESS;
}

API cuStreamGetGreenCtx(CUstream stream, CUgreenCtx *green)
{
    return cuStreamGetCtx_v2(stream, &(CUcontext){NULL}, green);
}
