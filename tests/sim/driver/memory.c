/* Memory of every kind. All of it is host memory that costs nothing until it is touched, and an address is
 * the same on the host and the device. driver_lock guards the tree of allocations. */
#include <search.h>
#include <sys/mman.h>

#include "driver.h"

enum { PITCH = 512, GRANULE = 2 << 20 };

static void *tree;

/* Ranges that overlap are equal. */
static int compare(const void *left_allocation, const void *right_allocation)
{
    const struct allocation *left = left_allocation, *right = right_allocation;
    return (left->start >= right->start + right->bytes) - (right->start >= left->start + left->bytes);
}

static struct allocation *find(const void *pointer, size_t bytes)
{
    struct allocation **found =
        tfind(&(struct allocation){.start = (char *)pointer, .bytes = bytes}, &tree, compare);
    return found ? *found : NULL;
}

struct allocation memory_find(const void *pointer)
{
    LOCKED(&driver_lock);
    struct allocation *found = find(pointer, 1);
    return found ? *found : (struct allocation){.place = PAGEABLE};
}

static void *map(void *at, size_t bytes, int access)
{
    return mmap(at, bytes, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0), -1, 0);
}

static struct allocation *add(void *start, size_t bytes, enum place place, CUcontext context)
{
    struct allocation *allocation = object_new(MEMORY, sizeof *allocation, context);
    allocation->start = start;
    allocation->bytes = bytes;
    allocation->place = place;
    if (start)
        tsearch(allocation, &tree, compare);
    return allocation;
}

CUresult memory_allocate(void **pointer, size_t bytes, enum place place, CUcontext context)
{
    VALID(pointer && bytes);
    const struct machine_gpu *gpu = place == DEVICE ? driver.devices[context->device] : NULL;
    void *start = map(NULL, bytes, PROT_READ | PROT_WRITE);
    REQUIRE(start != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
    if (gpu && machine_take(gpu, 0, (int64_t)bytes)) {
        munmap(start, bytes);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    LOCKED(&driver_lock);
    add(*pointer = start, bytes, place, context)->gpu = gpu;
    return CUDA_SUCCESS;
}

void memory_drop(struct allocation *allocation)
{
    if (allocation->gpu)
        machine_take(allocation->gpu, 0, -(int64_t)allocation->bytes);
    if (allocation->start)
        tdelete(allocation, &tree, compare);
    if (allocation->start && !allocation->borrowed) {
        if (allocation->place == PINNED && !allocation->object.context->active)
            map(allocation->start, allocation->bytes, PROT_NONE);
        else
            munmap(allocation->start, allocation->bytes);
    }
    object_destroy(allocation);
}

CUresult memory_free(void *pointer, bool on_host)
{
    LOCKED(&driver_lock);
    struct allocation *allocation = find(pointer, 1);
    VALID(allocation && allocation->start == pointer && (allocation->place == PINNED) == on_host);
    memory_drop(allocation);
    return CUDA_SUCCESS;
}

static CUresult allocate_now(void *pointer, size_t bytes, enum place place)
{
    CUcontext context;
    TRY(context_current(&context));
    TRY(capture_check_unsafe());
    return memory_allocate(pointer, bytes, place, context);
}

static CUresult free_now(void *pointer, bool on_host)
{
    CUcontext context;
    TRY(context_current(&context));
    if (!pointer)
        return CUDA_SUCCESS;
    TRY(capture_check_unsafe());
    timeline_finish(context);
    return memory_free(pointer, on_host);
}

API cuMemAlloc(CUdeviceptr *pointer, size_t bytes)
{
    return allocate_now(pointer, bytes, DEVICE);
}

API cuMemAllocPitch(CUdeviceptr *pointer, size_t *pitch, size_t width, size_t height, unsigned element UNUSED)
{
    VALID(pitch);
    *pitch = roundup(width, PITCH);
    return allocate_now(pointer, *pitch * height, DEVICE);
}

API cuMemAllocManaged(CUdeviceptr *pointer, size_t bytes, unsigned flags UNUSED)
{
    return allocate_now(pointer, bytes, MANAGED);
}

API cuMemFree(CUdeviceptr pointer)
{
    return free_now(memory_at(pointer), false);
}

API cuMemHostAlloc(void **pointer, size_t bytes, unsigned flags UNUSED)
{
    return allocate_now(pointer, bytes, PINNED);
}

API cuMemAllocHost(void **pointer, size_t bytes)
{
    return allocate_now(pointer, bytes, PINNED);
}

API cuMemFreeHost(void *pointer)
{
    return free_now(pointer, true);
}

API cuMemHostRegister(void *pointer, size_t bytes, unsigned flags UNUSED)
{
    CUcontext context;
    TRY(context_current(&context));
    VALID(pointer && bytes);
    TRY(capture_check_unsafe());
    LOCKED(&driver_lock);
    REQUIRE(!find(pointer, bytes), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    add(pointer, bytes, PINNED, context)->borrowed = true;
    return CUDA_SUCCESS;
}

API cuMemHostUnregister(void *pointer)
{
    return free_now(pointer, true);
}

API cuMemHostGetDevicePointer(CUdeviceptr *on_device, void *pointer, unsigned flags)
{
    TRY(driver_check());
    VALID(on_device && !flags && memory_find(pointer).place == PINNED);
    *on_device = (uintptr_t)pointer;
    return CUDA_SUCCESS;
}

API cuMemGetInfo(size_t *available, size_t *total)
{
    CUcontext context;
    intercept("memory");
    TRY(context_current(&context));
    const struct machine_gpu *gpu = driver.devices[context->device];
    if (available)
        *available = gpu->total - machine_used(gpu);
    if (total)
        *total = gpu->total;
    return CUDA_SUCCESS;
}

API cuMemGetAllocationGranularity(size_t *bytes, const CUmemAllocationProp *properties,
                                  CUmemAllocationGranularity_flags option UNUSED)
{
    VALID(bytes && properties);
    *bytes = GRANULE;
    return CUDA_SUCCESS;
}

API cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes, const CUmemAllocationProp *properties,
                unsigned long long flags)
{
    VALID(handle && properties && bytes && bytes % GRANULE == 0 && !flags);
    TRY(driver_check_device(properties->location.id));
    bool on_device = properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
    const struct machine_gpu *gpu = on_device ? driver.devices[properties->location.id] : NULL;
    REQUIRE(!gpu || !machine_take(gpu, 0, (int64_t)bytes), CUDA_ERROR_OUT_OF_MEMORY);
    LOCKED(&driver_lock);
    struct allocation *allocation = add(NULL, bytes, PHYSICAL, NULL);
    allocation->gpu = gpu;
    *handle = (uintptr_t)allocation;
    return CUDA_SUCCESS;
}

API cuMemRelease(CUmemGenericAllocationHandle handle)
{
    TRY(object_check(memory_at(handle), MEMORY));
    LOCKED(&driver_lock);
    struct allocation *allocation = memory_at(handle);
    if (!allocation->further_holds--)
        memory_drop(allocation);
    return CUDA_SUCCESS;
}

static CUresult describe(void *answer, CUpointer_attribute attribute, const struct allocation *allocation)
{
    CUcontext context = allocation->object.context;
    VALID(answer);
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        *(CUcontext *)answer = context;
        break;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(unsigned *)answer = !context                      ? 0
                              : allocation->place == PINNED ? CU_MEMORYTYPE_HOST
                                                            : CU_MEMORYTYPE_DEVICE;
        break;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        *(unsigned *)answer =
            allocation->place == MANAGED || (allocation->place == PINNED && machine_knob("SIM_CONFIDENTIAL"));
        break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *(int *)answer = context ? context->device : CU_DEVICE_INVALID;
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        *(void **)answer = allocation->start;
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        *(size_t *)answer = allocation->bytes;
        break;
    default:
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    return CUDA_SUCCESS;
}

API cuPointerGetAttribute(void *answer, CUpointer_attribute attribute, CUdeviceptr pointer)
{
    TRY(driver_check());
    struct allocation allocation = memory_find(memory_at(pointer));
    VALID(allocation.place != PAGEABLE);
    return describe(answer, attribute, &allocation);
}

API cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **answers,
                           CUdeviceptr pointer)
{
    TRY(driver_check());
    VALID(attributes && answers);
    struct allocation allocation = memory_find(memory_at(pointer));
    for (unsigned i = 0; i < count; i++)
        TRY(describe(answers[i], attributes[i], &allocation));
    return CUDA_SUCCESS;
}
