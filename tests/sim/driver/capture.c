/* Stream capture, the calls that break it, and the graphs that it makes.
 * driver_lock guards every capture. */
#include <stdlib.h>
#include <string.h>

#include "graph.h"

struct capture {
    LIST_ENTRY(capture) link;
    CUgraph graph; /* its id is the capture's */
    CUstream origin;
    CUstreamCaptureMode mode;
    pthread_t thread;
    bool invalid;
};

static LIST_HEAD(, capture) captures;
static atomic_int capture_count;
static __thread CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static CUresult invalidate(struct capture *capture, CUresult error)
{
    capture->invalid = true;
    return error;
}

CUresult capture_check_unsafe(void)
{
    if (!capture_count || thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return CUDA_SUCCESS;
    LOCKED(&driver_lock);
    CUresult result = CUDA_SUCCESS;
    for (struct capture *capture = LIST_FIRST(&captures); capture; capture = LIST_NEXT(capture, link))
        if (pthread_equal(capture->thread, pthread_self()) ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED
                                                           : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                                                                 thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL)
            result = invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return result;
}

/* Whether using this stream would implicitly wait for the capture. */
static bool is_implied(CUstream stream, const struct capture *capture)
{
    return stream == capture->origin->object.context->legacy &&
           !(capture->origin->flags & CU_STREAM_NON_BLOCKING);
}

CUresult capture_check_stream(CUstream stream)
{
    if (!capture_count)
        return CUDA_SUCCESS;
    LOCKED(&driver_lock);
    if (stream->capture)
        return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    CUresult result = CUDA_SUCCESS;
    for (struct capture *capture = LIST_FIRST(&captures); capture; capture = LIST_NEXT(capture, link))
        if (is_implied(stream, capture))
            result = invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    return result;
}

CUresult capture_check_context(CUcontext context)
{
    LOCKED(&driver_lock);
    CUresult result = CUDA_SUCCESS;
    for (struct capture *capture = LIST_FIRST(&captures); capture; capture = LIST_NEXT(capture, link))
        if (capture->origin->object.context == context)
            result = invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return result;
}

static struct capture *find(uint64_t id)
{
    for (struct capture *capture = LIST_FIRST(&captures); capture; capture = LIST_NEXT(capture, link))
        if (capture->graph->object.id == id)
            return capture;
    return NULL;
}

CUresult capture_check_event(CUevent event)
{
    if (!event->capture_id)
        return CUDA_SUCCESS;
    LOCKED(&driver_lock);
    struct capture *capture = find(event->capture_id);
    return capture ? invalidate(capture, CUDA_ERROR_CAPTURED_EVENT) : CUDA_ERROR_INVALID_VALUE;
}

CUresult capture_begin(CUstream stream, CUstreamCaptureMode mode)
{
    VALID(mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    REQUIRE(stream != stream->object.context->legacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    LOCKED(&driver_lock);
    REQUIRE(!stream->capture, CUDA_ERROR_ILLEGAL_STATE);
    struct capture *capture = calloc(1, sizeof *capture);
    capture->graph = graph_new();
    capture->origin = stream;
    capture->mode = mode;
    capture->thread = pthread_self();
    LIST_INSERT_HEAD(&captures, capture, link);
    capture_count++;
    stream->captured.count = 0;
    stream->capture = capture;
    return CUDA_SUCCESS;
}

/* Returns the graph, or NULL if the capture was invalid. */
static CUgraph finish(struct capture *capture)
{
    struct objects *streams = &capture->origin->object.context->owned[STREAM];
    for (struct object *each = TAILQ_FIRST(streams); each; each = TAILQ_NEXT(each, link))
        if (((CUstream)each)->capture == capture)
            ((CUstream)each)->capture = NULL;
    CUgraph graph = capture->invalid ? NULL : capture->graph;
    if (!graph)
        graph_destroy(capture->graph);
    LIST_REMOVE(capture, link);
    capture_count--;
    free(capture);
    return graph;
}

CUresult capture_end(CUstream stream, CUgraph *graph)
{
    VALID(graph);
    LOCKED(&driver_lock);
    struct capture *capture = stream->capture;
    REQUIRE(capture, CUDA_ERROR_ILLEGAL_STATE);
    if (capture->origin != stream)
        return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && !pthread_equal(capture->thread, pthread_self()))
        return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    *graph = finish(capture);
    return *graph ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

void capture_drop(CUstream stream)
{
    struct capture *capture = stream->capture;
    if (capture && capture->origin == stream) {
        capture->invalid = true;
        finish(capture);
    }
}

CUresult capture_status(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id)
{
    VALID(status);
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (!capture_count)
        return CUDA_SUCCESS;
    LOCKED(&driver_lock);
    for (struct capture *capture = LIST_FIRST(&captures); capture; capture = LIST_NEXT(capture, link)) {
        REQUIRE(!is_implied(stream, capture), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
        if (capture != stream->capture)
            continue;
        *status = capture->invalid ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
        if (id)
            *id = capture->graph->object.id;
    }
    return CUDA_SUCCESS;
}

static struct CUgraphNode_st node_of(const struct work *work)
{
    const CUlaunchConfig *shape = work->shape;
    unsigned cluster = 0;
    for (unsigned i = 0; shape && i < shape->numAttrs; i++)
        if (shape->attrs[i].id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
            cluster = shape->attrs[i].value.clusterDim.x;
    if (shape)
        return (struct CUgraphNode_st){CU_GRAPH_NODE_TYPE_KERNEL, .work = *work, .cluster = cluster,
                                       .kernel = {work->function, shape->gridDimX, shape->gridDimY,
                                                  shape->gridDimZ, shape->blockDimX, shape->blockDimY,
                                                  shape->blockDimZ, shape->sharedMemBytes,
                                                  .ctx = work->function->context}};
    if (work->pattern_bytes)
        return (struct CUgraphNode_st){CU_GRAPH_NODE_TYPE_MEMSET, .work = *work,
                                       .fill = {(uintptr_t)work->target, 0, work->pattern,
                                                work->pattern_bytes, work->bytes / work->pattern_bytes, 1}};
    return (struct CUgraphNode_st){CU_GRAPH_NODE_TYPE_MEMCPY, .work = *work,
                                   .copy = {.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                                            .srcDevice = (uintptr_t)work->source,
                                            .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                                            .dstDevice = (uintptr_t)work->target,
                                            .WidthInBytes = work->bytes,
                                            .Height = 1,
                                            .Depth = 1}};
}

CUresult capture_add(CUstream stream, const struct work *work)
{
    LOCKED(&driver_lock);
    REQUIRE(stream->capture && !stream->capture->invalid, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    struct last_nodes *last = &stream->captured;
    struct CUgraphNode_st model = node_of(work);
    *last = (struct last_nodes){{graph_add(stream->capture->graph, &model, last->nodes, last->count)}, 1};
    return CUDA_SUCCESS;
}

CUresult capture_join(CUstream stream, CUevent event)
{
    LOCKED(&driver_lock);
    struct capture *capture = find(event->capture_id);
    struct last_nodes *last = &stream->captured;
    VALID(capture);
    if (stream->capture && stream->capture != capture)
        return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
    last->count = stream->capture ? last->count : 0;
    stream->capture = capture;
    for (size_t i = 0, at = 0; i < event->captured.count; i++, at = 0) {
        while (at < last->count && last->nodes[at] != event->captured.nodes[i])
            at++;
        VALID(at < COUNT_OF(last->nodes));
        last->nodes[at] = event->captured.nodes[i];
        last->count += at == last->count;
    }
    return CUDA_SUCCESS;
}

API cuStreamGetCaptureInfo_v3(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                              const CUgraphNode **last, const CUgraphEdgeData **edges, size_t *count)
{
    static const CUgraphEdgeData plain[COUNT_OF(stream->captured.nodes)];
    REQUIRE(!driver.is_old, CUDA_ERROR_NOT_SUPPORTED);
    stream = OR_DEFAULT(stream);
    TRY(stream_resolve(&stream));
    TRY(capture_status(stream, status, id));
    if (*status == CU_STREAM_CAPTURE_STATUS_ACTIVE) {
        *graph = stream->capture->graph;
        *last = stream->captured.nodes;
        *edges = plain;
        *count = stream->captured.count;
    }
    return CUDA_SUCCESS;
}

API cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    TRY(driver_check());
    VALID(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    CUstreamCaptureMode previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}

/* A route that no header declares, as a newer driver might have. */
API sim_begin_capture(CUstream stream)
{
    return capture_begin(stream, CU_STREAM_CAPTURE_MODE_RELAXED);
}
