#include "selector/queue.h"

#include "common/clock.h"
#include "common/macros.h"
#include "selector/board.h"
#include "selector/claims.h"
#include <poll.h>

/* A waiter's entry is the GPU's key and a ticket, which is the time of arrival. A beat's entry is the ticket
 * and the time at which its holder last ran. Both times are in ms, and wrap. */
enum { TICKET_BITS = BOARD_ENTRY_BITS - CLAIMS_GPU_BITS, BEAT_BITS = CLAIMS_GPU_BITS };
enum { LEAST_PAUSE_MS = 20, MOST_PAUSE_MS = 200, SILENCE_MS = 750, MOST_AHEAD = 256 };

static uint64_t ticket_of(const struct queue_place *place)
{
    return place->arrival_ns / NS_PER_MS & BOARD_LOW(TICKET_BITS);
}

static uint64_t beat_now(void)
{
    return clock_ns() / NS_PER_MS & BOARD_LOW(BEAT_BITS);
}

/* The new beat goes up before the old ones come down. */
static void beat(const struct queue_place *place)
{
    uint64_t entry = ticket_of(place) << BEAT_BITS | beat_now();
    board_post(BOARD_BEAT, entry);
    board_withdraw(BOARD_BEAT, 0, entry - 1);
    board_withdraw(BOARD_BEAT, entry + 1, BOARD_LAST);
}

static bool is_alive(uint64_t ticket)
{
    struct notice beats[4];
    uint64_t first = ticket << BEAT_BITS;
    int count = board_read(BOARD_BEAT, first, first | BOARD_LOW(BEAT_BITS), beats, COUNT_OF(beats));
    for (int i = 0; i < count; i++)
        if (((beat_now() - beats[i].entry) & BOARD_LOW(BEAT_BITS)) < SILENCE_MS)
            return true;
    return false;
}

void queue_join(struct queue_place *place, const struct machine *machine, uint64_t set)
{
    sigset_t endings;
    sigemptyset(&endings);
    sigaddset(&endings, SIGINT);
    sigaddset(&endings, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &endings, &place->signals);
    beat(place);
    for (int i = 0; i < machine->count; i++)
        if (set & GPU_BIT(i))
            board_post(BOARD_WAITER, claims_key(machine->gpus[i].uuid) << TICKET_BITS | ticket_of(place));
}

bool queue_is_ahead(const struct queue_place *place, const char *uuid)
{
    static struct notice ahead[MOST_AHEAD];
    uint64_t first = claims_key(uuid) << TICKET_BITS;
    /* The first that we find is nearly always alive, which spares a long queue from reading itself. */
    for (int most = 1; most <= MOST_AHEAD && ticket_of(place); most *= 16) {
        int count = board_read(BOARD_WAITER, first, first + ticket_of(place) - 1, ahead, most);
        for (int i = 0; i < count; i++)
            if (is_alive(ahead[i].entry - first))
                return true;
        if (count < most)
            break;
    }
    return false;
}

bool queue_pause(const struct queue_place *place)
{
    /* Other signals wait for the end of the pause, so that a timer's handler does not pass for Ctrl+C. */
    sigset_t mask;
    sigfillset(&mask);
    if (!sigismember(&place->signals, SIGINT))
        sigdelset(&mask, SIGINT);
    if (!sigismember(&place->signals, SIGTERM))
        sigdelset(&mask, SIGTERM);
    uint64_t waited_ms = (clock_ns() - place->arrival_ns) / NS_PER_MS;
    long pause_ms = (long)MIN(LEAST_PAUSE_MS + waited_ms / 100, MOST_PAUSE_MS);
    beat(place);
    bool undisturbed = !ppoll(NULL, 0, &(struct timespec){.tv_nsec = pause_ms * NS_PER_MS}, &mask);
    beat(place);
    return undisturbed;
}

void queue_leave(const struct queue_place *place)
{
    board_withdraw(BOARD_WAITER, 0, BOARD_LAST);
    board_withdraw(BOARD_BEAT, 0, BOARD_LAST);
    pthread_sigmask(SIG_SETMASK, &place->signals, NULL);
}
