/* The hash by which a launch is known again. With 64 well-mixed bits it is the whole key. Pure. Generated
 * wrappers include it, so it includes no CUDA header. */
#pragma once

#include <stdint.h>

/* Both halves of a wide product. The constants keep either factor from being small. */
static inline uint64_t routine_mix(uint64_t left, uint64_t right)
{
    __uint128_t product = (__uint128_t)(left ^ 0xbf58476d1ce4e5b9U) * (right ^ 0x94d049bb133111ebU);
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline uint64_t routine_pair(uint32_t low, uint32_t high)
{
    return low | (uint64_t)high << 32;
}

/* The part that the launch's own arguments give. */
static inline uint64_t routine_shape(const void *handle, const uint32_t grid[3], const uint32_t block[3],
                                     uint32_t dynamic_shared)
{
    uint64_t sides = routine_mix(routine_pair(grid[0], grid[1]), routine_pair(grid[2], block[0]));
    return routine_mix(sides + dynamic_shared, routine_pair(block[1], block[2])) + (uintptr_t)handle;
}
