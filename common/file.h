/* Writing a file whole or not at all. Any thread; allocates; raises no signal. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* Writes the contents. Returns 0 or an errno. */
typedef int file_filler(FILE *out, void *context);

struct file_contents {
    file_filler *fill;
    void *context;
};

/* A filler that writes a `struct file_contents` as gzip. */
int file_compress(FILE *out, void *contents);

#define FILE_GZIP ".gz"

/* Whether the path ends in that, in any case. file_write() then compresses. */
bool file_is_gzip(const char *path);

/* Whether its ending before that, in any case, is among `endings`, such as "html htm". */
bool file_has_ending(const char *path, const char *endings);

/* For a path that other processes may want too. */
struct file_rivals {
    uint64_t since_ns; /* Unix time: a file written from then on is another's, and stays */
    const char *spare; /* the path to take then */
    bool yielded;      /* out: the spare was taken */
};

/* Replaces a regular file in one step, through any symbolic links and with its mode kept. A device, a pipe,
 * or the process's own stdout or stderr is written in place; a pipe with no reader fails. `rivals` may be
 * NULL. Returns 0 or an errno. */
int file_write(const char *path, struct file_rivals *rivals, file_filler *fill, void *context);

/* Whether file_write() would write this path in place. */
bool file_is_stream(const char *path);

/* Whether both paths lead to one regular file. */
bool file_is_same(const char *path, const char *other);

/* Whether the file has contents that were written between `since_ns` (Unix time) and now. */
bool file_written_since(const char *path, uint64_t since_ns);

/* Writes to an open descriptor; a short text goes in one piece. Returns 0 or an errno. */
int file_send(int descriptor, file_filler *fill, void *context);

/* A blocking descriptor that appends, or -1 and errno. `flags` is 0 or O_CREAT. A pipe with no reader fails.
 */
int file_open_to_append(const char *path, int flags);
