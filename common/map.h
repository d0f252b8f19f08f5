/* An open-addressing hashmap of pointers. Items hold their own keys. Not thread-safe; all zeros is empty. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct map_slot {
    uint64_t hash;
    void *item; /* NULL: free */
};

struct map {
    struct map_slot *slots;
    size_t capacity, count;
};

typedef bool map_matches(const void *item, const void *key);

/* For items that begin with their key, which is a text. */
bool map_same_text(const void *item, const void *text);

/* The item with this hash for which matches(item, key) holds, or NULL. With no `matches`, the hash alone
 * decides, which is exact for random_mix() of a pointer. */
static inline void *map_find(const struct map *map, uint64_t hash, map_matches *matches, const void *key)
{
    if (!map->capacity)
        return NULL;
    for (size_t at = hash;; at++) {
        const struct map_slot *slot = &map->slots[at & (map->capacity - 1)];
        if (!slot->item || (slot->hash == hash && (!matches || matches(slot->item, key))))
            return slot->item;
    }
}

/* Runs a statement for each item, in no order. Nothing may be added or removed meanwhile. */
#define MAP_EACH(type, name, map)                                        \
    for (size_t name##_at = 0; name##_at < (map)->capacity; name##_at++) \
        for (type *name = (map)->slots[name##_at].item; name; name = NULL)

/* Adds an item that is not there yet. Returns false if memory ran out. */
bool map_add(struct map *map, uint64_t hash, void *item);

/* Removes this very item, if it is there with this hash. */
void map_remove(struct map *map, uint64_t hash, const void *item);

/* For a map whose keys are pointers, such as the driver's handles. Setting an item replaces any that the key
 * had, and NULL only removes that. It returns false if memory ran out. */
void *map_find_pointer(const struct map *map, const void *key);
bool map_set_pointer(struct map *map, const void *key, void *item);

/* Empties the map and frees its memory, passing each item to `release` unless that is NULL. */
void map_clear(struct map *map, void (*release)(void *));

/* Hashes bytes; chain calls through `seed` for a key of several parts. */
uint64_t map_hash(uint64_t seed, const void *bytes, size_t size);
