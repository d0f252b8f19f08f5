/* Follows graphs as the program builds, instantiates, updates and destroys them. Their launches are in
 * work.c. */
#include "profiler/collect/graphs/graphs.h"
#include "profiler/collect/graphs/drafts.h"
#include "profiler/collect/graphs/loans.h"
#include "profiler/collect/graphs/repeats.h"
#include "shim/hook.h"
#include <string.h>

static bool succeeded(const struct call *call)
{
    return !call->status && OBSERVE(driver_ready);
}

#define RESULT(type, place) (*(type *)call_pointer(call, place))

/* Hooks that name parameters do not apply to the first version of a kernel node's, so these go by place. */
static void *pointer_at(const struct call *call, unsigned place)
{
    return (void *)(uintptr_t)call->words[1 + place]; /* NOLINT(performance-no-int-to-ptr) */
}

static void before_any(struct call *call UNUSED)
{
    loans_begin_call();
}

static void after_any(struct call *call UNUSED)
{
    loans_end_call();
}

/* The graph or the node that a function changes is among its first three arguments. */
static void before_edit(struct call *call)
{
    const char *rest = call->api->description.parameters;
    for (unsigned place = 0; rest && place < 3; place++, rest = strchr(rest + 1, ' '))
        loans_note_edit(pointer_at(call, place));
}

static void before_rewrite(struct call *call UNUSED)
{
    PUBLISH(drafts_were_edited, true);
}

static void before_capture_begin(struct call *call UNUSED)
{
    if (repeats_are_expected())
        loans_let_spare_go();
}

static void after_capture_begin(struct call *call)
{
    if (!succeeded(call))
        return;
    drafts_begin_capture(call_stream(call, call_pointer(call, 0)));
    if (call->thread)
        repeats_begin(call->thread);
}

static void after_capture_end(struct call *call)
{
    if (!call->status && call->thread && call_pointer(call, 0))
        drafts_end_capture(call->thread, stream_id(NULL, call_stream(call, call_pointer(call, 1))),
                           RESULT(CUgraph, 0));
}

static void after_create(struct call *call)
{
    if (succeeded(call))
        drafts_forget(RESULT(CUgraph, 0));
}

static void after_clone(struct call *call)
{
    if (succeeded(call))
        drafts_note_clone(RESULT(CUgraph, 0), call_pointer(call, 1));
}

static void after_add_child(struct call *call)
{
    if (succeeded(call))
        drafts_note_child(call_pointer(call, 0), RESULT(CUgraphNode, 1), call_pointer(call, 2));
}

static void after_get_child(struct call *call)
{
    if (succeeded(call))
        drafts_note_part(RESULT(CUgraph, 0));
}

static void after_retain(struct call *call)
{
    if (succeeded(call))
        drafts_note_user_object(call_pointer(call, 0));
}

static void before_destroy(struct call *call)
{
    if (!OBSERVE(driver_ready))
        return;
    drafts_forget(call_pointer(call, 0));
    if (loans_keep(call_pointer(call, 0))) {
        call->real = NULL;
        call->status = CUDA_SUCCESS;
    }
}

static void after_instantiate(struct call *call)
{
    const CUDA_GRAPH_INSTANTIATE_PARAMS *parameters = call_pointer(call, 3);
    uint64_t began = clock_ticks();
    if (succeeded(call))
        graphs_note_instantiation(RESULT(CUgraphExec, 0), call_pointer(call, 1),
                                  parameters ? parameters->flags : call_argument(call, 2));
    calls_exclude_since(began);
}

/* Returns whether the update was made. */
static bool note_outcome(const struct call *call)
{
    if (call->status && OBSERVE(driver_ready))
        graphs_note_refusal(pointer_at(call, 0));
    return succeeded(call);
}

static void after_update(struct call *call)
{
    uint64_t began = clock_ticks();
    if (note_outcome(call))
        graphs_note_update(call_pointer(call, 0), call_pointer(call, 1));
    calls_exclude_since(began);
}

static void note_node_update(struct call *call, CUgraphNodeType type, const void *parameters)
{
    if (note_outcome(call))
        graphs_note_node_update(pointer_at(call, 0), pointer_at(call, 1), type, parameters);
}

static void after_kernel_update(struct call *call)
{
    note_node_update(call, CU_GRAPH_NODE_TYPE_KERNEL, pointer_at(call, 2));
}

static void after_other_update(struct call *call)
{
    note_node_update(call,
                     call_has(call, 0)   ? CU_GRAPH_NODE_TYPE_MEMCPY
                     : call_has(call, 1) ? CU_GRAPH_NODE_TYPE_MEMSET
                     : call_has(call, 2) ? CU_GRAPH_NODE_TYPE_GRAPH
                                         : CU_GRAPH_NODE_TYPE_EMPTY,
                     pointer_at(call, 2));
}

static void after_enable(struct call *call)
{
    if (note_outcome(call))
        graphs_note_enabled(call_pointer(call, 0), call_pointer(call, 1), (unsigned)call_argument(call, 2));
}

#if CUDA_VERSION >= 12030
/* The graph may move into the new node. */
static void before_add_any(struct call *call)
{
    const CUgraphNodeParams *node = call_pointer(call, 2);
    if (node && node->type == CU_GRAPH_NODE_TYPE_GRAPH)
        loans_note_edit(node->graph.graph);
}

static void after_add_any(struct call *call)
{
    const CUgraphNodeParams *node = call_pointer(call, 2);
    if (succeeded(call) && node->type == CU_GRAPH_NODE_TYPE_GRAPH)
        drafts_note_child(call_pointer(call, 0), RESULT(CUgraphNode, 1), node->graph.graph);
    else if (succeeded(call) && node->type == CU_GRAPH_NODE_TYPE_CONDITIONAL)
        drafts_note_bodies(call_pointer(call, 0), RESULT(CUgraphNode, 1), node->conditional.phGraph_out,
                           node->conditional.size);
}

/* Each newer form of parameters begins with the older one. */
static void after_any_update(struct call *call)
{
    const CUgraphNodeParams *node = pointer_at(call, 2);
    if (note_outcome(call))
        note_node_update(call, node->type,
                         node->type == CU_GRAPH_NODE_TYPE_GRAPH    ? (const void *)node->graph.graph
                         : node->type == CU_GRAPH_NODE_TYPE_MEMCPY ? (const void *)&node->memcpy.copyParams
                                                                   : (const void *)&node->kernel);
}
#endif

static void before_upload(struct call *call)
{
    if (OBSERVE(driver_ready))
        graphs_before_upload(call_pointer(call, 0), call_stream(call, call_pointer(call, 1)));
}

static void before_executable_destroy(struct call *call)
{
    if (OBSERVE(driver_ready))
        graphs_forget(call_pointer(call, 0));
}

const struct hook hooks_graphs[] = {
    {"!cuGraphics* !cuGraphLaunch cuGraph*", "", before_any, after_any},
    {"!cuGraphics* !cuGraphExec* !cuGraphNodeSetEnabled cuGraphAdd* cuGraphRe* cuGraph*Set* cuGraph*Copy* "
     "cuGraphDestroyNode cuGraphCond* cuStreamBegin*ToGraph",
     "", before_edit},
    {"!cuGraphics* !cuGraphExec* !cuGraphNodeSetEnabled cuGraph*Dependencies cuGraph*Set* cuGraph*Copy* "
     "cuGraphDestroyNode cuStreamBegin*ToGraph cuStreamUpdateCapture*",
     "", before_rewrite},
    {"cuStreamBeginCapture", "hStream", before_capture_begin, after_capture_begin},
    {"cuStreamEndCapture", "phGraph hStream", NULL, after_capture_end},
    {"cuGraphCreate", "phGraph", NULL, after_create},
    {"cuGraphClone", "phGraphClone originalGraph", NULL, after_clone},
    {"cuGraphAddChildGraphNode", "hGraph phGraphNode childGraph", NULL, after_add_child},
    {"cuGraphChildGraphNodeGetGraph", "phGraph", NULL, after_get_child},
    {"cuGraphRetainUserObject", "graph", NULL, after_retain},
    {"cuGraphDestroy", "hGraph", before_destroy},
    {"cuGraphInstantiate*", "phGraphExec hGraph flags? instantiateParams?", NULL, after_instantiate},
    {"cuGraphExecUpdate", "hGraphExec hGraph", NULL, after_update},
    {"cuGraphExecKernelNodeSetParams", "", NULL, after_kernel_update},
#if CUDA_VERSION >= 12030
    {"cuGraphAddNode", "hGraph phGraphNode nodeParams", before_add_any, after_add_any},
    {"cuGraphExecNodeSetParams", "", NULL, after_any_update},
#endif
    {"!cuGraphExecKernelNodeSetParams cuGraphExec?*NodeSet*", "copyParams? memsetParams? childGraph?", NULL,
     after_other_update},
    {"cuGraphNodeSetEnabled", "hGraphExec hNode isEnabled", NULL, after_enable},
    {"cuGraphUpload", "hGraph|hGraphExec hStream", before_upload},
    {"cuGraphExecDestroy", "hGraphExec", before_executable_destroy},
    {NULL},
};
