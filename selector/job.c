#include "selector/job.h"

#include "common/macros.h"
#include "common/proc.h"
#include "selector/key.h"
#include "selector/registry.h"
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A member's entry is its pid and its job's id; a context's, the pid and the time.
 * An order's entries are a key, a place, and the place in the field of the GPU that goes there. The entry
 * after the last place holds END and the order's basis. */
enum {
    ID_BITS = 37,
    PLACE_BITS = 7,
    VALUE_BITS = 7,
    END = MAX_GPUS,
    MOST_ANCESTORS = 64,
    MOST_NAMESAKES = 16
};

static uint64_t id_of(uint64_t key)
{
    return (key_add(key, getuid()) & REGISTRY_LOW(ID_BITS)) | 1;
}

static uint64_t key_of_process(int pid)
{
    return key_add(key_add(0, proc_namespace("pid")), (uint64_t)pid);
}

/* Processes in different containers may have one pid, so the kernel's word on the poster decides. */
static uint64_t posted_by(enum registry_kind kind, int pid)
{
    struct notice notices[MOST_NAMESAKES];
    uint64_t first = ((uint64_t)pid << ID_BITS) & REGISTRY_LAST;
    int count =
        pid > 0 ? registry_read(kind, first, first | REGISTRY_LOW(ID_BITS), notices, MOST_NAMESAKES) : 0;
    for (int i = 0; i < count; i++)
        if (notices[i].pid == pid)
            return notices[i].entry & REGISTRY_LOW(ID_BITS);
    return 0;
}

uint64_t job_of(int pid)
{
    return posted_by(REGISTRY_MEMBER, pid);
}

bool job_has_context(int pid)
{
    return posted_by(REGISTRY_CONTEXT, pid);
}

void job_post_member(const struct job *job)
{
    registry_post(REGISTRY_MEMBER, (uint64_t)getpid() << ID_BITS | job->id);
}

void job_post_context(void)
{
    registry_post(REGISTRY_CONTEXT, (uint64_t)getpid() << ID_BITS | (proc_now() & REGISTRY_LOW(ID_BITS)));
}

struct elders {
    int parent;
    int hydra;        /* the nearest of MPICH's proxies */
    uint64_t starter; /* the job of the nearest ancestor that had a context when it started this branch */
};

static struct elders find_elders(int pid)
{
    struct elders elders = {0};
    struct proc child, parent;
    if (!proc_read(pid, &child))
        return elders;
    elders.parent = child.parent;
    for (int i = 0; i < MOST_ANCESTORS && proc_read(child.parent, &parent); i++, child = parent) {
        if (!elders.hydra && !strcmp(parent.name, "hydra_pmi_proxy"))
            elders.hydra = child.parent;
        uint64_t since = elders.starter ? 0 : posted_by(REGISTRY_CONTEXT, child.parent);
        if (since && since <= child.started)
            elders.starter = job_of(child.parent);
    }
    return elders;
}

static uint64_t id_of_name(const struct options *options)
{
    static char name[PATH_MAX];
    const char *given = getenv(JOB_VARIABLE);
    if (!*options->job)
        return given ? strtoull(given, NULL, 10) & REGISTRY_LOW(ID_BITS) : 0;
    options_expand(options->job, name, sizeof name);
    return id_of(key_add_text(strstr(options->job, "%p") ? proc_namespace("pid") : 0, name));
}

static uint64_t id_of_launch(const struct origin *origin, const struct ancestry *ancestry,
                             const struct elders *elders)
{
    struct launch launch = origin_launch(origin, ancestry->rank_argument);
    bool hydra = elders->hydra && launch.launcher > LAUNCHER_HYDRA;
    /* Only the parent that started it as a rank counts: a sweep is no part of a launch that its child makes.
     */
    bool started = hydra || ancestry->rank_argument ||
                   (origin->launch.launcher == launch.launcher && (launch.key || origin->launch.is_rank));
    uint64_t parents = started && ancestry->generations == 1
                           ? job_of(elders->parent) ?: job_of(ancestry_launcher(origin->pid))
                           : 0;
    if (parents)
        return parents;
    if (hydra)
        return id_of(key_of_process(elders->hydra));
    return launch.key ? id_of(key_add(launch.key, launch.loopback ? proc_namespace("net") : 0)) : 0;
}

/* Identical commands from one program are its workers, which it may yet tell their devices. Under a
 * requirement each sees only its own GPUs, so there is nothing to tell. */
static uint64_t id_of_twins(const struct options *options, const struct ancestry *ancestry)
{
    return ancestry->program && !options_limit_count(options)
               ? id_of(key_add(key_of_process(ancestry->program), ancestry->command_key))
               : 0;
}

struct job job_identify(const struct options *options, const struct origin *origin,
                        const struct ancestry *ancestry)
{
    struct job job = {.id = id_of_name(options), .lone = options_job_per_process(options)};
    if (job.id)
        return job;
    bool worker = ancestry->root != getpid();
    struct elders elders = find_elders(ancestry->root);
    uint64_t launch = id_of_launch(origin, ancestry, &elders), owners = 0;
    for (int i = 0; worker && !owners && i < ancestry->generations; i++)
        owners = job_of(ancestry->line[i]);
    job.tree = id_of(key_of_process(ancestry->root));
    job.lone = !worker && !launch && !elders.starter;
    job.id = owners ?: launch ?: elders.starter ?: id_of_twins(options, ancestry) ?: job.tree;
    /* Workers that number themselves are one job all the same. */
    bool rank = ancestry->rank_of_several || (worker ? origin->launch : origin_launch(origin, false)).is_rank;
    job.doubtful = rank && !launch && !elders.starter;
    return job;
}

/* A process whose requirements the job's order does not meet has a second key, shared with its like. */
static uint64_t order_key(uint64_t id, const struct machine *machine, const struct decision *decision,
                          const struct options *requirements)
{
    uint64_t key = id;
    for (int place = 0; place < decision->field.count; place++)
        key = key_add_text(key, machine->gpus[decision->field.at[place]].uuid);
    if (requirements) {
        key = key_add(key_add(key, (uint64_t)decision->wanted), requirements->min_free);
        key = key_add(key_add(key, (uint64_t)requirements->min_cc), requirements->exclusive);
    }
    return key << (PLACE_BITS + VALUE_BITS) & REGISTRY_LAST;
}

/* Anyone can post anything, and a poster may die while we read: only a whole, valid order counts. */
static bool read_order(uint64_t key, const struct gpu_list *field, struct precedent *order)
{
    struct notice notices[MAX_GPUS + 1];
    int count = registry_read(REGISTRY_ORDER, key, key | REGISTRY_LOW(PLACE_BITS + VALUE_BITS), notices,
                              MAX_GPUS + 1);
    *order = (struct precedent){0};
    for (int place = 0; place < count && (notices[place].entry - key) >> VALUE_BITS == (uint64_t)place;
         place++) {
        int value = (int)(notices[place].entry & REGISTRY_LOW(VALUE_BITS));
        if (value >= END) {
            order->basis = value - END;
            return place && order->basis <= BASIS_EXCLUSIVE;
        }
        if (value >= field->count || gpu_list_place(&order->winners, field->at[value]) >= 0)
            break;
        order->winners.at[order->winners.count++] = field->at[value];
    }
    return false;
}

bool job_follow_order(const struct job *job, const struct machine *machine, const struct request *request,
                      struct decision *decision)
{
    const uint64_t ids[] = {job->id, job->tree};
    for (int second = 0; second < 2; second++) {
        for (size_t i = 0; i < COUNT_OF(ids); i++) {
            struct precedent order;
            uint64_t key = order_key(ids[i], machine, decision, second ? request->options : NULL);
            if (ids[i] && read_order(key, &decision->field, &order) &&
                decision_follow(request, &order, decision))
                return true;
        }
    }
    return false;
}

void job_post_order(const struct job *job, const struct machine *machine, const struct request *request,
                    const struct decision *decision)
{
    const struct precedent *order = &decision->precedent;
    const uint64_t ids[] = {job->id, job->tree};
    for (size_t i = 0; i < COUNT_OF(ids) && ids[i]; i++) {
        struct precedent other;
        uint64_t key = order_key(ids[i], machine, decision, NULL);
        if (read_order(key, &decision->field, &other) &&
            (other.basis != order->basis || !gpu_list_equal(&other.winners, &order->winners)))
            key = order_key(ids[i], machine, decision, request->options);
        for (int place = 0; place <= order->winners.count; place++) {
            int value = place < order->winners.count
                            ? gpu_list_place(&decision->field, order->winners.at[place])
                            : END + (int)order->basis;
            registry_post(REGISTRY_ORDER, key | (uint64_t)place << VALUE_BITS | (uint64_t)value);
        }
    }
}
