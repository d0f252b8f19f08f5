/* What a report says in sentences, for every format that has room for them. Not thread-safe; allocates. Call
 * it only inside a report_writer. */
#pragma once

#include "common/macros.h"
#include "profiler/report/totals.h"

/* In the order of the report. Those before TOPIC_RANKS open it. */
enum topic {
    TOPIC_COMMAND,
    TOPIC_GPU,
    TOPIC_TIME,
    TOPIC_WARNING,
    TOPIC_RANKS,
    TOPIC_MEMORY,
    TOPIC_HANDLES,
    TOPIC_ERRORS,
    TOPIC_NOTES,
    TOPIC_ADVICE,
    TOPIC_COUNT
};

extern const char *const topic_titles[TOPIC_COUNT];

struct remark {
    enum topic topic;
    char *text; /* clean */
};

/* Ordered by topic. */
struct remarks {
    struct remark *rows;
    size_t count;
    bool out_of_memory;
};

/* Returns false if memory ran out. Free the remarks either way. */
bool remarks_make(struct remarks *remarks, struct profile *profile, const struct totals *totals, bool advise);

void remarks_free(struct remarks *remarks);

/* Adds a remark, or goes on with the last one. */
void remarks_add(struct remarks *remarks, enum topic topic, const char *format, ...) PRINTF(3, 4);
void remarks_extend(struct remarks *remarks, const char *format, ...) PRINTF(2, 3);

/* Adds how evenly ranks shared the work, and which held the others up. Says nothing of fewer than two. */
void remarks_on_ranks(struct remarks *remarks, const struct profile *profile);
