/* A launch's hash is its whole key, so launches that programs really make must never share one. */
#include "common/random.h"
#include "profiler/collect/count/table.h"
#include "tests/unit/unit.h"
#include <stdlib.h>

static int compare(const void *left, const void *right)
{
    return (*(const uint64_t *)left > *(const uint64_t *)right) -
           (*(const uint64_t *)left < *(const uint64_t *)right);
}

/* Every mix of five likely values in each of the eight places. */
TEST(likely_launches_have_distinct_hashes)
{
    enum { VALUES = 5, PLACES = 8, COUNT = 390625 };
    static uint64_t hashes[COUNT];
    static const uint32_t most[PLACES - 1] = {INT32_MAX, 65535, 65535, 1024, 1024, 64, 232448};
    static struct thread thread;
    static char handles[VALUES * 64];
    for (uint64_t seed = 0; seed < 4; seed++) {
        uint64_t random = seed;
        uint32_t values[VALUES - 1] = {0, 1, 2, 4U << random_next(&random) % 4};
        for (size_t i = 0; i < COUNT; i++) {
            uint32_t fields[PLACES - 1];
            size_t rest = i;
            for (size_t place = 0; place < PLACES - 1; place++, rest /= VALUES)
                fields[place] = rest % VALUES == VALUES - 1 ? most[place] : values[rest % VALUES];
            hashes[i] = table_key(&thread, NULL, random,
                                  (struct table_launch){handles + 64 * rest, fields[0], fields[1], fields[2],
                                                        fields[3], fields[4], fields[5], fields[6]});
        }
        qsort(hashes, COUNT, sizeof *hashes, compare);
        for (size_t i = 1; i < COUNT; i++)
            assert_true(hashes[i] != hashes[i - 1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(likely_launches_have_distinct_hashes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
