/* A profile: the tables of tables.def, from which every report is made. Not thread-safe; allocates. */
#pragma once

#include "common/map.h"
#include "profiler/profile/arena.h"
#include "profiler/profile/schema.h"

/* It moves on when a figure changes its meaning, and not for a new key. */
enum { PROFILE_VERSION = 2 };

/* For the row of a process that this gpushim measured. */
#define PROFILE_MEASURED_HERE .measured_by = GPUSHIM_VERSION, .measured_format = PROFILE_VERSION

#define ROWS_OF(type)     \
    struct {              \
        type **rows;      \
        size_t count;     \
        struct map index; \
    }
typedef ROWS_OF(void) any_table;

/* All zeros is an empty profile. Read a table as profile->calls.rows[i]->name, or through `tables`. Its rows
 * may be reordered. A stored text is never NULL, and equal texts are equal pointers. */
struct profile {
    union {
        any_table tables[TABLE_COUNT];
        struct {
#define TABLE(table, row, ...) ROWS_OF(struct row##_row) table;
#include "profiler/profile/tables.def"
        };
    };
    struct map strings;
    struct arena arena; /* holds the rows and the strings */
    bool out_of_memory; /* something was lost, so no report may be made of it */
};

/* Copies the row in, or merges it with the one of the same key. NULL texts count as "". Returns the stored
 * row, or NULL after setting out_of_memory. */
void *profile_add(struct profile *profile, enum table_id table, const void *row);

/* The same for each table: profile_add_calls(profile, &row) and so on. */
#define TABLE(table, row, ...)                                                       \
    static inline struct row##_row *profile_add_##table(struct profile *profile,     \
                                                        const struct row##_row *new) \
    {                                                                                \
        return profile_add(profile, TABLE_##table, new);                             \
    }
#include "profiler/profile/tables.def"

/* The stored copy of a text, to put in a column that is no key. */
const char *profile_text(struct profile *profile, const char *text);

void profile_merge(struct profile *into, const struct profile *from);

/* The same, but `from` is left empty, which spares the copy if `into` was. */
void profile_absorb(struct profile *into, struct profile *from);

void profile_free(struct profile *profile);

/* For two rows of one profile, from any tables that have these columns. A pid may be reused, and so only the
 * last tells such processes apart. */
#define SAME_PID(one, other) ((one)->host == (other)->host && (one)->pid == (other)->pid)
#define SAME_USE(one, other) (SAME_PID(one, other) && (one)->gpu == (other)->gpu)
#define SAME_PROCESS(one, other) (SAME_PID(one, other) && (one)->start_us == (other)->start_us)

/* A set of columns is an OR of these: BY(work, call) | BY(work, name). */
#define BY(row, column) (UINT64_C(1) << offsetof(struct row##_row, column) / sizeof(uint64_t))

/* The columns of a table's key. */
uint64_t profile_keys(enum table_id table);

/* Some rows of a table, grouped by some columns. */
struct query {
    enum table_id table;
    uint64_t by;              /* 0: not grouped */
    bool (*where)(void *row); /* optional; in a group-by it gets a copy, which it may change */
};

/* Merges the chosen rows that agree in `by` into one row each, in the same table of `groups`. Their other
 * keys are left blank. `groups` borrows the texts of `from`, and each of its tables takes one query. */
void profile_group(struct profile *groups, const struct profile *from, struct query query);

/* The group that `row` would belong to, or NULL. Its texts must be those of `from`. */
const void *profile_find_group(const struct profile *groups, struct query query, const void *row);
