#include "selector/fellows.h"

#include "common/macros.h"
#include "selector/key.h"
#include "selector/process.h"
#include "selector/visible.h"
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_WRAPPERS = 8 };

/* What a process was started with. */
struct start {
    uint64_t launch; /* the same in the ranks of a launch; 0 if it has none of their variables */
    struct visible visible;
    const struct machine *machine; /* without one, the list is not read */
    bool bus_order;
};

static void note_variable(void *context, const char *variable)
{
    static const char *const shared[] = {"MASTER_PORT=",    "WORLD_SIZE=",      "LOCAL_WORLD_SIZE=",
                                         "PMIX_NAMESPACE=", "MPI_LOCALNRANKS=", "SLURM_STEP_ID="};
    struct start *start = context;
    for (size_t i = 0; i < COUNT_OF(shared); i++)
        if (!strncmp(variable, shared[i], strlen(shared[i])))
            start->launch += key_add_text(0, variable);
    if (start->machine && !strncmp(variable, VISIBLE_VARIABLE "=", sizeof VISIBLE_VARIABLE))
        start->visible = visible_parse(start->machine, variable + sizeof VISIBLE_VARIABLE, start->bus_order);
}

static struct start start_of(int pid, const struct machine *machine, bool bus_order)
{
    struct start start = {.machine = machine, .bus_order = bus_order};
    if (machine)
        start.visible = visible_parse(machine, NULL, bus_order);
    process_each_word(pid, "environ", '\0', note_variable, &start);
    return start;
}

int fellows_launcher(int pid)
{
    uint64_t launch = start_of(pid, NULL, false).launch;
    struct process process;
    for (int i = 0; i < MOST_WRAPPERS && process_read(pid, &process); i++) {
        pid = process.parent;
        if (!launch || start_of(pid, NULL, false).launch != launch)
            break;
    }
    return pid;
}

struct search {
    struct start own;
    uint64_t others;
};

static void note_child(void *context, const char *pid)
{
    struct search *search = context;
    const struct start *own = &search->own;
    struct start other = start_of((int)strtol(pid, NULL, 10), own->machine, own->bus_order);
    if (other.launch == own->launch && !gpu_list_equal(&other.visible.list, &own->visible.list))
        search->others |= gpu_list_mask(&other.visible.list, MAX_GPUS);
}

/* A script that sets a list for each rank has either given its place to the rank, or still shows the list
 * that it was started with. So the launcher's own children tell. */
uint64_t fellows_other_lists(int pid, const struct machine *machine, bool bus_order)
{
    struct search search = {start_of(pid, machine, bus_order)};
    int launcher = fellows_launcher(pid);
    char pattern[64];
    size_t folder = (size_t)snprintf(pattern, sizeof pattern, "/proc/%d/", launcher);
    stpcpy(pattern + folder, "task/*/children");
    glob_t threads;
    if (!search.own.launch || glob(pattern, GLOB_NOSORT, NULL, &threads))
        return 0;
    for (size_t i = 0; i < threads.gl_pathc; i++)
        process_each_word(launcher, threads.gl_pathv[i] + folder, ' ', note_child, &search);
    globfree(&threads);
    return search.others;
}
