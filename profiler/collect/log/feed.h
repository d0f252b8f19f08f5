/* Lines on their way to the command, through a pipe. The program never waits for that reader: once it is too
 * far behind, or gone, the feed is broken and takes no more. Any thread may add. One thread does the rest. */
#pragma once

#include "profiler/collect/log/line.h"
#include <stdbool.h>

/* Opens the named pipe, and removes its name. Fails unless it has a reader. */
bool feed_open(const char *path);

/* What a slower thread adds after the last is dropped. */
void feed_add(const struct line *line, bool is_last);

/* Writes what the pipe has room for, and waits for more room for up to `ms`. With nothing to write, it waits
 * that long. Returns how many bytes went. */
size_t feed_pump(int ms);

/* Returns once no more than this many bytes are yet to be written. A reader that stalls breaks the feed. */
void feed_drain(size_t backlog);

bool feed_is_broken(void);
void feed_close(void);

/* In the child of a fork. Async-signal-safe. */
void feed_after_fork(void);
