#include "profiler/estimate/idle.h"

#include <math.h>

static const struct gpu_row *account_of(const struct profile *profile, int64_t gpu)
{
    const struct gpu_row *found = NULL;
    for (size_t i = 0; i < profile->gpus.count; i++) {
        const struct gpu_row *row = profile->gpus.rows[i];
        if (row->busy_ns && (gpu < 0 ? !found || row->startup_ns < found->startup_ns : row->gpu == gpu))
            found = row;
    }
    return found;
}

/* A look without a GPU came before any work, so it lies in the start-up of the GPU that worked first. Where
 * there is work but no busy time, nothing is known of idle time. */
static double room_for(const struct reading *reading, const struct gpu_row *account, int64_t gpu)
{
    double wall = (double)reading->process.wall_ns;
    if (!account)
        return gpu < 0 && !reading->profile->work.count ? wall : 0;
    return gpu < 0 ? (double)account->startup_ns
                   : fdim(wall, (double)account->startup_ns + (double)account->busy_ns);
}

void estimate_hold_idle(struct reading *reading)
{
    struct profile *looks = &reading->looks, sums = {0};
    struct query by_gpu = {TABLE_stacks, BY(stack, gpu)};
    profile_group(&sums, looks, by_gpu);
    for (size_t i = 0; i < looks->stacks.count && !sums.out_of_memory; i++) {
        struct stack_row row = *looks->stacks.rows[i];
        const struct stack_row *sum = profile_find_group(&sums, by_gpu, &row);
        const struct gpu_row *account = account_of(reading->profile, row.gpu);
        double scale = fmin(room_for(reading, account, row.gpu) / (double)MAX(sum->ns, 1), 1);
        row.gpu = account ? account->gpu : reading->header.first_gpu;
        row.ns = (uint64_t)((double)row.ns * scale);
        row.moment *= scale;
        row.error_ns *= scale;
        if (row.ns)
            profile_add_stacks(reading->profile, &row);
    }
    reading->profile->out_of_memory |= looks->out_of_memory || sums.out_of_memory;
    profile_free(&sums);
    profile_free(looks);
}
