/* The memory at each end of a copy, and the names that copies go by. Any thread; allocates on the first sight
 * of a kind of copy. */
#pragma once

#include "profiler/collect/cuda/operations.h"

enum copy_side { SIDE_DEVICE, SIDE_PINNED, SIDE_PAGEABLE, SIDE_MIXED, SIDES };

enum copy_side copies_side_of(CUmemorytype type, uint64_t address);

/* The same for the `src` or `dst` end of a CUDA_MEMCPY2D or a CUDA_MEMCPY3D. */
#define COPIES_SIDE_OF(copy, end)                                                         \
    copies_side_of((copy)->end##MemoryType, (copy)->end##MemoryType == CU_MEMORYTYPE_HOST \
                                                ? (uintptr_t)(copy)->end##Host            \
                                                : (copy)->end##Device)

/* After a call that may have changed what lies at an address. */
void copies_note_mapping_change(void);

/* These three need an open record, and give NULL if memory ran out. */
struct operation *copies_operation(enum copy_side from, enum copy_side to);
struct operation *copies_memset_operation(void);
struct operation *copies_decompression(void);

/* The key of a copy or a memset. Sizes within a fifth of each other share a row. */
static inline struct work_key copies_key(enum work_kind kind, uint64_t bytes)
{
    return (struct work_key){.kind = (uint8_t)kind, .grid = {stats_bucket((double)bytes) / 4}};
}
