#include "selector/sole.h"

#include "selector/visible.h"
#include <ctype.h>
#include <dirent.h>
#include <stdlib.h>
#include <string.h>

/* A container has the files of its own GPUs only, where /proc may list the host's. WSL has none. */
bool sole_on_machine(void)
{
    /* The host's files say nothing of a simulated machine. */
    const char *path = getenv("SIM_GPUS") ? getenv("SIM_DEV") : "/dev";
    DIR *folder = path ? opendir(path) : NULL;
    if (!folder)
        return false;
    int gpus = 0;
    bool complete = false; /* the driver makes the files on demand, and all of them once CUDA has run */
    for (const struct dirent *entry; (entry = readdir(folder));) {
        const char *name = entry->d_name;
        gpus += !strncmp(name, "nvidia", strlen("nvidia")) && isdigit((unsigned char)name[strlen("nvidia")]);
        complete |= !strcmp(name, "nvidia-uvm");
    }
    closedir(folder);
    return complete && gpus == 1;
}

bool sole_visible(void)
{
    const char *list = getenv(VISIBLE_VARIABLE);
    return (list && !strchr(list, ',')) || sole_on_machine();
}
