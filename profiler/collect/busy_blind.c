/* A launch that has no time yet is booked as taking none. So the watcher looks for its end, and its row is
 * told what the account may have missed meanwhile, for the reader to make up. */
#include "profiler/collect/busy.h"

void (*busy_wake_checker)(void);

/* A row that never gets a time must not wake the watcher for ever. */
static void begin_blindness(struct busy *busy, const struct work *work, int64_t now)
{
    enum { WATCHED_LAUNCHES = 16 };
    void (*wake)(void) = OBSERVE(busy_wake_checker);
    PUBLISH(busy->blind.from_ns, now);
    PUBLISH(busy->blind.idle_ns, OBSERVE(busy->row->idle_ns));
    PUBLISH(busy->row->is_blind, true);
    if (!wake || OBSERVE(work->row->blind_launches) > WATCHED_LAUNCHES)
        return;
    PUBLISH(busy->blind.is_watched, true);
    uint64_t began = clock_ticks();
    wake();
    calls_exclude_since(began);
}

void busy_note_blind(struct busy *busy, struct work *work, int64_t now)
{
    BUSY_ADD(work->row->blind_launches, 1);
    if (OBSERVE(work->row->is_blind))
        return;
    lock_take(LOCK_BLIND_ROWS);
    if (!busy->blind.rows)
        begin_blindness(busy, work, now);
    if (!work->row->is_blind) {
        PUBLISH(work->row->is_blind, true);
        work->next_blind = busy->blind.rows;
        busy->blind.rows = work;
    }
    lock_release(LOCK_BLIND_ROWS);
}

void busy_end_blindness(struct busy *busy, int64_t now)
{
    const int64_t endless_ns = INT64_MAX / 4;
    struct record_busy *row = busy->row;
    if (!OBSERVE(row->is_blind) || (busy->blind.unfinished && queue_is_unfinished(busy->blind.unfinished)))
        return;
    unsigned used = 0;
    EACH_QUEUE (queue, busy) {
        if (queue_is_unfinished(busy->blind.unfinished = queue))
            return;
        used += OBSERVE(queue->until_ns) > OBSERVE(busy->blind.from_ns);
    }
    int64_t idle = OBSERVE(row->idle_ns) + MAX(now - OBSERVE(row->until_ns), 0);
    int64_t unseen = busy->blind.has_lost_stream ? endless_ns : MAX(idle - OBSERVE(busy->blind.idle_ns), 0);
    busy->blind.has_lost_stream = false;
    PUBLISH(row->unseen_ns, MIN(row->unseen_ns + unseen, endless_ns));
    lock_take(LOCK_BLIND_ROWS);
    for (; busy->blind.rows; busy->blind.rows = busy->blind.rows->next_blind) {
        struct record_work *work = busy->blind.rows->row;
        PUBLISH(work->unseen_ns, MIN(work->unseen_ns + unseen, endless_ns));
        PUBLISH(work->was_abreast, work->was_abreast || used > 1);
        PUBLISH(work->is_blind, false);
    }
    PUBLISH(busy->blind.is_watched, false);
    PUBLISH(row->is_blind, false);
    lock_release(LOCK_BLIND_ROWS);
}

int64_t busy_check_due_in_ns(void)
{
    enum { SOONEST_NS = NS_PER_MS, PART_OF_AGE = 32 };
    int64_t now = busy_now(), due = INT64_MAX;
    for (size_t i = 0; i < MAX_GPUS; i++) {
        const struct busy *busy = OBSERVE(busy_gpus[i]);
        if (!busy || !OBSERVE(busy->blind.is_watched))
            continue;
        int64_t from = OBSERVE(busy->blind.from_ns), last = MAX(from, OBSERVE(busy_checked_ns));
        due = MIN(due, last + MAX(SOONEST_NS, (last - from) / PART_OF_AGE));
    }
    return due - now;
}
