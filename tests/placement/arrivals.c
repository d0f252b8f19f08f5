/* Replays seeded job arrivals on a modelled server of mixed GPUs, placing each with the selector's own
 * decision code. Usage: arrivals [SEEDS]. Exits 1 unless auto has no avoidable collision and the best
 * completion time.
 *
 * A job shows nothing to NVML while it starts. Then it takes its memory, and shares its GPU's time equally
 * with the others there. If the memory is not there it dies, and is started again a minute later. */
#include "common/random.h"
#include "machines.h"
#include "selector/demand.h"
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { GPUS = 8, JOBS = 400, RETRY_S = 60, MOST_TRIES = 20, MEAN_WORK_S = 600 };

static const enum model server[GPUS] = {A100, H100, V100, A100, H100, A100, V100, L4};

/* What makes a job fast here is the data sheets' dense FP16 TFLOPS and GB/s. The selector never sees them. */
static const double tflops[MODELS] = {[H100] = 989, [A100] = 312, [V100] = 125, [L4] = 121};
static const double gb_per_s[MODELS] = {[H100] = 3350, [A100] = 2039, [V100] = 900, [L4] = 300};

static const struct picker {
    const char *name;
    char *setting; /* NULL: most free memory, with no claims */
} pickers[] = {
    {"auto", "GPUSHIM_POLICY=auto"},       {"memory", "GPUSHIM_POLICY=memory"},
    {"compute", "GPUSHIM_POLICY=compute"}, {"random", "GPUSHIM_POLICY=random"},
    {"off", "GPUSHIM_POLICY=off"},         {"most free, no claims", NULL},
};

struct task {
    enum { DUE, STARTING, RUNNING, OVER } state;
    double arrival, next; /* `next` is when it is due, or when its start-up ends */
    double work;          /* seconds left, alone on an H100 */
    double start_up, arithmetic_share;
    uint64_t bytes;
    int gpu, tries;
};

struct tally {
    double jobs, placements, collisions, beside_idle, avoidable, out_of_memory, abandoned, seconds;
};

static double speed_on(const struct task *task, int gpu)
{
    return 1 / (task->arithmetic_share * tflops[H100] / tflops[server[gpu]] +
                (1 - task->arithmetic_share) * gb_per_s[H100] / gb_per_s[server[gpu]]);
}

/* Single jobs, and one time in five a sweep of two to six that start together. */
static void draw_tasks(struct task *tasks, uint64_t seed, double utilisation)
{
    const double mean_batch = 1.6, capacity = 3.8; /* in H100s */
    double now = 0;
    for (int i = 0, batch = 0; i < JOBS; i++, batch--) {
        if (!batch) {
            batch = random_unit(&seed) < 0.2 ? 2 + (int)(random_next(&seed) % 5) : 1;
            now -= log(1 - random_unit(&seed)) * mean_batch * MEAN_WORK_S / (capacity * utilisation);
        }
        tasks[i] = (struct task){.arrival = now, .next = now};
        tasks[i].work = -log(1 - random_unit(&seed)) * MEAN_WORK_S;
        tasks[i].start_up = 5 + 25 * random_unit(&seed);
        tasks[i].arithmetic_share = 0.6 * random_unit(&seed);
        tasks[i].bytes = (uint64_t)(2 * pow(15, random_unit(&seed)) * (double)GIB);
    }
}

/* The machine as NVML and the claims would show it. */
static struct machine *observe(const struct task *tasks)
{
    struct machine *machine = machine_of(GPUS, server);
    for (int index = 0; index < GPUS; index++) {
        static struct claim claims[JOBS];
        struct gpu *gpu = &machine->gpus[index];
        int count = 0;
        for (int i = 0; i < JOBS; i++) {
            if (tasks[i].gpu != index || tasks[i].state == DUE || tasks[i].state == OVER)
                continue;
            claims[count++] = (struct claim){.tag = (uint64_t)i, .working = tasks[i].state == RUNNING};
            if (tasks[i].state == RUNNING) {
                gpu->processes[gpu->process_count++] =
                    (struct gpu_process){i, tasks[i].bytes, ROLE_MEMBER, i};
                gpu->free -= tasks[i].bytes;
                gpu->load = 100;
            }
        }
        gpu->demand = demand_weigh(gpu, claims, count);
    }
    return machine;
}

static int pick(const struct picker *picker, const struct machine *machine, uint64_t seed)
{
    if (picker->setting)
        return decide_alone(machine, (struct request){OPTIONS(picker->setting), .seed = seed}).order.at[0];
    int best = 0;
    for (int i = 0; i < GPUS; i++)
        best = machine->gpus[i].free > machine->gpus[best].free ? i : best;
    return best;
}

/* A collision is avoidable if an idle GPU that fits the job would run it at least as fast as its share does.
 */
static void count_collision(const struct task *task, const struct machine *machine, struct tally *tally)
{
    int sharers = machine->gpus[task->gpu].demand.claims;
    bool idle = false, avoidable = false;
    for (int i = 0; sharers && i < GPUS; i++) {
        if (machine->gpus[i].demand.claims || machine->gpus[i].total < task->bytes)
            continue;
        idle = true;
        avoidable |= speed_on(task, i) >= speed_on(task, task->gpu) / (1 + sharers);
    }
    tally->placements++;
    tally->collisions += sharers > 0;
    tally->beside_idle += idle;
    tally->avoidable += avoidable;
}

static void step(struct task *task, const struct machine *machine, const struct picker *picker, double now,
                 struct tally *tally)
{
    if (task->state == DUE) {
        task->gpu = pick(picker, machine, random_mix((uint64_t)tally->placements));
        count_collision(task, machine, tally);
        task->state = STARTING;
        task->next = now + task->start_up;
    } else if (task->state == STARTING && machine->gpus[task->gpu].free >= task->bytes) {
        task->state = RUNNING;
    } else if (task->state == STARTING) {
        tally->out_of_memory++;
        task->state = ++task->tries < MOST_TRIES ? DUE : OVER;
        tally->abandoned += task->state == OVER;
        task->next = now + RETRY_S;
    } else {
        task->state = OVER;
        tally->jobs++;
        tally->seconds += now - task->arrival;
    }
}

static double rate_of(const struct task *task, const struct machine *machine)
{
    return speed_on(task, task->gpu) / machine->gpus[task->gpu].process_count;
}

static void replay(const struct picker *picker, uint64_t seed, double utilisation, struct tally *tally)
{
    static struct task tasks[JOBS];
    draw_tasks(tasks, seed, utilisation);
    for (double now = 0;;) {
        const struct machine *machine = observe(tasks);
        struct task *first = NULL;
        double soonest = INFINITY;
        for (struct task *task = tasks; task < tasks + JOBS; task++) {
            double at = task->state == RUNNING ? now + task->work / rate_of(task, machine) : task->next;
            if (task->state != OVER && at < soonest) {
                soonest = at;
                first = task;
            }
        }
        if (!first)
            return;
        for (struct task *task = tasks; task < tasks + JOBS; task++)
            if (task->state == RUNNING)
                task->work -= (soonest - now) * rate_of(task, machine);
        now = soonest;
        step(first, machine, picker, now, tally);
    }
}

static bool compare(int seeds, double utilisation)
{
    struct tally tallies[COUNT_OF(pickers)] = {0};
    bool best = true;
    printf("\nOffered load %.0f%%, %d jobs\n%-21s %10s %11s %9s %13s %9s %15s\n", 100 * utilisation,
           seeds * JOBS, "policy", "collisions", "beside idle", "avoidable", "out of memory", "abandoned",
           "mean completion");
    for (size_t i = 0; i < COUNT_OF(pickers); i++) {
        struct tally *tally = &tallies[i];
        for (int seed = 1; seed <= seeds; seed++)
            replay(&pickers[i], (uint64_t)seed, utilisation, tally);
        printf("%-21s %10.0f %11.0f %9.0f %13.0f %9.0f %13.0f s\n", pickers[i].name, tally->collisions,
               tally->beside_idle, tally->avoidable, tally->out_of_memory, tally->abandoned,
               tally->seconds / tally->jobs);
        best &= tallies->seconds / tallies->jobs <= tally->seconds / tally->jobs;
    }
    return best && !tallies->avoidable;
}

int main(int argc, char **argv)
{
    int seeds = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 20;
    if (seeds < 1) {
        fputs("usage: arrivals [SEEDS]\n", stderr);
        return 2;
    }
    bool met = compare(seeds, 0.3);
    met &= compare(seeds, 0.6);
    met &= compare(seeds, 0.85);
    puts(met ? "\nauto has no avoidable collision and the best completion time" : "\nMISSED");
    return !met;
}
