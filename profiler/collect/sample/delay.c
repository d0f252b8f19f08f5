#include "profiler/collect/sample/delay.h"

#include <math.h>

void delay_create(struct delay *delay, const uint32_t *word)
{
    delay->wait_ns = 1000;
    for (unsigned i = 0; i < DELAY_MOST_WAITS; i++)
        delay->waits[i] =
            (CUstreamBatchMemOpParams){.waitValue = {.operation = CU_STREAM_MEM_OP_WAIT_VALUE_32,
                                                     .address = (uintptr_t)word,
                                                     .flags = CU_STREAM_WAIT_VALUE_EQ}};
}

float delay_queue(struct delay *delay, CUstream stream, float ns)
{
    if (ns <= 0 || delay->wait_ns <= 0)
        return 0;
    float waits = fminf(ceilf(fminf(ns, DELAY_MOST_NS) / delay->wait_ns), DELAY_MOST_WAITS);
    return driver.cuStreamBatchMemOp(stream, (unsigned)waits, delay->waits, 0) ? 0 : waits * delay->wait_ns;
}
