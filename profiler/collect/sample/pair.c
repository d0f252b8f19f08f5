#include "profiler/collect/sample/pair.h"

#include "common/clock.h"
#include <math.h>
#include <stdlib.h>

bool pair_asks_first;

bool pair_create(struct pair *pair)
{
    *pair = (struct pair){0};
    return !driver.cuEventCreate(&pair->blank, CU_EVENT_DEFAULT) &&
           !driver.cuEventCreate(&pair->start, CU_EVENT_DEFAULT) &&
           !driver.cuEventCreate(&pair->stop, CU_EVENT_DEFAULT) &&
           !driver.cuEventCreate(&pair->end, CU_EVENT_DISABLE_TIMING);
}

void pair_begin(struct pair *pair, CUstream stream, struct delay *delay, float delay_ns, bool with_blank)
{
    enum { USUAL_CALL_NS = 6000 }; /* after more than that, the delay may have been running for a while */
    uint64_t began = clock_ns();
    pair->stream = stream;
    pair->delay_ns = delay_queue(delay, stream, delay_ns);
    pair->queued_ns = pair->delay_ns > 0 ? MIN(clock_ns(), began + USUAL_CALL_NS) : began;
    pair->has_blank = with_blank && pair->delay_ns > 0 && !driver.cuEventRecord(pair->blank, stream);
    pair->failed = driver.cuEventRecord(pair->start, stream);
}

/* Unlike a query, this cannot break another thread's capture. */
bool pair_has_started(const struct pair *pair)
{
    float ms;
    return driver.cuEventElapsedTime(&ms, pair->start, pair->start) != CUDA_ERROR_NOT_READY;
}

void pair_end(struct pair *pair, bool stop_later)
{
    pair->failed = driver.cuEventRecord(stop_later ? pair->end : pair->stop, pair->stream) || pair->failed;
    pair->host_ns = clock_ns() - pair->queued_ns;
    pair->is_covered = (float)(pair->host_ns + PAIR_WAY_NS) < pair->delay_ns || !pair_has_started(pair);
    pair->running_ns = pair->queued_ns;
    pair->late_ns = pair->unsure_ns = 0;
}

static bool is_over(struct pair *pair, CUresult result)
{
    pair->failed |= result && result != CUDA_ERROR_NOT_READY;
    return result != CUDA_ERROR_NOT_READY;
}

/* If the event has not fired, moves *unfired_ns up to now. */
static bool has_fired(struct pair *pair, CUevent event, uint64_t *unfired_ns)
{
    uint64_t now = clock_ns();
    bool fired = is_over(pair, driver.cuEventQuery(event));
    *unfired_ns = fired ? *unfired_ns : now;
    return fired;
}

void pair_stop(struct pair *pair)
{
    pair->failed = driver.cuEventRecord(pair->stop, pair->stream) || pair->failed;
    if (has_fired(pair, pair->end, &pair->running_ns))
        pair->unsure_ns = (double)(clock_ns() - pair->running_ns);
}

/* The host sees both events fire by the same route, so the time between those sights is the stop event's
 * delay.
 */
bool pair_poll(struct pair *pair, CUstream idle)
{
    enum { PATIENCE_NS = 30 * NS_PER_US };
    if (!has_fired(pair, pair->end, &pair->running_ns))
        return false;
    uint64_t ended = clock_ns(), unfired = ended;
    pair->failed = driver.cuEventRecord(pair->stop, idle) || pair->failed;
    bool fired;
    while (!(fired = has_fired(pair, pair->stop, &unfired)) && unfired - ended < PATIENCE_NS) {
    }
    uint64_t stopped = clock_ns();
    pair->late_ns = (double)(stopped - ended + unfired - pair->running_ns) / 2;
    pair->unsure_ns = fired ? (double)(ended - pair->running_ns + stopped - unfired) / 2 : INFINITY;
    return true;
}

bool pair_read(struct pair *pair, double *ns)
{
    float ms = 0;
    CUresult result = (pair_asks_first ? driver.cuEventQuery(pair->stop) : CUDA_SUCCESS)
                          ?: driver.cuEventElapsedTime(&ms, pair->start, pair->stop);
    *ns = ms * 1e6;
    return is_over(pair, result);
}

double pair_overhead_ns(const struct pair_empty *empty, const struct pair *pair, bool is_backlogged)
{
    /* On an H200: what a kernel adds beside its own time, and what a backlog adds. The first is a mean. It is
     * 1,000 as a rule, but up to twice that when the GPU is fetching the next launch. */
    enum { DISPATCH_NS = 1150, BACKLOG_NS = 450 };
    if (pair->late_ns > 0)
        return pair->late_ns + empty->polled_ns + DISPATCH_NS;
    return float_load(&empty->usual_ns) + DISPATCH_NS + (is_backlogged ? BACKLOG_NS : 0);
}

void pair_recalibrate(struct pair_empty *empty, const struct pair *pair)
{
    float ms = 0;
    if (pair->has_blank && !driver.cuEventElapsedTime(&ms, pair->blank, pair->start) && ms > 0)
        float_store(&empty->usual_ns, fminf(empty->usual_ns, ms * NS_PER_MS));
}

static int compare_doubles(const void *a, const void *b)
{
    return ORDER(*(const double *)a, *(const double *)b);
}

struct trial {
    struct pair *const *pairs;
    CUstream stream;
    struct delay *delay;
    uint64_t deadline;
    bool negative;
};

/* Returns whether it finished in time and can be trusted, and sets *ns. */
static bool try_pair(struct trial *trial, struct pair *pair, float inside_ns, bool polled, double *ns)
{
    enum { AHEAD_NS = 20 * NS_PER_US + PAIR_WAY_NS };
    pair_begin(pair, trial->stream, trial->delay, AHEAD_NS, false);
    delay_queue(trial->delay, trial->stream, inside_ns);
    pair_end(pair, polled);
    while (polled && !pair_poll(pair, trial->stream))
        if (clock_ns() > trial->deadline)
            return false;
    while (!pair_read(pair, ns))
        if (clock_ns() > trial->deadline)
            return false;
    trial->negative |= *ns < 0;
    *ns -= pair->late_ns;
    return !pair->failed && pair->is_covered && pair->unsure_ns < PAIR_SURE_NS;
}

/* The lower quartile of pairs round a delay of `inside_ns`, or `otherwise_ns` if most failed. Whatever else
 * the GPU does meanwhile, such as another process's start, can only lengthen a pair. */
static double measure(struct trial *trial, float inside_ns, bool polled, double otherwise_ns)
{
    double readings[PAIR_CALIBRATED];
    size_t count = 0;
    for (int round = 0; round < PAIR_CALIBRATED && clock_ns() < trial->deadline; round++)
        count += try_pair(trial, trial->pairs[round], inside_ns, polled, &readings[count]);
    qsort(readings, count, sizeof *readings, compare_doubles);
    return count > PAIR_CALIBRATED / 2 ? readings[count / 4] : otherwise_ns;
}

bool pair_calibrate(struct pair *const pairs[PAIR_CALIBRATED], CUstream idle, struct delay *delay,
                    struct pair_empty *empty)
{
    enum { PATIENCE_NS = 25 * NS_PER_MS, WAITS = 32 };
    enum { USUAL_NS = 1250, POLLED_NS = -50 }; /* on an H200 */
    struct trial trial = {pairs, idle, delay, clock_ns() + PATIENCE_NS};
    empty->usual_ns = (float)measure(&trial, 0, false, USUAL_NS);
    empty->polled_ns = (float)measure(&trial, 0, true, POLLED_NS);
    float inside_ns = WAITS * delay->wait_ns;
    double alone_ns = pair_overhead_ns(empty, &(struct pair){0}, false);
    double waits_ns = fdim(measure(&trial, inside_ns, false, alone_ns + inside_ns), alone_ns);
    delay->wait_ns = pairs[0]->delay_ns > 0 ? (float)waits_ns / WAITS : 0; /* the driver may refuse them */
    return !trial.negative;
}
