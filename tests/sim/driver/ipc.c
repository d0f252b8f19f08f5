/* Memory that one process offers to another. A handle holds only its GPU and its size, so no bytes are
 * shared. No two GPUs have peer access. */
#include <string.h>

#include "driver.h"

struct offer {
    int gpu;
    size_t bytes;
};

API cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr pointer)
{
    TRY(driver_check());
    struct allocation allocation = memory_find(memory_at(pointer));
    VALID(handle && allocation.place == DEVICE);
    *handle = (CUipcMemHandle){0};
    memcpy(handle, &(struct offer){allocation.gpu->index, allocation.bytes}, sizeof(struct offer));
    return CUDA_SUCCESS;
}

API cuIpcOpenMemHandle(CUdeviceptr *pointer, CUipcMemHandle handle, unsigned flags UNUSED)
{
    CUcontext context;
    struct offer offer;
    TRY(context_current(&context));
    memcpy(&offer, &handle, sizeof offer);
    REQUIRE(offer.gpu == driver.devices[context->device]->index, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    return memory_allocate((void **)pointer, offer.bytes, MANAGED, context);
}
