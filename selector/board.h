/* A notice board that all users of a machine share, made of nothing but POSIX read locks on one folder.
 *
 * A notice is a number, and posting it locks the byte at that offset. So the kernel takes a process's notices
 * down when it dies, a fork inherits none, and nobody can prevent one, since a folder takes no write locks.
 * There is no file to own, protect, fill with garbage or clean up. One thread at a time; never allocates. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Each kind has its own range of entries. Their meanings are shared between versions of gpushim. */
enum board_kind {
    BOARD_TURN,
    BOARD_MEMBER,
    BOARD_CONTEXT,
    BOARD_ORDER,
    BOARD_CLAIM,
    BOARD_WAITER,
    BOARD_BEAT
};

enum { BOARD_ENTRY_BITS = 59 };
#define BOARD_LOW(bits) ((UINT64_C(1) << (bits)) - 1)
#define BOARD_LAST BOARD_LOW(BOARD_ENTRY_BITS)

struct notice {
    uint64_t entry;
    int pid; /* one of those that post it; 0 if it is in another container */
};

/* Opens the board under `dir` (GPUSHIM_DIR), or the machine's own if that is empty. Call it again before
 * later use: it restores this process's notices if the program closed the descriptor or the folder was
 * replaced. Without a board, posting does nothing and reading finds nothing. */
void board_open(const char *dir);

/* What is wrong with the board, in words, or NULL. */
const char *board_problem(void);

void board_post(enum board_kind kind, uint64_t entry);

/* Takes down this process's notices from `first` to `last`. */
void board_withdraw(enum board_kind kind, uint64_t first, uint64_t last);

/* Reads up to `most` distinct entries that other processes post from `first` to `last`, sorted. */
int board_read(enum board_kind kind, uint64_t first, uint64_t last, struct notice *notices, int most);

/* Takes down everything and closes the folder. Async-signal-safe: the child of a fork must call it. */
void board_close(void);

/* Waits until no other process is choosing, and returns a token for board_end_turn(). A turn lapses after
 * half a second, so a stopped process holds nobody up for longer. */
uint64_t board_take_turn(void);

/* Returns false if the turn had lapsed, so that others may have missed what was posted during it. */
bool board_end_turn(uint64_t turn);
