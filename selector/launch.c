#include "selector/launch.h"

#include "common/launchers.h"
#include "common/macros.h"
#include "selector/key.h"
#include <stdlib.h>
#include <string.h>

static long first_number_in(const char *name, const char *otherwise)
{
    long number = launchers_number(name);
    return number >= 0 ? number : launchers_number(otherwise);
}

/* With nothing beside it, RANK is as often LoRA's. */
static bool has_rank(void)
{
    bool alone = !getenv("WORLD_SIZE") && !getenv("MASTER_ADDR");
    for (const struct launcher_row *row = launcher_rows; row->rank; row++)
        if (row->size && launchers_number(row->rank) >= 0 && launchers_number(row->size) != 1 &&
            !(alone && !strcmp(row->rank, "RANK")))
            return true;
    return false;
}

/* This node's share of a list such as "4(x2),3", or -1. */
static long slurm_tasks_here(void)
{
    const char *list = getenv("SLURM_STEP_TASKS_PER_NODE");
    long node = MAX(launchers_number("SLURM_NODEID"), 0);
    for (; list; list = strchr(list, ','), list += list != NULL) {
        char *end;
        long tasks = strtol(list, &end, 10), nodes = strncmp(end, "(x", 2) ? 1 : strtol(end + 2, NULL, 10);
        if (node < nodes)
            return tasks;
        node -= MAX(nodes, 0);
    }
    return -1;
}

/* Each reader overrules those before it, and keeps their count of ranks if it has none of its own. */
static void found(struct launch *launch, enum launcher launcher, uint64_t key, long ranks)
{
    launch->launcher = launcher;
    launch->key = key_add(key, launcher);
    if (ranks > 0)
        launch->ranks = (int)MIN(ranks, INT16_MAX);
}

static void read_slurm(struct launch *launch)
{
    /* A batch script has no step, and salloc's shell has one of the reserved numbers. */
    const long first_reserved_step = 0xfffffff0;
    long step = first_number_in("SLURM_STEP_ID", "SLURM_STEPID");
    if (step < 0 || step >= first_reserved_step)
        return;
    long tasks = first_number_in("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"), here = slurm_tasks_here();
    uint64_t job = (uint64_t)first_number_in("SLURM_JOB_ID", "SLURM_JOBID");
    if (tasks > 1)
        found(launch, LAUNCHER_SLURM, key_add(key_add(0, job), (uint64_t)step), here > 0 ? here : tasks);
}

static void read_mpi(struct launch *launch)
{
    long hydra_ranks = launchers_number("MPI_LOCALNRANKS");
    if (hydra_ranks > 0)
        launch->ranks = (int)MIN(hydra_ranks, INT16_MAX);
    /* srun may give a namespace even to an interactive shell. Open MPI 4's is a hash of only 16 bits. */
    const char *space = getenv("PMIX_NAMESPACE"), *token = getenv("OMPI_MCA_orte_precondition_transports");
    if (space && *space && strncmp(space, "slurm.", strlen("slurm.")) != 0)
        found(launch, LAUNCHER_PMIX, key_add_text(key_add_text(0, space), token),
              launchers_number("OMPI_COMM_WORLD_LOCAL_SIZE"));
}

static void read_torch(struct launch *launch)
{
    const char *address = getenv("MASTER_ADDR"), *port = getenv("MASTER_PORT");
    if (!address || !port)
        return;
    /* People export the address for a whole shell, so it takes a rank or a size too to make a launch. */
    long size = launchers_number("WORLD_SIZE"), here = first_number_in("LOCAL_WORLD_SIZE", "LOCAL_SIZE");
    bool ranked = launch->is_rank && launch->launcher == LAUNCHER_NONE;
    if (!getenv("TORCHELASTIC_RUN_ID") && size <= 1 && here <= 1 && (size == 1 || !ranked))
        return;
    found(launch, LAUNCHER_TORCH, key_add_text(key_add_text(0, address), port),
          here > 0 || launch->ranks > 1 ? here : size);
    launch->loopback =
        !strcmp(address, "localhost") || !strncmp(address, "127.", 4) || !strcmp(address, "::1");
}

struct launch launch_read(bool rank_argument)
{
    struct launch launch = {LAUNCHER_NONE, .ranks = 1, .is_rank = rank_argument || has_rank()};
    read_slurm(&launch);
    read_mpi(&launch);
    read_torch(&launch);
    return launch;
}
