#include "profiler/collect/graphs/model.h"

#include "profiler/collect/cuda/contexts.h"
#include <stdlib.h>

void model_begin(struct model *model, CUgraph source, const struct nodes *nodes,
                 const struct context *context)
{
    struct loan *loan = loans_borrow(source, nodes, context);
    *model = (struct model){loan, .reason = loan ? REASON_NONE : REASON_LARGE};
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

void model_note_new_kernel(struct model *model)
{
    model->outdated_in = model->outdated_in ?: OBSERVE(contexts_generation);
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

/* The program may unload a kernel that it has replaced, which the driver would then meet in our graph. */
enum graph_reason model_complete(struct model *model, const struct nodes *nodes)
{
    if (model->outdated_in && model->outdated_in != OBSERVE(contexts_generation))
        model->reason = model->reason ?: REASON_UPDATED;
    enum graph_reason reason = take_clone(model, nodes);
    if (reason)
        return reason;
    model->outdated_in = 0;
    return model->reason = updates_apply(&model->updates, model->copies) ? REASON_NONE : REASON_REFUSED;
}
