/* The tables that people read, declared once for the text and the HTML report. Not thread-safe; allocates. */
#pragma once

#include "profiler/report/report.h"
#include "profiler/report/table.h"
#include "profiler/report/totals.h"

/* One line of a section. */
struct entry {
    const char *name, *detail; /* shown as "name detail"; the detail may be NULL */
    const void *row;           /* of the model; NULL for the sum of folded entries */
    size_t family;             /* entries sort within their family */
    bool nested;               /* under the first of its family: a kernel inside a call */
    char *shown;               /* the short name, only while sorting by it */
    uint64_t count, bytes;
    struct stats time; /* borrows its histogram */
};

struct cell {
    struct text shown; /* empty: the data does not support a figure */
    double value;      /* to sort by */
};

struct listing;

struct column {
    struct table_column look;
    struct cell (*cell)(const struct listing *listing, const struct entry *entry);
    bool sums; /* it means something for the sum of folded entries */
};

struct section {
    const char *id; /* its name inside a sentence */
    const char *title, *name_title;
    const struct column *const *columns; /* ends with NULL */
    void (*gather)(struct listing *listing, const struct profile *profile);
    bool symbols;    /* names may be kernels' symbols */
    int least, most; /* entries on one screen; with a `least` of 0, the section may be left out */
};

/* In the order of the report. */
enum { SECTION_KERNELS, SECTION_COPIES, SECTION_CALLS, SECTION_COUNT = 10 };
extern const struct section sections[SECTION_COUNT];

/* A section's entries for one profile, sorted. */
struct listing {
    const struct section *section;
    const struct totals *totals;
    int sort;
    struct entry *entries;
    size_t count;
    struct profile groups; /* holds the rows that were summed for it */
    bool out_of_memory;
};

/* Returns false if memory ran out. Free the listing either way. */
bool listing_make(struct listing *listing, const struct section *section, const struct profile *profile,
                  const struct totals *totals, int sort);

void listing_free(struct listing *listing);

void listing_add(struct listing *listing, struct entry entry);

void listing_sort(struct listing *listing);

/* The sum of the entries from `first` on that are not nested. Returns how many those are. */
size_t listing_fold(const struct listing *listing, size_t first, struct entry *sum);

/* An entry's name and detail, allocated. A symbol stays mangled. */
char *listing_label(const struct entry *entry);
