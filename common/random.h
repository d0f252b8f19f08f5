/* A small seeded generator (SplitMix64) that leaves the program's rand() alone. */
#pragma once

#include <stdint.h>

/* Scrambles a word so that every bit of it affects every bit of the result. */
static inline uint64_t random_mix(uint64_t word)
{
    word = (word ^ (word >> 30)) * 0xbf58476d1ce4e5b9U;
    word = (word ^ (word >> 27)) * 0x94d049bb133111ebU;
    return word ^ (word >> 31);
}

/* A place for a pointer in a table of `count` slots, at the cost of one multiplication. */
static inline uint64_t random_slot(uint64_t word, uint64_t count)
{
    return (word * 0x9e3779b97f4a7c15U >> 32) * count >> 32;
}

/* Any value is a valid state. */
static inline uint64_t random_next(uint64_t *state)
{
    return random_mix(*state += 0x9e3779b97f4a7c15U);
}

/* Uniform in [0, 1). */
static inline double random_unit(uint64_t *state)
{
    return (double)(int64_t)(random_next(state) >> 11) * 0x1p-53;
}
