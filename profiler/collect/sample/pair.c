#include "profiler/collect/sample/pair.h"

#include "common/clock.h"
#include "profiler/record/record.h"
#include <limits.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>

/* gpushim_gate(slot, ticket, limit_ns), gpushim_stamp(to), and gpushim_export(to, from, count).
 * They are one library, because each would cost a process 20 ms to compile. */
static const char ptx[] = ".version 7.0\n"
                          ".target sm_50\n"
                          ".address_size 64\n"
                          ".visible .entry gpushim_empty() { ret; }\n"
                          ".visible .entry gpushim_gate(.param .u64 p0, .param .u32 p1, .param .u64 p2) {\n"
                          "    .reg .u64 slot, deadline, now;\n"
                          "    .reg .u32 ticket, seen;\n"
                          "    .reg .pred yes;\n"
                          "    mov.u32 seen, %tid.x;\n"
                          "    setp.ne.u32 yes, seen, 0;\n"
                          "    @yes ret;\n"
                          "    ld.param.u64 slot, [p0];\n"
                          "    ld.param.u32 ticket, [p1];\n"
                          "    ld.param.u64 deadline, [p2];\n"
                          "    mov.u64 now, %globaltimer;\n"
                          "    add.u64 deadline, deadline, now;\n"
                          "AGAIN:\n"
                          "    mov.u64 now, %globaltimer;\n"
                          "    ld.volatile.global.u32 seen, [slot];\n"
                          "    setp.eq.u32 yes, seen, ticket;\n"
                          "    @yes ret;\n"
                          "    setp.lt.u64 yes, now, deadline;\n"
                          "    @yes bra AGAIN;\n"
                          "    st.volatile.global.u32 [slot+4], ticket;\n"
                          "    ret;\n"
                          "}\n"
                          ".visible .entry gpushim_stamp(.param .u64 p0) {\n"
                          "    .reg .u64 to, now;\n"
                          "    .reg .u32 at;\n"
                          "    .reg .pred first;\n"
                          "    mov.u64 now, %globaltimer;\n"
                          "    mov.u32 at, %tid.x;\n"
                          "    setp.eq.u32 first, at, 0;\n"
                          "    ld.param.u64 to, [p0];\n"
                          "    @first st.global.u64 [to], now;\n"
                          "    ret;\n"
                          "}\n"
                          ".visible .entry gpushim_export(.param .u64 p0, .param .u64 p1, .param .u32 p2) {\n"
                          "    .reg .u64 to, from, place, word;\n"
                          "    .reg .u32 at, count, step;\n"
                          "    .reg .pred yes;\n"
                          "    ld.param.u64 to, [p0];\n"
                          "    ld.param.u64 from, [p1];\n"
                          "    ld.param.u32 count, [p2];\n"
                          "    mov.u32 at, %tid.x;\n"
                          "    mov.u32 step, %ntid.x;\n"
                          "NEXT:\n"
                          "    setp.ge.u32 yes, at, count;\n"
                          "    @yes ret;\n"
                          "    mad.wide.u32 place, at, 8, from;\n"
                          "    ld.global.u64 word, [place];\n"
                          "    mad.wide.u32 place, at, 8, to;\n"
                          "    st.global.u64 [place], word;\n"
                          "    add.u32 at, at, step;\n"
                          "    bra NEXT;\n"
                          "}\n";

/* Handles from the library API serve every context. */
static CUkernel gate, empty, stamp, export;

static void load_library(void)
{
    CUlibrary library;
    if (driver.cuLibraryLoadData(&library, ptx, NULL, NULL, 0, NULL, NULL, 0) ||
        driver.cuLibraryGetKernel(&gate, library, "gpushim_gate") ||
        driver.cuLibraryGetKernel(&empty, library, "gpushim_empty") ||
        driver.cuLibraryGetKernel(&stamp, library, "gpushim_stamp") ||
        driver.cuLibraryGetKernel(&export, library, "gpushim_export"))
        gate = NULL;
}

bool pair_load_stamps(CUfunction *stamping, CUfunction *exporting)
{
    return !driver.cuKernelGetFunction(stamping, stamp) && !driver.cuKernelGetFunction(exporting, export);
}

bool pair_load_gate(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_library);
    CUfunction loaded;
    return gate && !driver.cuKernelGetFunction(&loaded, gate) &&
           !driver.cuKernelGetFunction(&loaded, empty) && pair_load_stamps(&loaded, &loaded);
}

/* Small blocks that their registers do not limit ask for the same as ours of their size, and may find room
 * where a larger one would not. */
unsigned pair_threads_beside(CUfunction function, const uint32_t block[3])
{
    enum { FEW_REGISTERS = 32 };
    uint32_t threads = block[0] * block[1] * block[2];
    int registers = INT_MAX;
    if (function && threads && threads < PAIR_GATE_THREADS)
        driver.cuFuncGetAttribute(&registers, CU_FUNC_ATTRIBUTE_NUM_REGS, function);
    return registers <= FEW_REGISTERS ? threads : PAIR_GATE_THREADS;
}

bool pair_create(struct pair *pair, uint32_t *slot)
{
    *pair = (struct pair){.slot = slot};
    slot[0] = slot[1] = 0;
    return !driver.cuEventCreate(&pair->start, CU_EVENT_DEFAULT) &&
           !driver.cuEventCreate(&pair->stop, CU_EVENT_DEFAULT) &&
           !driver.cuEventCreate(&pair->end, CU_EVENT_DISABLE_TIMING);
}

static CUresult launch(CUkernel kernel, unsigned threads, CUstream stream, void **arguments)
{
    return driver.cuLaunchKernel((CUfunction)kernel, 1, 1, 1, threads, 1, 1, 0, stream, arguments, NULL);
}

void pair_begin(struct pair *pair, CUstream stream, uint64_t gate_ns, unsigned gate_threads)
{
    pair->stream = stream;
    pair->ticket++;
    pair->gated = gate_ns && !launch(gate, gate_threads, stream,
                                     (void *[]){(void *)&pair->slot, &pair->ticket, &gate_ns});
    pair->queued_ns = clock_ns();
    pair->failed = driver.cuEventRecord(pair->start, stream);
}

/* Unlike a query, this cannot break another thread's capture. */
bool pair_has_started(const struct pair *pair)
{
    float ms;
    return driver.cuEventElapsedTime(&ms, pair->start, pair->start) != CUDA_ERROR_NOT_READY;
}

/* `followers` empty kernels are queued behind the pair before its gate opens. */
static void end(struct pair *pair, bool stop_later, int followers)
{
    pair->failed = driver.cuEventRecord(stop_later ? pair->end : pair->stop, pair->stream) || pair->failed;
    while (followers--)
        launch(empty, 1, pair->stream, NULL);
    PUBLISH(pair->slot[0], pair->ticket);
    pair->host_ns = clock_ns() - pair->queued_ns;
    pair->backlogged = !pair->gated && !pair_has_started(pair);
    pair->running_ns = pair->queued_ns;
    pair->late_ns = pair->unsure_ns = 0;
}

void pair_end(struct pair *pair, bool stop_later)
{
    end(pair, stop_later, 0);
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
    CUresult result = driver.cuEventElapsedTime(&ms, pair->start, pair->stop);
    *ns = ms * 1e6;
    return is_over(pair, result);
}

bool pair_was_held(const struct pair *pair)
{
    return pair->gated ? OBSERVE(pair->slot[1]) != pair->ticket : pair->backlogged;
}

static int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

struct trial {
    struct pair *const *pairs;
    CUstream stream, idle;
    uint64_t deadline;
    bool negative;
};

/* Returns whether it finished in time, and sets *ns. */
static bool try_pair(struct trial *trial, struct pair *pair, int followers, bool polled, double *ns)
{
    pair_begin(pair, trial->stream, NS_PER_MS, PAIR_GATE_THREADS);
    pair->failed = launch(empty, 1, trial->stream, NULL) || pair->failed;
    end(pair, polled, followers);
    while (polled && !pair_poll(pair, trial->idle))
        if (clock_ns() > trial->deadline)
            return false;
    while (!pair_read(pair, ns))
        if (clock_ns() > trial->deadline)
            return false;
    trial->negative |= *ns < 0;
    *ns -= pair->late_ns;
    return !pair->failed && pair_was_held(pair) && pair->unsure_ns < PAIR_SURE_NS;
}

/* The mean of the middle readings, or `otherwise_ns` if there are none. */
static double measure(struct trial *trial, int followers, bool polled, double otherwise_ns)
{
    /* CUPTI gives an empty kernel 600 ns, and a pair round one that uses memory reads a further 150 ns long.
     */
    enum { EMPTY_KERNEL_NS = 450 };
    double readings[PAIR_CALIBRATED];
    size_t count = 0;
    for (int round = 0; round < PAIR_CALIBRATED && clock_ns() < trial->deadline; round++)
        count += try_pair(trial, trial->pairs[round], followers, polled, &readings[count]);
    qsort(readings, count, sizeof *readings, compare_doubles);
    size_t left_out = count / 8;
    double sum = 0;
    for (size_t i = left_out; i < count - left_out; i++)
        sum += readings[i];
    return count ? sum / (double)(count - 2 * left_out) - EMPTY_KERNEL_NS : otherwise_ns;
}

bool pair_calibrate(struct pair *const pairs[PAIR_CALIBRATED], CUstream stream, CUstream idle,
                    struct pair_overhead *overhead)
{
    enum { PATIENCE_NS = 25 * NS_PER_MS, USUAL_NS = 2300, USUAL_BACKLOG_NS = 550 };
    struct trial trial = {pairs, stream, idle, clock_ns() + PATIENCE_NS};
    overhead->alone_ns = measure(&trial, 0, false, USUAL_NS);
    overhead->backlogged_ns = measure(&trial, PAIR_BACKLOG + 5, false, overhead->alone_ns + USUAL_BACKLOG_NS);
    overhead->polled_ns = measure(&trial, 0, true, overhead->alone_ns);
    return !trial.negative;
}
