/* Reads the texts that a command names: its arguments, its script or notebook, and small files. Reading is
 * bounded in bytes and time, and opens only regular files. Any thread; never allocates. */
#pragma once

#include "common/command.h"
#include "selector/signs/judge.h"

enum { TEXTS_ROOM = 1536 << 10, TEXTS_MOST_LOOKS = 160 };

enum file_kind { FILE_CODE, FILE_NOTEBOOK, FILE_IMPORTED, FILE_SETTINGS, FILE_OTHER, FILE_DATA };

/* The bounds hold for all that is read with one of these. */
struct texts {
    char *free, *end; /* TEXTS_ROOM bytes at first */
    uint64_t deadline_ns;
    size_t kept_bytes;
    int looks;
};

/* Adds the first file that exists of a name with each of some tails, and returns a key for it, or 0. */
uint64_t texts_read_file(struct texts *texts, const char *folder, const char *name, const char *const *tails,
                         enum file_kind kind, struct evidence *evidence, struct signs *signs);

/* The same for a Python module. */
uint64_t texts_read_module(struct texts *texts, const char *folder, const char *module, enum file_kind kind,
                           struct evidence *evidence, struct signs *signs);

/* Adds a command's arguments and the files that they name. Relative paths start from `folder`. */
void texts_read_arguments(struct texts *texts, const struct command *command, const char *folder,
                          struct evidence *evidence, struct signs *signs);

/* Adds those and the code that the command runs, or a sign that it cannot be read. `parent` started the
 * command. Returns a key that names the program from one run to the next. */
uint64_t texts_read_command(struct texts *texts, const struct command *command, int parent,
                            struct evidence *evidence, struct signs *signs);
