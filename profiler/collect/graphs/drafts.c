#include "profiler/collect/graphs/drafts.h"

#include "profiler/collect/count/phases.h"
#include "profiler/collect/stacks/stacks.h"
#include "profiler/profile/totals.h"
#include <stdlib.h>
#include <string.h>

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

const struct origin *drafts_origin(const struct draft *draft, CUgraphNode node)
{
    return draft ? map_find_pointer(&draft->origins, node) : NULL;
}

static void add_origin(CUgraph graph, CUgraphNode node, const struct origin *origin, const CUgraph *bodies)
{
    struct draft *draft = find_or_add(graph);
    struct origin *kept = draft ? malloc(sizeof *kept + origin->body_count * sizeof(CUgraph)) : NULL;
    if (!kept)
        return;
    *kept = *origin;
    for (unsigned i = 0; bodies && i < origin->body_count; i++)
        kept->bodies[i] = bodies[i];
    free(map_find_pointer(&draft->origins, node));
    if (!map_set_pointer(&draft->origins, node, kept))
        free(kept);
}

void drafts_note_capture(struct thread *thread, const struct work_item *item)
{
    if (item->operation->kernel)
        __atomic_add_fetch(&item->operation->kernel->captured, 1, __ATOMIC_RELAXED);
    struct origin origin = {item->handle != NULL, .phase = phases_now()};
    if (totals_is_library(thread->row->callee->library))
        origin = (struct origin){origin.is_kernel, thread->row,       thread->row->callee->id,
                                 origin.phase,     thread->call_size, .leads = !thread->queued++};
    origin.stack = stacks_take(BUDGET_CAPTURE);
    CUstreamCaptureStatus status;
    CUgraph graph = NULL;
    const CUgraphNode *last;
    const CUgraphEdgeData *edges;
    size_t count = 0;
    if ((!origin.call && !origin.phase && !origin.stack) ||
        driver.cuStreamGetCaptureInfo_v3(item->stream, &status, NULL, &graph, &last, &edges, &count) ||
        !graph || count != 1)
        return;
    lock_take(LOCK_DRAFTS);
    add_origin(graph, *last, &origin, NULL);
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
    map_clear(&draft->origins, free);
    free(draft);
}

void drafts_note_bodies(CUgraph graph, CUgraphNode node, const CUgraph *bodies, unsigned count)
{
    lock_take(LOCK_DRAFTS);
    add_origin(graph, node, &(struct origin){.body_count = count}, bodies);
    for (unsigned i = 0; i < count; i++) {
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
    size_t count = 0, copies = 0;
    CUgraphNode *nodes = drafts_list_nodes(original, &count), *same = drafts_list_nodes(copy, &copies);
    for (size_t i = 0; nodes && same && count == copies && i < count; i++) {
        const struct origin *origin = drafts_origin(from, nodes[i]);
        CUgraph parts[2];
        if (origin && !origin->body_count) {
            add_origin(copy, same[i], origin, NULL);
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
