/* Moves our work off a thread's own stack when little of that is left. Ours takes up to 30 KiB, and a thread
 * may have 16. The program's code and the real functions always run on the thread's own. Any thread; takes no
 * lock. A thread's first use allocates.
 *
 * A function through which a thread enters begins with SPARE_STACK_IF_CRAMPED. A fiber's stack has no known
 * end, and is left alone. */
#pragma once

#include "common/macros.h"
#include <stdbool.h>
#include <stdint.h>

/* The end of the thread's stack. It is everywhere until that is known, and nowhere on a spare stack. */
extern THREAD_LOCAL struct cramped {
    uintptr_t start, size;
    bool is_left; /* the thread is on a spare stack */
} spare_stack_cramped;

static ALWAYS_INLINE bool spare_stack_may_be_needed(void)
{
    return (uintptr_t)__builtin_dwarf_cfa() - spare_stack_cramped.start < spare_stack_cramped.size;
}

/* The same, but also in a handler that runs on a signal stack. It makes a system call. */
bool spare_stack_may_be_needed_at_exit(void);

/* Calls a function that has up to five arguments, on a spare stack if it needs one. They and its result must
 * be integers or pointers. Unwinders see through it, and errno passes both ways. */
COLD uintptr_t spare_stack_call(void *function, ...);

/* Where `condition` holds, calls the enclosing function again with these arguments, and returns its result.
 */
#define SPARE_STACK_IF(condition, function, ...)                                                 \
    do {                                                                                         \
        if (UNLIKELY(condition)) /* NOLINTNEXTLINE(performance-no-int-to-ptr) */                 \
            return (__typeof__(function(__VA_ARGS__)))spare_stack_call(function, ##__VA_ARGS__); \
    } while (0)
#define SPARE_STACK_IF_CRAMPED(...) SPARE_STACK_IF(spare_stack_may_be_needed(), __VA_ARGS__)
#define SPARE_STACK_AT_EXIT(...) SPARE_STACK_IF(spare_stack_may_be_needed_at_exit(), __VA_ARGS__)
