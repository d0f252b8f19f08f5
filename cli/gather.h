/* Runs this command on each node of a running Slurm job, as a step of that job, and brings back the files
 * that it sends. They come through srun's output, so no shared folder is needed. */
#pragma once

#include "common/file.h"
#include <sys/types.h>

/* All zeros is empty. */
struct gathering {
    char job[16];
    uid_t owner;
    gid_t group;
    uint64_t began_us; /* Unix time of the job's start */
    int nodes, answers;
    bool has_trouble;  /* the command failed on a node */
    char missing[128]; /* a sentence, if some did not answer in full */
    struct gathered {
        int descriptor;
        char path[32]; /* of a gzip in memory */
    } * files;
    size_t count;
};

/* Asks Slurm whether the job is running. It must be this user's, unless that is root, and `owner`'s, unless
 * that is OWNED_BY_ANYONE. If so, it fills in the owner and returns true. A name such as 1234_5 becomes the
 * job's own number. */
bool gather_find(struct gathering *gathering, const char **name, uid_t *owner);

/* Runs `gpushim WORDS...` there, as the job's owner, and passes on its messages. `words` end with NULL. It
 * gives up on nodes that are silent for much longer than `quiet_ms`, and says so. */
void gather_run(struct gathering *gathering, const char *const *words, int quiet_ms);

void gather_free(struct gathering *gathering);

/* On a node: the job's start, if gather_run() started this process. Else 0. */
uint64_t gather_asked_since_us(void);

/* On a node: comes before any file or message. */
void gather_begin_answer(void);

/* On a node: sends a file. Returns 0 or an errno, and then the file does not arrive. */
int gather_send(file_filler *fill, void *context);

/* On a node: says that all has been sent. */
void gather_end_answer(void);
