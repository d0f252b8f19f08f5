/* gpushim diff: shows what changed between two profiles, and with --fail-above judges it. */
#include "cli/blame.h"
#include "cli/flags.h"
#include "cli/input.h"
#include "cli/outcome.h"
#include "cli/verbs.h"
#include "common/message.h"
#include "common/name.h"
#include "profiler/report/graphs.h"
#include "profiler/report/report.h"
#include "profiler/report/steps.h"
#include "profiler/report/table.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { KEY_FAIL_ABOVE = 256, USUAL_ROWS = 15, EXIT_REGRESSION = 1 };

static const struct argp_option flags[] = {
    {"fail-above", KEY_FAIL_ABOVE, "PERCENT", 0,
     "Exit with 1 if the step, the run or a row that matters grew by more than this, such as 5%"},
    {"limit", 'n', "ROWS", 0, "The most rows of a table, or all (default: 15, and every regression)"},
    {0},
};

struct request {
    const char *paths[SIDES];
    bool judging;
    double fraction;
    size_t limit;
    struct profile profiles[SIDES];
    struct comparison comparison;
    struct report_settings screen;
};

/* A bare 0.05 may mean 5% or 0.05%. */
static double read_percentage(char *value)
{
    char *end;
    value = flags_trim(value);
    double percent = strtod(value, &end);
    bool marked = !strcmp(end + strspn(end, " "), "%");
    if (end == value || !(percent >= 0 && percent < 1e9) ||
        !(marked || (!*end && (percent >= 1 || percent == 0))))
        flags_refuse("fail-above", value, "a percentage such as 5% or 0.5%");
    return percent / 100;
}

static error_t parse(int key, char *value, struct argp_state *state)
{
    struct request *request = state->input;
    if (key == KEY_FAIL_ABOVE) {
        request->judging = true;
        request->fraction = read_percentage(value);
    } else if (key == 'n') {
        request->limit = flags_limit(value);
    } else if (key == ARGP_KEY_ARG && state->arg_num < SIDES) {
        request->paths[state->arg_num] = value;
    } else if (key == ARGP_KEY_ARG || (key == ARGP_KEY_END && state->arg_num < SIDES)) {
        argp_error(state,
                   "give two profiles, the old and the new. `gpushim report` merges those of several ranks");
    } else {
        return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

static const struct argp argp = {
    flags, parse, "OLD NEW",
    "Rank what changed between two profiles."
    "\vWhere both have steps, those are judged in place of the busy and the elapsed time. "
    "A row matters if it has 1% of the GPU time, and fails only if its growth is also beyond the noise. "
    "Start-up and the host time of calls are shown but never judged. --fail-above refuses profiles that are "
    "empty, incomplete, from different GPU models or timing modes, filtered on one side only, or whose "
    "bounds and untimed work could hide the change. Busy times from different sources are not compared. The "
    "exit status is 1 on a regression, and 2 on an error or a refusal."};

/* A model of `one` that `other` lacks, or NULL. */
static const char *model_missing(const struct profile *one, const struct profile *other)
{
    const char *checked = NULL;
    for (size_t i = 0; other->gpus.count && i < one->gpus.count; i++) {
        const char *model = one->gpus.rows[i]->name;
        size_t at = 0;
        while (model != checked && at < other->gpus.count && strcmp(model, other->gpus.rows[at]->name) != 0)
            at++;
        if (at == other->gpus.count)
            return model;
        checked = model;
    }
    return NULL;
}

/* A timing mode of `one` that no process of `other` has, or NULL. */
static const char *timing_missing(const struct profile *one, const struct profile *other)
{
    const char *checked = NULL;
    for (size_t i = 0; other->processes.count && i < one->processes.count; i++) {
        const char *timing = one->processes.rows[i]->timing;
        bool found = timing == checked || !*timing;
        for (size_t at = 0; !found && at < other->processes.count; at++)
            found = !*other->processes.rows[at]->timing || !strcmp(timing, other->processes.rows[at]->timing);
        if (!found)
            return timing;
        checked = timing;
    }
    return NULL;
}

/* Says what makes this side a doubtful witness. Returns false if it is too doubtful to judge by. */
static bool check_side(const struct request *request, enum side side)
{
    const struct profile *profile = &request->profiles[side];
    const char *path = request->paths[side], *model = model_missing(profile, &request->profiles[!side]);
    const char *timing = timing_missing(profile, &request->profiles[!side]);
    const struct totals *totals = &request->comparison.totals[side];
    size_t incomplete = totals->incomplete + totals->running, timed = 0;
    const struct totals *other = &request->comparison.totals[!side];
    const char *narrower = totals->narrowed > other->narrowed ? "name or library"
                           : totals->cut > other->cut         ? "GPU"
                                                              : NULL;
    for (size_t i = 0; i < request->comparison.count; i++) {
        const struct change *change = request->comparison.changes[i];
        timed += change->kind <= CHANGE_WORK && change->sides[side].total > 0;
    }
    if (!timed)
        message("%s is empty of GPU time: the program ran no GPU work, or GPUSHIM_TIMING was host", path);
    if (incomplete)
        message("%s is incomplete: %zu of its %zu processes had not ended normally", path, incomplete,
                profile->processes.count);
    if (totals->lack)
        message("%s is incomplete: %s", path, totals->lack);
    if (model)
        message("the GPU models differ: %s has %s, and %s does not", path, model, request->paths[!side]);
    if (timing)
        message("the timing modes differ: %s has GPUSHIM_TIMING=%s, and %s does not", path, timing,
                request->paths[!side]);
    if (narrower)
        message("%s was filtered by %s, and %s was not", path, narrower, request->paths[!side]);
    if (totals->shared)
        message("%s shared a GPU with other processes, so its times may include their work", path);
    return timed && !incomplete && !totals->lack && !model && !timing && !narrower;
}

/* Kernels that lack their launches in graphs can be held only against others that lack them too. */
static bool check_graphs(const struct request *request, enum side side)
{
    const struct profile *one = &request->profiles[side], *other = &request->profiles[!side];
    if (!graphs_hide_nodes(one) || (graphs_hide_nodes(other) && !one->graphs.count && !other->graphs.count))
        return true;
    message("%s has graphs from gpushim 0.1.0, which left what ran in them out of its kernels, so its rows "
            "cannot be compared with those of %s. Profile that program anew with this gpushim",
            request->paths[side], request->paths[!side]);
    return false;
}

static void say_why_not_steps(const struct request *request)
{
    bool old = steps_main(&request->profiles[OLD], NULL), new = steps_main(&request->profiles[NEW], NULL);
    if (old != new)
        message("the whole runs are compared, as only %s has steps", request->paths[new]);
    else if (old)
        message("the whole runs are compared, as their steps are a small part of them, or are of different "
                "loops");
}

static void say_why_not_busy(const struct request *request)
{
    const struct totals *totals = request->comparison.totals;
    const char *sources[SIDES];
    for (enum side side = OLD; side < SIDES; side++)
        sources[side] =
            books_are_whole(&totals[side].books) ? books_name_sources(totals[side].books.sources) : "none";
    bool anew = totals[OLD].has_version_1 || totals[NEW].has_version_1;
    const char *remedy = anew ? "Profile both runs with this gpushim"
                              : "Give both runs their cards alone, for over a few seconds";
    message("busy time is not compared, only the work and the elapsed time: its source is \"%s\" in %s and "
            "\"%s\" in %s%s. %s",
            sources[OLD], request->paths[OLD], sources[NEW], request->paths[NEW],
            request->comparison.unlike_methods ? ", and only one was measured in version 1" : "", remedy);
}

static enum outcome judge(const struct request *request, const struct change *change)
{
    return request->judging ? outcome_of(&request->comparison, change, request->fraction) : OUTCOME_PASS;
}

static const char *status_of(const struct request *request, const struct change *change)
{
    enum outcome outcome = judge(request, change);
    if (outcome == OUTCOME_REGRESSION)
        return "REGRESSION";
    if (!change->sides[OLD].count || !change->sides[NEW].count)
        return change->sides[NEW].count ? "new" : change->sides[OLD].count ? "vanished" : "";
    if (compare_is_blind(change))
        return change->sides[OLD].floor || change->sides[NEW].floor ? "uncounted" : "not timed";
    if (outcome == OUTCOME_HIDDEN)
        return change->over[OLD] + change->over[NEW] > 0 ? "bound" : "unexplained";
    return outcome == OUTCOME_UNSURE ? "unsure" : "";
}

static void add_row(struct table *table, const struct request *request, const struct change *change)
{
    const struct stats *old = &change->sides[OLD], *new = &change->sides[NEW];
    double difference = compare_difference(change), margin = compare_margin(change);
    bool whole_run = change->kind == CHANGE_RUN || change == &request->comparison.startup;
    /* The difference of two times is no figure if either is a mere bound. */
    bool bound = change->over[OLD] > old->total / 20 || change->over[NEW] > new->total / 20;
    bool known = !compare_is_blind(change) && (!bound || !old->count || !new->count);
    for (const struct stats *side = old; side <= new; side++)
        table_text(table, side->moments.samples || whole_run ? totals_time(side).text : "-");
    table_cell(table, "%s%s", known && difference >= 0.5 ? "+" : "",
               known ? text_duration(difference).text : "");
    if (known && old->total > 0 && new->count)
        table_cell(table, "%+.1f%%", 100 * difference / old->total);
    else
        table_text(table, "");
    table_text(table,
               known && change->kind != CHANGE_HOST && margin >= 0.5 ? text_duration(margin).text : "");
    struct text old_count = totals_count(old->count, old->floor),
                new_count = totals_count(new->count, new->floor);
    if (strcmp(old_count.text, new_count.text) != 0)
        table_cell(table, "%s %s %s", old_count.text, old->floor || new->floor ? "to" : ">", new_count.text);
    else
        table_text(table, whole_run && old->count == 1 ? "" : old_count.text);
    table_text(table, status_of(request, change));
    table_text(table, change->name);
}

/* What is judged beside the rows. */
#define SUMS(comparison)                                                                              \
    {                                                                                                 \
        &(comparison)->step, &(comparison)->mean_step, &(comparison)->step_work, &(comparison)->busy, \
            &(comparison)->elapsed, &(comparison)->total                                              \
    }

static bool print_table(const struct request *request, bool host)
{
    const struct table_column columns[] = {
        {"Old", 2},   {"New", 1},   {"Change"},    {"%"},
        {"Noise", 4}, {"Count", 3}, {"", 0, true}, {host ? "Host time of" : "Time of"},
        {0}};
    struct table table = {columns, request->screen.width, request->screen.color, name_fit};
    const struct comparison *comparison = &request->comparison;
    size_t shown = 0, hidden = 0, hidden_new = 0, hidden_vanished = 0;
    const struct change *sums[] = SUMS(comparison);
    for (size_t i = 0; !host && i < COUNT_OF(sums); i++)
        if (sums[i]->sides[OLD].count + sums[i]->sides[NEW].count)
            add_row(&table, request, sums[i]);
    if (host && comparison->startup.name)
        add_row(&table, request, &comparison->startup);
    for (size_t i = 0; i < comparison->count; i++) {
        const struct change *change = comparison->changes[i];
        if ((change->kind == CHANGE_HOST) != host)
            continue;
        if (shown++ < request->limit || judge(request, change) != OUTCOME_PASS) {
            add_row(&table, request, change);
        } else {
            hidden++;
            hidden_new += !change->sides[OLD].count;
            hidden_vanished += !change->sides[NEW].count;
        }
    }
    bool printed = table_print(&table, stdout);
    if (hidden)
        printf("and %zu smaller changes, with %zu new and %zu vanished rows; --limit all shows them\n",
               hidden, hidden_new, hidden_vanished);
    if (shown)
        putchar('\n');
    return printed;
}

static size_t count_outcome(const struct request *request, enum outcome outcome)
{
    const struct comparison *comparison = &request->comparison;
    const struct change *sums[] = SUMS(comparison);
    size_t count = 0;
    for (size_t i = 0; i < comparison->count + COUNT_OF(sums); i++)
        count +=
            judge(request, i < COUNT_OF(sums) ? sums[i] : comparison->changes[i - COUNT_OF(sums)]) == outcome;
    return count;
}

static void say_step(const struct change *step)
{
    double old = step->sides[OLD].total, new = step->sides[NEW].total, factor = fmax(old / new, new / old);
    printf("The step went from %s to %s, which is ", text_duration(old).text, text_duration(new).text);
    if (fabs(new - old) <= compare_margin(step))
        printf("within its noise of %s.\n", text_percent(compare_margin(step) / old).text);
    else if (factor >= 1.5)
        printf("%.*f times %s.\n", factor < 9.95, factor, new < old ? "faster" : "slower");
    else
        printf("%s %s.\n", text_percent(fabs(new - old) / old).text, new < old ? "faster" : "slower");
}

static int print_changes(void *context)
{
    struct request *request = context;
    bool printed = print_table(request, false) && print_table(request, true);
    if (printed && request->comparison.stepped)
        say_step(&request->comparison.step);
    if (!printed || !blame_say(stdout, &request->comparison, request->profiles)) {
        message("out of memory");
        return EXIT_TROUBLE;
    }
    puts("~ is an estimate, < an upper bound and > a lower one. A change below its noise may be chance.");
    size_t failed = count_outcome(request, OUTCOME_REGRESSION),
           unsure = count_outcome(request, OUTCOME_UNSURE);
    size_t hidden = count_outcome(request, OUTCOME_HIDDEN);
    if (unsure)
        printf("%s row%s could not be judged. A longer run narrows the noise.\n", PLURAL(unsure, "s"));
    if (hidden)
        printf("%s row%s with bounds, or untimed or unexplained work, %s.\n", PLURAL(hidden, "s"),
               request->comparison.booked ? "could be judged only through the busy time"
                                          : "could not be judged");
    if (failed)
        printf("FAIL: time grew by more than %g%% in %s row%s.\n", 100 * request->fraction,
               PLURAL(failed, "s"));
    else if (request->judging)
        printf("PASS: no time that matters grew by more than %g%% and beyond its noise.\n",
               100 * request->fraction);
    return failed ? EXIT_REGRESSION : EXIT_SUCCESS;
}

static int compare_files(struct request *request)
{
    for (enum side side = OLD; side < SIDES; side++) {
        const char *cause = input_load(&request->profiles[side], request->paths[side], NULL);
        if (cause) {
            message("%s: %s", request->paths[side], cause);
            return EXIT_TROUBLE;
        }
    }
    if (!check_graphs(request, OLD) || !check_graphs(request, NEW))
        return EXIT_TROUBLE;
    if (!compare_profiles(&request->comparison, request->profiles)) {
        message("out of memory");
        return EXIT_TROUBLE;
    }
    bool sound = check_side(request, OLD);
    sound &= check_side(request, NEW);
    bool stepped = request->comparison.stepped;
    if (!stepped)
        say_why_not_steps(request);
    if (!stepped && !request->comparison.booked)
        say_why_not_busy(request);
    if (sound && !stepped && !request->comparison.booked && request->comparison.total.sides[OLD].total <= 0 &&
        request->comparison.total.sides[NEW].total <= 0) {
        message("no row was timed in both profiles");
        sound = false;
    }
    bool would_pass = request->judging && sound && !stepped && !count_outcome(request, OUTCOME_REGRESSION);
    if (would_pass && request->comparison.overlap_unjudged) {
        message("the streams of %s overlap, and only busy time could show that they still do",
                request->paths[OLD]);
        sound = false;
    } else if (would_pass && outcome_may_hide(&request->comparison, request->fraction)) {
        message("times that are only bounds, or untimed or unexplained work, could hide a regression%s",
                request->comparison.booked ? ". GPUSHIM_TIMING=all on both runs leaves less unexplained"
                                           : ", which only busy time could show");
        sound = false;
    }
    if (request->judging && !sound) {
        message("refusing to judge. Without --fail-above, the changes are shown");
        return EXIT_TROUBLE;
    }
    size_t old = request->profiles[OLD].processes.count, new = request->profiles[NEW].processes.count;
    if (old != new)
        message("the times are sums over %zu processes in the old profile, and %zu in the new", old, new);
    int status = name_with_room(print_changes, request);
    return MIN(status, EXIT_TROUBLE);
}

static int diff(int argc, char **argv)
{
    struct request request = {.limit = USUAL_ROWS};
    argp_parse(&argp, argc, argv, 0, NULL, &request);
    if (isatty(STDOUT_FILENO))
        request.screen = report_settings_for_screen(STDOUT_FILENO);
    int status = compare_files(&request);
    compare_free(&request.comparison);
    profile_free(&request.profiles[OLD]);
    profile_free(&request.profiles[NEW]);
    return status;
}

const struct verb diff_verb = {"diff", "Rank what changed between two profiles, or judge it for CI", &argp,
                               diff};
