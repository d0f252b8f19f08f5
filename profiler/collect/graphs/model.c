#include "profiler/collect/graphs/model.h"

#include "profiler/collect/cuda/contexts.h"
#include <stdlib.h>

void model_begin(struct model *model, CUgraph source, const struct nodes *nodes,
                 const struct context *context)
{
    struct loan *loan = loans_borrow(source, nodes, context);
    *model = (struct model){loan, .generation = OBSERVE(contexts_generation),
                            .reason = loan ? REASON_NONE : REASON_LARGE};
}

void model_end(struct model *model, bool alive)
{
    loans_end(model->loan);
    if (model->graph && alive)
        driver.cuGraphDestroy(model->graph);
    free(model->copies);
    updates_free(&model->updates);
    *model = (struct model){0};
}

static enum graph_reason take_clone(struct model *model, const struct nodes *nodes)
{
    if (model->graph || model->reason)
        return model->reason;
    if (!model->loan || (!model->copies && !(model->copies = calloc(nodes->count, sizeof(CUgraphNode)))))
        return model->reason = REASON_LARGE;
    enum graph_reason reason = loans_clone(model->loan, nodes, &model->graph, model->copies);
    if (reason == REASON_THREADS)
        return reason;
    loans_end(model->loan);
    model->loan = NULL;
    return model->reason = reason;
}

/* The program may unload a kernel that it replaces, which the driver would then meet in our graph. */
enum graph_reason model_complete(struct model *model, const struct nodes *nodes)
{
    uint32_t generation = OBSERVE(contexts_generation);
    if (model->has_old_kernels && model->generation != generation)
        model->reason = model->reason ?: REASON_UPDATED;
    enum graph_reason reason = take_clone(model, nodes);
    if (reason)
        return reason;
    model->has_old_kernels = false;
    model->generation = generation;
    return model->reason = updates_apply(&model->updates, model->copies) ? REASON_NONE : REASON_REFUSED;
}
