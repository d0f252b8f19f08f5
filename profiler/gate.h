/* The two kernels that the timer launches. */
#pragma once

#include "profiler/driver.h"

struct gate {
    /* gpushim_gate(slot, ticket, limit_ns) spins until slot[0] == ticket. After limit_ns it gives up, and
     * writes the ticket to slot[1]. A gate that only the host could open would deadlock with any blocking
     * call. */
    CUkernel wait;
    CUkernel empty;
};

/* Loads the kernels into the current context. The handles serve every context. NULL on failure. */
const struct gate *gate_load(void);
