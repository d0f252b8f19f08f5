/* What one user's processes tell each other about themselves, kept in the registry. One thread at a time;
 * never allocates. */
#pragma once

#include "selector/registry.h"
#include "selector/view.h"

/* Their meanings are shared between versions of gpushim. */
enum fact {
    FACT_PROGRAM, /* the id under which the history knows it */
    FACT_LIST,    /* facts_list_key() of its CUDA_VISIBLE_DEVICES */
    FACT_VIEW,    /* one for each of NVML's indices that has moved */
    FACT_EXPORTS, /* it has offered GPU memory to another process; the value names its job */
    FACT_IMPORTS, /* it has opened some; the same */
    FACT_RUN,     /* the name of its run in the history, if it has chosen for its job */
};

enum { FACTS_VALUE_BITS = 34 };

static inline uint64_t facts_value(uint64_t key)
{
    return key & REGISTRY_LOW(FACTS_VALUE_BITS);
}

uint64_t facts_list_key(const char *visible);

/* `pid` is this process, or one for which it speaks. The fact lasts as long as this process. */
void facts_post(enum fact fact, int pid, uint64_t value);
void facts_post_view(int pid, const struct view *view);

/* What another process has posted about this pid; zeros if nothing. */
uint64_t facts_read(enum fact fact, int pid);
struct view facts_read_view(int pid);

/* Up to `most` facts of a kind, about any process. Each entry is a value. Returns how many. */
int facts_list(enum fact fact, struct notice *notices, int most);

/* Whether any process of any user has posted one. It costs one system call. */
bool facts_exist(enum fact fact);
