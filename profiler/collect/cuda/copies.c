#include "profiler/collect/cuda/copies.h"

static uint32_t mappings_changed = 1;

void copies_note_mapping_change(void)
{
    __atomic_add_fetch(&mappings_changed, 1, __ATOMIC_RELEASE);
}

HOT enum copy_side copies_side_of(CUmemorytype type, uint64_t address)
{
    /* Asking costs a tenth of a small copy, and programs copy to the same few places. */
    static THREAD_LOCAL struct known_address {
        uint64_t address;
        uint32_t generation;
        unsigned type; /* 0 for memory that CUDA does not know */
    } cache[16];
    if (type != CU_MEMORYTYPE_HOST && type != CU_MEMORYTYPE_UNIFIED)
        return SIDE_DEVICE;
    uint32_t generation = OBSERVE(mappings_changed) + OBSERVE(contexts_generation);
    struct known_address *known = &cache[random_slot(address, COUNT_OF(cache))];
    if (known->address != address || known->generation != generation) {
        CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
        *known = (struct known_address){address, generation};
        driver.cuPointerGetAttributes(1, &attribute, (void *[]){&known->type}, address);
    }
    return !known->type ? SIDE_PAGEABLE : known->type == CU_MEMORYTYPE_HOST ? SIDE_PINNED : SIDE_DEVICE;
}

static struct operation *remembered(struct operation **operation, enum work_kind kind, const char *name)
{
    if (UNLIKELY(!OBSERVE(*operation)))
        PUBLISH(*operation, operation_named(kind, name));
    return OBSERVE(*operation);
}

HOT struct operation *copies_operation(enum copy_side from, enum copy_side to)
{
    static const char *const names[SIDES][SIDES] = {
        [SIDE_DEVICE] = {"DtoD", "DtoH pinned", "DtoH pageable"},
        [SIDE_PINNED] = {"HtoD pinned", "HtoH", "HtoH"},
        [SIDE_PAGEABLE] = {"HtoD pageable", "HtoH", "HtoH"},
        [SIDE_MIXED] = {[SIDE_MIXED] = "batch"},
    };
    static struct operation *operations[SIDES][SIDES];
    return remembered(&operations[from][to], WORK_COPY, names[from][to]);
}

HOT struct operation *copies_memset_operation(void)
{
    static struct operation *operation;
    return remembered(&operation, WORK_MEMSET, "memset");
}

struct operation *copies_decompression(void)
{
    static struct operation *operation;
    return remembered(&operation, WORK_COPY, "decompress");
}
