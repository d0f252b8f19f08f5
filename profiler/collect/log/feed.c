#include "profiler/collect/log/feed.h"

#include "common/clock.h"
#include "common/lock.h"
#include "profiler/collect/log/spool.h"
#include "profiler/record/record.h"
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Only as much of a buffer as the backlog fills takes any memory. */
enum { MOST_BUFFER_BYTES = 32 << 20, PIPE_BYTES = 1 << 20 };

static struct {
    char *memory; /* both buffers, or NULL while closed */
    size_t room;  /* of each */
    int descriptor;
    struct stat pipe;
    char *draining;
    size_t drained, to_drain;

    /* Under LOCK_SPOOL_BUFFERS. */
    char *filling; /* NULL once it is broken */
    size_t filled;
    bool has_ended;
} feed;

/* The program may close any descriptor, and get its number back for a file of its own. */
static bool is_ours(void)
{
    struct stat now;
    return !fstat(feed.descriptor, &now) && now.st_dev == feed.pipe.st_dev && now.st_ino == feed.pipe.st_ino;
}

static void fill_from(char *buffer)
{
    lock_take(LOCK_SPOOL_BUFFERS);
    PUBLISH(feed.filling, buffer);
    PUBLISH(feed.filled, 0);
    feed.has_ended = false;
    lock_release(LOCK_SPOOL_BUFFERS);
}

bool feed_open(const char *path)
{
    feed.descriptor = spool_out_of_the_way(open(path, O_WRONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC));
    unlink(path);
    if (feed.descriptor < 0)
        return false;
    feed.room = MIN(record_address_share() / 2, MOST_BUFFER_BYTES);
    char *memory =
        fstat(feed.descriptor, &feed.pipe) || !S_ISFIFO(feed.pipe.st_mode)
            ? MAP_FAILED
            : mmap(NULL, 2 * feed.room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        close(feed.descriptor);
        return false;
    }
    fcntl(feed.descriptor, F_SETPIPE_SZ, PIPE_BYTES);
    feed.memory = memory;
    feed.draining = memory + feed.room;
    feed.drained = feed.to_drain = 0;
    fill_from(memory);
    return true;
}

static void append(const struct line *line)
{
    if (feed.filling && feed.filled + line->size <= feed.room) {
        memcpy(feed.filling + feed.filled, line->text, line->size);
        PUBLISH(feed.filled, feed.filled + line->size);
    } else {
        PUBLISH(feed.filling, NULL);
    }
}

void feed_add(const struct line *line, bool is_last)
{
    lock_take(LOCK_SPOOL_BUFFERS);
    if (!feed.has_ended)
        append(line);
    feed.has_ended |= is_last;
    lock_release(LOCK_SPOOL_BUFFERS);
}

static void swap(void)
{
    lock_take(LOCK_SPOOL_BUFFERS);
    char *full = feed.filling;
    if (full) {
        PUBLISH(feed.filling, feed.draining);
        feed.draining = full;
        feed.drained = 0;
        feed.to_drain = feed.filled;
        PUBLISH(feed.filled, 0);
    }
    lock_release(LOCK_SPOOL_BUFFERS);
}

/* The thread takes no signal, so a pipe with no reader raises none. */
size_t feed_pump(int ms)
{
    if (feed.drained == feed.to_drain)
        swap();
    size_t left = feed.to_drain - feed.drained;
    bool is_sound = is_ours();
    ssize_t sent = is_sound && left ? write(feed.descriptor, feed.draining + feed.drained, left) : 0;
    is_sound &= sent >= 0 || errno == EAGAIN;
    feed.drained += (size_t)MAX(sent, 0);
    struct pollfd pipe = {is_sound ? feed.descriptor : -1, feed.drained < feed.to_drain ? POLLOUT : 0};
    poll(&pipe, 1, ms);
    if (!is_sound || pipe.revents & ~POLLOUT)
        fill_from(NULL);
    return (size_t)MAX(sent, 0);
}

void feed_drain(size_t backlog)
{
    enum { PATIENCE_MS = 2000, PAUSE_MS = 1 };
    for (uint64_t sent_ns = clock_ns();
         !feed_is_broken() && feed.to_drain - feed.drained + OBSERVE(feed.filled) > backlog;)
        if (feed_pump(PAUSE_MS))
            sent_ns = clock_ns();
        else if (clock_ns() - sent_ns > (uint64_t)PATIENCE_MS * NS_PER_MS)
            fill_from(NULL);
}

bool feed_is_broken(void)
{
    return !OBSERVE(feed.filling);
}

void feed_close(void)
{
    char *memory = feed.memory;
    fill_from(NULL);
    if (is_ours())
        close(feed.descriptor);
    feed.memory = NULL;
    munmap(memory, 2 * feed.room);
}

/* This thread is the only one, and every lock is free. */
void feed_after_fork(void)
{
    if (feed.memory)
        feed_close();
}
