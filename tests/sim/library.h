/* What the simulated cuBLAS, cuRAND and their like share. They compute on the host, where device memory lies.
 */
#pragma once

#include <cuda_runtime_api.h>
#include <stdint.h>

#include "common/macros.h"

/* Launches a kernel that lasts `ns`, with a thread for each of `elements`. */
static inline cudaError_t library_launch(const char *name, uint64_t ns, size_t elements, cudaStream_t stream)
{
    dim3 grid = {howmany(MAX(elements, 1), 256), 1, 1}, block = {256, 1, 1};
    return cudaLaunchKernel(name, grid, block, (void *[]){&ns}, 0, stream);
}
