/* What the simulated CUPTI needs of the driver, and what its client needs to wait for an idle GPU. */
#include "tests/sim/tool.h"

#include "driver.h"

static const struct sim_tool *_Atomic attached_tool;

EXPORT void sim_attach(const struct sim_tool *tool)
{
    attached_tool = tool;
}

EXPORT bool sim_has_tool(void)
{
    return attached_tool;
}

API cuCtxRecordEvent(CUcontext context, CUevent event)
{
    bool is_idle;
    TRY(object_check(event, EVENT));
    TRY(capture_check_context(context));
    timeline_record(timeline_last_stream(context, &is_idle), event);
    return CUDA_SUCCESS;
}

/* The first GPU's primary one, or NULL. */
static CUcontext first_context(void)
{
    CUcontext context = NULL;
    unsigned flags;
    int is_active = 0;
    cuDevicePrimaryCtxGetState(0, &flags, &is_active);
    if (is_active && !cuDevicePrimaryCtxRetain(&context, 0))
        cuDevicePrimaryCtxRelease(0);
    return context;
}

EXPORT bool sim_is_idle(void)
{
    CUcontext context = first_context();
    bool is_idle = true;
    if (context)
        timeline_last_stream(context, &is_idle);
    return is_idle;
}

EXPORT void sim_poison(void)
{
    CUcontext context = first_context();
    if (context)
        context->sticky = CUDA_ERROR_LAUNCH_FAILED;
}

EXPORT uint64_t sim_now(void)
{
    return timeline_now();
}

void tool_show_call(const char *function)
{
    const struct sim_tool *tool = attached_tool;
    if (tool)
        tool->call(function);
}

void tool_show_query(void)
{
    const struct sim_tool *tool = attached_tool;
    if (tool)
        tool->query();
}

void tool_show_work(CUstream stream, const struct work *work, bool in_graph, struct span span)
{
    const struct sim_tool *tool = attached_tool;
    if (tool && (work->name || work->bytes))
        tool->work(&(struct sim_work){work->name ? work->name->text : NULL, in_graph ? NULL : work->shape,
                                      work->source, work->is_host_copy, in_graph, work->bytes, span.start,
                                      span.end, work->word, (uint32_t)stream->object.context->device,
                                      (uint32_t)stream->object.id});
}
