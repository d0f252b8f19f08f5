#include "profiler/report/course.h"

#include "common/clock.h"
#include "common/macros.h"
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Equal texts are equal pointers, so hosts are compared only where they differ. */
#define BY_CARD(left, right)                                                   \
    (((left)->host == (right)->host ? 0 : strcmp((left)->host, (right)->host)) \
         ?: ORDER((left)->gpu, (right)->gpu))
#define BY_OWNER(left, right) (BY_CARD(left, right) ?: ORDER((left)->pid, (right)->pid))

static double start_of(const struct course_bin *bin)
{
    return bin->end_ns - (double)bin->row->ns;
}

static int by_time(const void *first, const void *second)
{
    return ORDER(start_of(first), start_of(second));
}

static int by_card_and_time(const void *first, const void *second)
{
    const struct course_bin *left = first, *right = second;
    return BY_CARD(left->row, right->row) ?: by_time(first, second);
}

static int by_run(const struct bin_row *left, const struct bin_row *right)
{
    return BY_OWNER(left, right) ?: ORDER(left->start_us, right->start_us);
}

static int by_run_and_time(const void *first, const void *second)
{
    const struct course_bin *left = first, *right = second;
    return by_run(left->row, right->row) ?: ORDER(left->row->at_ns, right->row->at_ns);
}

static int by_owner_and_time(const void *first, const void *second)
{
    const struct memory_row *left = *(void *const *)first, *right = *(void *const *)second;
    return BY_OWNER(left, right) ?: ORDER(left->at_ns, right->at_ns);
}

/* Processes on one card all read the same meters, which must count once. */
static void share_out_cards(struct course *course)
{
    qsort(course->bins, course->bin_count, sizeof *course->bins, by_card_and_time);
    double covered = 0;
    for (struct course_bin *bin = course->bins; bin < course->bins + course->bin_count; bin++) {
        if (bin == course->bins || BY_CARD(bin->row, bin[-1].row))
            covered = -INFINITY;
        bin->own = fdim(bin->end_ns, fmax(covered, start_of(bin))) / (double)bin->row->ns;
        covered = fmax(covered, bin->end_ns);
    }
}

static void share_out_time(struct course *course)
{
    qsort(course->bins, course->bin_count, sizeof *course->bins, by_time);
    double covered = -INFINITY;
    for (struct course_bin *bin = course->bins; bin < course->bins + course->bin_count; bin++) {
        bin->first_ns = fmax(covered, start_of(bin));
        covered = fmax(covered, bin->end_ns);
    }
}

/* Both are in the order of their owners. A curve's last point holds from then on. */
static void join_memory(struct course *course, const struct memory_row **points, size_t count)
{
    size_t first = 0;
    for (struct course_bin *bin = course->bins; bin < course->bins + course->bin_count; bin++) {
        const struct bin_row *row = bin->row;
        while (first < count && BY_OWNER(points[first], row) < 0)
            first++;
        while (first + 1 < count && !BY_OWNER(points[first + 1], row) &&
               points[first]->at_ns + row->ns <= row->at_ns)
            first++;
        for (size_t i = first; i < count && !BY_OWNER(points[i], row); i++) {
            bin->held = fmax(bin->held, (double)points[i]->bytes);
            if (points[i]->at_ns >= row->at_ns)
                break;
        }
    }
}

static void gather(struct course *course, const struct profile *profile)
{
    uint64_t earliest_us = UINT64_MAX;
    for (size_t i = 0; i < profile->series.count; i++)
        earliest_us = MIN(earliest_us, profile->series.rows[i]->start_us);
    course->from_ns = INFINITY;
    for (size_t i = 0; i < profile->series.count; i++) {
        const struct bin_row *row = profile->series.rows[i];
        struct course_bin bin = {row, (double)(row->start_us - earliest_us) * NS_PER_US + (double)row->at_ns};
        if (!row->ns || row->ns > row->at_ns + NS_PER_US)
            continue;
        course->bins[course->bin_count++] = bin;
        course->from_ns = fmin(course->from_ns, fmax(start_of(&bin), 0));
        course->to_ns = fmax(course->to_ns, bin.end_ns);
    }
    for (size_t i = 0; i < profile->gpus.count; i++)
        course->shared |= profile->gpus.rows[i]->shared;
    if (course->from_ns < course->to_ns / 200) /* less than a cell */
        course->from_ns = 0;
    if (course->to_ns - course->from_ns < NS_PER_S)
        course->bin_count = 0;
}

bool course_make(struct course *course, const struct profile *profile)
{
    *course = (struct course){calloc(profile->series.count + 1, sizeof *course->bins),
                              calloc(profile->series.count + 1, sizeof *course->runs)};
    const struct memory_row **points = calloc(profile->memory.count + 1, sizeof(void *));
    bool made = course->bins && course->runs && points;
    if (made)
        gather(course, profile);
    if (made && course->bin_count) {
        share_out_cards(course);
        share_out_time(course);
        qsort(course->bins, course->bin_count, sizeof *course->bins, by_run_and_time);
        for (const struct course_bin *bin = course->bins; bin < course->bins + course->bin_count; bin++) {
            if (bin == course->bins || by_run(bin->row, bin[-1].row))
                course->runs[course->run_count++].bins = bin;
            course->runs[course->run_count - 1].count++;
        }
        for (size_t i = 0; i < profile->memory.count; i++)
            points[i] = profile->memory.rows[i];
        qsort(points, profile->memory.count, sizeof(void *), by_owner_and_time);
        join_memory(course, points, profile->memory.count);
    }
    free(points);
    return made;
}

void course_free(struct course *course)
{
    free(course->bins);
    free(course->runs);
}

double course_throttled_ns(const struct bin_row *row)
{
    double ns = fmax((double)row->capped_ns, (double)row->hot_ns + (double)row->braked_ns);
    return row->launches > 0 || row->busy_ns ? fmin(ns, (double)row->ns) : 0;
}

struct text course_rate(double per_second)
{
    struct text text = text_count((uint64_t)llround(fmin(per_second, 1e18)));
    if (per_second < 9.95)
        snprintf(text.text, sizeof text.text, "%.2g", per_second);
    return text;
}

struct text course_watts(double watts)
{
    struct text text = text_count((uint64_t)llround(fmin(watts, 1e18)));
    stpcpy(strchr(text.text, 0), " W");
    return text;
}

/* A figure, times the nanoseconds for which it held. */
static double amount_of(const struct course_bin *bin, enum track_kind kind)
{
    const struct bin_row *row = bin->row;
    double counted = row->counted_ns ? (double)row->ns / (double)row->counted_ns : 0; /* it lags behind */
    const double amounts[TRACKS] = {
        [TRACK_LAUNCHES] = row->launches * NS_PER_S,
        [TRACK_BUSY] = (double)(row->busy_ns - MIN(row->waiting_ns, row->busy_ns)),
        [TRACK_LOAD] = (double)row->load_ns,
        [TRACK_MULTIPROCESSORS] = counted * (double)row->multiprocessor_ns,
        [TRACK_TENSOR] = counted * (double)row->tensor_ns,
        [TRACK_BANDWIDTH] = counted * (double)row->memory_ns,
        [TRACK_PCIE] = counted * ((double)row->pcie_in_bytes + (double)row->pcie_out_bytes) * NS_PER_S,
        [TRACK_NVLINK] = counted * ((double)row->nvlink_in_bytes + (double)row->nvlink_out_bytes) * NS_PER_S,
        [TRACK_MEMORY] = bin->held * (double)row->ns,
        [TRACK_POWER] = row->joules * bin->own * NS_PER_S,
        [TRACK_THROTTLED] = course_throttled_ns(row),
    };
    return amounts[kind];
}

static const struct look {
    const char *title;
    struct text (*words)(double top); /* NULL for a share of the time */
} looks[TRACKS] = {
    [TRACK_LAUNCHES] = {"Launches a second", course_rate},
    [TRACK_BUSY] = {"GPU busy"},
    [TRACK_LOAD] = {"Load, by NVML"},
    [TRACK_MULTIPROCESSORS] = {"Multiprocessors"},
    [TRACK_TENSOR] = {"Tensor cores"},
    [TRACK_BANDWIDTH] = {"Memory bandwidth"},
    [TRACK_PCIE] = {"PCIe a second", text_bytes},
    [TRACK_NVLINK] = {"NVLink a second", text_bytes},
    [TRACK_MEMORY] = {"GPU memory", text_bytes},
    [TRACK_POWER] = {"Power", course_watts},
    [TRACK_THROTTLED] = {"Throttled"},
};

bool course_track(const struct course *course, enum track_kind kind, size_t most_cells, struct track *track)
{
    const struct look *look = &looks[kind];
    *track = (struct track){look->title, .count = MIN(MIN(most_cells, TRACK_MOST_CELLS), course->bin_count)};
    double width = (course->to_ns - course->from_ns) / (double)MAX(track->count, 1), top = 0;
    double measured[TRACK_MOST_CELLS] = {0};
    for (const struct course_bin *bin = course->bins; bin < course->bins + course->bin_count; bin++) {
        double from = fdim(start_of(bin), course->from_ns), to = bin->end_ns - course->from_ns;
        for (size_t i = (size_t)(from / width); i < track->count && (double)i * width < to; i++) {
            double end = fmin(to, (double)(i + 1) * width), inside = fdim(end, fmax(from, (double)i * width));
            track->heights[i] += amount_of(bin, kind) * inside / (double)bin->row->ns;
            measured[i] += look->words ? fmin(inside, fdim(end, bin->first_ns - course->from_ns)) : inside;
        }
    }
    for (size_t i = 0; i < track->count; i++)
        top = fmax(top, track->heights[i] /= fmax(measured[i], 1));
    if (!(top > 0 && isfinite(top)) || (kind == TRACK_LOAD && course->shared))
        return false;
    for (size_t i = 0; i < track->count; i++)
        track->heights[i] = fmin(track->heights[i] / (look->words ? top : 1), 1);
    track->top = look->words ? look->words(top) : text_percent(1);
    return true;
}
