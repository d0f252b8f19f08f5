/* How the simulated CUPTI gets into the simulated driver. A tool's functions are called on the calling
 * thread. */
#pragma once

#include <cuda.h>
#include <stdbool.h>

struct sim_work {
    const char *kernel;          /* NULL for a copy or a memset */
    const CUlaunchConfig *shape; /* or NULL */
    bool is_copy, is_host_copy, in_graph;
    uint64_t bytes, start_ns, end_ns; /* on sim_now()'s clock */
    const unsigned *word;             /* of a SIM_HOLD kernel */
    uint32_t device, stream;
};

struct sim_tool {
    void (*call)(const char *function); /* a launch, ahead of its work */
    void (*work)(const struct sim_work *work);
    void (*query)(void); /* of a stream or an event */
};

void sim_attach(const struct sim_tool *tool);
bool sim_has_tool(void);
uint64_t sim_now(void);

/* Whether the first GPU's primary context has no work left. */
bool sim_is_idle(void);

/* That context fails from now on, as after a launch failure. */
void sim_poison(void);
