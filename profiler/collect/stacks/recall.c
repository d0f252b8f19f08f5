#include "profiler/collect/stacks/recall.h"
#include "common/spare_stack.h"

#include "profiler/collect/stacks/native.h"
#include "profiler/collect/stacks/python.h"
#include "profiler/collect/stacks/stacks.h"
#include <stdlib.h>
#include <string.h>

enum { CHAINS = 256, LONGEST_SEARCH = 32, MOST_PLACES = 4096, MOST_PRINTS = 1 << 16 };

/* It never changes once it is in a chain. */
struct place {
    const struct place *older;
    uintptr_t depth;
    record_ref stack;
    unsigned count;
    struct native_return returns[];
};

static struct {
    const struct place *chains[CHAINS];
    unsigned count;
    struct map by_print; /* texts, under LOCK_STACKS */
} known;

/* Each return address that is still there shows that the next one lies inside this stack. The first that is
 * not may be any variable of the program's. */
__attribute__((no_sanitize("address", "thread"))) static bool is_here(const struct place *place)
{
    for (unsigned i = 0; i < place->count; i++)
        if (*(const volatile uintptr_t *)place->returns[i].slot != place->returns[i].word)
            return false;
    return true;
}

static COLD record_ref learn(const struct place **chain, uintptr_t depth, enum budget_account account)
{
    struct native_return returns[NATIVE_MOST_FRAMES];
    record_ref stack = stacks_take(account);
    if (!stack || OBSERVE(known.count) >= MOST_PLACES)
        return stack;
    uint64_t began = clock_ticks();
    unsigned count = native_find_returns(returns, depth);
    struct place *place = count ? malloc(sizeof *place + count * sizeof *returns) : NULL;
    if (place) {
        *place = (struct place){OBSERVE(*chain), depth, stack, count};
        memcpy(place->returns, returns, count * sizeof *returns);
        __atomic_add_fetch(&known.count, 1, __ATOMIC_RELAXED);
        while (!__atomic_compare_exchange_n(chain, &place->older, place, false, __ATOMIC_ACQ_REL,
                                            __ATOMIC_ACQUIRE))
            continue;
    }
    stacks_charge(account, began);
    return stack;
}

static record_ref find_native(const struct place *place, uintptr_t depth)
{
    for (int i = 0; place && i < LONGEST_SEARCH; i++, place = place->older)
        if (place->depth == depth && is_here(place))
            return place->stack;
    return 0;
}

/* With a `stack` of 0 it only looks. */
static record_ref find_python(uint64_t print, record_ref stack)
{
    lock_take(LOCK_STACKS);
    const void *text = map_find(&known.by_print, print, NULL, NULL);
    if (!text && stack && known.by_print.count < MOST_PRINTS)
        map_add(&known.by_print, print, record_at(stack));
    lock_release(LOCK_STACKS);
    return record_ref_of(text);
}

/* Under one line of Python, the depth of the native stack tells one operator's way from another's. A stack
 * that goes on in another thread's frames is never kept. */
__attribute__((noinline)) record_ref recall_stack(enum budget_account account, const void *what)
{
    if (!stacks_give_lines())
        return 0;
    if (spare_stack_cramped.is_left) /* its depth says nothing of the program's */
        return stacks_take(account);
    uintptr_t depth = (uintptr_t)__builtin_dwarf_cfa();
    bool is_native = python_presence() != PYTHON_KNOWN;
    uint64_t began = is_native ? 0 : clock_ticks(); /* a native stack is found faster than that is read */
    uint64_t print = is_native ? 0 : python_print(random_mix(depth) + (uintptr_t)what);
    const struct place **chain = &known.chains[random_slot(depth, CHAINS)];
    record_ref stack = is_native ? find_native(OBSERVE(*chain), depth) : print ? find_python(print, 0) : 0;
    if (stack && !is_native)
        stacks_charge(account, began);
    if (stack)
        return stack;
    stack = is_native ? learn(chain, depth, account) : stacks_take(account);
    if (print && !stacks_serves_backward())
        find_python(print, stack);
    return stack;
}

void recall_after_fork(void)
{
    memset(&known, 0, sizeof known);
}
