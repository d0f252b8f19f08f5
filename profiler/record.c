#include "profiler/record.h"

#include "common/clock.h"
#include "common/message.h"
#include "profiler/command.h"
#include "profiler/store.h"
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct record_header *record;

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

/* The whole of RECORD_MOST_BYTES is reserved as anonymous memory, and the file is mapped over it as it grows.
 * If the file cannot grow, the process goes on in the memory beneath. */
static struct {
    char path[PATH_MAX];
    ino_t inode;
    size_t mapped;
    bool survives;
    int pauses;
    struct map texts, notes;
} file;

static void *reserve(void *address)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0);
    return mmap(address, RECORD_MOST_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0);
}

struct growth {
    int descriptor;
    char *base;
    size_t size;
};

/* Claims the blocks first: a write to a mapped hole on a full disk would raise SIGBUS. */
static int map_more(void *context)
{
    struct growth *growth = context;
    off_t from = (off_t)file.mapped;
    size_t more = growth->size - file.mapped;
    int error;
    while ((error = posix_fallocate(growth->descriptor, from, (off_t)more)) == EINTR) {
    }
    if (error)
        return error;
    if (mmap(growth->base + from, more, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, growth->descriptor,
             from) == MAP_FAILED)
        return errno;
    file.mapped = growth->size;
    return 0;
}

enum { GROWTH_STEP = 64 << 10 }; /* a multiple of every page size */

/* Opens the file anew each time, because the program may close any descriptor that we keep. */
static void grow_file(size_t needed)
{
    size_t size = MIN(roundup(needed + needed / 4, GROWTH_STEP), RECORD_MOST_BYTES);
    int descriptor = open(file.path, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    struct stat status;
    file.survives = descriptor >= 0 && !fstat(descriptor, &status) && status.st_ino == file.inode &&
                    !message_without_signals(map_more, &(struct growth){descriptor, (char *)record, size});
    if (descriptor >= 0)
        close(descriptor);
    if (!file.survives)
        PUBLISH(record->cut, record->cut | RECORD_CUT_FILE);
}

static void create_file(uint64_t group, char *base)
{
    int descriptor = store_create(group, file.path);
    if (descriptor < 0)
        return;
    struct stat status;
    file.survives = !fstat(descriptor, &status) &&
                    !message_without_signals(map_more, &(struct growth){descriptor, base, GROWTH_STEP});
    if (file.survives)
        file.inode = status.st_ino;
    else
        unlink(file.path);
    close(descriptor);
}

bool record_open(uint64_t group)
{
    struct record_header *header = reserve(NULL);
    if (header == MAP_FAILED)
        return false;
    madvise(header, RECORD_MOST_BYTES, MADV_DONTDUMP);
    create_file(group, (char *)header);
    *header = (struct record_header){
        .version = RECORD_VERSION,
        .used = sizeof *header,
        .start_us = clock_unix_ns() / NS_PER_US,
        .start_ticks = clock_ticks(),
        .tick_ns = clock_span_ns(1),
        .pid = getpid(),
        .rank = options_rank(),
    };
    record = header;
    char host[HOST_NAME_MAX + 1], *command = command_line_public();
    options_expand("%h", host, sizeof host);
    header->host = record_text(host);
    header->command = record_text(command);
    free(command);
    __atomic_thread_fence(__ATOMIC_RELEASE);
    memcpy(header->magic, RECORD_MAGIC, sizeof header->magic);
    return true;
}

bool record_survives(void)
{
    return OBSERVE(file.survives);
}

void record_after_fork(void)
{
    if (!record)
        return;
    /* Replacing the mapping drops the lock that shows the parent alive, and leaves old pointers harmless. */
    reserve(record);
    record = NULL;
    memset(&file, 0, sizeof file);
    lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
}

void record_lock(void)
{
    pthread_mutex_lock(&lock);
}

void record_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

/* Appends an entry of `head` and then `tail`. Entries fill whole cache lines, so threads never share one. */
static void *append(enum record_type type, const void *head, size_t head_size, const void *tail,
                    size_t tail_size)
{
    if (!record)
        return NULL;
    struct record_entry *entry = NULL;
    size_t size = roundup(head_size + tail_size, RECORD_ALIGNMENT);
    int saved = errno, cancel;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
    record_lock();
    if (record->used + size > RECORD_MOST_BYTES) {
        PUBLISH(record->cut, record->cut | RECORD_CUT_MEMORY);
    } else {
        if (file.survives && record->used + size > file.mapped)
            grow_file(record->used + size);
        entry = record_at(record->used);
        char *end = mempcpy(entry + 1, (const struct record_entry *)head + 1, head_size - sizeof *entry);
        memcpy(end, tail, tail_size);
        *entry = (struct record_entry){(uint32_t)size, type};
        PUBLISH(record->used, record->used + (uint32_t)size);
    }
    record_unlock();
    pthread_setcancelstate(cancel, NULL);
    errno = saved;
    return entry;
}

void *record_add(enum record_type type, const void *entry, size_t size)
{
    return append(type, entry, size, "", 0);
}

struct key {
    const void *bytes;
    size_t size;
};

static bool has_key(const void *item, const void *wanted)
{
    const struct record_entry *entry = item;
    const struct key *key = wanted;
    return entry->size - sizeof *entry >= key->size && !memcmp(entry + 1, key->bytes, key->size);
}

static void *find_or_append(struct map *index, struct key key, enum record_type type, const void *head,
                            size_t head_size, size_t tail_size)
{
    uint64_t hash = map_hash(0, key.bytes, key.size);
    record_lock();
    void *entry = map_find(index, hash, has_key, &key);
    if (!entry && (entry = append(type, head, head_size, key.bytes, tail_size)))
        map_add(index, hash, entry);
    record_unlock();
    return entry;
}

void *record_find_or_add(struct map *index, enum record_type type, const void *entry, size_t size,
                         size_t key_size)
{
    struct key key = {(const struct record_entry *)entry + 1, key_size};
    return find_or_append(index, key, type, entry, size, 0);
}

record_ref record_text(const char *text)
{
    if (!text || !*text)
        return 0;
    struct key key = {text, strlen(text) + 1};
    struct record_text head = {0};
    return record_ref_of(find_or_append(&file.texts, key, RECORD_TEXT, &head, sizeof head, key.size));
}

void record_note(const char *format, ...)
{
    char text[512];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    struct record_note note = {.text = record_text(text)};
    record_find_or_add(&file.notes, RECORD_NOTE, &note, sizeof note, sizeof note.text);
}

void record_pause(bool paused)
{
    if (!record)
        return;
    record_lock();
    uint64_t now = clock_ticks(), since = record->pause_ticks;
    if (paused && !file.pauses++) {
        PUBLISH(record->pause_ticks, now);
    } else if (!paused && file.pauses && !--file.pauses) {
        PUBLISH(record->pause_ticks, 0);
        PUBLISH(record->paused_ticks, record->paused_ticks + now - since);
    }
    record_unlock();
}

bool record_series_grow(struct record_series *series, unsigned octave)
{
    struct record_octave empty = {0};
    PUBLISH(series->octaves[octave], record_ref_of(record_add(RECORD_OCTAVE, &empty, sizeof empty)));
    return series->octaves[octave];
}
