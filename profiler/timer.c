#include "profiler/timer.h"

#include "common/clock.h"
#include "profiler/gate.h"
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_IN_FLIGHT = 8192, /* samples of one context; more than a stream's queue holds */
    SLOT_WORDS = 2,
    EMPTY_KERNEL_NS = 600, /* as CUPTI measures it */
};

/* The samples of one context. Its events and its mapped memory go when the driver destroys the context. */
struct timer {
    CUcontext context;
    const struct gate *gate;
    uint32_t *slots;
    unsigned made;
    struct sample *free, *in_flight, **last_link;
    bool suspended, destroyed;
    double overhead_ns; /* what a pair of events adds to the kernel between them */
    CUevent anchor;     /* an event that happened at anchor_ns */
    double anchor_ns;
    struct timer *next;
};

void (*timer_deliver)(struct sample *sample);
bool timer_wants_starts;
struct watch timer_watches[64];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct timer *timers;
static unsigned in_flight;

void timer_lock(void)
{
    pthread_mutex_lock(&lock);
}

void timer_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

static struct sample *take_sample(struct timer *timer)
{
    timer_lock();
    struct sample *sample = timer->suspended ? NULL : timer->free;
    unsigned number = sample || timer->suspended ? MOST_IN_FLIGHT : timer->made;
    if (sample)
        timer->free = sample->next;
    timer->made += number < MOST_IN_FLIGHT;
    timer_unlock();
    if (number == MOST_IN_FLIGHT || !(sample = malloc(sizeof *sample)))
        return sample;
    *sample = (struct sample){.timer = timer, .slot = timer->slots + (size_t)number * SLOT_WORDS};
    struct driver_visit visit = driver_enter(timer->context);
    if (driver.cuEventCreate(&sample->start, CU_EVENT_DEFAULT) ||
        driver.cuEventCreate(&sample->stop, CU_EVENT_DEFAULT)) {
        free(sample);
        sample = NULL;
    }
    driver_leave(visit);
    return sample;
}

static void return_sample(struct sample *sample)
{
    if (sample->timer->destroyed) {
        free(sample);
    } else {
        sample->next = sample->timer->free;
        sample->timer->free = sample;
    }
}

static CUresult launch(CUkernel kernel, CUstream stream, void **arguments)
{
    return driver.cuLaunchKernel((CUfunction)kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL);
}

/* On an idle stream the start event would fire at once, and the pair would include the host's delay in
 * queuing the work. Behind the gate, all three run back to back. */
static void queue_start(struct sample *sample, CUstream stream, uint64_t gate_ns)
{
    sample->stream = stream;
    sample->ticket++;
    void *arguments[] = {(void *)&sample->slot, &sample->ticket, &gate_ns};
    sample->gated = gate_ns && !launch(sample->timer->gate->wait, stream, arguments);
    sample->queued_ns = clock_ns();
    sample->failed = driver.cuEventRecord(sample->start, stream);
}

static void queue_stop(struct sample *sample)
{
    sample->failed = driver.cuEventRecord(sample->stop, sample->stream) || sample->failed;
    PUBLISH(sample->slot[0], sample->ticket);
    sample->host_ns = clock_ns() - sample->queued_ns;
}

/* Returns false while the sample is still running. */
static bool read_sample(struct sample *sample)
{
    float ms = 0;
    CUresult result = driver.cuEventElapsedTime(&ms, sample->start, sample->stop);
    if (result == CUDA_ERROR_NOT_READY)
        return false;
    sample->ns = fmax(ms * 1e6 - sample->timer->overhead_ns, 1);
    bool held = sample->gated && OBSERVE(sample->slot[1]) != sample->ticket;
    bool tight = held || (double)sample->host_ns < 0.01 * sample->ns;
    sample->verdict = result || sample->failed      ? SAMPLE_LOST
                      : tight && !sample->disturbed ? SAMPLE_TRUSTED
                                                    : SAMPLE_DOUBTFUL;
    return true;
}

static int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Times empty kernels on a stream of its own. On a card that others keep busy it gives up after a while, and
 * takes the figure of an H100. */
static void calibrate(struct timer *timer, CUstream stream)
{
    enum { ROUNDS = 24, GATE_NS = 200 * NS_PER_US, PATIENCE_NS = 50 * NS_PER_MS, USUAL_NS = 2700 };
    struct sample *samples[ROUNDS];
    double readings[ROUNDS];
    size_t queued = 0, count = 0;
    for (; queued < ROUNDS && (samples[queued] = take_sample(timer)); queued++) {
        queue_start(samples[queued], stream, GATE_NS);
        samples[queued]->failed |= launch(timer->gate->empty, stream, NULL) != CUDA_SUCCESS;
        queue_stop(samples[queued]);
    }
    uint64_t deadline = clock_ns() + PATIENCE_NS;
    for (size_t i = 0; i < queued; i++) {
        bool done;
        while (!(done = read_sample(samples[i])) && clock_ns() < deadline) {
        }
        if (done && samples[i]->verdict == SAMPLE_TRUSTED)
            readings[count++] = samples[i]->ns;
        if (done && i + 1 < queued) {
            return_sample(samples[i]);
            continue;
        }
        if (done) {
            timer->anchor = samples[i]->stop;
            timer->anchor_ns = (double)clock_ns();
        }
        free(samples[i]);
    }
    qsort(readings, count, sizeof *readings, compare_doubles);
    timer->overhead_ns = (count ? readings[count / 2] : USUAL_NS) - EMPTY_KERNEL_NS;
}

static struct timer *create_timer(CUcontext context, bool gated)
{
    struct timer *timer = calloc(1, sizeof *timer);
    size_t size = (size_t)MOST_IN_FLIGHT * SLOT_WORDS * sizeof *timer->slots;
    CUstream stream;
    if (!timer || !(timer->gate = gate_load()) ||
        driver.cuMemHostAlloc((void **)&timer->slots, size, CU_MEMHOSTALLOC_DEVICEMAP) ||
        driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING)) {
        free(timer);
        return NULL;
    }
    memset(timer->slots, 0, size);
    timer->context = context;
    timer->last_link = &timer->in_flight;
    if (gated)
        calibrate(timer, stream);
    driver.cuStreamDestroy(stream);
    return timer;
}

void timer_prepare(struct context *context, bool gated)
{
    static pthread_mutex_t preparing = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&preparing);
    if (!context->timer_tried) {
        struct driver_visit visit = driver_enter(context->handle);
        struct timer *timer = context->timer = create_timer(context->handle, gated);
        driver_leave(visit);
        if (timer) {
            timer_lock();
            timer->next = timers;
            timers = timer;
            timer_unlock();
        } else {
            record_note("Work on GPU %d is not timed: the driver refused the timer's kernel or its memory.",
                        context->device->gpu);
        }
        PUBLISH(context->timer_tried, true);
    }
    pthread_mutex_unlock(&preparing);
}

struct sample *timer_begin(struct context *context, CUstream stream, uint64_t gate_ns)
{
    uintptr_t id = timer_stream_id(context, stream), none = 0;
    struct sample *sample = context->timer ? take_sample(context->timer) : NULL;
    if (!sample)
        return NULL;
    sample->watch = timer_watch_of(id);
    sample->disturbances = OBSERVE(sample->watch->disturbances);
    sample->disturbed = false;
    if (!__atomic_compare_exchange_n(&sample->watch->stream, &none, id, false, __ATOMIC_ACQ_REL,
                                     __ATOMIC_ACQUIRE)) {
        sample->watch = NULL;
        sample->disturbed = none == id;
        timer_note_work(id);
    }
    queue_start(sample, stream, gate_ns);
    return sample;
}

static void lose(struct sample *sample)
{
    sample->verdict = SAMPLE_LOST;
    timer_deliver(sample);
    return_sample(sample);
}

void timer_end(struct sample *sample, bool succeeded)
{
    queue_stop(sample);
    sample->failed |= !succeeded;
    if (sample->watch) {
        sample->disturbed = OBSERVE(sample->watch->disturbances) != sample->disturbances;
        PUBLISH(sample->watch->stream, 0);
    }
    struct timer *timer = sample->timer;
    timer_lock();
    if (timer->destroyed) {
        lose(sample);
    } else {
        sample->next = NULL;
        *timer->last_link = sample;
        timer->last_link = &sample->next;
        PUBLISH(in_flight, in_flight + 1);
    }
    timer_unlock();
}

/* Elapsed times are floats, too coarse for a distant anchor. So each start event becomes the next anchor. */
static void place_in_time(struct timer *timer, struct sample *sample)
{
    float ms;
    sample->start_ns = sample->queued_ns;
    if (!timer->anchor || driver.cuEventElapsedTime(&ms, timer->anchor, sample->start))
        return;
    timer->anchor_ns = fmax(timer->anchor_ns + ms * 1e6, (double)sample->queued_ns);
    sample->start_ns = (uint64_t)timer->anchor_ns;
    CUevent spare = timer->anchor;
    timer->anchor = sample->start;
    sample->start = spare;
}

/* A stream finishes in order, so once a sample of it is running, its later ones need no asking. */
static void collect(struct timer *timer, size_t most_passed)
{
    CUstream busy[8];
    size_t busy_count = 0, passed = 0;
    struct sample **link = &timer->in_flight;
    while (*link && passed < most_passed) {
        struct sample *sample = *link;
        size_t known = 0;
        while (known < busy_count && busy[known] != sample->stream)
            known++;
        if (known < busy_count || !read_sample(sample)) {
            if (known == busy_count && busy_count < COUNT_OF(busy) && sample->stream != CU_STREAM_PER_THREAD)
                busy[busy_count++] = sample->stream;
            link = &sample->next;
            passed++;
            continue;
        }
        *link = sample->next;
        if (!*link)
            timer->last_link = link;
        PUBLISH(in_flight, in_flight - 1);
        if (timer_wants_starts && sample->verdict != SAMPLE_LOST)
            place_in_time(timer, sample);
        timer_deliver(sample);
        return_sample(sample);
    }
}

void timer_collect(bool thorough)
{
    if (!OBSERVE(in_flight) || pthread_mutex_trylock(&lock))
        return;
    struct driver_visit visit = driver_enter(NULL);
    for (struct timer *timer = timers; timer; timer = timer->next)
        if (!timer->suspended)
            collect(timer, thorough ? MOST_IN_FLIGHT : 8);
    driver_leave(visit);
    timer_unlock();
}

void timer_suspend(struct context *context)
{
    if (!OBSERVE(context->timer_tried) || !context->timer)
        return;
    struct driver_visit visit = driver_enter(NULL);
    timer_lock();
    if (!context->timer->suspended)
        collect(context->timer, MOST_IN_FLIGHT);
    context->timer->suspended = true;
    timer_unlock();
    driver_leave(visit);
}

void timer_resume(struct context *context, bool destroyed)
{
    if (!OBSERVE(context->timer_tried) || !context->timer)
        return;
    struct timer *timer = context->timer;
    timer_lock();
    if (destroyed && !timer->destroyed) {
        timer->destroyed = true;
        for (struct sample *sample; (sample = timer->in_flight); lose(sample)) {
            timer->in_flight = sample->next;
            PUBLISH(in_flight, in_flight - 1);
        }
        for (struct sample *sample; (sample = timer->free); free(sample))
            timer->free = sample->next;
        struct timer **link = &timers;
        while (*link != timer)
            link = &(*link)->next;
        *link = timer->next;
    }
    timer->suspended = timer->destroyed;
    timer_unlock();
}
