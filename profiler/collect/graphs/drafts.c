#include "profiler/collect/graphs/drafts.h"

#include "profiler/collect/count/phases.h"
#include "profiler/collect/graphs/repeats.h"
#include "profiler/collect/stacks/recall.h"
#include "profiler/profile/totals.h"
#include <stdlib.h>
#include <string.h>

bool drafts_were_edited;

static struct map drafts; /* by handle, under LOCK_DRAFTS */

static struct draft *find(CUgraph graph)
{
    return map_find_pointer(&drafts, graph);
}

static struct draft *find_or_add(CUgraph graph)
{
    struct draft *draft = find(graph);
    if (draft || !(draft = calloc(1, sizeof *draft)))
        return draft;
    draft->handle = graph;
    if (map_set_pointer(&drafts, graph, draft))
        return draft;
    free(draft);
    return NULL;
}

/* Nodes that have since been destroyed, or that another thread overtook, leave origins to pass over. */
const struct origin *drafts_origin(const struct draft *draft, CUgraphNode node, size_t *cursor)
{
    enum { MOST_PASSED = 64 };
    for (size_t at = *cursor; draft && at < MIN(draft->count, *cursor + MOST_PASSED); at++)
        if (draft->origins[at].node == node) {
            *cursor = at + 1;
            return &draft->origins[at];
        }
    return NULL;
}

static struct origin *add_origin(struct draft *draft, const struct origin *origin)
{
    if (draft && draft->count == draft->capacity) {
        size_t capacity = MAX(2 * draft->capacity, 16);
        struct origin *origins = reallocarray(draft->origins, capacity, sizeof *origins);
        if (!origins)
            return NULL;
        draft->origins = origins;
        draft->capacity = capacity;
    }
    return draft ? memcpy(&draft->origins[draft->count++], origin, sizeof *origin) : NULL;
}

static CUgraph ask_capture(CUstream stream, CUgraphNode *only_last)
{
    CUstreamCaptureStatus status;
    CUgraph graph = NULL;
    const CUgraphNode *last;
    const CUgraphEdgeData *edges;
    size_t count = 0;
    if (driver.cuStreamGetCaptureInfo_v3(stream, &status, NULL, &graph, &last, &edges, &count))
        return NULL;
    *only_last = graph && count == 1 ? *last : NULL;
    return graph;
}

void drafts_begin_capture(CUstream stream)
{
    drafts_forget(ask_capture(stream, &(CUgraphNode){NULL}));
}

void drafts_end_capture(struct thread *thread, uintptr_t stream_id, CUgraph graph)
{
    lock_take(LOCK_DRAFTS);
    struct draft *draft = find_or_add(graph);
    if (draft && stream_id == thread->capture.stream_id) {
        draft->digest = thread->capture.digest;
        draft->digested = thread->capture.count;
        draft->is_brief = thread->capture.is_brief;
    }
    lock_release(LOCK_DRAFTS);
    thread->capture = (struct thread_capture){0};
}

uint64_t drafts_digest(const struct draft *draft, size_t nodes)
{
    return draft && draft->digested == nodes && !OBSERVE(drafts_were_edited) ? draft->digest : 0;
}

void drafts_note_capture(struct thread *thread, const struct work_item *item)
{
    bool leads = repeats_note_work(thread, item);
    if (thread->capture.is_brief)
        return;
    struct origin origin = {.key = {.kind = item->key.kind, .phase = phases_now()},
                            .traits = traits_of(item->config)};
    if (budget_left(BUDGET_CAPTURE) > 0)
        origin.stack = recall_stack(BUDGET_CAPTURE, item->operation);
    if (totals_is_library(thread->row->callee->library)) {
        origin.leads = leads;
        origin.call = thread->row;
        origin.key.callee = thread->row->callee->id;
        origin.key.call_size = thread->call_size;
    }
    if (item->key.kind == WORK_KERNEL && item->key.block[0]) {
        origin.function = item->handle;
        origin.context = item->context->handle;
        origin.key.dynamic_shared = item->key.dynamic_shared;
        memcpy(origin.key.grid, item->key.grid, sizeof origin.key.grid);
        memcpy(origin.key.block, item->key.block, sizeof origin.key.block);
    }
    CUgraph graph = ask_capture(item->stream, &origin.node);
    if (!origin.node)
        return;
    lock_take(LOCK_DRAFTS);
    struct draft *draft = find_or_add(graph);
    if (add_origin(draft, &origin)) {
        draft->is_forked |= draft->count > 1 && draft->stream_id != item->stream_id;
        draft->stream_id = item->stream_id;
    }
    lock_release(LOCK_DRAFTS);
}

void drafts_note_user_object(CUgraph graph)
{
    lock_take(LOCK_DRAFTS);
    struct draft *draft = find_or_add(graph);
    if (draft)
        draft->holds_objects = true;
    lock_release(LOCK_DRAFTS);
}

/* A part's draft goes with that of its whole. */
static void join(CUgraph whole, CUgraph part)
{
    struct draft *outer = find_or_add(whole), *inner = find_or_add(part);
    if (!outer || !inner || inner->whole || inner == outer)
        return;
    inner->is_part = true;
    inner->whole = outer;
    inner->next_part = outer->first_part;
    outer->first_part = inner;
}

static void forget(struct draft *draft) /* NOLINT(misc-no-recursion): as deep as the program nests graphs */
{
    if (!draft)
        return;
    struct draft **link = draft->whole ? &draft->whole->first_part : NULL;
    while (link && *link != draft)
        link = &(*link)->next_part;
    if (link)
        *link = draft->next_part;
    for (struct draft *part = draft->first_part, *next; part; part = next) {
        next = part->next_part;
        part->whole = NULL;
        forget(part);
    }
    map_set_pointer(&drafts, draft->handle, NULL);
    for (size_t i = 0; i < draft->count; i++)
        free((void *)draft->origins[i].bodies);
    free(draft->origins);
    free(draft);
}

void drafts_note_bodies(CUgraph graph, CUgraphNode node, const CUgraph *bodies, unsigned count)
{
    lock_take(LOCK_DRAFTS);
    struct origin *origin = add_origin(find_or_add(graph), &(struct origin){node, .key.kind = WORK_KINDS});
    if (origin)
        origin->bodies = (CUgraph *)calloc(count, sizeof(CUgraph));
    for (unsigned i = 0; i < count; i++) {
        if (origin && origin->bodies)
            origin->bodies[origin->body_count++] = bodies[i];
        forget(find(bodies[i]));
        join(graph, bodies[i]);
    }
    lock_release(LOCK_DRAFTS);
}

CUgraphNode *drafts_list_nodes(CUgraph graph, size_t *count)
{
    CUgraphNode *nodes =
        driver.cuGraphGetNodes(graph, NULL, count) ? NULL : calloc(*count + 1, sizeof(CUgraphNode));
    if (nodes && (!*count || !driver.cuGraphGetNodes(graph, nodes, count)))
        return nodes;
    free(nodes);
    return NULL;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the program nests graphs */
static void copy_draft(CUgraph copy, CUgraph original)
{
    const struct draft *from = find(original);
    forget(find(copy));
    struct draft *to = from ? find_or_add(copy) : NULL;
    if (!to)
        return;
    to->holds_objects = from->holds_objects;
    to->is_forked = from->is_forked;
    size_t count = 0, copies = 0, cursor = 0;
    CUgraphNode *nodes = drafts_list_nodes(original, &count), *same = drafts_list_nodes(copy, &copies);
    for (size_t i = 0; nodes && same && count == copies && i < count; i++) {
        const struct origin *origin = drafts_origin(from, nodes[i], &cursor);
        CUgraph parts[2];
        struct origin *copied = origin && !origin->bodies ? add_origin(to, origin) : NULL;
        if (copied) {
            copied->node = same[i];
        } else if (from->first_part && !driver.cuGraphChildGraphNodeGetGraph(nodes[i], &parts[0]) &&
                   !driver.cuGraphChildGraphNodeGetGraph(same[i], &parts[1])) {
            copy_draft(parts[1], parts[0]);
            join(copy, parts[1]);
        }
    }
    free(nodes);
    free(same);
}

void drafts_note_clone(CUgraph copy, CUgraph original)
{
    lock_take(LOCK_DRAFTS);
    copy_draft(copy, original);
    lock_release(LOCK_DRAFTS);
}

void drafts_note_child(CUgraph graph, CUgraphNode node, CUgraph child)
{
    CUgraph held;
    if (driver.cuGraphChildGraphNodeGetGraph(node, &held))
        return;
    lock_take(LOCK_DRAFTS);
    if (held != child)
        copy_draft(held, child);
    join(graph, held);
    lock_release(LOCK_DRAFTS);
}

void drafts_note_part(CUgraph part)
{
    lock_take(LOCK_DRAFTS);
    struct draft *draft = find_or_add(part);
    if (draft)
        draft->is_part = true;
    lock_release(LOCK_DRAFTS);
}

void drafts_forget(CUgraph graph)
{
    lock_take(LOCK_DRAFTS);
    forget(find(graph));
    lock_release(LOCK_DRAFTS);
}

const struct draft *drafts_find(CUgraph graph)
{
    lock_take(LOCK_DRAFTS);
    const struct draft *draft = find(graph);
    lock_release(LOCK_DRAFTS);
    return draft;
}
