#include "profiler/collect/log/tracks.h"

#include "common/macros.h"
#include "common/name.h"
#include "common/random.h"
#include <cuda.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NAME_WIDTH = 120 };

struct track {
    uint32_t id;
    uint64_t start_ns, end_ns; /* of its latest work */
    char name[64];
};

static void write_name(struct track *track, unsigned gpu, uintptr_t stream, bool is_exact, unsigned depth)
{
    char *name = track->name;
    if (is_exact)
        snprintf(name, sizeof track->name, "GPU %u stream %" PRIuPTR "%s", gpu, stream,
                 depth ? ", overlapping" : "");
    else if (stream > (uintptr_t)CU_STREAM_PER_THREAD)
        snprintf(name, sizeof track->name, "GPU %u stream 0x%" PRIxPTR, gpu, stream);
    else
        snprintf(name, sizeof track->name, "GPU %u %s", gpu,
                 stream ? "per-thread streams" : "default stream");
}

static struct track *add_track(struct tracks *tracks, uint64_t hash)
{
    struct track *track = tracks->tracks.count < TRACKS_MOST ? malloc(sizeof *track) : NULL;
    if (!track)
        return NULL;
    *track = (struct track){TRACKS_FIRST_STREAM + (uint32_t)tracks->tracks.count};
    if (map_add(&tracks->tracks, hash, track))
        return track;
    free(track);
    return NULL;
}

/* CUPTI gives each thread's work in order, but one thread's after another's. */
struct track_place tracks_place(struct tracks *tracks, unsigned gpu, uintptr_t stream, bool is_exact,
                                uint64_t start_ns, uint64_t end_ns)
{
    stream = !is_exact && stream == (uintptr_t)CU_STREAM_LEGACY ? 0 : stream;
    for (unsigned depth = 0;; depth++) {
        uint64_t hash = random_mix(random_mix(stream) + gpu + ((uint64_t)depth << 32));
        struct track *known = map_find(&tracks->tracks, hash, NULL, NULL);
        struct track *track = known ?: add_track(tracks, hash);
        if (!track)
            return (struct track_place){0};
        if (!known)
            write_name(track, gpu, stream, is_exact, depth);
        bool overlaps = start_ns < track->end_ns && end_ns > track->start_ns;
        if (overlaps && is_exact)
            continue;
        uint64_t delay_ns = overlaps ? track->end_ns - start_ns : 0;
        if (is_exact || end_ns + delay_ns > track->end_ns) {
            track->start_ns = start_ns + delay_ns;
            track->end_ns = end_ns + delay_ns;
        }
        return (struct track_place){track->id, known ? NULL : track->name, start_ns + delay_ns};
    }
}

static uint64_t hash_of(const char *text)
{
    return map_hash(0, text, strlen(text));
}

static char *make_name(struct tracks *tracks, const char *symbol)
{
    char *brief = name_short(symbol, NAME_WIDTH), *name = brief ? strdup(brief) : NULL;
    for (unsigned number = 2; name && map_find(&tracks->namesakes, hash_of(name), NULL, NULL); number++) {
        free(name);
        if (asprintf(&name, "%s #%u", brief, number) < 0)
            name = NULL;
    }
    free(brief);
    if (name && map_add(&tracks->namesakes, hash_of(name), name))
        return name;
    free(name);
    return NULL;
}

const char *tracks_name(struct tracks *tracks, const char *symbol)
{
    uint64_t hash = hash_of(symbol);
    char *name = map_find(&tracks->names, hash, NULL, NULL);
    if (!name && (name = make_name(tracks, symbol)))
        map_add(&tracks->names, hash, name);
    return name ?: symbol;
}

void tracks_clear(struct tracks *tracks)
{
    map_clear(&tracks->tracks, free);
    map_clear(&tracks->names, NULL);
    map_clear(&tracks->namesakes, free);
}
