#include "common/message.h"

#include "common/text.h"
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static struct stat first_stderr;
static enum { UNSEEN, OPEN, CLOSED } first_state;
static int held = -1;
static int patience_ms = 1000; /* with the reader of a non-blocking descriptor */

__attribute__((constructor)) static void remember_stderr(void)
{
    KEEP_ERRNO;
    if (first_state == UNSEEN)
        first_state = fstat(STDERR_FILENO, &first_stderr) ? CLOSED : OPEN;
}

static bool is_first_stderr(int descriptor)
{
    struct stat now;
    return first_state == OPEN && !fstat(descriptor, &now) && now.st_dev == first_stderr.st_dev &&
           now.st_ino == first_stderr.st_ino;
}

int message_stderr(void)
{
    remember_stderr();
    KEEP_ERRNO;
    if (is_first_stderr(STDERR_FILENO) || isatty(STDERR_FILENO))
        return STDERR_FILENO;
    return is_first_stderr(held) ? held : -1;
}

void message_redirect(int descriptor)
{
    dup2(descriptor, STDERR_FILENO);
    first_state = UNSEEN;
    remember_stderr();
}

void message_hold_stderr(void)
{
    KEEP_ERRNO;
    if (held < 0 && is_first_stderr(STDERR_FILENO))
        held = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
}

int message_without_signals(int (*action)(void *), void *context)
{
    static const int signals[] = {SIGPIPE, SIGXFSZ};
    KEEP_ERRNO;
    sigset_t ours, pending, before;
    sigemptyset(&ours);
    sigpending(&pending);
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        if (!sigismember(&pending, signals[i])) /* one that already waits is the program's */
            sigaddset(&ours, signals[i]);
    pthread_sigmask(SIG_BLOCK, &ours, &before);
    int cancel;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
    int result = action(context);
    while (result && sigtimedwait(&ours, NULL, &(struct timespec){0}) > 0) {
    }
    pthread_setcancelstate(cancel, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return result;
}

struct writing {
    int descriptor;
    const char *bytes;
    size_t size;
};

static int write_all(void *context)
{
    struct writing *job = context;
    while (job->size) {
        ssize_t written = write(job->descriptor, job->bytes, job->size);
        if (written >= 0) {
            job->bytes += written;
            job->size -= (size_t)written;
        } else if (errno == EAGAIN) {
            if (!poll(&(struct pollfd){job->descriptor, POLLOUT}, 1, patience_ms))
                return EAGAIN;
        } else if (errno != EINTR) {
            return errno;
        }
    }
    return 0;
}

void message_wait_for_readers(void)
{
    patience_ms = -1;
}

int message_write(int descriptor, const void *bytes, size_t size)
{
    return message_without_signals(write_all, &(struct writing){descriptor, bytes, size});
}

void message(const char *format, ...)
{
    KEEP_ERRNO;
    char line[2048] = "gpushim: ";
    size_t size = strlen(line);
    va_list values;
    va_start(values, format);
    vsnprintf(line + size, sizeof line - size, format, values);
    va_end(values);
    size = strlen(text_clean(line));
    line[size++] = '\n';
    message_write(message_stderr(), line, size);
}
