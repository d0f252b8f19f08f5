/* Mapping the memory of cuMemCreate. Each mapping and each retain is one more hold on its handle. */
#include <sys/mman.h>

#include "driver.h"

static struct mapping {
    CUdeviceptr start;
    CUmemGenericAllocationHandle handle;
} mappings[64];

static CUresult hold(CUmemGenericAllocationHandle handle)
{
    TRY(object_check(memory_at(handle), MEMORY));
    ((struct allocation *)memory_at(handle))->further_holds++;
    return CUDA_SUCCESS;
}

static struct mapping *mapping_in(CUdeviceptr start, size_t bytes)
{
    for (size_t i = 0; i < COUNT_OF(mappings); i++)
        if (mappings[i].start - start < bytes)
            return &mappings[i];
    return NULL;
}

API cuMemAddressReserve(CUdeviceptr *start, size_t bytes, size_t alignment UNUSED, CUdeviceptr wish UNUSED,
                        unsigned long long flags)
{
    VALID(start && bytes && !flags);
    *start = (uintptr_t)mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return CUDA_SUCCESS;
}

API cuMemMap(CUdeviceptr start, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle,
             unsigned long long flags)
{
    LOCKED(&driver_lock);
    struct mapping *unused = mapping_in(0, 1);
    VALID(unused && bytes && !offset && !flags && !mapping_in(start, bytes));
    TRY(hold(handle));
    *unused = (struct mapping){start, handle};
    return CUDA_SUCCESS;
}

static CUmemGenericAllocationHandle unmap_one(CUdeviceptr start, size_t bytes)
{
    LOCKED(&driver_lock);
    struct mapping *mapping = mapping_in(start, bytes);
    if (mapping)
        mapping->start = 0;
    return mapping ? mapping->handle : 0;
}

API cuMemUnmap(CUdeviceptr start, size_t bytes)
{
    VALID(start);
    for (CUmemGenericAllocationHandle handle; (handle = unmap_one(start, bytes));)
        TRY(cuMemRelease(handle));
    return CUDA_SUCCESS;
}

API cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *start)
{
    LOCKED(&driver_lock);
    const struct mapping *mapping = mapping_in((uintptr_t)start, 1);
    VALID(handle && start && mapping);
    return hold(*handle = mapping->handle);
}
