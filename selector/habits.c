#include "selector/habits.h"

#include "selector/history.h"
#include "selector/key.h"
#include <unistd.h>

/* What shows a sign to be false, in a run that works only on device 0. */
enum disproof {
    DISPROOF_NONE,
    DISPROOF_KERNEL,   /* a kernel has run, though the sign points above 0 or another GPU was better */
    DISPROOF_SUCCESS,  /* the sign points above 0, and the program has ended with status 0 */
    DISPROOF_OUTDONE,  /* another GPU was better */
    DISPROOF_ENDED,    /* that, and the program has ended, so its siblings have had time to choose */
    DISPROOF_REPEATED, /* that, in several runs of the same command */
};

static const struct sign_row {
    enum disproof disproof;
    bool of_numbers; /* it does not count for a command that was seen to use just its first N devices */
} sign_rows[SIGN_NONE] = {
    [SIGN_OPTION] = {DISPROOF_SUCCESS},         [SIGN_NAMED] = {DISPROOF_SUCCESS, true},
    [SIGN_NUMBER] = {DISPROOF_KERNEL, true},    [SIGN_VARIES] = {DISPROOF_REPEATED},
    [SIGN_MEMORY] = {DISPROOF_OUTDONE},         [SIGN_COMPUTED] = {DISPROOF_ENDED, true},
    [SIGN_TOO_LONG] = {DISPROOF_OUTDONE, true}, [SIGN_SHARES] = {DISPROOF_OUTDONE},
};

/* A draw between two GPUs gives device 0 so many times in a row for one program in 32. */
enum { DOUBTS_OF_A_DRAW = 5 };

static uint64_t key_of(const struct program *program, enum sign_kind kind, uint64_t sign)
{
    return key_add(key_add(key_add(program->key, program->code_key), kind), sign);
}

static bool is_disproved(const struct program *program, enum sign_kind kind, const struct sign *sign)
{
    const struct sign_row *row = &sign_rows[kind];
    if (row->disproof == DISPROOF_REPEATED)
        return history_get(HISTORY_DOUBTS, program->run) >= DOUBTS_OF_A_DRAW;
    /* A run that had another number in the place of a 0 speaks for that too. */
    return row->disproof &&
           (history_has(key_of(program, kind, sign->key)) ||
            (kind == SIGN_NUMBER && sign->devices == 1 && history_has(key_of(program, kind, ~sign->place))));
}

void habits_recall(const struct program *program, struct request *request)
{
    int exactly = history_get(HISTORY_DEVICES, program->run);
    /* Before gpushim counted devices, the bare key stood for a choice. */
    int usually = history_get(HISTORY_DEVICES, program->id)
                      ?: history_has(program->key) ? HISTORY_CHOOSES
                                                   : 0;
    /* Another command's count is no news of one that has done with a single card. */
    int likely = history_get(HISTORY_DEVICES, program->command) == 1 ? 1 : usually;
    bool spreads = exactly > 1 && exactly != HISTORY_CHOOSES;
    for (enum sign_kind kind = 0; kind < SIGN_NONE; kind++) {
        struct sign *sign = &request->signs.of[kind];
        /* The 2 of `--gpus 2` was a count, if the command took devices 0 and 1. */
        bool explained =
            spreads && (sign_rows[kind].of_numbers ||
                        (kind == SIGN_OPTION && exactly < MAX_GPUS && sign->devices == GPU_BIT(exactly)));
        request->named_cards |= explained && (kind == SIGN_NAMED || kind == SIGN_NUMBER) && *sign->words;
        if (*sign->words && (explained || is_disproved(program, kind, sign)))
            *sign = (struct sign){0};
    }
    if (!spreads && (exactly == HISTORY_CHOOSES || usually == HISTORY_CHOOSES))
        signs_add(&request->signs, SIGN_HISTORY, 0, 0, "it chose its own GPU in an earlier run");
    else if (exactly || request->cards == 1)
        request->cards = exactly ?: likely ?: 1;
    int shares = history_get(HISTORY_SHARES, program->id);
    if (shares == HISTORY_SHARES_UNSEEN || shares == HISTORY_SHARES_WITH_STRANGER)
        signs_add(&request->signs, SIGN_HISTORY, 0, 0,
                  "it %s GPU memory in an earlier run, perhaps %s a process that cannot follow it",
                  shares == HISTORY_SHARES_UNSEEN ? "offered" : "shared",
                  shares == HISTORY_SHARES_UNSEEN ? "to" : "with");
}

void habits_note_choice(uint64_t id)
{
    if (id)
        history_put(HISTORY_DEVICES, id, HISTORY_CHOOSES);
}

void habits_note_launch(const struct program *program, int ranks)
{
    if (!history_get(HISTORY_DEVICES, program->run))
        history_put(HISTORY_DEVICES, program->run, MIN(ranks, MAX_GPUS));
}

void habits_note_spread(uint64_t run, int devices)
{
    history_mark(HISTORY_SPREAD, run);
    if (history_get(HISTORY_DEVICES, run) < devices)
        history_put(HISTORY_DEVICES, run, devices);
}

void habits_note_devices(const struct program *program, const struct request *request, uint64_t devices,
                         bool lone)
{
    const struct sign *signs = request->signs.of;
    int habit = devices & (devices + 1) ? HISTORY_CHOOSES : __builtin_popcountll(devices);
    /* What the program's own words explain will show again, and need not outlast them. */
    uint64_t named = signs[SIGN_OPTION].devices | signs[SIGN_NAMED].devices;
    bool explained = lone && devices > 1 && !(devices & ~named & ~UINT64_C(1));
    int usually = history_get(HISTORY_DEVICES, program->id);
    (habit > 1 ? history_put : history_put_if_roomy)(HISTORY_DEVICES, program->command, habit);
    if (habit == 1 && (request->cards <= 1 || history_get(HISTORY_DEVICES, program->run) == HISTORY_CHOOSES ||
                       history_is_marked(HISTORY_SPREAD, program->run, getpid())))
        return;
    history_put(HISTORY_DEVICES, program->run, habit);
    if (!explained && (habit > 1 || (usually && usually != HISTORY_CHOOSES)))
        history_put(HISTORY_DEVICES, program->id, habit);
}

void habits_note_asking(const struct program *program)
{
    history_put(HISTORY_ASKS, program->command, true);
}

static void disprove(const struct program *program, enum sign_kind kind, const struct sign *sign)
{
    if (kind == SIGN_MEMORY)
        habits_note_asking(program);
    if (kind == SIGN_VARIES)
        history_put(HISTORY_DOUBTS, program->run, history_get(HISTORY_DOUBTS, program->run) + 1);
    else
        history_add(key_of(program, kind, sign->key));
    if (kind == SIGN_NUMBER && sign->devices > 1)
        history_add(key_of(program, kind, ~sign->place));
}

void habits_note_indifference(const struct program *program, const struct request *request,
                              const struct plain_run *run)
{
    for (enum sign_kind kind = 0; kind < SIGN_NONE; kind++) {
        bool above = request->signs.of[kind].devices > 1;
        const bool disproved[] = {
            [DISPROOF_NONE] = false,
            [DISPROOF_KERNEL] = above || run->outdone,
            [DISPROOF_SUCCESS] = above && !run->status,
            [DISPROOF_ENDED] = run->outdone && run->status >= 0,
            [DISPROOF_REPEATED] = run->outdone && run->status >= 0,
            [DISPROOF_OUTDONE] = run->outdone,
        };
        /* One rank cannot tell what the others make of a number. */
        bool speaks_for_all = request->ranks == 1 || kind == SIGN_MEMORY;
        if (speaks_for_all && signs_have(&request->signs, kind) && disproved[sign_rows[kind].disproof])
            disprove(program, kind, &request->signs.of[kind]);
    }
}
