#include "selector/process.h"

#include "common/clock.h"
#include "common/macros.h"
#include "common/text.h"
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

void process_each_word(int pid, const char *file, char separator,
                       void (*visit)(void *context, const char *word), void *context)
{
    char path[64], *word = NULL;
    size_t size = 0;
    snprintf(path, sizeof path, "/proc/%d/%s", pid, file);
    FILE *stream = fopen(path, "re");
    if (!stream)
        return;
    while (getdelim(&word, &size, separator, stream) > 0)
        visit(context, word);
    free(word);
    fclose(stream);
}

/* "PID (NAME) STATE PARENT ...", where the name may hold spaces and brackets. */
static void read_stat(void *context, const char *line)
{
    enum { PARENT_FIELD = 4, STARTED_FIELD = 22 };
    struct process *process = context;
    const char *name = strchr(line, '('), *at = strrchr(line, ')');
    if (!name || !at || at < name)
        return;
    snprintf(process->name, sizeof process->name, "%.*s", (int)(at - name - 1), name + 1);
    for (int field = 3; field <= STARTED_FIELD && (at = strchr(at + 1, ' ')); field++) {
        if (field == PARENT_FIELD)
            process->parent = (int)strtol(at, NULL, 10);
        if (field == STARTED_FIELD)
            process->started = strtoull(at, NULL, 10);
    }
}

bool process_read(int pid, struct process *process)
{
    *process = (struct process){.parent = -1};
    process_each_word(pid, "stat", '\0', read_stat, process);
    return process->parent >= 0;
}

uint64_t process_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    long rate = sysconf(_SC_CLK_TCK);
    return (uint64_t)(now.tv_sec * rate + now.tv_nsec * rate / NS_PER_S);
}

struct process_user process_user(int pid)
{
    struct process_user user = {""};
    char path[32], scratch[1024];
    struct stat folder;
    struct passwd entry, *found = NULL;
    snprintf(path, sizeof path, "/proc/%d", pid);
    if (stat(path, &folder))
        return user;
    getpwuid_r(folder.st_uid, &entry, scratch, sizeof scratch, &found);
    if (found)
        snprintf(user.text, sizeof user.text, "%s", found->pw_name);
    else
        snprintf(user.text, sizeof user.text, "user %u", folder.st_uid);
    text_clean(user.text);
    return user;
}

struct process_words process_describe(int pid)
{
    struct process_words words = {"a job in another container"};
    struct process process;
    if (process_read(pid, &process))
        snprintf(words.text, sizeof words.text, "%s's %s, pid %d", process_user(pid).text,
                 text_clean(process.name), pid);
    else if (pid)
        snprintf(words.text, sizeof words.text, "pid %d", pid);
    return words;
}

uint64_t process_namespace(const char *kind)
{
    char path[32];
    struct stat found;
    snprintf(path, sizeof path, "/proc/self/ns/%s", kind);
    return stat(path, &found) ? 0 : found.st_ino;
}
