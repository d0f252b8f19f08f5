#include "common/map.h"
#include "common/random.h"
#include "tests/unit/unit.h"

enum { KEYS = 200, STEPS = 4000 };

static bool is_item(const void *item, const void *key)
{
    return item == key;
}

/* Few distinct hashes, at the very end of the table, make long runs that wrap around. */
TEST(random_adds_and_removals_agree_with_a_plain_array)
{
    for (uint64_t hashes = 1; hashes <= 1000; hashes *= 10) {
        struct map map = {0};
        bool present[KEYS] = {0};
        uint64_t seed = hashes;
        for (int step = 0; step < STEPS; step++) {
            size_t key = random_next(&seed) % KEYS, count = 0;
            if ((present[key] = !present[key]))
                assert_true(map_add(&map, ~(key % hashes), &present[key]));
            else
                map_remove(&map, ~(key % hashes), &present[key]);
            for (key = 0; key < KEYS; count += present[key++])
                assert_ptr_equal(map_find(&map, ~(key % hashes), is_item, &present[key]),
                                 present[key] ? &present[key] : NULL);
            assert_int_equal(map.count, count);
        }
        map_clear(&map, NULL);
    }
}

static void count_release(void *item)
{
    ++*(int *)item;
}

TEST(clearing_releases_each_item_once_and_no_stranger_removes_one)
{
    struct map map = {0};
    int releases[KEYS] = {0}, stranger = 0;
    map_remove(&map, 1, &stranger);
    for (int i = 0; i < KEYS; i++)
        map_add(&map, random_mix(i), &releases[i]);
    map_remove(&map, random_mix(1), &stranger);
    map_clear(&map, count_release);
    for (int i = 0; i < KEYS; i++)
        assert_int_equal(releases[i], 1);
    assert_null(map_find(&map, random_mix(1), NULL, NULL));
}

TEST(an_item_with_several_hashes_loses_only_the_one_that_is_named)
{
    enum { FIRST = 1 << 20, SECOND = 2 << 20, ABSENT = 3 << 20 }; /* which have one home */
    struct map map = {0};
    map_add(&map, FIRST, &map);
    map_add(&map, SECOND, &map);
    map_remove(&map, ABSENT, &map);
    assert_int_equal(map.count, 2);
    map_remove(&map, SECOND, &map);
    assert_non_null(map_find(&map, FIRST, NULL, NULL));
    assert_null(map_find(&map, SECOND, NULL, NULL));
    map_clear(&map, NULL);
}

TEST(every_byte_and_the_length_change_a_hash)
{
    char bytes[24] = {0};
    for (size_t size = 1; size <= sizeof bytes; size++) {
        uint64_t plain = map_hash(0, bytes, size);
        assert_true(plain != map_hash(0, bytes, size - 1));
        for (size_t i = 0; i < size; bytes[i++] = 0) {
            bytes[i] = 1;
            assert_true(plain != map_hash(0, bytes, size));
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_adds_and_removals_agree_with_a_plain_array),
        cmocka_unit_test(clearing_releases_each_item_once_and_no_stranger_removes_one),
        cmocka_unit_test(an_item_with_several_hashes_loses_only_the_one_that_is_named),
        cmocka_unit_test(every_byte_and_the_length_change_a_hash),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
