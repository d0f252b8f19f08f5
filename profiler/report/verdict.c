#include "profiler/report/verdict.h"

#include "profiler/report/card.h"
#include "profiler/report/idle.h"
#include "profiler/report/topics.h"
#include "profiler/report/waits.h"
#include <math.h>

const char *const verdict_bound_names[BOUNDS] = {"unknown", "GPU",           "GPU and host",
                                                 "host",    "communication", "memory"};

/* Shares of a step. Between the first two, both the GPU and the host hold it up. */
static const double MOSTLY_BUSY = 0.8, MOSTLY_IDLE = 0.5, MUCH = 1 / 3.0;

#define TELL(verdict, ...) \
    snprintf(strchr((verdict)->text, 0), sizeof(verdict)->text - strlen((verdict)->text), __VA_ARGS__)

/* Transfers that other work hides bound nothing, so they count only for the busy time which that work cannot
 * have filled. Returns that as a share of the loop. */
static double exposed(const struct facts *facts, double ns)
{
    double worked = facts->busy - facts->gaps, other = fdim(facts->totals->gpu_whole, ns);
    return fmin(ns, fdim(worked, other)) / fmax(facts->busy - facts->hung, 1) * facts->loop.busy /
           facts->loop.wall;
}

static double in_collectives(const struct profile *profile)
{
    double ns = 0;
    for (size_t i = 0; i < profile->processes.count; i++)
        ns += (double)profile->processes.rows[i]->collective_ns;
    return ns;
}

static double in_copies(const struct profile *profile)
{
    double ns = 0;
    for (size_t i = 0; i < profile->work.count; i++) {
        const struct work_row *row = profile->work.rows[i];
        ns += !strcmp(row->kind, "copy") && !strstr(row->name, "DtoD") ? row->time.total : 0;
    }
    return ns;
}

/* Ends the sentence with the cause that has most of the loop's idle time, if there is one. */
static void tell_cause(struct verdict *verdict)
{
    const struct facts *facts = &verdict->facts;
    struct idle_cause causes[IDLE_CAUSES];
    const char *name = NULL;
    double most = facts->loop.idle / (double)facts->workers / 2;
    for (size_t i = idle_divide(facts->profile, facts->totals, causes); i--;) {
        double ns = facts->loop.row ? causes[i].step_ns : causes[i].ns;
        if (ns > most && idle_is_telling(&causes[i])) {
            most = ns;
            name = causes[i].name;
        }
    }
    TELL(verdict, "%s%s.", name ? ", mostly in " : "", name ?: "");
}

static enum bound find_bound(struct verdict *verdict)
{
    const struct facts *facts = &verdict->facts;
    const char *whole = facts->loop.row ? "a step" : "the run";
    double ends = facts->loop.row ? 0 : (facts->startup + facts->exiting) / facts->wall;
    if (ends > 0.5) {
        TELL(verdict, "Start-up %s %.0f%% of the run. ", facts->exiting > 0 ? "and exit are" : "is",
             floor(100 * ends));
        whole = "the rest";
    } else if (ends > 0.02) {
        whole = facts->exiting > 0 ? "the run between start-up and exit" : "the run after start-up";
    }
    double busy = facts->loop.busy / facts->loop.wall, gaps = facts->loop.gaps / facts->loop.wall,
           waiting = facts->busy * facts->totals->books.waiting / facts->totals->books.busy,
           collectives = fmax(exposed(facts, in_collectives(facts->profile)),
                              busy * fdim(waiting, facts->hung) / fmax(facts->busy - facts->hung, 1)),
           copies = exposed(facts, in_copies(facts->profile));
    if (collectives >= fmax(MUCH, 1 - busy)) {
        TELL(verdict, "Bound by communication: collectives, with their waiting, take ~%.0f%% of %s.",
             100 * collectives, whole);
        return BOUND_COMMUNICATION;
    }
    if (copies >= fmax(busy / 2, 1 - busy)) {
        TELL(verdict, "Bound by copies to and from the GPU, which take ~%.0f%% of %s.", 100 * copies, whole);
        return BOUND_COMMUNICATION;
    }
    if (gaps >= fmax(MUCH, 1 - busy)) {
        TELL(verdict, "Bound by launching: the GPU is idle or between launches for ~%.0f%% of %s.",
             100 * (1 - busy + gaps), whole);
        return BOUND_HOST;
    }
    if (busy < MOSTLY_IDLE) {
        TELL(verdict, "Bound by the host: the GPU idles for ~%.0f%% of %s", floor(100 * (1 - busy)), whole);
        tell_cause(verdict);
        return BOUND_HOST;
    }
    if (busy < MOSTLY_BUSY) {
        TELL(verdict, "Bound by the GPU and the host: the GPU idles for ~%.0f%% of %s", 100 * (1 - busy),
             whole);
        tell_cause(verdict);
        return BOUND_BOTH;
    }
    TELL(verdict, "Bound by the GPU, which is busy for ~%.0f%% of %s.", floor(100 * busy), whole);
    struct card_words limit = card_limit(facts->profile, facts->totals);
    if (*limit.text)
        TELL(verdict, " Its limit is %s.", limit.text);
    return BOUND_GPU;
}

static enum bound find_focus(const struct verdict *verdict)
{
    const struct finding *first = verdict->findings;
    if (verdict->bound == BOUND_MEMORY || !verdict->count)
        return verdict->bound;
    if (first->urgent)
        return BOUND_MEMORY;
    return first->claim == CLAIM_IDLE              ? BOUND_HOST
           : first->claim == CLAIM_COPIES          ? BOUND_COMMUNICATION
           : verdict->bound == BOUND_COMMUNICATION ? BOUND_COMMUNICATION
                                                   : BOUND_GPU;
}

/* How a job that has stopped came to spend its idle time says nothing of how it ran. */
static void keep_busy_and_step_findings(struct verdict *verdict)
{
    size_t kept = 0;
    for (const struct finding *each = verdict->findings; each < verdict->findings + verdict->count; each++)
        if (each->claim == CLAIM_BUSY || each->urgent || each->step_ns > 0)
            verdict->findings[kept++] = *each;
    verdict->count = kept;
}

void verdict_make(struct verdict *verdict, const struct profile *profile, const struct totals *totals,
                  bool advise)
{
    *verdict = (struct verdict){advice_gather(profile, totals)};
    const struct facts *facts = &verdict->facts;
    advise &= !totals->cut;
    if (advise)
        verdict->count = advice_find(facts, verdict->findings);
    bool has_stopped = waits_weigh(profile);
    for (size_t i = 0; i < profile->launches.count; i++)
        has_stopped |= *profile->launches.rows[i]->fault != '\0';
    if (has_stopped)
        keep_busy_and_step_findings(verdict);
    if (profile->shortages.count)
        verdict->bound = BOUND_MEMORY; /* its failure says so */
    else if (facts->booked && facts->loop.wall > 0 && !totals->narrowed && (facts->loop.row || !has_stopped))
        verdict->bound = find_bound(verdict);
    if (*verdict->text && facts->loop.row && facts->loop.wall < MUCH * facts->loop.lives)
        TELL(verdict, " Only %.0f%% of the run is in steps.",
             ceil(100 * facts->loop.wall / facts->loop.lives));
    if (*verdict->text && facts->loop.is_mixed)
        TELL(verdict, " The processes do not all run one loop, so a report of each says more.");
    verdict->focus = find_focus(verdict);
    verdict->advised = advise && !facts->loop.is_mixed;
}

static void say_finding(FILE *out, const struct facts *facts, const struct finding *finding)
{
    const char *about = advice_stake_words[finding->stake_is];
    fputs(finding->title, topic_line(out, TOPIC_ADVICE));
    if (finding->step_ns > 0)
        fprintf(out, ", %s %s a step at stake (%.0f%%)", about, text_duration(finding->step_ns).text,
                100 * finding->step_ns / (double)facts->loop.row->median_ns);
    else if (finding->stake_ns > 0)
        fprintf(out, ", %s %s at stake%s (%.0f%% of the run)", about, text_duration(finding->stake_ns).text,
                facts->profile->processes.count > 1 ? " in the mean process" : "",
                100 * finding->stake_ns * (double)facts->workers / facts->wall);
    fprintf(out, ": %s", finding->evidence);
    fputs(finding->remedy, topic_line(out, TOPIC_REMEDY));
}

void verdict_say(FILE *out, const struct verdict *verdict, bool troubled)
{
    fputs(verdict->text, topic_line(out, TOPIC_VERDICT));
    if (*verdict->text && verdict->advised && !verdict->count && !troubled)
        fputs(" No known fault was found.", out);
    for (size_t i = 0; i < verdict->count; i++)
        say_finding(out, &verdict->facts, &verdict->findings[i]);
}
