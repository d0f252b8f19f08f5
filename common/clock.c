#include "common/clock.h"

#include <time.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

HOT_DATA bool clock_has_counter;
HOT_DATA double clock_tick_length = 1;

static uint64_t read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

HOT uint64_t clock_ns(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

uint64_t clock_unix_ns(void)
{
    return read_clock(CLOCK_REALTIME);
}

#ifdef __x86_64__
struct instant {
    uint64_t ticks, ns;
};

/* Reads both clocks at one moment: the tightest of several tries, since any one may be interrupted. */
static struct instant read_both(void)
{
    struct instant best = {0};
    uint64_t tightest = UINT64_MAX;
    for (int i = 0; i < 16; i++) {
        uint64_t before = __builtin_ia32_rdtsc(), ns = clock_ns(), width = __builtin_ia32_rdtsc() - before;
        if (width < tightest) {
            tightest = width;
            best = (struct instant){before + width / 2, ns};
        }
    }
    return best;
}

void clock_calibrate(void)
{
    enum { POWER_LEAF = 0x80000007, INVARIANT_COUNTER = 1 << 8, SPAN_NS = 200 * NS_PER_US };
    unsigned eax, ebx, ecx, edx;
    if (!__get_cpuid(POWER_LEAF, &eax, &ebx, &ecx, &edx) || !(edx & INVARIANT_COUNTER))
        return;
    struct instant first = read_both(), last;
    do
        last = read_both();
    while (last.ns - first.ns < SPAN_NS);
    clock_tick_length = (double)(last.ns - first.ns) / (double)(last.ticks - first.ticks);
    clock_has_counter = true;
}
#else
void clock_calibrate(void) {}
#endif

struct timespec clock_in(uint64_t ns)
{
    ns += clock_unix_ns();
    return (struct timespec){(time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S)};
}
