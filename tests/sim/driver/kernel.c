/* What a kernel needs and may do: its attributes, its occupancy, the limits on its launch, and its true
 * totals. */
#include <inttypes.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

enum { WARP = 32, REGISTERS = 65536, MAX_THREADS = 1024, MAX_GRID_YZ = 65535 };

static void *name_tree;
static struct kernel_name *names;

static int compare_names(const void *left, const void *right)
{
    return strcmp(((const struct kernel_name *)left)->text, ((const struct kernel_name *)right)->text);
}

static int figure_in(const char *text, const char *label, int otherwise)
{
    const char *found = strstr(text, label);
    int figure = found ? (int)strtol(found + strlen(label), NULL, 10) : 0;
    return figure > 0 ? figure : otherwise;
}

/* Registers are handed to a warp in units of 256, from four equal files. */
static int warps_by_registers(int registers)
{
    return REGISTERS / 4 / roundup(registers * WARP, 256) * 4;
}

struct kernel_name *kernel_name_of(const char *text)
{
    struct kernel_name **found =
        tfind(&(struct kernel_name){.text = (char *)text}, &name_tree, compare_names);
    if (found)
        return *found;
    struct kernel_name *name = calloc(1, sizeof *name);
    name->text = strdup(text);
    name->registers = figure_in(text, "_regs", 32);
    name->shared_bytes = figure_in(text, "_smem", 0);
    name->max_threads =
        MIN(figure_in(text, "_threads", MAX_THREADS), warps_by_registers(name->registers) * WARP);
    name->fills = strstr(text, "_fills");
    name->next = names;
    tsearch(name, &name_tree, compare_names);
    return names = name;
}

void kernel_write_truth(FILE *file)
{
    LOCKED(&driver_lock);
    for (const struct kernel_name *name = names; name; name = name->next)
        if (name->launches[0] || name->launches[1])
            fprintf(file, "%" PRIu64 "\t%" PRIu64 "\t%" PRIu64 "\t%s\n", name->launches[0], name->launches[1],
                    name->ns, name->text);
}

static int attribute_of(CUfunction function, CUdevice_attribute attribute)
{
    int value = 0;
    cuDeviceGetAttribute(&value, attribute, function->context->device);
    return value;
}

API cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function)
{
    TRY(object_check(function, FUNCTION));
    VALID(value && attribute < CU_FUNC_ATTRIBUTE_MAX);
    const int values[CU_FUNC_ATTRIBUTE_MAX] = {
        [CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = function->name->max_threads,
        [CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES] = function->name->shared_bytes,
        [CU_FUNC_ATTRIBUTE_NUM_REGS] = function->name->registers,
        [CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES] = function->max_dynamic_shared,
    };
    *value = values[attribute];
    return CUDA_SUCCESS;
}

#if CUDA_VERSION >= 12040
API cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size)
{
    TRY(object_check(function, FUNCTION));
    VALID(index < (strstr(function->name->text, "held") ? 2 : 1));
    *offset = index * (*size = sizeof(uint64_t));
    return CUDA_SUCCESS;
}
#endif

API cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value)
{
    TRY(object_check(function, FUNCTION));
    if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) {
        int most = attribute_of(function, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
        VALID(value >= 0 && value <= most - function->name->shared_bytes);
        function->max_dynamic_shared = value;
    }
    return CUDA_SUCCESS;
}

static int resident_blocks(CUfunction function, int threads, size_t dynamic_shared)
{
    if (threads > function->name->max_threads || dynamic_shared > (size_t)function->max_dynamic_shared)
        return 0;
    int warps = MIN(attribute_of(function, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR) / WARP,
                    warps_by_registers(function->name->registers));
    int blocks = MIN(warps / howmany(threads, WARP),
                     attribute_of(function, CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR));
    int shared = function->name->shared_bytes + (int)dynamic_shared +
                 attribute_of(function, CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK);
    int room = attribute_of(function, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
    return shared ? MIN(blocks, room / roundup(shared, 128)) : blocks;
}

static int resident_grid(CUfunction function, int threads, size_t dynamic_shared)
{
    return resident_blocks(function, threads, dynamic_shared) *
           attribute_of(function, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
}

API cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads, size_t shared)
{
    CUcontext context;
    TRY(context_current(&context));
    TRY(module_resolve(&function, context));
    VALID(blocks && threads > 0);
    *blocks = resident_blocks(function, threads, shared);
    return CUDA_SUCCESS;
}

API cuOccupancyMaxPotentialBlockSize(int *grid, int *block, CUfunction function,
                                     CUoccupancyB2DSize shared_for, size_t shared, int limit)
{
    CUcontext context;
    TRY(context_current(&context));
    TRY(module_resolve(&function, context));
    VALID(grid && block && limit >= 0);
    *grid = *block = 0;
    for (int threads = MIN(limit ? limit : MAX_THREADS, function->name->max_threads); threads > 0;
         threads = (threads - 1) / WARP * WARP) {
        int blocks = resident_grid(function, threads, shared_for ? shared_for(threads) : shared);
        if (blocks * threads > *grid * *block) {
            *grid = blocks;
            *block = threads;
        }
    }
    return CUDA_SUCCESS;
}

static CUresult check_shape(const CUlaunchConfig *shape, CUfunction function, bool cooperative)
{
    uint64_t threads = (uint64_t)shape->blockDimX * shape->blockDimY * shape->blockDimZ;
    uint64_t blocks = (uint64_t)shape->gridDimX * shape->gridDimY * shape->gridDimZ;
    VALID(threads && threads <= MAX_THREADS && shape->blockDimZ <= 64);
    VALID(blocks && shape->gridDimX <= INT32_MAX && shape->gridDimY <= MAX_GRID_YZ &&
          shape->gridDimZ <= MAX_GRID_YZ);
    VALID(shape->sharedMemBytes <= (unsigned)function->max_dynamic_shared);
    if ((int)threads > function->name->max_threads)
        return (int)threads > warps_by_registers(function->name->registers) * WARP
                   ? CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES
                   : CUDA_ERROR_INVALID_VALUE;
    REQUIRE(!cooperative || blocks <= (uint64_t)resident_grid(function, (int)threads, shape->sharedMemBytes),
            CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
    return CUDA_SUCCESS;
}

struct work kernel_work(struct kernel_name *name, void **parameters)
{
    struct work work = {.ns = SIM_EMPTY_NS, .name = name};
    if (parameters) {
        work.ns = *(uint64_t *)parameters[0];
        work.word = work.ns == SIM_HOLD ? *(unsigned **)parameters[1] : NULL;
    }
    return work;
}

CUresult kernel_launch(const CUlaunchConfig *shape, CUfunction function, void **parameters, bool cooperative)
{
    CUstream stream = shape->hStream;
    TRY(stream_resolve(&stream));
    TRY(module_resolve(&function, stream->object.context));
    REQUIRE(function->context == context_owner(stream->object.context), CUDA_ERROR_INVALID_HANDLE);
    TRY(check_shape(shape, function, cooperative));
    module_load_function(function);
    struct work work = kernel_work(function->name, parameters);
    work.function = function;
    work.shape = shape;
    for (unsigned i = 0; i < shape->numAttrs; i++)
        work.is_dependent |= shape->attrs[i].id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION &&
                             shape->attrs[i].value.programmaticStreamSerializationAllowed;
    TRY(stream_submit(stream, &work));
    if (!driver.launch_blocking || stream->capture)
        return CUDA_SUCCESS;
    timeline_stream_done(stream, true);
    return function->context->sticky;
}
