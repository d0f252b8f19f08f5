#include "profiler/collect/graphs/updates.h"

#include "profiler/collect/cuda/contexts.h"
#include <stdlib.h>
#include <string.h>

union parameters {
    CUDA_MEMCPY3D copy;
    CUDA_KERNEL_NODE_PARAMS kernel;
    CUDA_MEMSET_NODE_PARAMS fill;
};

struct argument {
    uint32_t offset, size;
};

/* A kernel's is followed by its arguments' places, their values, and a pointer to each. */
struct update {
    enum work_kind kind;
    bool is_new;
    void *function;      /* whose arguments it has room for, */
    uint32_t generation; /* while contexts_generation is this */
    unsigned count;
    void **pointers;
    union parameters parameters;
    struct argument arguments[];
};

/* A node may name its kernel by either kind of handle. */
static CUresult ask_argument(void *function, bool is_function, size_t index, struct argument *argument)
{
    size_t offset = 0, size = 0;
    CUresult result = is_function ? driver.cuFuncGetParamInfo(function, index, &offset, &size)
                                  : driver.cuKernelGetParamInfo(function, index, &offset, &size);
    *argument = (struct argument){(uint32_t)offset, (uint32_t)size};
    return result;
}

static COLD struct update *make_for(void *function)
{
    const char *name;
    bool is_function = function && !driver.cuFuncGetName(&name, function);
    struct argument argument;
    CUresult end = CUDA_ERROR_INVALID_VALUE;
    size_t count = 0, bytes = 0;
    for (; function && !(end = ask_argument(function, is_function, count, &argument)); count++)
        bytes += roundup(argument.size, sizeof(void *));
    struct update *update = end == CUDA_ERROR_INVALID_VALUE
                                ? malloc(sizeof *update + count * (sizeof argument + sizeof(void *)) + bytes)
                                : NULL;
    if (!update)
        return NULL;
    *update = (struct update){.function = function, OBSERVE(contexts_generation), (unsigned)count};
    update->pointers = (void **)&update->arguments[count];
    char *value = (char *)&update->pointers[count];
    for (size_t i = 0; i < count; value += roundup(update->arguments[i++].size, sizeof(void *))) {
        ask_argument(function, is_function, i, &update->arguments[i]);
        update->pointers[i] = value;
    }
    return update;
}

/* The arguments come one by one, or in one buffer. */
static bool keep_arguments(struct update *update, const CUDA_KERNEL_NODE_PARAMS_v1 *given)
{
    const char *buffer = NULL;
    size_t bytes = 0;
    for (void **extra = given->kernelParams ? NULL : given->extra; extra && *extra != CU_LAUNCH_PARAM_END;
         extra += 2)
        if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER)
            buffer = extra[1];
        else if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE)
            bytes = *(size_t *)extra[1];
    for (unsigned i = 0; i < update->count; i++) {
        struct argument argument = update->arguments[i];
        if (!given->kernelParams && (!buffer || argument.offset + argument.size > bytes))
            return false;
        memcpy(update->pointers[i], given->kernelParams ? given->kernelParams[i] : buffer + argument.offset,
               argument.size);
    }
    update->parameters.kernel.kernelParams = update->pointers;
    update->parameters.kernel.extra = NULL;
    return true;
}

bool updates_keep(struct updates *updates, const struct nodes *nodes, size_t index, const void *parameters)
{
    if (!updates->by_node &&
        !(updates->by_node = calloc(updates->count = nodes->count, sizeof(struct update *))))
        return false;
    enum work_kind kind = nodes->all[index].key.kind;
    const CUDA_KERNEL_NODE_PARAMS *kernel = parameters;
    void *function = kind != WORK_KERNEL ? NULL : (void *)kernel->func ?: kernel->kern;
    struct update *update = updates->by_node[index];
    if (!update || update->function != function || update->generation != OBSERVE(contexts_generation)) {
        free(update);
        if (!(update = updates->by_node[index] = make_for(function)))
            return false;
    }
    update->kind = kind;
    update->is_new = true;
    if (kind != WORK_KERNEL) {
        memcpy(&update->parameters, parameters,
               kind == WORK_COPY ? sizeof(CUDA_MEMCPY3D) : sizeof(CUDA_MEMSET_NODE_PARAMS));
        return true;
    }
    memcpy(&update->parameters, parameters, sizeof(CUDA_KERNEL_NODE_PARAMS_v1));
    update->parameters.kernel.kern = kernel->func ? NULL : kernel->kern;
    update->parameters.kernel.ctx = kernel->func ? NULL : kernel->ctx;
    return keep_arguments(update, parameters);
}

bool updates_keep_like(struct updates *updates, const struct nodes *nodes, size_t index, CUgraphNode like)
{
    enum work_kind kind = nodes->all[index].key.kind;
    union parameters parameters = {0};
    return !(kind == WORK_KERNEL ? driver.cuGraphKernelNodeGetParams(like, &parameters.kernel)
             : kind == WORK_COPY ? driver.cuGraphMemcpyNodeGetParams(like, &parameters.copy)
                                 : driver.cuGraphMemsetNodeGetParams(like, &parameters.fill)) &&
           updates_keep(updates, nodes, index, &parameters);
}

bool updates_apply(struct updates *updates, const CUgraphNode *copies)
{
    for (size_t i = 0; updates->by_node && i < updates->count; i++) {
        struct update *update = updates->by_node[i];
        if (!update || !update->is_new)
            continue;
        update->is_new = false;
        if (update->kind == WORK_KERNEL
                ? driver.cuGraphKernelNodeSetParams(copies[i], &update->parameters.kernel)
            : update->kind == WORK_COPY
                ? driver.cuGraphMemcpyNodeSetParams(copies[i], &update->parameters.copy)
                : driver.cuGraphMemsetNodeSetParams(copies[i], &update->parameters.fill))
            return false;
    }
    return true;
}

void updates_free(struct updates *updates)
{
    for (size_t i = 0; updates->by_node && i < updates->count; i++)
        free(updates->by_node[i]);
    free((void *)updates->by_node);
    *updates = (struct updates){0};
}
