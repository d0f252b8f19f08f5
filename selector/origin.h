/* How this process was started, noted before the program can rewrite its arguments or its environment. */
#pragma once

#include "selector/arguments.h"
#include "selector/launch.h"

struct origin {
    int pid;    /* of the process that was started; a fork's is another */
    int parent; /* noted only for a multiprocessing child */
    struct arguments arguments;
    struct launch launch;
    const char *visible; /* CUDA_VISIBLE_DEVICES as getenv gave it: only to compare, never to read */
    uint64_t visible_key;
};

/* Without `argv`, reads the command line from /proc. Otherwise it costs a few microseconds. */
void origin_note(struct origin *origin, char **argv);

/* Notes CUDA_VISIBLE_DEVICES again, after we have changed it. */
void origin_note_visible(struct origin *origin);

/* The launch that this process belongs to now. What it was started with wins, since its ranks may reach CUDA
 * before or after they set variables of their own; but a lone process may start a launch (Lightning). */
struct launch origin_launch(const struct origin *origin);

/* The process whose worker this one is, through forks and multiprocessing; or this process itself. */
struct lineage {
    int root;
    struct arguments arguments; /* the root's */
    bool own_list;              /* the program, here or in the root, has set CUDA_VISIBLE_DEVICES */
};

struct lineage origin_lineage(const struct origin *origin);
