#include "profiler/report/advice/advice.h"

#include "common/clock.h"
#include "profiler/profile/frames.h"
#include "profiler/report/idle.h"
#include <math.h>
#include <stdlib.h>

static const double LEAST_SHARE = 0.05, LEAST_STAKE = 20.0 * NS_PER_MS;

static const struct rule *const subjects[] = {idle_rules, call_rules, card_rules, pool_rules};
enum { RULES_MOST = 64 };

const char *const advice_stake_words[] = {"about", "up to", "at least"};

/* A time of the books' mean account, as the same share of the workers' wall time. */
static double of_workers(const struct facts *facts, double ns)
{
    return facts->booked ? facts->wall * (ns / facts->totals->books.wall) : 0;
}

/* Helpers that only touch CUDA, as a compiler's do, would make the GPU look idle for longer than the run. */
static void add_workers(struct facts *facts)
{
    const struct profile *profile = facts->profile;
    for (size_t i = 0; i < profile->processes.count; i++) {
        const struct process_row *process = profile->processes.rows[i];
        if (!process->gpu_ns && !*process->gpu_mark)
            continue;
        facts->workers++;
        facts->wall += (double)process->wall_ns;
        facts->outside += fdim((double)process->wall_ns, (double)process->host_ns);
    }
    if (!facts->workers) {
        facts->workers = profile->processes.count;
        facts->wall = facts->totals->wall;
        facts->outside = fdim(facts->wall, facts->totals->host.total);
    }
}

struct facts advice_gather(const struct profile *profile, const struct totals *totals)
{
    const struct books *books = &totals->books;
    struct facts facts = {profile, totals};
    add_workers(&facts);
    facts.timed = totals->gpu.moments.samples && totals->gpu.untimed <= totals->gpu.count / 20;
    facts.booked = books_are_whole(books);
    facts.startup = of_workers(&facts, books->startup);
    facts.busy = facts.booked ? of_workers(&facts, books->busy) : totals->gpu_whole;
    facts.margin = facts.booked ? of_workers(&facts, books->margin) : stats_margin(&totals->gpu);
    facts.gaps = of_workers(&facts, books->gaps);
    facts.idle = fdim(facts.wall - facts.startup, facts.busy);
    struct idle_cause causes[IDLE_CAUSES];
    size_t count = idle_divide(profile, totals, causes);
    for (size_t i = 0; i < count; i++)
        if (!strcmp(causes[i].name, IDLE_EXITING))
            facts.exiting = fmin(causes[i].ns * (double)facts.workers, facts.idle);
    facts.loop = (struct loop){.wall = facts.wall - facts.startup - facts.exiting,
                               .busy = facts.busy,
                               .idle = facts.idle - facts.exiting,
                               .gaps = facts.gaps,
                               .launches = (double)totals->launches,
                               .processes = facts.workers,
                               .lives = facts.wall};
    if (facts.booked && !totals->narrowed)
        facts.loop = loop_within(profile, totals, facts.loop);
    for (size_t i = 0; facts.loop.row && i < profile->processes.count; i++)
        facts.hung += (double)profile->processes.rows[i]->stuck_for_ns;
    facts.hung = fmin(facts.hung, of_workers(&facts, books->unexplained / fmax((double)books->accounts, 1)));
    facts.overlap = totals_overlap(totals, profile);
    for (size_t i = 0; i < count; i++)
        if (causes[i].is_named)
            facts.explained += (facts.loop.row ? causes[i].step_ns : causes[i].ns) * (double)facts.workers;
    for (size_t i = 0; i < profile->gpus.count; i++) {
        facts.peak_bytes += profile->gpus.rows[i]->peak_bytes;
        facts.peak_allocations += profile->gpus.rows[i]->peak_allocations;
    }
    return facts;
}

/* A stake here is summed over the workers. */
struct candidate {
    enum level level;
    double stake;
    struct finding finding;
};

static int by_right(const void *first, const void *second)
{
    const struct candidate *left = first, *right = second;
    return ORDER(left->level, right->level) ?: ORDER(right->stake, left->stake);
}

/* A general finding stakes all the time that it could concern, so a cause goes first unless it is far
 * smaller.
 */
static double weight(const struct candidate *candidate)
{
    return candidate->finding.urgent ? INFINITY
                                     : candidate->stake / (candidate->level == LEVEL_CAUSE ? 1 : 3);
}

static int by_weight(const void *first, const void *second)
{
    return ORDER(weight(second), weight(first)) ?: by_right(first, second);
}

static bool is_taken(const char *subject, const struct candidate *kept, size_t count)
{
    for (size_t i = 0; subject && i < count; i++)
        if (kept[i].finding.subject && !strcmp(kept[i].finding.subject, subject))
            return true;
    return false;
}

/* The time that no finding has yet. */
struct unclaimed {
    double busy, idle; /* of the loop */
    double apart;      /* all time outside it */
};

static double take(double *left, double wanted)
{
    double taken = fmin(*left, wanted);
    *left -= taken;
    return taken;
}

/* What a candidate gets of its stake. */
static double claim(const struct facts *facts, const struct candidate *each, struct unclaimed *left)
{
    const struct finding *finding = &each->finding;
    double wanted = each->stake, got = 0;
    if (finding->claim == CLAIM_BUSY && facts->busy > 0) /* kernels lie in the loop as busy time does */
        wanted *= facts->loop.busy / fmax(facts->busy - facts->hung, fmin(facts->loop.busy, facts->busy));
    if (finding->apart && facts->loop.row)
        got += take(&left->apart, wanted);
    if (finding->claim != CLAIM_IDLE)
        got += take(&left->busy, wanted - got);
    if (finding->claim != CLAIM_BUSY)
        got += take(&left->idle, wanted - got);
    return got + (finding->apart ? take(&left->apart, wanted - got) : 0);
}

/* Gives each candidate what those before it left of the time that it claims, and keeps those that matter. */
static size_t share_out(const struct facts *facts, struct candidate *all, size_t count)
{
    const struct loop *loop = &facts->loop;
    struct unclaimed left = {fdim(fmin(loop->busy, loop->wall), loop->gaps), loop->idle + loop->gaps,
                             fdim(facts->wall, loop->wall)};
    size_t kept = 0;
    qsort(all, count, sizeof *all, by_right);
    for (struct candidate *each = all; each < all + count; each++) {
        struct unclaimed after = left;
        double whole = each->finding.apart ? facts->wall - facts->startup : loop->wall;
        each->stake = each->stake > 0 ? claim(facts, each, &after) : 0;
        bool matters = each->stake >= fmax(LEAST_SHARE * whole, LEAST_STAKE * (double)facts->workers);
        if (!(matters || each->finding.urgent) || is_taken(each->finding.subject, all, kept))
            continue;
        left = after;
        all[kept++] = *each;
    }
    return kept;
}

static size_t ask_rules(const struct facts *facts, struct candidate *all)
{
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(subjects); i++) {
        for (const struct rule *rule = subjects[i]; rule->title && count < RULES_MOST; rule++) {
            struct candidate *each = &all[count++];
            *each =
                (struct candidate){rule->level, .finding = {rule->title, rule->remedy, .claim = rule->claim}};
            each->stake = rule->stake(facts, &each->finding);
        }
    }
    return count;
}

/* Rules hold a row against sums over all workers, so it must be one too, whichever GPUs those ran on. */
static size_t ask_rules_across_gpus(struct facts facts, struct candidate *all)
{
    struct profile groups = {0}, view = *facts.profile;
    if (view.gpus.count > 1) {
        profile_group(&groups, &view, (struct query){TABLE_work, profile_keys(TABLE_work) & ~BY(work, gpu)});
        profile_group(&groups, &view,
                      (struct query){TABLE_stacks, profile_keys(TABLE_stacks) & ~BY(stack, gpu)});
        view.tables[TABLE_work] = groups.tables[TABLE_work];
        view.tables[TABLE_stacks] = groups.tables[TABLE_stacks];
    }
    facts.profile = &view;
    size_t count = groups.out_of_memory ? 0 : ask_rules(&facts, all);
    profile_free(&groups);
    return count;
}

size_t advice_find(const struct facts *facts, struct finding findings[ADVICE_MOST])
{
    struct candidate *all =
        facts->wall > 0 && !facts->totals->narrowed ? calloc(RULES_MOST, sizeof *all) : NULL;
    if (!all)
        return 0;
    size_t count = share_out(facts, all, ask_rules_across_gpus(*facts, all));
    qsort(all, count, sizeof *all, by_weight);
    count = MIN(count, ADVICE_MOST);
    for (size_t i = 0; i < count; i++) {
        findings[i] = all[i].finding;
        findings[i].stake_ns = all[i].stake / (double)facts->workers;
        if (facts->loop.row && !findings[i].apart)
            findings[i].step_ns = (double)facts->loop.row->median_ns * all[i].stake / facts->loop.wall;
    }
    free(all);
    return count;
}
