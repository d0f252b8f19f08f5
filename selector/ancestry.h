/* This process's relatives, as /proc shows them before they reach CUDA. One thread at a time. */
#pragma once

#include "selector/origin.h"

enum { ANCESTRY_MOST_GENERATIONS = 16, ANCESTRY_MOST_PEERS = 64 };

struct ancestry {
    /* The process that was started, then the one whose worker it is, and so on. The last is the root. */
    int line[ANCESTRY_MOST_GENERATIONS], generations, root;
    struct command command; /* the root's; valid until the next call */
    bool retitled;          /* the root has written over its command line, so that is unknown */
    bool rank_argument;     /* that command gives what may be a rank */
    bool rank_of_several;   /* it says how many ranks there are, too */
    int lone_rank;          /* a rank that it gives without saying that; or -1 */
    int cards;              /* how many GPUs it says that it will use; at least 1 */
    int program;            /* the program that started the root, or 0 if a shell or the like did */
    uint64_t command_key;   /* the same for roots that have one command line and one environment */
};

/* A lone rank, such as LoRA's, counts only if it is below the number of `devices`. */
struct ancestry ancestry_read(const struct origin *origin, int devices);

/* The nearest ancestor of a rank that is not one of the scripts wrapped round it. */
int ancestry_launcher(int pid);

/* The processes that were started beside this one: the ranks of its launch, for each of which a script that
 * is wrapped round it stands, or else its siblings. Returns how many. */
int ancestry_peers(const struct ancestry *ancestry, bool launched, int peers[ANCESTRY_MOST_PEERS]);

/* Whether one of these is a shell's `sleep`, as between the commands of a series. */
bool ancestry_pauses(const int *peers, int count);

/* A variable that a process was started with, or NULL. Valid until the next call. */
const char *ancestry_variable(int pid, const char *name);
