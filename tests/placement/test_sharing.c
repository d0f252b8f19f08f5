/* Whether a card is shared, from figures made of plain data. */
#include "tests/unit/unit.h"

#include "machines.h"
#include "selector/sharing.h"

enum { OWN_PID = 7, HOST_PID = 4000, OTHER_PID = 4001 };

/* A card with this much hidden at both readings, on which we have asked for `peak`. */
#define SHARED(hidden, peak, ...)                                             \
    sharing_is_seen(&(struct gpu){.unlisted = (hidden), __VA_ARGS__}, hidden, \
                    &(struct own_use){OWN_PID, peak})
#define LISTING(...) \
    .processes = {__VA_ARGS__}, .process_count = COUNT_OF(((struct gpu_process[]){__VA_ARGS__}))

static void hidden_memory_is_a_neighbour_however_we_are_listed(void **state UNUSED)
{
    assert_true(SHARED(GIB, 40 * GIB, LISTING({OWN_PID, GIB})));
    assert_true(SHARED(4 * GIB, 40 * GIB, LISTING({HOST_PID, 41 * GIB})));
    assert_true(SHARED(45 * GIB, 40 * GIB));
}

static void our_own_memory_is_none(void **state UNUSED)
{
    assert_false(SHARED(GIB / 2, 0, LISTING({OWN_PID, 50 * GIB})));
    assert_false(SHARED(GIB / 2, 0, LISTING({HOST_PID, 50 * GIB})));
    assert_false(SHARED(43 * GIB, 40 * GIB));
    assert_false(SHARED(43 * GIB, 40 * GIB, LISTING({OWN_PID, 0})));          /* WSL gives no sizes */
    assert_false(SHARED(43 * GIB, 40 * GIB, LISTING({OTHER_PID, GIB / 32}))); /* an MPS server */
    struct gpu gpu = {.unlisted = 40 * GIB, LISTING({OWN_PID, GIB})};
    assert_false(sharing_is_seen(&gpu, 40 * GIB, &(struct own_use){OWN_PID, 40 * GIB, 40 * GIB}));
}

static void a_desktop_is_none(void **state UNUSED)
{
    assert_false(SHARED(2 * GIB, 0, .display = true, LISTING({OWN_PID, GIB})));
    assert_false(SHARED(5 * GIB, 0, .passed_over = 5 * GIB, LISTING({OWN_PID, GIB})));
    assert_true(SHARED(5 * GIB, 0, .display = true, LISTING({OWN_PID, GIB})));
}

static void memory_that_only_one_reading_shows_is_none(void **state UNUSED)
{
    struct gpu gpu = {.unlisted = 30 * GIB, LISTING({OWN_PID, GIB})};
    assert_false(sharing_is_seen(&gpu, 0, &(struct own_use){OWN_PID}));
    gpu.unlisted = 0;
    assert_false(sharing_is_seen(&gpu, 30 * GIB, &(struct own_use){OWN_PID}));
    /* Each reading met an allocation under way, and the first has been tracked since. */
    assert_false(
        sharing_is_seen(&(struct gpu){.unlisted = 41 * GIB}, 21 * GIB, &(struct own_use){OWN_PID, 20 * GIB}));
}

static void among_the_hosts_pids_one_user_may_be_us(void **state UNUSED)
{
    assert_false(SHARED(0, 9 * GIB, LISTING({HOST_PID, 10 * GIB}, {OTHER_PID, GIB / 2})));
    assert_true(SHARED(0, 0, LISTING({HOST_PID, GIB / 2}, {OTHER_PID, 10 * GIB})));
    assert_true(SHARED(0, 9 * GIB, LISTING({HOST_PID, 10 * GIB}, {OTHER_PID, GIB})));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(hidden_memory_is_a_neighbour_however_we_are_listed),
        cmocka_unit_test(our_own_memory_is_none),
        cmocka_unit_test(a_desktop_is_none),
        cmocka_unit_test(memory_that_only_one_reading_shows_is_none),
        cmocka_unit_test(among_the_hosts_pids_one_user_may_be_us),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
