/* Seeded fuzzing of all that the selector reads from others: lists, command lines, and the registry's
 * notices.
 */
#include "tests/unit/unit.h"

#include "common/random.h"
#include "machines.h"
#include "selector/claims.h"
#include "selector/job.h"
#include "selector/queue.h"
#include "selector/registry.h"
#include "selector/signs/arguments.h"
#include "selector/signs/judge.h"
#include "selector/visible.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static char folder[] = "/tmp/gpushim-fuzz-XXXXXX";

/* On the heap at its exact size, so that a sanitizer sees any read past the end. */
static char *draw_text(uint64_t *seed, const char *const *pieces, size_t count)
{
    char text[512] = "", *end = text;
    for (uint64_t length = random_next(seed) % 12; length--;) {
        if (random_next(seed) % 12)
            end = stpcpy(end, pieces[random_next(seed) % count]);
        else
            *end++ = (char)(1 + random_next(seed) % 255);
    }
    return strdup(text);
}

TEST(any_list_reads_as_distinct_gpus_and_survives_being_written)
{
    static const char *const pieces[] = {",",      ",",      ",",          "0",    "1",
                                         "2",      "3",      " ",          "-",    "GPU-",
                                         "GPU-a1", "GPU-a2", "GPU-A3BEEF", "MIG-", "99999999999999999999"};
    const struct machine *machine = MACHINE(T4, H100, A100, H100);
    int several = 0;
    for (uint64_t round = 0, seed = 1; round < 100000; round++) {
        char *text = draw_text(&seed, pieces, COUNT_OF(pieces)), written[VISIBLE_TEXT_SIZE];
        struct gpu_list list = visible_parse(machine, text, round % 2).list, again;
        assert_int_equal(__builtin_popcountll(gpu_list_mask(&list, MAX_GPUS) & 0xf), list.count);
        (round % 3 ? visible_write_uuids : visible_write_indices)(machine, &list, written);
        again = visible_parse(machine, written, true).list;
        assert_true(gpu_list_equal(&again, &list));
        assert_true(visible_write_first(text, list.count, written));
        again = visible_parse(machine, written, round % 2).list;
        assert_true(gpu_list_equal(&again, &list));
        several += list.count > 1;
        free(text);
    }
    assert_true(several > 500);
}

TEST(a_text_without_a_digit_points_at_no_device)
{
    static const char *const pieces[] = {
        "\n--",       "-",           "gpu", "Device", "_ids", "cuda",   ":",    "=",
        ",",          "3",           "63",  "64",     "[",    "(",      "'",    "\"\"\"",
        "#",          "{",           " ",   "\n",     ".to",  "\\",     "rank", "aAaAaAaAaAaAaAaAaAaA",
        "max_memory", "set_device(", " = ", "%",      "()[",  "rainer", "-v",   "99999999999999999999"};
    int named = 0;
    for (uint64_t round = 0, seed = 2; round < 200000; round++) {
        char *text = draw_text(&seed, pieces, COUNT_OF(pieces)), *variables[] = {text, NULL};
        struct evidence evidence = {1 + round % MAX_GPUS, .variables = variables, .count = 1,
                                    .texts = {{round / MAX_GPUS % 4, "a", text}}};
        struct signs signs = {0};
        size_t length = strlen(text);
        mentions_blank_comments(text);
        assert_int_equal(strlen(text), length);
        judge_evidence(&evidence, &signs);
        uint64_t devices = 0;
        for (enum sign_kind kind = 0; kind < SIGN_NONE; kind++)
            devices |= signs.of[kind].devices;
        assert_true(!(devices || arguments_count(text).rank >= 0) || strpbrk(text, "0123456789"));
        named += devices != 0;
        free(text);
    }
    assert_true(named > 100);
}

enum { JOB = 77, NOTICES = 200 };

/* Runs `post` in a child, whose notices stay up until the returned descriptor is closed. */
static int post_in_child(void (*post)(uint64_t seed), uint64_t seed)
{
    int ready[2], done[2];
    char byte;
    assert_false(pipe(ready) | pipe(done));
    if (!fork()) {
        close(done[1]);
        registry_close();
        registry_open(folder);
        post(seed);
        close(ready[1]);
        _exit((int)read(done[0], &byte, 1));
    }
    close(ready[1]);
    close(done[0]);
    assert_int_equal(read(ready[0], &byte, 1), 0);
    close(ready[0]);
    return done[1];
}

static void end_child(int descriptor)
{
    int status;
    close(descriptor);
    assert_true(wait(&status) > 0 && status == 0);
}

/* Close together, with neighbours and repeats, at both ends of the range. */
static uint64_t draw_entry(uint64_t *seed)
{
    uint64_t near = random_next(seed) % 256;
    return random_next(seed) % 2 ? near : REGISTRY_LAST - near;
}

static void post_entries(uint64_t seed)
{
    for (int i = 0; i < NOTICES; i++)
        registry_post(i % 2 ? REGISTRY_WAITER : REGISTRY_BEAT, draw_entry(&seed));
}

TEST(the_registry_gives_back_exactly_what_a_live_process_posted)
{
    for (uint64_t round = 0; round < 50; round++) {
        struct notice notices[NOTICES];
        bool posted[NOTICES] = {0};
        int child = post_in_child(post_entries, round);
        int count = registry_read(REGISTRY_WAITER, 0, REGISTRY_LAST, notices, NOTICES);
        uint64_t seed = round;
        for (int i = 0; i < NOTICES; i++) {
            uint64_t entry = draw_entry(&seed);
            int at = 0;
            while (at < count && notices[at].entry != entry)
                at++;
            assert_true(i % 2 == 0 || at < count);
            posted[at] |= i % 2;
        }
        for (int at = 0; at < count; at++)
            assert_true(posted[at] && (!at || notices[at - 1].entry < notices[at].entry));
        end_child(child);
        assert_int_equal(registry_read(REGISTRY_WAITER, 0, REGISTRY_LAST, notices, NOTICES), 0);
    }
}

static struct machine *four_cards(void)
{
    return MACHINE(H100, H100, H100, H100);
}

/* Orders with our job's own key but senseless contents, and noise in each GPU's claims and queue. */
static void post_forgeries(uint64_t seed)
{
    const struct machine *machine = four_cards();
    struct request request = {options_of(NULL), .ranks = 1};
    struct decision decision = decision_frame(machine, &request);
    for (uint64_t orders = 1 + random_next(&seed) % 2; orders--;) {
        decision.precedent = (struct precedent){random_next(&seed) % 6, {(int)(random_next(&seed) % 4)}};
        for (int place = 0; place < 4; place++)
            decision.precedent.winners.at[place] = random_next(&seed) % 5;
        job_post_order(&(struct job){JOB}, machine, &request, &decision);
    }
    for (int i = 0; i < NOTICES; i++) {
        int low_bits = REGISTRY_ENTRY_BITS - CLAIMS_GPU_BITS;
        uint64_t key = claims_key(machine->gpus[i % 4].uuid) << low_bits;
        registry_post(random_next(&seed) % (REGISTRY_BEAT + 1),
                      key | (random_next(&seed) & REGISTRY_LOW(low_bits)));
    }
}

TEST(forged_notices_never_give_an_order_that_is_no_permutation)
{
    int followed = 0, claims = 0;
    for (uint64_t round = 0; round < 300; round++) {
        int child = post_in_child(post_forgeries, round);
        struct machine *machine = four_cards();
        struct request request = {options_of(NULL), .ranks = 1};
        struct decision decision = decision_frame(machine, &request);
        for (struct gpu *gpu = machine->gpus; gpu < machine->gpus + 4; gpu++) {
            claims_survey(gpu, JOB);
            assert_false(queue_is_ahead(&(struct queue_place){UINT64_MAX}, gpu->uuid));
            claims += gpu->demand.claims;
        }
        if (job_follow_order(&(struct job){JOB}, machine, &request, &decision))
            followed++;
        else
            decision_pick(machine, &request, &decision);
        assert_int_equal(decision.order.count, 4);
        assert_int_equal(gpu_list_mask(&decision.order, 4), 0xf);
        end_child(child);
    }
    assert_in_range(followed, 20, 280);
    assert_true(claims > 1000);
}

static int open_registry(void **state UNUSED)
{
    if (!mkdtemp(folder))
        return -1;
    registry_open(folder);
    return registry_problem() != NULL;
}

static int remove_registry(void **state UNUSED)
{
    char claims[sizeof folder + 8];
    snprintf(claims, sizeof claims, "%s/claims", folder);
    return rmdir(claims) || rmdir(folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_list_reads_as_distinct_gpus_and_survives_being_written),
        cmocka_unit_test(a_text_without_a_digit_points_at_no_device),
        cmocka_unit_test(the_registry_gives_back_exactly_what_a_live_process_posted),
        cmocka_unit_test(forged_notices_never_give_an_order_that_is_no_permutation),
    };
    return cmocka_run_group_tests(tests, open_registry, remove_registry);
}
