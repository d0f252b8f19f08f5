#include "profiler/collect/graphs/counts.h"

#include "profiler/collect/count/phases.h"
#include "profiler/collect/cuda/shape.h"
#include "profiler/collect/lasting.h"
#include "profiler/collect/stacks/places.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_ALIKE = 4,         /* living graphs of the same nodes that get names of their own */
    MOST_MEMBERS = 1 << 17, /* of all mixes. Past that, each launch of a new one goes through its nodes */
};

/* These change under LOCK_GRAPHS. */
static struct map names, mixes;
static size_t members;

static struct context *context_for(const struct node *node, struct context *launched_in)
{
    return (node->context ? context_find(node->context) : NULL) ?: launched_in;
}

/* Sets *known for a kernel. */
static struct operation *operation_for(const struct node *node, struct thread *thread,
                                       struct context *context, struct known_handle **known)
{
    *known = NULL;
    if (node->key.kind == WORK_COPY)
        return copies_operation(node->from, node->to);
    if (node->key.kind == WORK_MEMSET)
        return copies_memset_operation();
    if (node->key.kind == WORK_KERNEL)
        *known = operation_of(thread, node->function, context_for(node, context));
    return *known ? (*known)->operation : NULL;
}

/* A sum, because threads and frameworks may add the nodes of parallel branches in any order. */
static uint64_t signature(const struct nodes *nodes, struct thread *thread, struct context *context)
{
    uint64_t sum = 0;
    for (const struct node *node = nodes->all; node < nodes->all + nodes->count; node++) {
        struct known_handle *known;
        const struct operation *operation = operation_for(node, thread, context, &known);
        const char *name = operation ? record_text_at(operation->name) : "";
        sum += map_hash(map_hash(map_hash(0, name, strlen(name)), node->key.grid, sizeof node->key.grid),
                        node->key.block, sizeof node->key.block);
    }
    return random_mix(sum);
}

static struct graph_name *find_name(const char *text)
{
    struct operation *operation = operation_named(WORK_GRAPH, text);
    struct graph_name *name = map_find_pointer(&names, operation);
    if (name || !operation || !(name = lasting_new(sizeof *name)))
        return name;
    struct record_graph row = {.name = operation->name};
    *name =
        (struct graph_name){operation, record_add(RECORD_GRAPH, &row, sizeof row), (uint32_t)names.count + 1};
    return name->row && map_set_pointer(&names, operation, name) ? name : NULL;
}

void counts_name(struct counts *counts, const struct nodes *nodes, struct thread *thread,
                 struct context *context)
{
    char text[32];
    int length =
        snprintf(text, sizeof text, "graph %06x", (unsigned)(signature(nodes, thread, context) >> 40));
    lock_take(LOCK_GRAPHS);
    struct graph_name *name = find_name(text);
    for (int alike = 2; name && name->holders && alike <= MOST_ALIKE; alike++) {
        snprintf(text + length, sizeof text - (size_t)length, "-%d", alike);
        name = find_name(text);
    }
    if ((counts->name = name)) {
        name->holders++;
        PUBLISH(name->row->has_branches, nodes->fixed != 0); /* until a twin tells better */
        PUBLISH(name->row->has_waits, nodes->has_others);
        PUBLISH(name->row->nodes, MAX(name->row->nodes, (uint32_t)nodes->count));
    }
    lock_release(LOCK_GRAPHS);
}

void counts_release(struct counts *counts)
{
    if (counts->name)
        counts->name->holders--;
    counts->name = NULL;
}

/* One kernel with one shape often serves several layers of a model, which the three nodes before it tell
 * apart. Without that, a row would seem to vary from one layout to the next. */
static uint8_t stratum_of(const struct nodes *nodes, const struct node *node)
{
    enum { FEW_NODES = 32 }; /* each of which can have a stratum of its own */
    uint64_t hash = 0;
    size_t alike = 0;
    for (size_t i = 0; nodes->count < FEW_NODES && i < nodes->count; i++)
        alike += nodes->all[i].function == node->function;
    if (alike)
        return alike > 1 ? (uint8_t)(1 + node - nodes->all) : 0;
    for (const struct node *before = node - MIN(node - nodes->all, 3); before < node; before++)
        hash = random_mix(hash + (uintptr_t)before->function + before->key.kind);
    return (uint8_t)(1 + random_slot(hash, UINT8_MAX));
}

/* A node that no library made belongs to the call that launches its graph. Likewise for its phase. */
struct tally *counts_tally(const struct counts *counts, const struct nodes *nodes, const struct node *node,
                           struct thread *thread, struct context *context)
{
    struct known_handle *known;
    struct operation *operation = node->disabled ? NULL : operation_for(node, thread, context, &known);
    if (!operation)
        return NULL;
    struct work_key key = node->key;
    key.name = operation->name;
    key.gpu = (uint8_t)context_for(node, context)->device->gpu;
    key.callee = (node->call ? key.callee : thread->row->callee->id) | counts->name->number
                                                                           << WORK_CALLEE_BITS;
    key.phase = key.phase ?: phases_now();
    struct work_owner owner = {node->call ?: thread->row, record_ref_of(counts->name->row)};
    struct tally *tally = work_find_tally(thread, &key, operation, owner);
    if (tally && known && !__atomic_exchange_n(&tally->work->described, true, __ATOMIC_RELAXED))
        shape_describe(known, &tally->work->key, &tally->work->row->shape);
    key.stratum = tally && !tally->key.is_folded ? stratum_of(nodes, node) : 0;
    return (key.stratum ? work_find_tally(thread, &key, operation, owner) : NULL) ?: tally;
}

static int by_work(const void *left, const void *right)
{
    const struct record_member *a = left, *b = right;
    return ORDER(a->work, b->work);
}

/* Makes one member of those of each row. */
static void gather(struct record_mix *mix)
{
    uint64_t kept = 0;
    qsort(mix->members, mix->count, sizeof *mix->members, by_work);
    for (const struct record_member *each = mix->members; each < mix->members + mix->count; each++) {
        struct record_member *last = kept ? &mix->members[kept - 1] : NULL;
        if (last && last->work == each->work)
            *last = (struct record_member){last->work, last->count + each->count,
                                           last->follows + each->follows, last->bytes + each->bytes};
        else
            mix->members[kept++] = *each;
    }
    mix->count = kept;
}

/* The record's mix with these members, or NULL if there is no room. */
static struct record_mix *keep(struct record_mix *fresh)
{
    gather(fresh);
    size_t size = fresh->count * sizeof *fresh->members;
    uint64_t hash = map_hash(0, fresh->members, size);
    lock_take(LOCK_GRAPHS);
    struct record_mix *mix = map_find(&mixes, hash, NULL, NULL);
    if (!mix && members < MOST_MEMBERS && !record_is_crowded() &&
        (mix = record_add(RECORD_MIX, fresh, sizeof *fresh + size)) && map_add(&mixes, hash, mix))
        members += fresh->count + 1;
    lock_release(LOCK_GRAPHS);
    return mix;
}

/* Counts one launch node by node, and lists what it added in `mix`, unless that is NULL. */
static void walk(struct counts *counts, const struct nodes *nodes, struct thread *thread,
                 struct context *context, struct record_mix *mix)
{
    counts->in_libraries = false;
    for (const struct node *node = nodes->all; node < nodes->all + nodes->count; node++) {
        struct tally *tally = counts_tally(counts, nodes, node, thread, context);
        if (tally && (node->unknown || counts->may_repeat))
            PUBLISH(tally->work->row->uncounted, true);
        if (!tally || node->unknown)
            continue;
        counts->in_libraries |= node->call != NULL;
        work_count(tally->row, node->bytes, !node->leads);
        if (node->stack && (!counts->is_placed || !OBSERVE(tally->work->places)))
            places_add(tally->work, node->stack, 1, false);
        if (mix)
            mix->members[mix->count++] =
                (struct record_member){record_ref_of(tally->work->row), 1, !node->leads, node->bytes};
    }
}

HOT void counts_add_launch(struct counts *counts, const struct nodes *nodes, struct thread *thread,
                           struct context *context)
{
    struct counts_recent now = {thread->row->callee->id + 1, phases_now()}, *same = counts->recent;
    while (same < counts->recent + COUNT_OF(counts->recent) &&
           (same->callee != now.callee || same->phase != now.phase))
        same++;
    bool again = same < counts->recent + COUNT_OF(counts->recent);
    if (again && same->mix) {
        __atomic_add_fetch(&same->mix->launches, 1, __ATOMIC_RELAXED);
        return;
    }
    uint64_t began = clock_ticks();
    struct record_mix *fresh =
        again ? calloc(1, sizeof *fresh + nodes->count * sizeof *fresh->members) : NULL;
    walk(counts, nodes, thread, context, fresh);
    if (fresh)
        same->mix = keep(fresh);
    else
        counts->recent[counts->next++ % COUNT_OF(counts->recent)] = now;
    counts->is_placed = true;
    free(fresh);
    calls_exclude_since(began);
}

void counts_note_change(struct counts *counts)
{
    memset(counts->recent, 0, sizeof counts->recent);
}
