#include "profiler/collect/cuda/streams.h"
#include "tests/unit/unit.h"
#include <stdlib.h>

TEST(streams_that_share_a_bit_each_take_a_connection)
{
    struct context context = {0};
    unsetenv("CUDA_DEVICE_MAX_CONNECTIONS");
    streams_count_connections(false);
    uintptr_t id = 4096;
    for (int used = 1; used < 100; used++) {
        for (id += 16; stream_bit(id) != stream_bit(4096);)
            id += 16;
        streams_note_use(&context, id);
        streams_note_use(&context, id);
        assert_int_equal(streams_have_own_connections(&context), used <= 6);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(streams_that_share_a_bit_each_take_a_connection)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
