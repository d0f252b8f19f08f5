#include "selector/registry.h"

#include "common/clock.h"
#include "common/folder.h"
#include "common/macros.h"
#include "common/options.h"
#include "common/random.h"
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { MOST_POSTED = 6 * MAX_GPUS, TURN_US = 500 * 1000, MOST_TURNS = 10 };

static struct {
    int descriptor;
    struct stat folder;
    char path[PATH_MAX + 16], problem[256];
    int count;
    off_t posted[MOST_POSTED];
} registry = {.descriptor = -1};

/* Every other byte, because the kernel merges neighbouring locks. */
static off_t offset_of(enum registry_kind kind, uint64_t entry)
{
    return (off_t)(((uint64_t)kind << REGISTRY_ENTRY_BITS | (entry & REGISTRY_LAST)) << 1);
}

static struct flock lock(int command, short type, off_t first, off_t last)
{
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = first, .l_len = last - first + 1};
    if (registry.descriptor >= 0 && !fcntl(registry.descriptor, command, &range))
        return range;
    if (registry.descriptor >= 0)
        snprintf(registry.problem, sizeof registry.problem, "cannot lock %.160s: %m", registry.path);
    return (struct flock){.l_type = F_UNLCK};
}

static bool is_our_folder(const struct stat *found)
{
    return found->st_dev == registry.folder.st_dev && found->st_ino == registry.folder.st_ino;
}

/* False once the program has closed the descriptor, whether or not its number is in use again. */
static bool holds_folder(void)
{
    struct stat found;
    return registry.descriptor >= 0 && !fstat(registry.descriptor, &found) && is_our_folder(&found);
}

static void let_go(void)
{
    if (holds_folder())
        close(registry.descriptor);
    registry.descriptor = -1;
}

static bool open_folder(void)
{
    int descriptor = open(registry.path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    registry.descriptor = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(descriptor);
    return registry.descriptor >= 0 && !fstat(registry.descriptor, &registry.folder);
}

/* These folders are root's, so they outlast a logout and the ageing of temporary files. Every user must come
 * to the same one, so root too passes over one that others cannot read. */
static bool open_standard(void)
{
    static const char *const places[] = {"/run/lock", "/var/tmp", "/"};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        let_go();
        stpcpy(registry.path, places[i]);
        if (open_folder() && registry.folder.st_mode & S_IROTH)
            break;
    }
    return registry.descriptor >= 0;
}

static bool open_named(const char *dir, bool create)
{
    char *path = registry.path;
    if (!options_expand_path(dir, path)) {
        errno = ENAMETOOLONG;
        return false;
    }
    if (create)
        folder_make_shared(path);
    /* Closing any descriptor of a folder drops its locks, so claims have one that nothing else opens. */
    char *end = path + strlen(path);
    stpcpy(end, "/claims");
    bool made = create && !mkdir(path, 0755);
    if (!open_folder()) {
        stpcpy(end, "/."); /* every job meets the same obstacle, and takes the same way round */
        return open_folder();
    }
    if (made)
        fchmod(registry.descriptor, 0755);
    flock(registry.descriptor,
          LOCK_SH | LOCK_NB); /* systemd-tmpfiles does not age a folder that is held so */
    return true;
}

static void open_any(const char *dir, bool create)
{
    struct stat found;
    if (!holds_folder() || stat(registry.path, &found) || !is_our_folder(&found)) {
        let_go();
        *registry.problem = '\0';
        if (!(*dir ? open_named(dir, create) : open_standard()))
            snprintf(registry.problem, sizeof registry.problem, "cannot open %.160s: %m", registry.path);
    }
    for (int i = 0; i < registry.count; i++)
        lock(F_SETLK, F_RDLCK, registry.posted[i], registry.posted[i]);
}

void registry_open(const char *dir)
{
    open_any(dir, true);
}

void registry_open_existing(const char *dir)
{
    open_any(dir, false);
}

const char *registry_problem(void)
{
    return *registry.problem ? registry.problem : NULL;
}

void registry_post(enum registry_kind kind, uint64_t entry)
{
    off_t offset = offset_of(kind, entry);
    int at = 0;
    while (at < registry.count && registry.posted[at] != offset)
        at++;
    if (at == registry.count && at < MOST_POSTED)
        registry.posted[registry.count++] = offset;
    lock(F_SETLK, F_RDLCK, offset, offset);
}

void registry_withdraw(enum registry_kind kind, uint64_t first, uint64_t last)
{
    off_t from = offset_of(kind, first), to = offset_of(kind, last);
    int kept = 0;
    for (int i = 0; i < registry.count; i++)
        if (registry.posted[i] < from || registry.posted[i] > to)
            registry.posted[kept++] = registry.posted[i];
    if (kept < registry.count)
        lock(F_SETLK, F_UNLCK, from, to);
    registry.count = kept;
}

static bool find_any(enum registry_kind kind, uint64_t first, uint64_t last, struct notice *notice)
{
    struct flock found = lock(F_GETLK, F_WRLCK, offset_of(kind, first), offset_of(kind, last));
    if (found.l_type == F_UNLCK)
        return false;
    if (found.l_len != 1) {
        snprintf(registry.problem, sizeof registry.problem, "pid %d holds a foreign lock on %.160s",
                 found.l_pid, registry.path);
        return false;
    }
    *notice = (struct notice){(uint64_t)found.l_start >> 1 & REGISTRY_LAST, MAX(found.l_pid, 0)};
    return true;
}

int registry_read(enum registry_kind kind, uint64_t first, uint64_t last, struct notice *notices, int most)
{
    /* The kernel shows any one lock of a range, so search the gap before each notice until it is empty. */
    int count = 0;
    for (int next = 0; count < most && next <= count;) {
        uint64_t end = next < count ? notices[next].entry : last + 1;
        struct notice found;
        if (first < end && find_any(kind, first, end - 1, &found)) {
            memmove(&notices[next + 1], &notices[next], (size_t)(count++ - next) * sizeof *notices);
            notices[next] = found;
        } else {
            first = end + 1;
            next++;
        }
    }
    return count;
}

void registry_close(void)
{
    let_go();
    registry.count = 0;
}

/* Shifted, so that one turn ago is never negative. */
static uint64_t now_us(void)
{
    return clock_ns() / NS_PER_US + TURN_US;
}

static bool another_has_turn(void)
{
    struct notice other;
    uint64_t now = now_us();
    return find_any(REGISTRY_TURN, now - TURN_US, now + TURN_US, &other);
}

uint64_t registry_take_turn(void)
{
    enum { LEAST_PAUSE_NS = 100 * NS_PER_US, MOST_PAUSE_NS = 8 * NS_PER_MS };
    uint64_t start = now_us(), state = clock_ns() ^ (uint64_t)getpid() << 32;
    for (uint64_t pause = LEAST_PAUSE_NS; now_us() - start < (uint64_t)MOST_TURNS * TURN_US;) {
        /* Post first and look second: of two that overlap, at least one sees the other and steps back. */
        if (!another_has_turn()) {
            uint64_t turn = now_us();
            registry_post(REGISTRY_TURN, turn);
            if (!another_has_turn())
                return turn;
            registry_withdraw(REGISTRY_TURN, turn, turn);
        }
        nanosleep(&(struct timespec){.tv_nsec = (long)(random_next(&state) % pause)}, NULL);
        pause = MIN(pause * 2, MOST_PAUSE_NS);
    }
    return now_us();
}

void registry_hold_turn(void)
{
    registry_post(REGISTRY_TURN, now_us());
}

void registry_release_turn(void)
{
    registry_withdraw(REGISTRY_TURN, 0, REGISTRY_LAST);
}

bool registry_end_turn(uint64_t turn)
{
    bool in_time = now_us() - turn < TURN_US;
    registry_withdraw(REGISTRY_TURN, turn, turn);
    return in_time;
}
