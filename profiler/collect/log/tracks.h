/* Gives GPU work its track and its name in one timeline. One thread at a time; allocates. */
#pragma once

#include "common/map.h"

/* Tracks are drawn as threads, with ids above any that Linux gives. */
enum { TRACKS_STRETCH = 1 << 23, TRACKS_STEPS, TRACKS_FIRST_STREAM, TRACKS_MOST = 1024 };

/* All zeros is empty. */
struct tracks {
    struct map tracks, names, namesakes;
};

struct track_place {
    uint32_t track;       /* 0 if there are too many */
    const char *new_name; /* of a track that had nothing yet; else NULL */
    uint64_t start_ns;
};

/* A viewer drops slices of one track that overlap. So a start that is an estimate moves, and exact work goes
 * to a further track of its stream. `stream` is as in struct trace_work. */
struct track_place tracks_place(struct tracks *tracks, unsigned gpu, uintptr_t stream, bool is_exact,
                                uint64_t start_ns, uint64_t end_ns);

/* A short name that no other symbol has. It lasts until tracks_clear(). */
const char *tracks_name(struct tracks *tracks, const char *symbol);

void tracks_clear(struct tracks *tracks);
