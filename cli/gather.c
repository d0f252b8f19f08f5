/* srun keeps only short lines whole, and starts each with the number of its task. So a file travels as lines
 * of text, six bits to a letter. All that a node says is its job's owner's to choose, and is not trusted. */
#include "cli/gather.h"

#include "common/clock.h"
#include "common/message.h"
#include "common/options.h"
#include "common/owned.h"
#include "common/proc.h"
#include "profiler/profile/totals.h"
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define JOB_LETTERS "0123456789_+"
#define ASKED_VARIABLE OPTIONS_INTERNAL_PREFIX "GATHER"

/* The step takes nothing from the job's others, and one node's failure does not end it. --overlap needs
 * Slurm 20.11. */
#define SRUN_FLAGS                                                                                \
    "--ntasks-per-node=1 --overlap --mem=0 --gres=none --mpi=none --kill-on-bad-exit=0 --wait=0 " \
    "--input=none "                                                                               \
    "--export=ALL --label --job-name=gpushim"

/* The first letter of a line. Any other starts a message. */
enum { LINE_HOST = '@', LINE_BYTES = '+', LINE_FILE_END = '.', LINE_NODE_END = '!' };
enum { BYTES_A_LINE = 720, LINE_SIZE = 1024, FIRST_LETTER = '0', MOST_WORDS = 32 };
enum { MOST_NODES = 1 << 16, MOST_BYTES = INT32_MAX, SQUEUE_MS = 5000, SRUN_MS = 30000 };

/* A command of Slurm's, with its stdout and stderr in one pipe. */
struct helper {
    pid_t pid;
    int pipe, patience_ms;
    bool is_late;
    FILE *output;
};

/* Only what finds Slurm, the command's libraries and the records. The rest may be root's secrets, or the
 * settings of a job that we are in ourselves, which srun would apply. */
static char **plain_environment(uint64_t began_us)
{
    static const char *const kept[] = {
        "PATH=", "SLURM_CONF=", "SLURM_CONF_SERVER=", "LD_LIBRARY_PATH=", "GPUSHIM_DIR="};
    static char asked[64], *variables[COUNT_OF(kept) + 3] = {"SLURM_TIME_FORMAT=%s", asked};
    snprintf(asked, sizeof asked, ASKED_VARIABLE "=%" PRIu64, began_us);
    for (size_t i = 0, count = 2; i < COUNT_OF(kept); i++) {
        char **variable = environ;
        while (*variable && strncmp(*variable, kept[i], strlen(kept[i])) != 0)
            variable++;
        if (*variable)
            variables[count++] = *variable;
    }
    return variables;
}

static ssize_t read_in_time(void *cookie, char *bytes, size_t size)
{
    struct helper *helper = cookie;
    helper->is_late = poll(&(struct pollfd){helper->pipe, POLLIN}, 1, helper->patience_ms) <= 0;
    return helper->is_late ? 0 : read(helper->pipe, bytes, size);
}

/* Slurm lets only a job's owner add a step to it. The helper ends with us. */
static bool start(struct helper *helper, const char *const *words, const struct gathering *as)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC))
        return false;
    helper->pipe = ends[0];
    helper->output = fopencookie(helper, "r", (cookie_io_functions_t){.read = read_in_time});
    helper->pid = helper->output ? fork() : -1;
    if (!helper->pid) {
        dup2(ends[1], STDOUT_FILENO);
        dup2(ends[1], STDERR_FILENO);
        dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
        bool is_owner = !as || as->owner == geteuid() ||
                        (!setgroups(0, NULL) && !setgid(as->group) && !setuid(as->owner));
        if (is_owner && setsid() > 0 && !prctl(PR_SET_PDEATHSIG, SIGTERM) && !chdir("/"))
            execvpe(*words, (char *const *)words, plain_environment(as ? as->began_us : 0));
        dprintf(STDERR_FILENO, "cannot run %s: %s\n", *words, strerror(errno));
        _exit(EXIT_FAILURE);
    }
    close(ends[1]);
    return helper->pid > 0;
}

/* Returns whether it succeeded. SIGTERM has srun cancel its step, which a dead node can hold up. */
static bool finish(struct helper *helper)
{
    int status = -1;
    if (helper->pid > 0 && (helper->is_late || !feof(helper->output)))
        kill(helper->pid, SIGTERM);
    else if (helper->pid > 0)
        waitpid(helper->pid, &status, 0);
    if (helper->output)
        fclose(helper->output);
    close(helper->pipe);
    return !status;
}

/* Returns the job's state, or NULL for another line. For the number of an array, squeue lists all its tasks.
 */
static const char *read_job(struct gathering *gathering, const char *job, char *line)
{
    enum { ID, SHOWN_ID, OWNER, GROUP, NODES, BEGAN, STATE, FIELDS };
    char *fields[FIELDS];
    for (int i = 0; i < FIELDS; i++)
        fields[i] = strsep(&line, " \n");
    if (!fields[STATE] || (strcmp(fields[ID], job) != 0 && strcmp(fields[SHOWN_ID], job) != 0))
        return NULL;
    snprintf(gathering->job, sizeof gathering->job, "%s", fields[ID]);
    gathering->owner = (uid_t)strtoul(fields[OWNER], NULL, 10);
    gathering->group = (gid_t)strtoul(fields[GROUP], NULL, 10);
    gathering->nodes = (int)MIN(strtoul(fields[NODES], NULL, 10), MOST_NODES);
    gathering->began_us = strtoull(fields[BEGAN], NULL, 10) * US_PER_S;
    return strchr(fields[SHOWN_ID], '+') ? "heterogeneous" : fields[STATE];
}

static bool may_ask(const struct gathering *gathering, const char *state, uid_t wanted)
{
    if (gathering->owner != (geteuid() ?: wanted == OWNED_BY_ANYONE ? gathering->owner : wanted))
        message("Slurm's job %s is %s's", gathering->job, proc_user_named(gathering->owner).text);
    else if (strcmp(state, "RUNNING") != 0)
        message("job %s is %s, so its nodes cannot be asked for their processes", gathering->job, state);
    else
        return true;
    return false;
}

/* Once a part of an array or of a heterogeneous job has ended, only Slurm's accounts know its own number. */
static const char *find_ended_part(struct gathering *gathering, const char *job)
{
    const char *words[] = {"sacct",  "--noheader", "--parsable2", "--allocations", "--format=JobIDRaw,JobID",
                           "--jobs", job,          NULL};
    struct helper sacct = {.pipe = -1, .patience_ms = SQUEUE_MS};
    bool found = false;
    char line[LINE_SIZE], shown[LINE_SIZE];
    if (!job[strspn(job, JOB_LETTERS)] && strpbrk(job, "_+") && start(&sacct, words, NULL))
        while (!found && fgets(line, sizeof line, sacct.output))
            found = sscanf(line, "%15[0-9]|%1023s", gathering->job, shown) == 2 && !strcmp(shown, job);
    finish(&sacct);
    return found ? gathering->job : job;
}

bool gather_find(struct gathering *gathering, const char **name, uid_t *owner)
{
    const char *job = *name;
    const char *words[] = {"squeue", "--noheader", "--all", "--format=%A %i %U %G %D %S %T",
                           "--jobs", job,          NULL};
    struct helper squeue = {.pipe = -1, .patience_ms = SQUEUE_MS};
    const char *state = NULL;
    char line[LINE_SIZE];
    if (!job[strspn(job, JOB_LETTERS)] && start(&squeue, words, NULL))
        while (!state && fgets(line, sizeof line, squeue.output))
            state = read_job(gathering, job, line);
    if (squeue.is_late) {
        strcpy(gathering->missing, "Slurm did not answer, so processes that still run" TOTALS_MAY_BE_MISSING);
        message("%s", gathering->missing);
    }
    finish(&squeue);
    *name = state ? gathering->job : find_ended_part(gathering, job);
    if (!state || !may_ask(gathering, state, *owner))
        return false;
    *owner = gathering->owner;
    return true;
}

struct reception {
    struct gathering *gathering;
    struct node {
        char host[HOST_NAME_MAX + 1];
        int descriptor; /* of the file that it is sending, or 0 */
    } * nodes;
    uint64_t bytes;
};

static bool take_bytes(struct reception *reception, int *descriptor, const char *letters)
{
    char bytes[LINE_SIZE];
    size_t size = 0;
    for (unsigned bits = 0, count = 0; *letters; letters++) {
        bits = bits << 6 | ((*letters - FIRST_LETTER) & 63);
        if ((count += 6) >= 8)
            bytes[size++] = (char)(bits >> (count -= 8));
    }
    *descriptor = *descriptor ?: memfd_create("gathered", MFD_CLOEXEC);
    errno = *descriptor < 0                           ? errno
            : (reception->bytes += size) > MOST_BYTES ? EFBIG
                                                      : message_write(*descriptor, bytes, size);
    return !errno;
}

static bool take_file(struct gathering *gathering, int *descriptor)
{
    struct gathered *files = reallocarray(gathering->files, gathering->count + 1, sizeof *files);
    if (!files)
        return false;
    gathering->files = files;
    struct gathered *file = &files[gathering->count++];
    file->descriptor = *descriptor;
    snprintf(file->path, sizeof file->path, "/proc/self/fd/%d", *descriptor);
    *descriptor = 0;
    return true;
}

/* Returns false, with errno set, if there is no room for it. */
static bool take_line(struct reception *reception, char *line)
{
    struct gathering *gathering = reception->gathering;
    char *text;
    line[strcspn(line, "\n")] = '\0';
    unsigned long task = strtoul(line, &text, 10);
    if (text == line || strncmp(text, ": ", 2) != 0 || task >= (unsigned long)gathering->nodes) {
        message("%s", line);
        return true;
    }
    text += 2;
    struct node *node = &reception->nodes[task];
    if (*text == LINE_BYTES)
        return take_bytes(reception, &node->descriptor, text + 1);
    if (*text == LINE_FILE_END)
        return !node->descriptor || take_file(gathering, &node->descriptor);
    if (*text == LINE_HOST)
        snprintf(node->host, sizeof node->host, "%s", text + 1);
    else if (*text == LINE_NODE_END)
        gathering->answers++;
    else
        message("%s: %s", *node->host ? node->host : "a node",
                text + (strncmp(text, "gpushim: ", 9) ? 0 : 9));
    return true;
}

/* Each file takes a descriptor. */
static void allow_most_descriptors(void)
{
    struct rlimit limit;
    if (!getrlimit(RLIMIT_NOFILE, &limit))
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

void gather_run(struct gathering *gathering, const char *const *words, int quiet_ms)
{
    const char *job = gathering->job;
    char nodes[16], path[PATH_MAX];
    snprintf(nodes, sizeof nodes, "%d", gathering->nodes);
    const char *self = realpath("/proc/self/exe", path) ?: "gpushim";
    char flags[] = SRUN_FLAGS, *rest = flags;
    const char *command[MOST_WORDS] = {"srun", "--jobid", job, "--nodes", nodes, "--ntasks", nodes};
    size_t count = 0;
    while (command[count])
        count++;
    while (rest)
        command[count++] = strsep(&rest, " ");
    for (command[count++] = self; *words; words++)
        command[count++] = *words;
    struct helper srun = {.pipe = -1, .patience_ms = SRUN_MS + quiet_ms};
    struct reception reception = {gathering, calloc((size_t)gathering->nodes, sizeof(struct node))};
    bool is_fine = reception.nodes && start(&srun, command, gathering);
    allow_most_descriptors();
    for (char line[LINE_SIZE]; is_fine && fgets(line, sizeof line, srun.output);)
        is_fine = take_line(&reception, line);
    if (!is_fine)
        message("cannot gather from the nodes of job %s: %s", job, strerror(errno));
    gathering->has_trouble = !finish(&srun) || gathering->answers < gathering->nodes;
    if (gathering->answers < gathering->nodes) {
        snprintf(gathering->missing, sizeof gathering->missing,
                 "Only %d of the job's %d nodes answered, so processes on the others" TOTALS_MAY_BE_MISSING,
                 gathering->answers, gathering->nodes);
        message("%s", gathering->missing);
    } else if (gathering->has_trouble) {
        strcpy(gathering->missing,
               "A node failed to send all that it has, so processes" TOTALS_MAY_BE_MISSING);
    }
    for (int i = 0; reception.nodes && i < gathering->nodes; i++)
        if (reception.nodes[i].descriptor > 0)
            close(reception.nodes[i].descriptor);
    free(reception.nodes);
}

void gather_free(struct gathering *gathering)
{
    while (gathering->count)
        close(gathering->files[--gathering->count].descriptor);
    free(gathering->files);
}

uint64_t gather_asked_since_us(void)
{
    return strtoull(getenv(ASKED_VARIABLE) ?: "", NULL, 10);
}

/* A last group of fewer than six bits is filled with zeros. */
static void put_line(const uint8_t *bytes, size_t size)
{
    putchar(LINE_BYTES);
    for (size_t bit = 0; bit < 8 * size; bit += 6) {
        unsigned pair = bytes[bit / 8] << 8 | (bit / 8 + 1 < size ? bytes[bit / 8 + 1] : 0);
        putchar(FIRST_LETTER + (int)(pair >> (10 - bit % 8) & 63));
    }
    putchar('\n');
}

int gather_send(file_filler *fill, void *context)
{
    char *bytes = NULL;
    size_t size;
    FILE *memory = open_memstream(&bytes, &size);
    int error = memory ? file_compress(memory, &(struct file_contents){fill, context}) : ENOMEM;
    if (memory && (ferror(memory) | fclose(memory)))
        error = ENOMEM;
    for (size_t at = 0; !error && at < size; at += BYTES_A_LINE)
        put_line((const uint8_t *)bytes + at, MIN(size - at, BYTES_A_LINE));
    if (!error && (printf("%c\n", LINE_FILE_END) < 0 || fflush(stdout)))
        error = errno;
    free(bytes);
    return error;
}

void gather_begin_answer(void)
{
    char host[HOST_NAME_MAX + 1];
    options_expand("%h", host, sizeof host);
    dprintf(STDERR_FILENO, "%c%s\n", LINE_HOST, host); /* there it stays ahead of the messages */
}

void gather_end_answer(void)
{
    printf("%c\n", LINE_NODE_END);
}
