/* What the environment says about the launcher that started this process. Any thread; makes no system call.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Innermost first. MPICH's Hydra names its launch in no variable: job.c finds it among the ancestors. */
enum launcher { LAUNCHER_TORCH, LAUNCHER_PMIX, LAUNCHER_HYDRA, LAUNCHER_SLURM, LAUNCHER_NONE };

struct launch {
    enum launcher launcher;
    uint64_t key;  /* the same in all its ranks; 0 without a launcher */
    bool loopback; /* the key is unique only within this network namespace */
    int ranks;     /* on this host; at least 1 */
    bool is_rank;  /* the process is one of several ranks, whether or not the launcher is known */
};

/* `rank_argument` says that the command line gives a rank. */
struct launch launch_read(bool rank_argument);
