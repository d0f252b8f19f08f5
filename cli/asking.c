#include "cli/asking.h"

#include "common/clock.h"
#include "common/message.h"
#include "common/proc.h"
#include "profiler/record/format.h"
#include "profiler/record/store.h"
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Before and after its stretch, a process may wait some seconds for the GPU. */
enum { ANSWER_MS = 5000, ENDING_MS = 20000, PAUSE_MS = 50 };

/* No sound process sends more. */
enum { MOST_BYTES = 257 << 20 };

enum { OPEN_FLAGS = O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK };

static volatile sig_atomic_t is_interrupted;

static void become(uid_t user)
{
    if (!getuid() && seteuid(user)) {
        message("cannot act as user %u: %s", user, strerror(errno));
        exit(EXIT_FAILURE);
    }
}

/* The effective one, by which the folder of records is named. */
static bool find_owner(pid_t pid, uid_t *owner)
{
    char status[4096], *end;
    proc_read_words(pid, "status", status, sizeof status);
    const char *line = strstr(status, "\nUid:");
    if (!line)
        return false;
    strtoul(line + strlen("\nUid:"), &end, 10);
    *owner = (uid_t)strtoul(end, NULL, 10);
    return true;
}

static bool descends(pid_t pid, pid_t ancestor)
{
    struct proc process;
    for (int depth = 0; pid != ancestor && depth < 256 && proc_read(pid, &process); depth++)
        pid = process.parent;
    return pid == ancestor;
}

struct search {
    struct asking *asking;
    pid_t pid;
    uid_t owner;
    bool found;
    const char *lack;
};

/* The low half of a run's group is the pid of `gpushim run`. */
static void consider(const struct store_entry *entry, void *context)
{
    struct search *search = context;
    struct asking *asking = search->asking;
    if (!entry->running ||
        !((uint32_t)entry->group == (uint32_t)search->pid || descends(entry->pid, search->pid)))
        return;
    for (size_t i = 0; i < asking->count; i++)
        if (!strcmp(asking->all[i].path, entry->path)) {
            search->found = true;
            return;
        }
    struct record_header header;
    struct asked *more = NULL;
    int file = open(entry->path, O_RDWR | OPEN_FLAGS);
    if (pread(file, &header, sizeof header, 0) != sizeof header ||
        memcmp(header.magic, RECORD_MAGIC, sizeof header.magic) != 0 || header.version != RECORD_VERSION)
        search->lack = "has the record of another version of gpushim. Ask with that version's command";
    else if (!header.driver_version)
        search->lack = "has not started CUDA yet";
    else
        more = reallocarray(asking->all, asking->count + 1, sizeof *more);
    if (!more) {
        close(file);
        return;
    }
    asking->all = more;
    more[asking->count] = (struct asked){entry->pid, search->owner, .record = file, .pipe = -1};
    snprintf(more[asking->count++].path, PATH_MAX, "%s", entry->path);
    search->found = true;
}

bool asking_add(struct asking *asking, pid_t pid)
{
    struct proc process;
    struct search search = {asking, pid,
                            .lack = "has no running record. It or a descendant must have called CUDA under "
                                    "gpushim, with the same GPUSHIM_DIR"};
    if (!proc_read(pid, &process) || (process.zombie && process.threads <= 1) ||
        !find_owner(pid, &search.owner)) {
        search.lack = "is gone. If it left a record, `gpushim report --pid` shows that";
    } else if (geteuid() && search.owner != geteuid()) {
        search.lack = "is another user's. Only its owner, or root, can ask it";
    } else {
        uid_t self = geteuid();
        become(search.owner);
        store_each(consider, &search);
        become(self);
    }
    if (!search.found)
        message("process %d %s", pid, search.lack);
    return search.found;
}

static bool put(const struct asked *asked, size_t field, uint32_t value)
{
    return pwrite(asked->record, &value, sizeof value,
                  (off_t)(offsetof(struct record_header, request) + field)) == sizeof value;
}

#define PUT(asked, field, value) put(asked, offsetof(struct record_request, field), value)

/* Only the kernel touches the mapping, so a file that shrinks raises no signal. Without this, the process
 * finds the request within a quarter of a second. */
static void wake(const struct asked *asked)
{
    struct record_header *header = mmap(NULL, sizeof *header, PROT_READ, MAP_SHARED, asked->record, 0);
    if (header == MAP_FAILED)
        return;
    syscall(SYS_futex, &header->request.bell, FUTEX_WAKE, 1, NULL, NULL, 0);
    munmap(header, sizeof *header);
}

/* Removes any pipe of that name. With `makes`, a new one takes its place. */
static int replace_pipe(const struct asked *asked, bool makes)
{
    char path[PATH_MAX + sizeof REQUEST_PIPE_SUFFIX];
    struct stat status;
    uid_t self = geteuid();
    mode_t mask = umask(0);
    snprintf(path, sizeof path, "%s" REQUEST_PIPE_SUFFIX, asked->path);
    become(asked->owner);
    unlink(path);
    int pipe = makes && !mkfifo(path, S_IRUSR | S_IWUSR) ? open(path, O_RDONLY | OPEN_FLAGS) : -1;
    become(self);
    umask(mask);
    if (pipe < 0 || (!fstat(pipe, &status) && S_ISFIFO(status.st_mode)))
        return pipe;
    close(pipe);
    return -1;
}

static void finish(struct asked *asked, const char *trouble)
{
    asked->trouble = trouble;
    PUT(asked, is_pending, false);
    replace_pipe(asked, false);
    close(asked->pipe);
    asked->pipe = -1;
}

static const char *state_of(const struct asked *asked)
{
    struct proc process;
    if (!flock(asked->record, LOCK_SH | LOCK_NB))
        return asked->bytes ? "died during the trace" : "ended before it could answer";
    return proc_read(asked->pid, &process) && process.stopped
               ? "is stopped, by a signal or a debugger. Let it go on, and ask again"
               : NULL;
}

/* The lock is the askers' own. The process has an flock, which is another kind. */
static void ask(struct asked *asked, struct record_request request)
{
    if (fcntl(asked->record, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) && errno == EAGAIN)
        asked->trouble = "is being traced by another command";
    else if ((asked->trouble = state_of(asked)))
        return;
    else if (!(asked->text = tmpfile()))
        asked->trouble = "was not asked, since no temporary file could be made";
    else if ((asked->pipe = replace_pipe(asked, true)) < 0 || !PUT(asked, for_ms, request.for_ms) ||
             !PUT(asked, steps, request.steps) || !PUT(asked, is_pending, true))
        finish(asked, "was not asked, since no pipe could be made beside its record");
    else
        wake(asked);
}

/* Returns whether there was anything. Only a timeline's last line ends with a bracket. */
static bool receive(struct asked *asked)
{
    static char bytes[1 << 20];
    ssize_t got = read(asked->pipe, bytes, sizeof bytes);
    if (got <= 0)
        return false;
    asked->heard_ns = asked->heard_ns ?: clock_ns();
    asked->last[0] = got > 1 ? bytes[got - 2] : asked->last[1];
    asked->last[1] = bytes[got - 1];
    if ((asked->bytes += (uint64_t)got) > MOST_BYTES)
        finish(asked, "sent more than a timeline can hold");
    else if (fwrite(bytes, (size_t)got, 1, asked->text) != 1)
        finish(asked, "sent more than the folder of temporary files has room for");
    else if (!memcmp(asked->last, "]\n", 2))
        finish(asked, NULL);
    return true;
}

/* A dying process closes its pipe a moment before it lets go of its record. */
static void check(struct asked *asked, bool has_hung_up, uint64_t asked_ns, uint64_t for_ms)
{
    if (has_hung_up && !state_of(asked))
        poll(NULL, 0, PAUSE_MS);
    const char *trouble = state_of(asked);
    uint64_t now = clock_ns();
    if (!trouble && has_hung_up)
        trouble = "broke off its timeline. It died, closed the pipe, or found this command too slow";
    if (!trouble && !asked->bytes && now > asked_ns + (uint64_t)ANSWER_MS * NS_PER_MS)
        trouble = "does not answer, so it may be stuck inside the driver. `gpushim report --pid` shows where";
    if (!trouble && asked->bytes && now > asked->heard_ns + (for_ms + ENDING_MS) * NS_PER_MS)
        trouble = "has not ended its timeline, so it may be stuck inside the driver";
    if (trouble && !receive(asked))
        finish(asked, trouble);
}

static void note_interrupt(int signal UNUSED)
{
    is_interrupted = true;
}

void asking_run(struct asking *asking, struct record_request request)
{
    struct pollfd pipes[asking->count + 1];
    struct sigaction before;
    uint64_t asked_ns = clock_ns();
    sigaction(SIGINT, &(struct sigaction){.sa_handler = note_interrupt, .sa_flags = (int)SA_RESETHAND},
              &before);
    for (size_t i = 0; i < asking->count; i++)
        ask(&asking->all[i], request);
    for (;;) {
        bool is_any_open = false;
        for (size_t i = 0; i < asking->count; i++) {
            pipes[i] = (struct pollfd){asking->all[i].pipe, POLLIN};
            is_any_open |= pipes[i].fd >= 0;
            if (is_interrupted && pipes[i].fd >= 0)
                PUT(&asking->all[i], for_ms, 0);
        }
        if (!is_any_open)
            break;
        poll(pipes, asking->count, PAUSE_MS);
        for (size_t i = 0; i < asking->count; i++)
            if (pipes[i].fd >= 0 && !receive(&asking->all[i]))
                check(&asking->all[i], pipes[i].revents & POLLHUP, asked_ns, request.for_ms);
    }
    sigaction(SIGINT, &before, NULL);
}

void asking_free(struct asking *asking)
{
    for (struct asked *asked = asking->all; asked < asking->all + asking->count; asked++) {
        close(asked->record);
        if (asked->text)
            fclose(asked->text);
    }
    free(asking->all);
}
