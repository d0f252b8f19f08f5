/* Which simulated processes hold what, in the file SIM_STATE. A process has one slot of the file, which
 * counts while it is locked. The lock belongs to an open file that only a mapping keeps open, so it survives
 * the program's closing of descriptors, and ends with the process or its exec. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/macros.h"
#include "machine.h"

enum { SLOTS = MACHINE_MAX_PROCESSES - MACHINE_MAX_FOREIGN, WHOLE_TABLE = SLOTS };

struct slot {
    unsigned pid, load;
    struct {
        int64_t contexts, bytes;
    } gpus[MACHINE_MAX_GPUS];
};

static pthread_mutex_t own_lock = PTHREAD_MUTEX_INITIALIZER;
static struct slot own;
static int own_index = -1;

static int open_state(void)
{
    const char *path = getenv("SIM_STATE");
    if (!path)
        return -1;
    /* No O_CREAT at first: a sticky folder refuses it on another user's file. */
    int file = open(path, O_RDWR | O_CLOEXEC);
    if (file < 0 && (file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666)) >= 0)
        fchmod(file, 0666);
    if (file < 0)
        machine_fail("SIM_STATE: cannot open %s: %m", path);
    return file;
}

/* Returns the lock's type after the call, or -1. */
static int lock_byte(int file, int command, short type, int index)
{
    struct flock lock = {.l_type = type, .l_start = index, .l_len = 1};
    while (fcntl(file, command, &lock))
        if (errno != EINTR)
            return -1;
    return lock.l_type;
}

static void take_slot(void)
{
    int file = open_state();
    while (lock_byte(file, F_OFD_SETLK, F_WRLCK, ++own_index) < 0)
        if (own_index == SLOTS - 1)
            machine_fail("more than %d processes", SLOTS);
    madvise(mmap(NULL, 1, PROT_NONE, MAP_SHARED, file, 0), 1, MADV_DONTFORK);
    close(file);
    own.pid = getpid();
    own.load = machine_knob("SIM_UTIL");
}

static int list_processes(int file, const struct machine_gpu *gpu, struct machine_process *processes)
{
    int count = 0;
    struct slot slot;
    for (int i = 0; file >= 0 && pread(file, &slot, sizeof slot, i * (off_t)sizeof slot) == sizeof slot; i++)
        if ((slot.gpus[gpu->index].contexts || slot.gpus[gpu->index].bytes) &&
            lock_byte(file, F_OFD_GETLK, F_WRLCK, i) == F_WRLCK)
            processes[count++] = (struct machine_process){slot.pid, slot.load, slot.gpus[gpu->index].bytes};
    memcpy(processes + count, gpu->foreign, gpu->foreign_count * sizeof *processes);
    return count + gpu->foreign_count;
}

int machine_processes(const struct machine_gpu *gpu, struct machine_process *processes)
{
    int file = open_state(), count = list_processes(file, gpu, processes);
    if (file >= 0)
        close(file);
    return count;
}

static uint64_t used_bytes(const struct machine_gpu *gpu, int *users)
{
    struct machine_process *processes =
        malloc(MACHINE_MAX_PROCESSES * sizeof *processes); /* half a small stack */
    *users = machine_processes(gpu, processes);
    uint64_t used = gpu->used + gpu->graphics + (getenv("SIM_STATE") ? 0 : own.gpus[gpu->index].bytes);
    for (int i = 0; i < *users; i++)
        used += processes[i].bytes;
    free(processes);
    return MIN(used, gpu->total);
}

uint64_t machine_used(const struct machine_gpu *gpu)
{
    int users;
    if (getenv("SIM_STATE"))
        return used_bytes(gpu, &users);
    pthread_mutex_lock(&own_lock);
    uint64_t used = used_bytes(gpu, &users);
    pthread_mutex_unlock(&own_lock);
    return used;
}

static enum machine_answer judge(const struct machine_gpu *gpu, int contexts, int64_t bytes)
{
    if (contexts <= 0 && bytes <= 0)
        return MACHINE_GRANTED;
    int users;
    uint64_t used = used_bytes(gpu, &users);
    if (contexts > 0 && (gpu->prohibited || (gpu->exclusive && users && !own.gpus[gpu->index].contexts)))
        return MACHINE_FORBIDDEN;
    return (uint64_t)bytes > gpu->total - used ? MACHINE_FULL : MACHINE_GRANTED;
}

static void publish(int file)
{
    if (pwrite(file, &own, sizeof own, own_index * (off_t)sizeof own) != sizeof own)
        machine_fail("SIM_STATE: cannot write: %m");
}

enum machine_answer machine_take(const struct machine_gpu *gpu, int contexts, int64_t bytes)
{
    pthread_mutex_lock(&own_lock);
    int file = open_state();
    if (file >= 0) {
        lock_byte(file, F_OFD_SETLKW, F_WRLCK, WHOLE_TABLE);
        if (own_index < 0) {
            take_slot();
            publish(file);
        }
    }
    enum machine_answer answer = judge(gpu, contexts, bytes);
    if (answer == MACHINE_GRANTED) {
        own.gpus[gpu->index].contexts += contexts;
        own.gpus[gpu->index].bytes += bytes;
    }
    if (file >= 0) {
        publish(file);
        lock_byte(file, F_OFD_SETLK, F_UNLCK, WHOLE_TABLE); /* a fork may have copied the descriptor */
        close(file);
    }
    pthread_mutex_unlock(&own_lock);
    return answer;
}
