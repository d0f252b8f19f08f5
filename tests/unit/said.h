/* Catches what message() writes. It takes any terminal for stderr, so the tests give it one. */
#pragma once

#include "tests/unit/unit.h"
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

static int said_terminal, said_stderr;

static void said_start(void)
{
    said_terminal = posix_openpt(O_RDWR | O_NOCTTY);
    assert_int_equal(unlockpt(said_terminal), 0);
    int inner = open(ptsname(said_terminal), O_RDWR | O_NOCTTY);
    tcsetattr(inner, TCSANOW, &(struct termios){.c_cflag = CS8 | CREAD | B38400});
    said_stderr = dup(STDERR_FILENO);
    dup2(inner, STDERR_FILENO);
    close(inner);
}

/* Puts stderr back, and returns what was written since said_start(). */
static const char *said_end(void)
{
    static char text[4096];
    size_t used = 0;
    dup2(said_stderr, STDERR_FILENO);
    close(said_stderr);
    for (ssize_t size; (size = read(said_terminal, text + used, sizeof text - 1 - used)) > 0;)
        used += (size_t)size;
    close(said_terminal);
    text[used] = '\0';
    return text;
}
