/* The program's own use of NVML: which view its questions get, and what they tell us. Any thread; never
 * allocates. */
#pragma once

#include "selector/family.h"

/* The program may keep a handle that it took by index. So the view in which it took its first one holds for
 * all its handles, and each stands for the card that its index has in the present view. */
struct views {
    struct view first, now;
};

/* `by_index` says that the program is about to take a handle by index, or learn a handle's. */
struct views asking_views(bool by_index);

/* From now on this is the present view. It is that of `program` in the history. */
void asking_set_view(const struct view *view, uint64_t program);

/* GPUs, by nvidia-smi's index. */
struct asked {
    uint64_t read;    /* the program has read their model, or anything else */
    uint64_t looked;  /* it has read what tells one card from another of its model, such as its free memory */
    struct view view; /* in which it asked */
};

struct asked asking_so_far(void);

/* Returns a program's id, once, when it turns out to compare GPUs in a view that has moved; or else 0. */
uint64_t asking_note_read(unsigned real, bool looks);

/* In the child of a fork. Async-signal-safe. */
void asking_after_fork(void);
