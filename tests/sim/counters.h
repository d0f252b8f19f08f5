/* The card's own counters, as the driver hands them to NVML. The two are separate libraries: the driver keeps
 * the account whether or not NVML is loaded, and NVML looks it up when it is asked. Any thread. */
#pragma once

#include "common/clock.h"
#include "sim.h"

/* The card copies its counters at every tick. A window of NVML's load lies between two even ticks. */
enum {
    COUNTERS_TICK_NS = SIM_GPM_REFRESH_MS * NS_PER_MS,
    COUNTERS_WINDOW_NS = SIM_LOAD_WINDOW_MS * NS_PER_MS,
    COUNTERS_WINDOW_TICKS = COUNTERS_WINDOW_NS / COUNTERS_TICK_NS,
    COUNTERS_KEPT_TICKS = (SIM_LOAD_WINDOWS + 1) * COUNTERS_WINDOW_TICKS,
};

/* GPM's leaves out copies to and from the host. */
enum counter { COUNTER_LOAD, COUNTER_GPM, COUNTERS };

struct counters {
    uint64_t lead_ns; /* how far the card's clock, which is 0 at tick 0, is ahead of clock_ns() */
    uint64_t tick;    /* the last that has passed */
    uint64_t busy_ns[COUNTERS][COUNTERS_KEPT_TICKS]; /* the total at each tick, in a ring */
};

/* The lead with which a window ends at this reading of clock_ns(). It leaves room for a whole history on a
 * machine that has only just started. */
static inline uint64_t counters_lead(uint64_t window_end)
{
    return (uint64_t)(SIM_LOAD_WINDOWS + 1) * COUNTERS_WINDOW_NS - window_end % COUNTERS_WINDOW_NS;
}

/* Exported by the driver. `gpu` is NVML's index. Fails, changing nothing, unless the driver is initialised.
 */
bool sim_read_counters(int gpu, struct counters *counters);
