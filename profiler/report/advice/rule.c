#include "profiler/report/advice/rule.h"

#include <math.h>

struct line_words rule_main_line(const struct facts *facts, struct lines_choice choice)
{
    return lines_at(lines_main(lines_top(facts->profile, choice)));
}

void rule_say_line(const struct facts *facts, struct finding *finding, struct lines_choice choice)
{
    struct lines_top top = lines_top(facts->profile, choice);
    if (*lines_main(top))
        SAY_MORE(finding, " %s%s.", top.amount >= 0.8 * top.total ? "It happens" : "The largest part is",
                 lines_at(top.stack).text);
}

const struct gpu_row *rule_card(const struct facts *facts)
{
    static const struct gpu_row unknown = {.name = "", .pool = ""};
    struct gpu_row *const *rows = facts->profile->gpus.rows;
    const struct gpu_row *card = NULL;
    uint64_t most = 0;
    for (size_t i = 0; i < facts->profile->gpus.count; i++)
        most = MAX(most, rows[i]->busy_ns);
    for (size_t i = 0; i < facts->profile->gpus.count; i++)
        if (rows[i]->busy_ns >= most / 10 && (!card || (ORDER(rows[i]->multiprocessors, card->multiprocessors)
                                                            ?: ORDER(card->busy_ns, rows[i]->busy_ns)) < 0))
            card = rows[i];
    return card ?: &unknown;
}

const char *rule_fewer_launches(const struct facts *facts)
{
    const char *framework = rule_card(facts)->pool;
    return !strcmp(framework, "JAX") ? "Put the whole step under one jax.jit, or give each launch more work."
           : !strcmp(framework, "PyTorch")
               ? "Use a CUDA graph, give each launch more work, or fuse kernels (torch.compile)."
               : "Use a CUDA graph, give each launch more work, or fuse kernels.";
}

uint64_t rule_often(const struct facts *facts, uint64_t each)
{
    return each * facts->loop.processes;
}

struct spent rule_spent_in(const struct facts *facts, const char *names)
{
    struct spent spent = {.names = names};
    for (size_t i = 0; i < facts->profile->calls.count; i++) {
        const struct call_row *row = facts->profile->calls.rows[i];
        char name[64];
        if (snprintf(name, sizeof name, " %s ", row->name) >= (int)sizeof name || !strstr(names, name))
            continue;
        double firsts = row->host.moments.max * (double)facts->workers;
        spent.count += row->count;
        spent.repeated_ns += fmax(row->host.total - firsts, (double)row->count * row->host.moments.min);
    }
    return spent;
}

/* The share of the GPU that the work fills while it runs, which no overlap can free. */
static double filled_share(const struct facts *facts)
{
    double ns = 0;
    for (size_t i = 0; i < facts->profile->work.count; i++) {
        const struct work_row *row = facts->profile->work.rows[i];
        ns += row->waves > 0 ? row->time.total * row->waves / ceil(row->waves) : 0;
    }
    return ns / fmax(facts->totals->gpu.total, 1);
}

struct serialised rule_serialised(const struct facts *facts)
{
    struct serialised found = {0};
    double measured = 0, filled = filled_share(facts);
    for (size_t i = 0; i < facts->profile->gpus.count; i++) {
        const struct gpu_row *gpu = facts->profile->gpus.rows[i];
        double busy = (double)gpu->busy_ns, work = (double)gpu->work_ns,
               streams = (double)gpu->serialised_streams;
        measured += fmin((double)gpu->serialised_ns, busy);
        if (!gpu->serialising || !gpu->work_ns || work > 0.75 * streams * busy) /* they overlap as it is */
            continue;
        double least_work = facts->totals->gpu.upper_bound ? fmin(work, busy) : work;
        found.ns += fdim(busy, least_work * fmax(1 / (streams + 1), filled));
        found.launches += gpu->serialising;
        found.streams = MAX(found.streams, gpu->serialised_streams);
    }
    if (found.launches < MAX(rule_often(facts, 5), facts->totals->launches / 50))
        found = (struct serialised){0};
    found.ns =
        (found.ns + measured) * (double)facts->workers / fmax((double)facts->totals->books.accounts, 1);
    return found;
}
