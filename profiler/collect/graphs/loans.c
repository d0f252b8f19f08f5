#include "profiler/collect/graphs/loans.h"

#include "profiler/collect/cuda/captures.h"
#include <stdlib.h>
#include <sys/queue.h>

/* The driver holds about 2 KiB of the host's memory for each. */
enum { MOST_KEPT_NODES = 1 << 15 };

struct loan {
    CUgraph graph;
    const struct context *context;
    uint64_t life;
    unsigned holders; /* a graph may be instantiated several times */
    bool kept;
    enum graph_reason void_for;
    size_t nodes, count, watched;
    const void **handles; /* of the graph, its nodes and its children. The first `watched` are in `lent` */
    TAILQ_ENTRY(loan) link;
};

/* These change under LOCK_LOANS. */
static struct map lent;
static struct loan *newest; /* its nodes are not watched yet, since most graphs are destroyed at once */
static struct loan *spare;
static TAILQ_HEAD(, loan) kept = TAILQ_HEAD_INITIALIZER(kept);
static size_t kept_nodes;
static bool is_cloning;

/* A call counts itself and then looks at is_cloning, and a clone does the reverse. */
static unsigned calls;
static THREAD_LOCAL unsigned own_calls;

static void withdraw(struct loan *loan, enum graph_reason reason)
{
    for (size_t i = 0; i < loan->watched; i++)
        map_remove(&lent, random_mix((uintptr_t)loan->handles[i]), loan);
    free((void *)loan->handles);
    loan->handles = NULL;
    loan->count = loan->watched = 0;
    loan->void_for = loan->void_for ?: reason;
    newest = newest == loan ? NULL : newest;
}

static void watch(struct loan *loan, size_t most)
{
    while (loan && loan->watched < MIN(loan->count, most)) {
        const void *handle = loan->handles[loan->watched++];
        if (map_find_pointer(&lent, handle) || !map_add(&lent, random_mix((uintptr_t)handle), loan))
            withdraw(loan, REASON_EDITED);
    }
}

static struct loan *lend(CUgraph graph, const struct nodes *nodes, const struct context *context)
{
    struct loan *loan = malloc(sizeof *loan);
    const void **handles =
        loan ? (const void **)reallocarray(NULL, 2 * nodes->count + 1, sizeof *handles) : NULL;
    if (!handles) {
        free(loan);
        return NULL;
    }
    *loan = (struct loan){graph, context, OBSERVE(context->life), .nodes = nodes->count, .handles = handles};
    handles[loan->count++] = graph;
    for (const struct node *node = nodes->all; node < nodes->all + nodes->count; node++) {
        handles[loan->count++] = node->handle;
        if (node->child)
            handles[loan->count++] = node->child;
    }
    watch(newest, SIZE_MAX);
    watch(newest = loan, 1);
    return loan;
}

/* Does what the program asked for when the graph was kept. */
static void let_go(struct loan *loan)
{
    TAILQ_REMOVE(&kept, loan, link);
    kept_nodes -= loan->nodes;
    loan->kept = false;
    loan->void_for = REASON_LARGE;
    if (context_is_alive(loan->context, loan->life))
        driver.cuGraphDestroy(loan->graph);
}

struct loan *loans_borrow(CUgraph graph, const struct nodes *nodes, const struct context *context)
{
    lock_take(LOCK_LOANS);
    struct loan *loan = map_find_pointer(&lent, graph);
    if (!loan || loan->graph != graph)
        loan = lend(graph, nodes, context);
    if (loan)
        loan->holders++;
    lock_release(LOCK_LOANS);
    return loan;
}

void loans_end(struct loan *loan)
{
    if (!loan)
        return;
    lock_take(LOCK_LOANS);
    if (!--loan->holders) {
        withdraw(loan, REASON_NONE);
        if (loan->kept)
            let_go(loan);
        spare = spare == loan ? NULL : spare;
        free(loan);
    }
    lock_release(LOCK_LOANS);
}

void loans_begin_call(void)
{
    own_calls++;
    __atomic_add_fetch(&calls, 1, __ATOMIC_SEQ_CST);
    if (UNLIKELY(__atomic_load_n(&is_cloning, __ATOMIC_SEQ_CST))) {
        lock_take(LOCK_LOANS);
        lock_release(LOCK_LOANS);
    }
}

void loans_end_call(void)
{
    own_calls--;
    __atomic_sub_fetch(&calls, 1, __ATOMIC_RELEASE);
}

void loans_note_edit(const void *handle)
{
    lock_take(LOCK_LOANS);
    watch(newest, SIZE_MAX);
    struct loan *loan = map_find_pointer(&lent, handle);
    if (loan)
        withdraw(loan, REASON_EDITED);
    lock_release(LOCK_LOANS);
}

/* Keeping a graph slows the next capture by 1.4 us a node, since that gets memory that is in no cache. So
 * once there is no more room, one is kept only as often as makes that a 25th of the time. The oldest then
 * give way, since a server captures its small batches, which it uses most, last. */
static bool make_room(size_t nodes)
{
    enum { NS_A_NODE = 35000 };
    static uint64_t last_ns;
    uint64_t now = clock_ns();
    if (kept_nodes + nodes > MOST_KEPT_NODES && now - last_ns < nodes * NS_A_NODE)
        return false;
    last_ns = now;
    while (!TAILQ_EMPTY(&kept) && kept_nodes + nodes > MOST_KEPT_NODES)
        let_go(TAILQ_FIRST(&kept));
    return true;
}

bool loans_keep(CUgraph graph)
{
    lock_take(LOCK_LOANS);
    struct loan *loan = map_find_pointer(&lent, graph);
    bool keep = loan && loan->graph == graph && make_room(loan->nodes);
    if (loan)
        withdraw(loan, keep ? REASON_NONE : REASON_LARGE);
    if (keep) {
        TAILQ_INSERT_TAIL(&kept, loan, link);
        kept_nodes += loan->nodes;
        loan->kept = true;
    }
    lock_release(LOCK_LOANS);
    return keep;
}

void loans_note_spare(struct loan *loan)
{
    lock_take(LOCK_LOANS);
    spare = loan;
    lock_release(LOCK_LOANS);
}

void loans_let_spare_go(void)
{
    lock_take(LOCK_LOANS);
    if (spare && spare->kept)
        let_go(spare);
    spare = NULL;
    lock_release(LOCK_LOANS);
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the program nests graphs */
static bool find_copies(CUgraph clone, const struct node *nodes, size_t count, CUgraphNode *copies)
{
    size_t own = 0, cloned = 0;
    for (size_t i = 0; i < count; i += nodes[i].inner + 1, own++) {
        CUgraph child;
        if (driver.cuGraphNodeFindInClone(&copies[i], nodes[i].handle, clone) ||
            (nodes[i].child && (driver.cuGraphChildGraphNodeGetGraph(copies[i], &child) ||
                                !find_copies(child, &nodes[i + 1], nodes[i].inner, &copies[i + 1]))))
            return false;
    }
    /* A capture that was still under way may have added more. */
    return !driver.cuGraphGetNodes(clone, NULL, &cloned) && cloned == own;
}

enum graph_reason loans_clone(struct loan *loan, const struct nodes *nodes, CUgraph *clone,
                              CUgraphNode *copies)
{
    *clone = NULL;
    lock_take(LOCK_LOANS);
    enum graph_reason reason = loan->void_for;
    __atomic_store_n(&is_cloning, true, __ATOMIC_SEQ_CST);
    if (!reason && !loan->kept &&
        (__atomic_load_n(&calls, __ATOMIC_SEQ_CST) > own_calls || captures_are_open()))
        reason = REASON_THREADS;
    if (!reason &&
        (driver.cuGraphClone(clone, loan->graph) || !find_copies(*clone, nodes->all, nodes->count, copies)))
        reason = REASON_REFUSED;
    PUBLISH(is_cloning, false);
    lock_release(LOCK_LOANS);
    if (reason && *clone)
        driver.cuGraphDestroy(*clone);
    *clone = reason ? NULL : *clone;
    return reason;
}
