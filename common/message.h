/* Writing to the user from inside another program. Any thread; never allocates; keeps errno. */
#pragma once

#include "common/macros.h"
#include <stdbool.h>
#include <stddef.h>

/* Writes "gpushim: TEXT\n" to stderr in one piece, with control characters made harmless. */
void message(const char *format, ...) PRINTF(1, 2);

/* Writes all the bytes, and returns 0 or the errno. A closed pipe or a file size limit raises no signal. */
int message_write(int descriptor, const void *bytes, size_t size);

/* From now on, that never gives up on a slow reader. For a verb that holds up no program, and that a signal
 * can end. */
void message_wait_for_readers(void);

/* Runs action(context) and returns its result, discarding any SIGPIPE or SIGXFSZ that it raises. */
int message_without_signals(int (*action)(void *), void *context);

/* The descriptor of the stderr that the process started with, or -1. A program may close descriptor 2 and
 * get it back for a data file, so another file there is refused, unless it is a terminal. */
int message_stderr(void);

/* For a child of the command: makes this its stderr. */
void message_redirect(int descriptor);

/* Keeps stderr open from now on. For exit only: programs close it in their exit handlers, but holding it
 * any earlier would deny the reader of a pipe its end of file. */
void message_hold_stderr(void);
