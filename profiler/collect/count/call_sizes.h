/* The sizes of GEMMs and collectives. Any thread, inside a call that is being measured. A size that the
 * thread has seen before costs one look-up, and takes no lock. */
#pragma once

#include "profiler/collect/count/calls.h"

/* Calls of any further size are counted and timed, but get no rate. */
enum { CALL_SIZES_MOST = 4096 };

struct gemm {
    int64_t m, n, k, batch;
    int32_t input, output; /* cudaDataType */
    int32_t compute;       /* cublasComputeType_t, or 0 */
    int32_t groups; /* of different shapes; then `m` is the sum of m * n * k or 0, and the others are 1 */
};

void call_sizes_set_gemm(struct thread *thread, const struct gemm *gemm);

/* What one NCCL call moves, or all the calls of a group. */
struct collective {
    const char *name; /* of a group's calls, if they are all alike; it must stay valid */
    const char *type; /* the same for the elements */
    uint64_t bytes;
    uint64_t calls; /* in the group; 0 for a call by itself */
};

void call_sizes_set_collective(struct thread *thread, const struct collective *collective);

/* In the child of a fork. Async-signal-safe. */
void call_sizes_after_fork(void);
