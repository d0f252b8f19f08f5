/* What NVML says of a whole card at one moment. The selector reads it, and the profiler keeps it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A figure that the card does not give is 0. */
struct meters {
    double watts;
    bool capped, hot, braked; /* its clocks are held down: by the power limit, by heat, by the hardware */
};

/* The card keeps a history of its load, in windows of about 0.2 s that follow each other without a gap. */
struct load_window {
    uint64_t end_us;  /* Unix time */
    unsigned percent; /* of the window in which a kernel or a copy ran, rounded down */
};

enum { METERS_MOST_WINDOWS = 128 };
