/* Signs that a program chooses its own device. Pure. */
#pragma once

#include "common/macros.h"
#include <stdbool.h>
#include <stdint.h>

/* The strongest comes first. The history holds their numbers, so a new one goes last. */
enum sign_kind {
    SIGN_LIST_ORDER,
    SIGN_OWN_LIST,
    SIGN_PEER_LISTS,
    SIGN_OPTION,
    SIGN_SET_DEVICE,
    SIGN_RANK,
    SIGN_NAMED, /* the first weak one; only a requirement that hides GPUs outranks those before it */
    SIGN_NUMBER,
    SIGN_PEER,
    SIGN_HISTORY,
    SIGN_UNREADABLE,
    SIGN_VARIES,
    SIGN_MEMORY,
    SIGN_COMPUTED,
    SIGN_TOO_LONG,
    SIGN_FIRST, /* it may be the first of a series; this counts only while device 0 has room */
    SIGN_LOOKED,
    SIGN_SHARES,
    SIGN_NONE,
};

struct sign {
    char words[120];  /* the first of its kind, as a clause; empty if there is none */
    uint64_t devices; /* bit N: it points at device N */
    uint64_t key;     /* changes with what it says */
    uint64_t place;   /* changes with where it says that */
};

struct signs {
    struct sign of[SIGN_NONE];
};

/* `place` tells it from others of its kind. The words must quote nothing that could be a secret. */
void signs_add(struct signs *signs, enum sign_kind kind, uint64_t devices, uint64_t place, const char *format,
               ...) PRINTF(5, 6);

static inline bool signs_have(const struct signs *signs, enum sign_kind kind)
{
    return *signs->of[kind].words;
}

/* The strongest sign that counts, or SIGN_NONE. */
enum sign_kind signs_strongest(const struct signs *signs, bool only_firm);
