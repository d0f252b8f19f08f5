/* A registry that all users of a machine share, made of nothing but POSIX read locks on one folder.
 *
 * A notice is a number, and posting it locks the byte at that offset. So the kernel takes a process's notices
 * down when it dies, a fork inherits none, and nobody can prevent one, since a folder takes no write locks.
 * There is no file to own, protect, fill with garbage or clean up. One thread at a time; never allocates. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Each kind has its own range of entries. Their meanings are shared between versions of gpushim. */
enum registry_kind {
    REGISTRY_TURN,
    REGISTRY_MEMBER,
    REGISTRY_CONTEXT,
    REGISTRY_ORDER,
    REGISTRY_CLAIM,
    REGISTRY_WAITER,
    REGISTRY_BEAT,
    REGISTRY_FACT, /* the last that an offset has room for */
};

enum { REGISTRY_ENTRY_BITS = 59 };
#define REGISTRY_LOW(bits) ((UINT64_C(1) << (bits)) - 1)
#define REGISTRY_LAST REGISTRY_LOW(REGISTRY_ENTRY_BITS)

struct notice {
    uint64_t entry;
    int pid; /* one of those that post it; 0 if it is in another container */
};

/* Opens the registry under `dir` (GPUSHIM_DIR), or the machine's own if that is empty. Call it again before
 * later use: it restores this process's notices if the program closed the descriptor or the folder was
 * replaced. Without a registry, posting does nothing and reading finds nothing. */
void registry_open(const char *dir);

/* The same, but it makes no folder: where there is none, nobody has posted anything. */
void registry_open_existing(const char *dir);

/* What is wrong with the registry, in words, or NULL. */
const char *registry_problem(void);

void registry_post(enum registry_kind kind, uint64_t entry);

/* Takes down this process's notices from `first` to `last`. */
void registry_withdraw(enum registry_kind kind, uint64_t first, uint64_t last);

/* Reads up to `most` distinct entries that other processes post from `first` to `last`, sorted. */
int registry_read(enum registry_kind kind, uint64_t first, uint64_t last, struct notice *notices, int most);

/* Takes down everything and closes the folder. Async-signal-safe: the child of a fork must call it. */
void registry_close(void);

/* Waits until no other process is choosing, and returns a token for registry_end_turn(). A turn lapses after
 * half a second, so a stopped process holds nobody up for longer. */
uint64_t registry_take_turn(void);

/* Takes a turn at once, beside any other, for a process that has nothing to choose but a claim to come. A
 * second call renews it. */
void registry_hold_turn(void);
void registry_release_turn(void);

/* Returns false if the turn had lapsed, so that others may have missed what was posted during it. */
bool registry_end_turn(uint64_t turn);
