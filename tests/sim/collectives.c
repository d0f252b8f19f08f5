/* The simulated NCCL. A call takes 10 us. As in the real one, the calls of a group share one kernel, which
 * the outermost ncclGroupEnd launches, and a communicator's memory is allocated by a thread of NCCL's own. */
#include <nccl.h>
#include <pthread.h>

#include "library.h"

#define API EXPORT ncclResult_t

static __thread unsigned depth, waiting;

static void *allocate(void *memory)
{
    cudaMalloc(memory, 1 << 20);
    return NULL;
}

API ncclCommInitAll(ncclComm_t *communicators, int count, const int *devices UNUSED)
{
    pthread_t thread;
    if (count != 1 || pthread_create(&thread, NULL, allocate, communicators))
        return ncclInvalidArgument;
    pthread_join(thread, NULL);
    return ncclSuccess;
}

static ncclResult_t launch(void)
{
    if (depth || !waiting)
        return ncclSuccess;
    uint64_t ns = 10000ULL * waiting;
    waiting = 0;
    return library_launch("ncclDevKernel_Generic", ns, 1, NULL) ? ncclUnhandledCudaError : ncclSuccess;
}

API ncclGroupStart(void)
{
    depth++;
    return ncclSuccess;
}

API ncclGroupEnd(void)
{
    if (!depth)
        return ncclInvalidUsage;
    depth--;
    return launch();
}

API ncclAllReduce(const void *from UNUSED, void *to UNUSED, size_t count UNUSED, ncclDataType_t type UNUSED,
                  ncclRedOp_t operation UNUSED, ncclComm_t communicator, cudaStream_t stream UNUSED)
{
    if (!communicator)
        return ncclInvalidArgument;
    waiting++;
    return launch();
}
