#include "profiler/report/idle.h"

#include "common/macros.h"
#include "profiler/profile/frames.h"
#include "profiler/report/division.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const struct idle_cause all[] = {
    {IDLE_IMPORTING, true}, {IDLE_LIBRARY, true},
    {IDLE_MODEL, true},     {IDLE_LOADING, true},
    {IDLE_COMPILING, true}, {IDLE_RECOMPILING, true},
    {IDLE_TUNING, true},    {IDLE_PLANNING, true},
    {IDLE_SAVING, true},    {IDLE_LOGGING, true},
    {IDLE_EXITING},         {IDLE_STARTUP},
    {IDLE_LAUNCHING},       {IDLE_HOST},
    {IDLE_WAITING},
};
_Static_assert(COUNT_OF(all) + 1 == IDLE_CAUSES, "the last is for what is unknown");

static int by_time(const void *first, const void *second)
{
    const struct idle_cause *left = first, *right = second;
    return ORDER(right->ns, left->ns) ?: strcmp(left->name, right->name);
}

static bool has_enough_looks(const struct profile *profile)
{
    enum { LEAST_LOOKS = 20 };
    uint64_t looks = 0;
    for (size_t i = 0; i < profile->stacks.count; i++)
        looks += strcmp(profile->stacks.rows[i]->kind, "idle") ? 0 : profile->stacks.rows[i]->count;
    return looks >= LEAST_LOOKS;
}

/* A profile may come from anywhere, so the parts are held within their whole. */
size_t idle_divide(const struct profile *profile, const struct totals *totals,
                   struct idle_cause causes[IDLE_CAUSES])
{
    const struct books *books = &totals->books;
    double seen = 0, whole = books->startup + books->idle;
    size_t count = 0;
    if (!books->accounts || totals->narrowed || !has_enough_looks(profile))
        return 0;
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        struct lines_top top = lines_top(profile, (struct lines_choice){"idle", all[i].name});
        causes[count] =
            (struct idle_cause){all[i].name, all[i].is_named, top.total, top.margin_ns, top.step_ns, top};
        seen += top.total;
        count += top.total > 0 && whole > 0;
    }
    double scale = fmin(1 / (double)books->accounts, whole / fmax(seen, 1));
    for (struct idle_cause *cause = causes; cause < causes + count; cause++) {
        cause->ns *= scale;
        cause->step_ns = fmin(cause->step_ns * scale, cause->ns);
        cause->margin *= totals->has_version_1 ? 0 : scale;
    }
    qsort(causes, count, sizeof *causes, by_time);
    causes[count] = (struct idle_cause){IDLE_UNKNOWN, .ns = whole - seen * scale, .top = {""}};
    return count + (causes[count].ns > whole / 1e4);
}

/* "train.py:7", "most at train.py:7", or nothing if no line has a fifth. */
static struct line_words place_of(const struct idle_cause *cause)
{
    const struct lines_top *top = &cause->top;
    struct line_words words = {""};
    if (top->amount >= 0.8 * top->total)
        snprintf(words.text, sizeof words.text, "%s", lines_name(top->stack).text);
    else if (*lines_main(*top))
        snprintf(words.text, sizeof words.text, "%s%.110s", top->amount > top->total / 2 ? "most" : "some",
                 lines_at(top->stack).text);
    return words;
}

bool idle_is_telling(const struct idle_cause *cause)
{
    return strcmp(cause->name, IDLE_STARTUP) != 0 && strcmp(cause->name, IDLE_EXITING) != 0 &&
           strcmp(cause->name, IDLE_UNKNOWN) != 0;
}

/* A look cannot know that its step will be set apart as warm-up or a break, so the looks in steps may be
 * more than those have idle time for. */
static double room_in_steps(const struct profile *profile, const struct totals *totals,
                            const struct idle_cause *causes, size_t count)
{
    struct division_scales scales;
    double seen = 0, room = 1;
    for (size_t i = 0; i < count; i++)
        seen += causes[i].step_ns * (double)totals->books.accounts;
    if (division_scales_make(&scales, profile) && seen > 0)
        room = fmin(fdim(scales.ns, scales.busy_ns) / seen, 1);
    division_scales_free(&scales);
    return room;
}

void idle_list(struct listing *listing, const struct profile *profile)
{
    struct idle_cause causes[IDLE_CAUSES];
    size_t count = idle_divide(profile, listing->totals, causes);
    double room = room_in_steps(profile, listing->totals, causes, count);
    for (const struct idle_cause *cause = causes; cause < causes + count; cause++)
        listing_append(
            listing,
            (struct entry){cause->name, listing_keep(listing, place_of(cause).text),
                           .group = !idle_is_telling(cause), .step_ns = cause->step_ns * room,
                           .time = {1, .total = cause->ns, .variance = pow(cause->margin / 1.96, 2)}});
}

/* Shares are rounded down, and the rest has what they leave. */
void idle_say(FILE *out, const struct profile *profile, const struct totals *totals)
{
    enum { MOST_CAUSES = 3, LEAST_PERCENT = 3 };
    struct idle_cause causes[IDLE_CAUSES];
    const struct books *books = &totals->books;
    size_t count = idle_divide(profile, totals, causes), said = 0;
    double percent = books->wall / 100, left = floor((books->startup + books->idle) / percent), margin = 0;
    if (!(left >= 10))
        return;
    for (; said < MIN(count, MOST_CAUSES) && causes[said].ns >= LEAST_PERCENT * percent; said++) {
        const struct idle_cause *cause = &causes[said];
        struct line_words place = place_of(cause);
        fprintf(out, "%s%s ~%.0f%%%s", said ? ", " : "", cause->name, floor(cause->ns / percent),
                said ? "" : " of the run");
        if (*place.text)
            fprintf(out, " (%s)", place.text);
        left -= floor(cause->ns / percent);
        margin = fmax(margin, cause->margin / percent);
    }
    if (said && said < count && left >= 1)
        fprintf(out, ", the rest ~%.0f%%", left);
    if (margin > 0)
        fprintf(out, "; to within %s point%s", PLURAL((uint64_t)ceil(fmin(margin, 100)), "s"));
}
