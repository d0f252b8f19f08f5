#include "selector/claims.h"

#include "common/macros.h"
#include "selector/board.h"
#include "selector/job.h"
#include "selector/key.h"
#include "selector/process.h"
#include <string.h>

/* An entry is the GPU's key, the job's tag, two flags, and the memory required in units of 256 MiB. */
enum { MEMORY_BITS = 12, MEMORY_SHIFT = 28, EXCLUSIVE = 1 << MEMORY_BITS, WORKING = EXCLUSIVE << 1 };
enum { TAG_SHIFT = MEMORY_BITS + 2, GPU_SHIFT = BOARD_ENTRY_BITS - CLAIMS_GPU_BITS };

uint64_t claims_key(const char *uuid)
{
    return key_add_text(0, uuid) & BOARD_LOW(CLAIMS_GPU_BITS);
}

static uint64_t tag_of(uint64_t job)
{
    return random_mix(job) & BOARD_LOW(GPU_SHIFT - TAG_SHIFT);
}

void claims_take(const char *uuid, uint64_t job, const struct options *options, bool working)
{
    uint64_t units = (options->min_free + BOARD_LOW(MEMORY_SHIFT)) >> MEMORY_SHIFT;
    board_post(BOARD_CLAIM, claims_key(uuid) << GPU_SHIFT | tag_of(job) << TAG_SHIFT |
                                (working ? WORKING : 0) | (options->exclusive ? EXCLUSIVE : 0) |
                                MIN(units, BOARD_LOW(MEMORY_BITS)));
}

void claims_drop(const char *uuid)
{
    uint64_t first = claims_key(uuid) << GPU_SHIFT;
    board_withdraw(BOARD_CLAIM, first, first | BOARD_LOW(GPU_SHIFT));
}

int claims_list(const char *uuid, uint64_t job, const struct claim **claims)
{
    static struct notice notices[2 * CLAIMS_MOST];
    static struct claim list[CLAIMS_MOST];
    uint64_t first = claims_key(uuid) << GPU_SHIFT;
    int found = board_read(BOARD_CLAIM, first, first | BOARD_LOW(GPU_SHIFT), notices, COUNT_OF(notices));
    int count = 0;
    for (int i = 0; i < found && count < CLAIMS_MOST; i++) {
        uint64_t entry = notices[i].entry, tag = (entry - first) >> TAG_SHIFT;
        if (job && tag == tag_of(job))
            continue;
        if (!count || list[count - 1].tag != tag)
            list[count++] = (struct claim){.tag = tag};
        struct claim *claim = &list[count - 1];
        claim->pid = notices[i].pid;
        claim->working |= (entry & WORKING) != 0;
        claim->exclusive |= (entry & EXCLUSIVE) != 0;
        claim->required = MAX(claim->required, (entry & BOARD_LOW(MEMORY_BITS)) << MEMORY_SHIFT);
    }
    *claims = list;
    return count;
}

static bool is_mps_server(int pid)
{
    struct process process;
    return process_read(pid, &process) && !strcmp(process.name, "nvidia-cuda-mps");
}

/* What NVML shows of each claim's processes, and of all the rest. */
struct holdings {
    uint64_t bytes[CLAIMS_MOST], unexplained;
    bool seen[CLAIMS_MOST];
};

static void sort_processes(struct gpu *gpu, uint64_t job, const struct claim *claims, struct holdings *held)
{
    struct gpu_demand *demand = &gpu->demand;
    for (const struct gpu_process *each = gpu->processes; each < gpu->processes + gpu->process_count;
         each++) {
        uint64_t owner = job_of(each->pid);
        if (owner && owner == job)
            continue;
        demand->contexts++;
        demand->served |= gpu->one_process && is_mps_server(each->pid);
        int at = owner ? 0 : demand->claims;
        while (at < demand->claims && claims[at].tag != tag_of(owner))
            at++;
        if (at < demand->claims) {
            held->bytes[at] += each->bytes;
            held->seen[at] = true;
        } else if (!each->bytes || each->bytes > GPU_BARE_CONTEXT) {
            held->unexplained += each->bytes;
            demand->strangers++;
        }
    }
    if (gpu->unlisted > GPU_BARE_CONTEXT && !gpu->display) {
        held->unexplained += gpu->unlisted;
        demand->strangers++;
    }
}

void claims_survey(struct gpu *gpu, uint64_t job)
{
    static struct holdings held;
    const struct claim *claims;
    struct gpu_demand *demand = &gpu->demand;
    memset(&held, 0, sizeof held);
    *demand = (struct gpu_demand){.claims = claims_list(gpu->uuid, job, &claims)};
    sort_processes(gpu, job, claims, &held);
    for (int i = 0; i < demand->claims; i++) {
        /* Across containers pids do not match, so a working job that we cannot see is one of the strangers.
         */
        bool hidden = claims[i].working && !held.seen[i];
        if (hidden) {
            held.bytes[i] = MIN(held.unexplained, claims[i].required);
            held.unexplained -= held.bytes[i];
            demand->strangers -= demand->strangers > 0;
        }
        demand->attached += claims[i].working || held.seen[i];
        demand->starting += !hidden && held.bytes[i] <= GPU_BARE_CONTEXT;
        demand->exclusive |= claims[i].exclusive;
        demand->promised += claims[i].required - MIN(claims[i].required, held.bytes[i]);
    }
}
