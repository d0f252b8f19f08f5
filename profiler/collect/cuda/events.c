#include "profiler/collect/cuda/events.h"

#include "common/lock.h"
#include "common/map.h"

/* Most programs have no event in either, and then take no lock to ask. */
static struct set {
    struct map events;
    bool has_any;
} timing, sleeping;

static void put(struct set *set, CUevent event, bool is_member)
{
    map_set_pointer(&set->events, event, is_member ? event : NULL);
    PUBLISH(set->has_any, set->events.count > 0);
}

static HOT bool has(const struct set *set, CUevent event)
{
    if (!OBSERVE(set->has_any))
        return false;
    lock_take(LOCK_EVENTS);
    bool found = map_find_pointer(&set->events, event);
    lock_release(LOCK_EVENTS);
    return found;
}

void events_note_created(CUevent event, unsigned flags)
{
    lock_take(LOCK_EVENTS);
    put(&timing, event, !(flags & CU_EVENT_DISABLE_TIMING));
    put(&sleeping, event, flags & CU_EVENT_BLOCKING_SYNC);
    lock_release(LOCK_EVENTS);
}

void events_forget(CUevent event)
{
    events_note_created(event, CU_EVENT_DISABLE_TIMING);
}

HOT bool events_can_time(CUevent event)
{
    return has(&timing, event);
}

bool events_let_sleep(CUevent event)
{
    return has(&sleeping, event);
}
