#include "profiler/collect/steps/stamps.h"

#include "profiler/collect/cuda/captures.h"
#include "profiler/collect/sample/sampler.h"
#include "profiler/collect/sample/stops.h"
#include <math.h>

/* Each takes a place in a stream's queue. The last that was read stays, as the next one's anchor. */
enum { MOST_QUEUED = 10, PLACES = MOST_QUEUED + 1 };

/* Of one context on each device. Its events go when the driver destroys the context. */
static struct pool {
    struct context *context;
    uint64_t life;
    uint64_t recorded, read;
    struct place {
        CUevent event;
        struct pulse *pulse;
        struct stamp stamp;
    } places[PLACES];
} pools[MAX_GPUS];

static unsigned queued, pool_count;

HOT unsigned stamps_queued(void)
{
    return OBSERVE(queued);
}

/* An event waits for what is ahead of it, as only serial work would have done by itself. */
static bool is_harmless(const struct work_item *item)
{
    const struct timer *timer = OBSERVE(item->context->timer);
    return timer && !timer->distrusted && sampler_is_timing() &&
           (item->serial || stops_has_own_connection(item, item->tally->row->count));
}

/* Where all work is timed, samples take all the places that they may, and keep the host near the GPU.
 * Elsewhere the first beat, which may be that of an inner loop, must leave some for the next. */
static bool has_room(const struct pool *pool, const struct pulse *pulse, double launches)
{
    enum { LEAST_QUEUED = 4, LAUNCHES_FOR_ONE_MORE = 64 };
    unsigned own = 0;
    for (uint64_t i = pool->read; i < pool->recorded; i++)
        own += pool->places[i % PLACES].pulse == pulse;
    return queued < (sampler_times_all() ? LEAST_QUEUED : MOST_QUEUED) &&
           own + 1 <= LEAST_QUEUED + launches / LAUNCHES_FOR_ONE_MORE;
}

static void forget(struct pool *pool)
{
    PUBLISH(queued, queued - (unsigned)(pool->recorded - pool->read));
    *pool = (struct pool){0};
}

bool stamps_queue(void *work, struct pulse *pulse, struct stamp stamp)
{
    struct work_item *item = work;
    struct pool *pool = &pools[item->context->device->ordinal];
    if (!pool->context || !context_is_alive(pool->context, pool->life)) {
        forget(pool);
        pool->context = item->context;
        pool->life = OBSERVE(item->context->life);
        pool_count = MAX(pool_count, (unsigned)(pool - pools) + 1);
    }
    if (pool->context != item->context || !has_room(pool, pulse, stamp.launches) || !is_harmless(item) ||
        captures_discover(item->stream))
        return false;
    item->was_idle = item->was_due && stops_is_idle(item); /* a sample would take the event for work */
    struct place *place = &pool->places[pool->recorded % PLACES];
    if (!place->event) {
        struct driver_visit visit = driver_enter(item->context->handle);
        driver.cuEventCreate(&place->event, CU_EVENT_DEFAULT);
        driver_leave(visit);
    }
    if (!place->event || driver.cuEventRecord(place->event, item->stream))
        return false;
    place->pulse = pulse;
    place->stamp = stamp;
    pool->recorded++;
    PUBLISH(queued, queued + 1);
    return true;
}

/* The GPU gives only the time between two events. None fired before it was queued, which ties that to the
 * host's clock. Returns false while the oldest has not fired. */
static bool read_oldest(struct pool *pool)
{
    struct place *place = &pool->places[pool->read % PLACES];
    const struct place *anchor = pool->read ? &pool->places[(pool->read - 1) % PLACES] : place;
    float ms = 0;
    CUresult result = (pair_asks_first ? driver.cuEventQuery(place->event) : CUDA_SUCCESS)
                          ?: driver.cuEventElapsedTime(&ms, anchor->event, place->event);
    if (result == CUDA_ERROR_NOT_READY)
        return false;
    place->stamp.ns = fmax(place->stamp.ns, anchor->stamp.ns + ms * 1e6);
    if (!result)
        pulses_deliver(place->pulse, place->stamp);
    pool->read++;
    PUBLISH(queued, queued - 1);
    return true;
}

/* Under LOCK_SAMPLES, a context whose timer is not suspended cannot end. */
void stamps_collect(void)
{
    if (!queued || !lock_try(LOCK_SAMPLES))
        return;
    for (struct pool *pool = pools; pool < pools + pool_count; pool++) {
        if (pool->read == pool->recorded)
            continue;
        const struct timer *timer = OBSERVE(pool->context->timer);
        if (!timer || !context_is_alive(pool->context, pool->life)) {
            forget(pool);
        } else if (!timer->suspended) {
            struct driver_visit visit = driver_enter(pool->context->handle);
            while (pool->read < pool->recorded && read_oldest(pool)) {
            }
            driver_leave(visit);
        }
    }
    lock_release(LOCK_SAMPLES);
}
