/* A client that is linked to CUDA IPC. It opens the memory whose handle is in the file "handle", and prints
 * the status. */
#include <cuda.h>
#include <stdio.h>

int main(void)
{
    CUcontext context;
    CUdeviceptr memory;
    CUipcMemHandle handle;
    FILE *file = fopen("handle", "re");
    if (!file)
        return 1;
    size_t count = fread(&handle, sizeof handle, 1, file);
    fclose(file);
    if (!count || cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context))
        return 1;
    printf("{\"status\": %d}\n", cuIpcOpenMemHandle(&memory, handle, 0));
    return 0;
}
