/* Many threads use the simulated libraries at once, as the shim and its stress tests do. Made for the
 * sanitizers. */
#include <cuda_runtime_api.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>

#include "common/clock.h"
#include "sim.h"
#include "tests/unit/unit.h"

enum { THREADS = 8, ROUNDS = 1500, KERNEL_NS = 5000 };

static cudaError_t launch(const char *name, cudaStream_t stream, void **parameters)
{
    return cudaLaunchKernel(name, (dim3){1, 1, 1}, (dim3){1, 1, 1}, parameters, 0, stream);
}

/* Whether one launch behind a held kernel worked, and read exactly on a stream that is this thread's alone.
 */
static int sample(cudaStream_t stream, unsigned *slot, unsigned ticket, int exact)
{
    uint64_t ns = KERNEL_NS, held = SIM_HOLD;
    cudaEvent_t start = NULL, stop = NULL;
    float ms = 0;
    __atomic_store_n(slot, 0, __ATOMIC_RELEASE);
    int failed = cudaEventCreate(&start) || cudaEventCreate(&stop) ||
                 launch("held", stream, (void *[]){&held, &slot}) || cudaEventRecord(start, stream) ||
                 launch("work", stream, (void *[]){&ns}) || cudaEventRecord(stop, stream);
    __atomic_store_n(slot, ticket, __ATOMIC_RELEASE);
    failed = failed || (ticket % 64 ? cudaEventSynchronize(stop) : cudaDeviceSynchronize()) ||
             cudaEventElapsedTime(&ms, start, stop) || cudaEventDestroy(start) || cudaEventDestroy(stop);
    return !failed && (!exact || fabsf(ms * NS_PER_MS - KERNEL_NS - SIM_EVENT_NS - SIM_DISPATCH_NS) < 1);
}

static void *work(void *good)
{
    cudaStream_t streams[] = {NULL, cudaStreamLegacy, cudaStreamPerThread};
    void *slot;
    if (cudaStreamCreateWithFlags(&streams[0], cudaStreamNonBlocking) || cudaMallocHost(&slot, 8))
        return NULL;
    for (unsigned round = 1; round <= ROUNDS; round++)
        *(int *)good += sample(streams[round % 3], slot, round, round % 3 == 0);
    cudaStreamDestroy(streams[0]);
    cudaFreeHost(slot);
    return NULL;
}

TEST(gates_hold_while_other_threads_launch_and_wait)
{
    pthread_t threads[THREADS];
    int good[THREADS] = {0};
    assert_int_equal(launch("work", NULL, NULL), cudaSuccess);
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, work, &good[i]);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(good[i], ROUNDS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(gates_hold_while_other_threads_launch_and_wait)};
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1); /* so that no stream holds up another */
    return cmocka_run_group_tests(tests, NULL, NULL);
}
