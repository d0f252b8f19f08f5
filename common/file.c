#include "common/file.h"

#include "common/clock.h"
#include "common/gzip.h"
#include "common/message.h"
#include "common/patterns.h"
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

struct sink {
    int descriptor, error;
};

static ssize_t sink_write(void *cookie, const char *bytes, size_t size)
{
    struct sink *sink = cookie;
    if (!sink->error)
        sink->error = message_write(sink->descriptor, bytes, size);
    return sink->error ? 0 : (ssize_t)size;
}

int file_send(int descriptor, file_filler *fill, void *context)
{
    enum { BUFFER_SIZE = 1 << 17 };
    struct sink sink = {descriptor, 0};
    char *buffer = malloc(BUFFER_SIZE);
    FILE *out = buffer ? fopencookie(&sink, "w", (cookie_io_functions_t){.write = sink_write}) : NULL;
    int error = ENOMEM;
    if (out) {
        setvbuf(out, buffer, _IOFBF, BUFFER_SIZE);
        error = fill(out, context);
        fclose(out);
    }
    free(buffer);
    return sink.error ? sink.error : error;
}

/* The process's stdout or stderr if that is this file, else -1. Replacing it would lose the program's output.
 */
static int own_descriptor(const char *path)
{
    struct stat file, own;
    if (stat(path, &file))
        return -1;
    for (int descriptor = STDERR_FILENO; descriptor >= STDOUT_FILENO; descriptor--)
        if (!fstat(descriptor, &own) && own.st_dev == file.st_dev && own.st_ino == file.st_ino)
            return descriptor;
    return -1;
}

bool file_is_stream(const char *path)
{
    struct stat file;
    bool names_descriptor = !strncmp(path, "/dev/fd/", 8) || !strncmp(path, "/dev/std", 8) ||
                            (!strncmp(path, "/proc/", 6) && strstr(path, "/fd/"));
    return names_descriptor || (!stat(path, &file) && !S_ISREG(file.st_mode)) || own_descriptor(path) >= 0;
}

bool file_is_same(const char *path, const char *other)
{
    struct stat first, second;
    return !stat(path, &first) && S_ISREG(first.st_mode) && !stat(other, &second) &&
           first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

bool file_written_since(const char *path, uint64_t since_ns)
{
    struct stat file;
    if (stat(path, &file) || !file.st_size)
        return false;
    uint64_t written = (uint64_t)file.st_mtim.tv_sec * NS_PER_S + (uint64_t)file.st_mtim.tv_nsec;
    return written >= since_ns && written <= clock_unix_ns();
}

int file_open_to_append(const char *path, int flags)
{
    int own = own_descriptor(path);
    if (own >= 0)
        return fcntl(own, F_DUPFD_CLOEXEC, 0);
    int descriptor = open(path, O_WRONLY | O_APPEND | O_NONBLOCK | O_NOCTTY | O_CLOEXEC | flags, 0666);
    if (descriptor >= 0)
        fcntl(descriptor, F_SETFL, O_APPEND);
    else if (errno == ENXIO)
        errno = EPIPE;
    return descriptor;
}

static int write_in_place(const char *path, file_filler *fill, void *context)
{
    int own = own_descriptor(path);
    if (own >= 0)
        return file_send(own, fill, context);
    /* Non-blocking throughout: a reader that is missing or has stopped must not hold the program up. */
    int descriptor = open(path, O_WRONLY | O_APPEND | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (descriptor < 0)
        return errno == ENXIO ? EPIPE : errno;
    int error = file_send(descriptor, fill, context);
    close(descriptor);
    return error;
}

struct paths {
    char target[PATH_MAX], folder[PATH_MAX], scratch[PATH_MAX + 64];
};

/* Follows symbolic links, also to a file that is not there yet, which realpath() would refuse. */
static int resolve(struct paths *paths, const char *path)
{
    if (snprintf(paths->target, PATH_MAX, "%s%s", *path == '/' ? "" : "./", path) >= PATH_MAX)
        return ENAMETOOLONG;
    for (int links = 0; links < MAXSYMLINKS; links++) {
        size_t folder = (size_t)(strrchr(paths->target, '/') + 1 - paths->target);
        ssize_t size = readlink(paths->target, paths->scratch, PATH_MAX);
        if (size < 0) {
            *(char *)mempcpy(paths->folder, paths->target, folder) = '\0';
            return 0;
        }
        folder = *paths->scratch == '/' ? 0 : folder;
        if (folder + (size_t)size >= PATH_MAX)
            return ENAMETOOLONG;
        *(char *)mempcpy(paths->target + folder, paths->scratch, (size_t)size) = '\0';
    }
    return ELOOP;
}

/* Rivals take turns by a lock on the folder. The wait is short, since the user may hold that lock too. */
static int put_in_place(const struct paths *paths, struct file_rivals *rivals)
{
    if (!rivals)
        return rename(paths->scratch, paths->target) ? errno : 0;
    int folder = open(paths->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    for (int tries = 0; tries < 1000 && flock(folder, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK; tries++)
        usleep(1000);
    /* The file system's own stamp is coarse, and may come from another machine's clock. */
    struct timespec stamp = clock_in(0);
    utimensat(AT_FDCWD, paths->scratch, (struct timespec[]){stamp, stamp}, 0);
    rivals->yielded = file_written_since(paths->target, rivals->since_ns);
    int error = rename(paths->scratch, rivals->yielded ? rivals->spare : paths->target) ? errno : 0;
    if (folder >= 0)
        close(folder);
    return error;
}

static int replace(struct paths *paths, struct file_rivals *rivals, file_filler *fill, void *context)
{
    struct stat old;
    bool exists = !stat(paths->target, &old);
    if (exists && faccessat(AT_FDCWD, paths->target, W_OK, AT_EACCESS))
        return errno;
    snprintf(paths->scratch, sizeof paths->scratch, "%s.gpushim-%d-%" PRIx64, paths->folder, getpid(),
             clock_unix_ns());
    int descriptor = open(paths->scratch, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, exists ? 0600 : 0666);
    if (descriptor < 0)
        return errno;
    if (exists) { /* under another group, the old mode would open it to other people */
        bool same_group = !fchown(descriptor, old.st_uid, old.st_gid) || !fchown(descriptor, -1, old.st_gid);
        fchmod(descriptor, old.st_mode & (same_group ? 0777 : 0707));
    }
    int error = file_send(descriptor, fill, context);
    if (close(descriptor) && !error)
        error = errno;
    if (error || (error = put_in_place(paths, rivals)))
        unlink(paths->scratch);
    return error;
}

bool file_is_gzip(const char *path)
{
    return !strcasecmp(strrchr(path, '.') ?: "", FILE_GZIP);
}

/* ASCII only: in a Turkish locale, tolower('I') is not 'i'. */
bool file_has_ending(const char *path, const char *endings)
{
    char ending[16] = "";
    size_t length = strlen(path) - (file_is_gzip(path) ? strlen(FILE_GZIP) : 0);
    const char *dot = memrchr(path, '.', length);
    for (size_t i = 0; dot && ++dot < path + length && i + 1 < sizeof ending; i++)
        ending[i] = (char)(*dot >= 'A' && *dot <= 'Z' ? *dot - 'A' + 'a' : *dot);
    return patterns_match(endings, ending);
}

int file_compress(FILE *out, void *contents)
{
    const struct file_contents *plain = contents;
    FILE *gzip = gzip_open(out);
    if (!gzip)
        return ENOMEM;
    int error = plain->fill(gzip, plain->context);
    fclose(gzip);
    return error;
}

int file_write(const char *path, struct file_rivals *rivals, file_filler *fill, void *context)
{
    struct file_contents plain = {fill, context};
    if (file_is_gzip(path)) {
        fill = file_compress;
        context = &plain;
    }
    if (file_is_stream(path))
        return write_in_place(path, fill, context);
    struct paths *paths = malloc(sizeof *paths);
    int error = paths ? resolve(paths, path) : ENOMEM;
    if (!error)
        error = replace(paths, rivals, fill, context);
    free(paths);
    return error;
}
