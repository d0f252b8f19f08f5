/* Takes the stack of this thread, within a budget, and fills the table `stacks`. Any thread that holds no
 * lock; allocates. docs/lines.md gives the method. */
#pragma once

#include "profiler/collect/count/calls.h"

/* Each has an allowance of its own, so that none can starve another. */
enum stack_purpose {
    STACK_ASKED,  /* by GPUSHIM_STACKS: never refused, and the only one that needs no lines */
    STACK_NEEDED, /* never refused: its caller keeps it rare */
    STACK_FIRST,  /* a row's first launch */
    STACK_EARLY,  /* a row's next few */
    STACK_DENSE,  /* more than the row's time pays for, so that a short run has enough */
    STACK_TIMED,  /* a launch that is being timed */
    STACK_CAPTURE,
    STACK_MEMORY,
    STACK_WAIT, /* a native program's first at one place */
    STACK_PURPOSES
};

/* A thread that has called CUDA from Python. It may have ended since. */
struct stack_thread {
    uintptr_t state; /* in the interpreter, or 0 for a free place */
    const struct thread *thread;
};

enum { STACKS_MOST_THREADS = 16 };

/* When the record has been opened. Without it, no stack is taken. Without `lines`, no interpreter is looked
 * for. Takes the loader's lock. */
void stacks_start(bool lines);

bool stacks_can_afford(enum stack_purpose purpose);

/* A record text, or 0 if it cannot be afforded. Its time is taken out of the call under way. */
record_ref stacks_take(enum stack_purpose purpose);

/* What one has lately cost. */
float stacks_cost_ns(void);

/* The threads, and among them that which last launched. */
struct stack_thread stacks_thread(unsigned index);
struct stack_thread stacks_launcher(void);

/* This thread has just taken the stack of a launch. */
void stacks_note_launcher(void);

/* Adds to the row that has the keys of `amounts`, and sets its moment to now. Returns the row, or NULL. */
struct record_stack *stacks_add(const char *kind, struct record_stack amounts);

/* Books something as kept, or with a `sign` of -1 as given back. NULL is no row. Takes no lock. */
static inline void stacks_book(struct record_stack *row, int sign, uint64_t bytes)
{
    if (!row)
        return;
    __atomic_add_fetch(&row->count, (uint64_t)sign, __ATOMIC_RELAXED);
    __atomic_add_fetch(&row->bytes, (uint64_t)sign * bytes, __ATOMIC_RELAXED);
}

/* Says in the report that other threads' frames are out of reach. */
void stacks_note_refusal(void);

/* In the child of a fork. Async-signal-safe. */
void stacks_after_fork(void);
