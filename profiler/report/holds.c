#include "profiler/report/holds.h"

#include "common/clock.h"
#include "common/text.h"
#include "profiler/profile/books.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* `cards` serves as a set of (host, name), in its table `gpus`. */
static void add_cards(struct profile *cards, const char *host, const char *list)
{
    char *copy = strdup(list), *rest;
    cards->out_of_memory |= !copy;
    for (char *word = copy ? strtok_r(copy, ", ", &rest) : NULL; word; word = strtok_r(NULL, ", ", &rest))
        profile_add_gpus(
            cards,
            &(struct gpu_row){host, .gpu = (int64_t)(map_hash(0, word, strlen(word)) >> 1), .uuid = word});
    free(copy);
}

static size_t count_on(const struct profile *cards, const char *host)
{
    size_t count = 0;
    for (size_t i = 0; i < cards->gpus.count; i++)
        count += !strcmp(cards->gpus.rows[i]->host, host);
    return count;
}

/* Whether the holds on a host reach to this moment. A job may outlive its last sighting, or be queued again.
 */
static bool is_held_at(const struct profile *profile, const char *host, uint64_t us)
{
    for (size_t i = 0; i < profile->holds.count; i++) {
        const struct hold_row *hold = profile->holds.rows[i];
        if (!strcmp(hold->host, host) && hold->began_us <= us && us <= hold->ended_us)
            return true;
    }
    return false;
}

static uint64_t job_began_us(const struct process_row *process)
{
    return process->job_began_us ?: process->start_us;
}

static int by_job_began(const void *first, const void *second)
{
    return ORDER(job_began_us(*(void *const *)first), job_began_us(*(void *const *)second));
}

/* A spell is a time without a gap. A job has several if it was queued again or its name was reused, and in
 * each it has all that spell's hosts. This takes the first spell's processes, and returns how many they are.
 */
static size_t infer_spell(struct profile *into, struct process_row *const *processes, size_t most)
{
    struct hold_row hold = {processes[0]->job, .began_us = job_began_us(processes[0])};
    struct profile given = {0};
    size_t taken = 0;
    for (; taken < most && (!taken || job_began_us(processes[taken]) <= hold.ended_us); taken++) {
        hold.ended_us = MAX(hold.ended_us, processes[taken]->ended_us);
        add_cards(&given, processes[taken]->host, processes[taken]->given_gpus);
    }
    for (size_t i = 0; i < taken; i++) {
        char list[4096] = "";
        hold.host = processes[i]->host;
        if (is_held_at(into, hold.host, MAX(processes[i]->ended_us, hold.began_us)))
            continue;
        for (size_t j = 0; j < given.gpus.count; j++)
            if (!strcmp(given.gpus.rows[j]->host, hold.host))
                snprintf(strchr(list, 0), sizeof list - strlen(list), "%s%s", *list ? "," : "",
                         given.gpus.rows[j]->uuid);
        hold.given_gpus = list;
        profile_add_holds(into, &hold);
    }
    into->out_of_memory |= given.out_of_memory;
    profile_free(&given);
    return taken;
}

static void infer_holds(struct profile *into, const struct profile *profile)
{
    size_t count = profile->processes.count;
    struct process_row **sorted = calloc(count + 1, sizeof(void *));
    into->out_of_memory |= !sorted;
    if (sorted && count) {
        qsort(memcpy(sorted, profile->processes.rows, count * sizeof(void *)), count, sizeof(void *),
              by_job_began);
        for (size_t i = 0; i < count;)
            i += infer_spell(into, sorted + i, count - i);
    }
    free(sorted);
}

void holds_complete(struct profile *profile)
{
    infer_holds(profile, profile);
    for (size_t i = 1; i < profile->processes.count; i++) {
        const char *first = profile->processes.rows[0]->job, *own = profile->processes.rows[i]->job;
        char text[512];
        if (own == first)
            continue;
        snprintf(text, sizeof text,
                 "This mixes jobs %.200s and %.200s. Give each cluster an archive of its own.", first, own);
        profile_add_notes(profile, &(struct note_row){text});
        return;
    }
}

struct use {
    size_t given, used, spells;
    uint64_t began_us, ended_us; /* of the first spell, and of the last */
    double held_ns, busy_ns;     /* summed over GPUs; waiting in a collective is not busy */
    double waiting_ns;
    double late_ns; /* before the first CUDA call */
    bool is_known;  /* all the work has a busy time, and little was paused */
};

static int by_time(const void *first, const void *second)
{
    const struct hold_row *left = *(void *const *)first, *right = *(void *const *)second;
    return ORDER(left->began_us, right->began_us);
}

static int by_host_and_time(const void *first, const void *second)
{
    const struct hold_row *left = *(void *const *)first, *right = *(void *const *)second;
    return strcmp(left->host, right->host) ?: by_time(first, second);
}

static void count_spells(struct use *use, struct hold_row **holds, size_t count)
{
    qsort(holds, count, sizeof(void *), by_time);
    use->began_us = holds[0]->began_us;
    for (size_t i = 0; i < count; i++) {
        use->spells += !i || holds[i]->began_us > use->ended_us;
        use->ended_us = MAX(use->ended_us, holds[i]->ended_us);
    }
}

/* Takes the holds on one host, which may overlap, and returns how many they are. A job that came back may
 * have had other cards then, so those that it used are not all of each spell. */
static size_t add_host(struct use *use, struct hold_row *const *holds, size_t most, struct profile *used)
{
    size_t taken = 0, gpus = 0, cards = count_on(used, holds[0]->host);
    double held_us = 0;
    for (uint64_t until_us = 0; taken < most && holds[taken]->host == holds[0]->host; taken++) {
        const struct hold_row *hold = holds[taken];
        struct profile given = {0};
        add_cards(&given, hold->host, hold->given_gpus);
        gpus = MAX(gpus, given.gpus.count);
        used->out_of_memory |= given.out_of_memory;
        profile_free(&given);
        held_us += fdim((double)hold->ended_us, (double)MAX(hold->began_us, until_us));
        until_us = MAX(until_us, hold->ended_us);
    }
    use->given += MAX(gpus, cards);
    use->held_ns += (double)(gpus && use->spells > 1 ? gpus : MAX(gpus, cards)) * held_us * NS_PER_US;
    return taken;
}

static bool add_up(struct use *use, const struct profile *profile, struct profile *holder)
{
    struct profile used = {0};
    uint64_t first_us = UINT64_MAX;
    for (size_t i = 0; i < profile->gpus.count; i++) {
        const struct gpu_row *gpu = profile->gpus.rows[i];
        add_cards(&used, gpu->host, *gpu->uuid ? gpu->uuid : text_count((uint64_t)gpu->gpu).text);
        use->busy_ns += fdim((double)gpu->busy_ns, (double)gpu->waiting_ns);
        use->waiting_ns += (double)gpu->waiting_ns;
    }
    if (holder->holds.count) {
        count_spells(use, holder->holds.rows, holder->holds.count);
        qsort(holder->holds.rows, holder->holds.count, sizeof(void *), by_host_and_time);
    }
    for (size_t i = 0; i < holder->holds.count;)
        i += add_host(use, holder->holds.rows + i, holder->holds.count - i, &used);
    double paused_ns = 0;
    for (size_t i = 0; i < profile->processes.count; i++) {
        const struct process_row *row = profile->processes.rows[i];
        first_us = MIN(first_us, row->start_us);
        paused_ns = fmax(paused_ns,
                         ((double)row->ended_us - (double)row->start_us) * NS_PER_US - (double)row->wall_ns);
    }
    use->used = used.gpus.count;
    use->late_ns = profile->processes.count ? fdim((double)first_us, (double)use->began_us) * NS_PER_US : 0;
    use->is_known = !books_of(profile).unaccounted && paused_ns * (double)use->given <= use->held_ns / 20;
    bool done = !used.out_of_memory && !holder->out_of_memory;
    profile_free(&used);
    return done;
}

/* Processes that share a GPU cannot together fill it more than once. */
static double busy_share(const struct use *use)
{
    return fmin(use->busy_ns / use->held_ns, (double)use->used / (double)use->given);
}

/* Some of a job's processes know only what they were given themselves. */
static void say_use(FILE *out, const struct use *use, const char *subject)
{
    double span_ns = use->held_ns / (double)use->given;
    fprintf(out, "%s had %s GPU%s for %s", subject, PLURAL(use->given, "s"), text_duration(span_ns).text);
    if (!use->used) {
        fprintf(out, ", and no CUDA work was seen.");
        return;
    }
    fprintf(out, " and used %s",
            use->used < use->given ? text_count(use->used).text
            : use->given > 1       ? "all"
                                   : "it");
    if (use->late_ns > MAX(span_ns / 20, NS_PER_S))
        fprintf(out, ", beginning after %s", text_duration(use->late_ns).text);
    if (use->is_known)
        fprintf(out, ": at work for %s of the GPU time held", text_percent(busy_share(use)).text);
    if (use->is_known && use->waiting_ns > use->held_ns / 100)
        fprintf(out, ", and waiting in collectives for %s",
                text_percent(fmin(use->waiting_ns / use->held_ns, 1)).text);
    fputc('.', out);
}

/* "" unless all are of one. */
static const char *job_of(const struct profile *profile)
{
    const char *job = profile->holds.count ? profile->holds.rows[0]->job : NULL;
    for (size_t i = 0; i < profile->processes.count; i++) {
        const char *own = profile->processes.rows[i]->job;
        job = !i || own == job ? own : "";
    }
    return job ?: "";
}

bool holds_say(FILE *out, struct profile *profile, bool filtered)
{
    const char *job = job_of(profile);
    if (!*job)
        return true;
    bool whole = profile->holds.count;
    struct profile inferred = {0};
    struct use use = {0};
    if (!whole)
        infer_holds(&inferred, profile);
    bool done = add_up(&use, profile, whole ? profile : &inferred), held = use.held_ns > 0 && !filtered;
    profile_free(&inferred);
    if (whole && held && use.is_known && busy_share(&use) < 0.5)
        fputs(HOLDS_WASTED ": ", out);
    if (profile->processes.count)
        fprintf(out, "%s's %s ", profile->processes.rows[0]->user, profile->processes.rows[0]->scheduler);
    fprintf(out, "job %s", job);
    if (held)
        say_use(out, &use,
                whole                          ? ""
                : profile->processes.count > 1 ? ". These processes"
                                               : ". This process");
    if (held && whole && use.spells > 1)
        fprintf(out, " That is the sum of %zu separate spells under this name, within %s.", use.spells,
                text_duration(fdim((double)use.ended_us, (double)use.began_us) * NS_PER_US).text);
    return done;
}
