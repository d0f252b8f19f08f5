/* Finds the function that a call would have reached without the shim. Any thread; takes no lock of its own,
 * except to bypass a getter; allocates on the first call from each module.
 *
 * That depends on the caller: Python wheels load private copies of one library side by side, and each copy
 * has its own state. So every calling module has its own table. */
#pragma once

#include "profiler/record/record.h"
#include "shim/library.h"

struct binding {
    uintptr_t start, size; /* the calling module's code; the size is 0 once that is unloaded */
    struct binding *next;
    void **real;
    bool *bypassed; /* for each function: the module has been led past its wrapper, as far as it can be */
};

COLD void *binding_resolve(struct library *library, unsigned index, const void *caller);

static inline struct binding *binding_of(struct library *library, const void *caller)
{
    struct binding *binding = OBSERVE(library->bindings);
    while (binding && (uintptr_t)caller - binding->start >= OBSERVE(binding->size))
        binding = binding->next;
    return binding;
}

/* NULL if no loaded library has the function. */
static inline void *binding_find(struct library *library, unsigned index, const void *caller)
{
    if (library->by_pointer)
        return OBSERVE(library->handed[index]);
    struct binding *binding = binding_of(library, caller);
    void *real = binding ? OBSERVE(binding->real[index]) : NULL;
    return LIKELY(real) ? real : binding_resolve(library, index, caller);
}

/* The wrapper to hand out in place of `real`, which a look-up of this function gave. It is `real` itself
 * where the wrapper could not be sure to reach that very pointer. */
void *binding_hand_out(struct library *library, unsigned index, void *real);

/* From now on, the caller's module is to call the real function directly. */
void binding_bypass(struct library *library, unsigned index, const void *caller);

/* The function that this wrapper of `symbol` stands for, or NULL. */
void *binding_behind(const void *wrapper, const char *symbol, const void *caller);

/* Looks in the caller's module and the libraries that it needs. `version` may be NULL. Changes dlerror(). */
void *binding_look_up_from(const void *caller, const char *symbol, const char *version);

/* Forgets every pointer into a module that is no longer loaded. */
void binding_forget_unloaded(void);
