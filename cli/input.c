#include "cli/input.h"

#include "common/macros.h"
#include "profiler/estimate/estimate.h"
#include "profiler/profile/load.h"
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define BLANKS " \t\r\n\xef\xbb\xbf" /* with a byte order mark */
enum { FIRST_READ = 1 << 16 };

struct contents {
    char *bytes;
    size_t size;
};

static bool read_up_to(struct contents *contents, FILE *file, size_t room)
{
    char *bytes = realloc(contents->bytes, room);
    if (!bytes)
        return false;
    contents->bytes = bytes;
    contents->size += fread(bytes + contents->size, 1, room - contents->size, file);
    return !ferror(file);
}

/* A record that is a file of its own is read by its path, because only there can its lock be seen. */
static const char *load(struct profile *profile, const char *path, FILE *file, struct contents *contents)
{
    struct stat status;
    if (fstat(fileno(file), &status))
        return strerror(errno);
    if (S_ISDIR(status.st_mode))
        return "it is a folder: name the files in it, as in FOLDER/*.json";
    if (!read_up_to(contents, file, FIRST_READ))
        return strerror(errno);
    bool record = estimate_is_record(contents->bytes, contents->size);
    if (record && file != stdin && S_ISREG(status.st_mode))
        return estimate_add_file(profile, path);
    /* A checkpoint or a log that was named by mistake is refused from its start, however large it is. */
    size_t blank = 0;
    while (blank < contents->size && contents->bytes[blank] && strchr(BLANKS, contents->bytes[blank]))
        blank++;
    bool wanted = record || blank == contents->size || contents->bytes[blank] == '{';
    while (wanted && !feof(file)) {
        if (status.st_size > INT_MAX || contents->size > INT_MAX)
            return "the file is larger than 2 GiB";
        if (!read_up_to(contents, file, MAX(2 * contents->size, (size_t)status.st_size + 1)))
            return strerror(errno);
    }
    return record ? estimate_add(profile, contents->bytes, contents->size, ESTIMATE_ENDED_FILE)
                  : json_load(profile, contents->bytes, contents->size);
}

const char *input_load(struct profile *profile, const char *path, uint64_t *digest)
{
    FILE *file = strcmp(path, "-") ? fopen(path, "re") : stdin;
    if (!file)
        return strerror(errno);
    struct contents contents = {0};
    const char *cause = load(profile, path, file, &contents);
    if (!cause && digest)
        *digest = map_hash(0, contents.bytes, contents.size);
    free(contents.bytes);
    if (file != stdin)
        fclose(file);
    return cause ?: profile->out_of_memory ? "out of memory" : NULL;
}
