/* Which card each of NVML's indices means to a program. If CUDA's numbers have moved, these follow. Pure. */
#pragma once

#include "selector/gpu.h"

/* A permutation. All zeros leave every index as it is. */
struct view {
    uint8_t flips[MAX_GPUS];
};

/* nvidia-smi's index for the program's, and the reverse. An index that no GPU can have stays. */
unsigned view_real(const struct view *view, unsigned index);
unsigned view_seen(const struct view *view, unsigned real);

/* Makes an index mean this card. The index that meant it takes the other's card in exchange. */
void view_set(struct view *view, unsigned index, unsigned real);

bool view_equal(const struct view *one, const struct view *other);
bool view_is_plain(const struct view *view);
