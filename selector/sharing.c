#include "selector/sharing.h"

#include "common/macros.h"

/* The most that a process is taken to hold beyond what it asks for: its context, its modules, the stacks of
 * its threads, and an old driver's reserve. */
#define UNTRACKED (UINT64_C(3) << 30)

bool sharing_is_seen(const struct gpu *gpu, uint64_t hidden_before, const struct own_use *own)
{
    int users = 0;
    bool named = false;
    uint64_t listed = 0, largest = 0, most = own->peak_bytes + UNTRACKED;
    for (const struct gpu_process *each = gpu->processes; each < gpu->processes + gpu->process_count;
         each++) {
        named |= each->pid == own->pid;
        listed += each->pid == own->pid ? each->bytes : 0;
        users += each->pid != own->pid && each->bytes > GPU_BARE_CONTEXT;
        largest = MAX(largest, each->bytes);
    }
    /* In a container NVML gives the host's pids, so a sole user may be this process: unless it is too large,
     * and another entry can be. */
    bool may_be_us = !named && (largest <= most || gpu->process_count == 1);
    if (users > may_be_us)
        return true;
    /* Without an entry of our own, the largest may be ours, or an MPS server's that leaves out its clients.
     */
    uint64_t ours = own->managed_bytes + (listed ? 0 : most - MIN(most, largest));
    return MIN(sharing_hidden(gpu), hidden_before) > ours + (gpu->display ? GPU_DESKTOP : GPU_BARE_CONTEXT);
}
