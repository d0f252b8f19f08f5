/* Messages must reach the user, and nothing else of the program's. */
#include "common/message.h"
#include "tests/unit/said.h"
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>

static bool is_pending(int number)
{
    sigset_t pending;
    sigpending(&pending);
    return sigismember(&pending, number);
}

static int write_to_closed_pipe(void)
{
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    close(ends[0]);
    int error = message_write(ends[1], "x", 1);
    close(ends[1]);
    return error;
}

TEST(a_message_is_one_harmless_line_and_keeps_errno)
{
    said_start();
    errno = EDOM;
    message("kernel %s", "a\nb\033c");
    int after = errno;
    assert_string_equal(said_end(), "gpushim: kernel a?b?c\n");
    assert_int_equal(after, EDOM);
}

TEST(a_long_message_is_cut_and_still_ends_its_line)
{
    said_start();
    message("%5000d", 1);
    const char *text = said_end();
    assert_int_equal(strlen(text), 2048);
    assert_int_equal(text[2047], '\n');
}

TEST(a_data_file_that_took_descriptor_2_is_left_alone)
{
    FILE *data = tmpfile();
    int saved = dup(STDERR_FILENO);
    dup2(fileno(data), STDERR_FILENO);
    message("not for the data file");
    dup2(saved, STDERR_FILENO);
    close(saved);
    assert_int_equal(lseek(fileno(data), 0, SEEK_END), 0);
    fclose(data);
}

TEST(a_closed_pipe_raises_no_signal)
{
    signal(SIGPIPE, SIG_DFL);
    assert_int_equal(write_to_closed_pipe(), EPIPE);
    assert_false(is_pending(SIGPIPE));
}

TEST(the_programs_own_pending_signal_is_kept)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGPIPE);
    sigprocmask(SIG_BLOCK, &set, NULL);
    raise(SIGPIPE);
    assert_int_equal(write_to_closed_pipe(), EPIPE);
    assert_int_equal(sigtimedwait(&set, NULL, &(struct timespec){0}), SIGPIPE);
    sigprocmask(SIG_UNBLOCK, &set, NULL);
}

TEST(a_file_size_limit_raises_no_signal)
{
    struct rlimit before;
    FILE *file = tmpfile();
    signal(SIGXFSZ, SIG_DFL);
    getrlimit(RLIMIT_FSIZE, &before);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){4, before.rlim_max});
    int error = message_write(fileno(file), "too long", 8);
    setrlimit(RLIMIT_FSIZE, &before);
    fclose(file);
    assert_int_equal(error, EFBIG);
}

TEST(a_full_pipe_that_does_not_block_is_given_up)
{
    static char much[1 << 21];
    int ends[2];
    assert_int_equal(pipe2(ends, O_NONBLOCK), 0);
    assert_int_equal(message_write(ends[1], much, sizeof much), EAGAIN);
    close(ends[0]);
    close(ends[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_message_is_one_harmless_line_and_keeps_errno),
        cmocka_unit_test(a_long_message_is_cut_and_still_ends_its_line),
        cmocka_unit_test(a_data_file_that_took_descriptor_2_is_left_alone),
        cmocka_unit_test(a_closed_pipe_raises_no_signal),
        cmocka_unit_test(the_programs_own_pending_signal_is_kept),
        cmocka_unit_test(a_file_size_limit_raises_no_signal),
        cmocka_unit_test(a_full_pipe_that_does_not_block_is_given_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
