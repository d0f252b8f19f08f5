/* Parsing takes nine tenths of the time, so several threads each parse a file. They take turns to merge, in
 * the order of the inputs, which keeps the result the same to the last bit. */
#include "cli/merge.h"

#include "cli/input.h"
#include "common/macros.h"
#include "common/message.h"
#include "profiler/profile/totals.h"
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MOST_THREADS = 8 };

struct queue {
    struct merge *merge;
    char *const *paths;
    size_t count, taken, merged;
    bool stopped;
    struct map seen; /* of struct sighting */
    pthread_mutex_t lock;
    pthread_cond_t turn;
};

/* Hashes of which process it is, and of how far it had come when it was read. */
struct sighting {
    uint64_t identity, state;
};

/* A pid alone may have been reused, so without a start time only the very same file is a repeat. */
static struct sighting sight(const struct process_row *row, uint64_t digest)
{
    uint64_t identity[] = {(uint64_t)row->pid, (uint64_t)row->rank, row->start_us ?: digest};
    uint64_t state[] = {row->host_ns, row->gpu_ns, row->complete};
    return (struct sighting){map_hash(map_hash(0, row->host, strlen(row->host)), identity, sizeof identity),
                             map_hash(0, state, sizeof state)};
}

static const char *add(struct queue *queue, struct profile *input, uint64_t digest)
{
    size_t repeats = 0;
    for (size_t i = 0; i < input->processes.count; i++) {
        struct sighting now = sight(input->processes.rows[i], digest);
        struct sighting *before = map_find(&queue->seen, now.identity, NULL, NULL), *copy;
        if (before && before->state != now.state && !queue->merge->is_job)
            return "an earlier input has the same process, read at another time. Leave out the older of the "
                   "two";
        if (before) {
            repeats++;
        } else if (!(copy = malloc(sizeof now)) ||
                   !map_add(&queue->seen, now.identity, memcpy(copy, &now, sizeof now))) {
            free(copy);
            return "out of memory";
        }
    }
    if (repeats && repeats < input->processes.count)
        return "some of its processes are in an earlier input too, and would count twice. Give a merged "
               "profile or its parts, not both";
    if (repeats)
        queue->merge->repeats++;
    else
        profile_absorb(&queue->merge->profile, input);
    return NULL;
}

/* As a killed rank or a full disk leaves it. A name that leads to no file is the user's mistake instead. */
static bool is_damaged(const char *path, const char *cause)
{
    struct stat status;
    return cause && strcmp(cause, INPUT_NO_MEMORY) != 0 && !lstat(path, &status) && !S_ISDIR(status.st_mode);
}

static void note_missing(struct merge *merge, const char *path, const char *cause)
{
    char text[PATH_MAX];
    snprintf(text, sizeof text, "%s" TOTALS_MISSING "%s.", path, cause);
    profile_add_notes(&merge->profile, &(struct note_row){text});
    message("%s", text);
    merge->missing++;
}

static void merge_one(struct queue *queue, size_t index)
{
    struct merge *merge = queue->merge;
    struct profile input = {0};
    uint64_t digest = 0;
    bool cut = false;
    const char *path = queue->paths[index];
    const char *cause = index < merge->owned ? input_load_owned(&input, path, merge->owner, &digest)
                                             : input_load(&input, path, &digest);
    bool missing = index < merge->owned ? cause != NULL : queue->count > 1 && is_damaged(path, cause);
    cause = cause ?: filter_input(merge->filter, &input, &cut);
    pthread_mutex_lock(&queue->lock);
    while (queue->merged < index)
        pthread_cond_wait(&queue->turn, &queue->lock);
    if (missing && !queue->stopped)
        note_missing(merge, path, cause);
    if (!queue->stopped && !merge->tell(index, missing ? NULL : cause ?: add(queue, &input, digest), merge->context))
        __atomic_store_n(&queue->stopped, true, __ATOMIC_RELAXED);
    merge->cut |= cut;
    queue->merged++;
    pthread_cond_broadcast(&queue->turn);
    pthread_mutex_unlock(&queue->lock);
    profile_free(&input);
}

static void *work(void *context)
{
    struct queue *queue = context;
    for (size_t index; !__atomic_load_n(&queue->stopped, __ATOMIC_RELAXED) &&
                       (index = __atomic_fetch_add(&queue->taken, 1, __ATOMIC_RELAXED)) < queue->count;)
        merge_one(queue, index);
    return NULL;
}

bool merge_files(struct merge *merge, char *const *paths, size_t count)
{
    struct queue queue = {merge, paths, count, .lock = PTHREAD_MUTEX_INITIALIZER,
                          .turn = PTHREAD_COND_INITIALIZER};
    cpu_set_t cores;
    size_t wanted = sched_getaffinity(0, sizeof cores, &cores) ? MOST_THREADS : (size_t)CPU_COUNT(&cores),
           others = 0;
    pthread_t threads[MOST_THREADS];
    while (others + 1 < MIN(MIN(wanted, count), MOST_THREADS) &&
           !pthread_create(&threads[others], NULL, work, &queue))
        others++;
    work(&queue);
    while (others)
        pthread_join(threads[--others], NULL);
    map_clear(&queue.seen, free);
    return !queue.stopped && !(count && merge->missing == count);
}
