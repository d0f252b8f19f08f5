#include "common/map.h"

#include "common/macros.h"
#include "common/random.h"
#include <stdlib.h>
#include <string.h>

static void place(struct map *map, struct map_slot slot)
{
    size_t mask = map->capacity - 1, at = slot.hash & mask;
    while (map->slots[at].item)
        at = (at + 1) & mask;
    map->slots[at] = slot;
    map->count++;
}

bool map_add(struct map *map, uint64_t hash, void *item)
{
    if (2 * (map->count + 1) > map->capacity) {
        struct map larger = {.capacity = map->capacity ? 2 * map->capacity : 16};
        larger.slots = reallocarray(NULL, larger.capacity, sizeof *larger.slots);
        if (!larger.slots)
            return false;
        /* calloc()'s fresh pages would fault twice, since a probe reads before it writes. */
        explicit_bzero(larger.slots, larger.capacity * sizeof *larger.slots);
        for (size_t i = 0; i < map->capacity; i++)
            if (map->slots[i].item)
                place(&larger, map->slots[i]);
        free(map->slots);
        *map = larger;
    }
    place(map, (struct map_slot){hash, item});
    return true;
}

void map_remove(struct map *map, uint64_t hash, const void *item)
{
    if (!map->capacity || !item)
        return;
    size_t mask = map->capacity - 1, at = hash & mask;
    for (; map->slots[at].item != item || map->slots[at].hash != hash; at = (at + 1) & mask)
        if (!map->slots[at].item)
            return;
    /* Later items of the run move back into the hole, unless that would put them before their home. */
    for (size_t next = (at + 1) & mask; map->slots[next].item; next = (next + 1) & mask) {
        if (((next - map->slots[next].hash) & mask) >= ((next - at) & mask)) {
            map->slots[at] = map->slots[next];
            at = next;
        }
    }
    map->slots[at].item = NULL;
    map->count--;
}

bool map_same_text(const void *item, const void *text)
{
    return !strcmp(item, text);
}

HOT void *map_find_pointer(const struct map *map, const void *key)
{
    return map_find(map, random_mix((uintptr_t)key), NULL, NULL);
}

bool map_set_pointer(struct map *map, const void *key, void *item)
{
    uint64_t hash = random_mix((uintptr_t)key);
    map_remove(map, hash, map_find(map, hash, NULL, NULL));
    return !item || map_add(map, hash, item);
}

void map_clear(struct map *map, void (*release)(void *))
{
    for (size_t i = 0; release && i < map->capacity; i++)
        if (map->slots[i].item)
            release(map->slots[i].item);
    free(map->slots);
    *map = (struct map){0};
}

uint64_t map_hash(uint64_t seed, const void *bytes, size_t size)
{
    const char *at = bytes;
    uint64_t hash = seed + size, word;
    for (; size >= sizeof word; size -= sizeof word, at += sizeof word) {
        memcpy(&word, at, sizeof word);
        hash = random_mix(hash ^ word);
    }
    word = 0;
    memcpy(&word, at, size);
    return random_mix(hash ^ word);
}
