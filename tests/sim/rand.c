/* The simulated cuRAND. A generator's first use launches a seeding kernel of 40 us. Generating takes 2 us and
 * a ns for every 200 numbers. */
#include <curand.h>
#include <stdbool.h>
#include <stdlib.h>

#include "common/random.h"
#include "library.h"

#define API EXPORT curandStatus_t

struct curandGenerator_st {
    cudaStream_t stream;
    uint64_t state;
    bool seeded;
};

API curandCreateGenerator(curandGenerator_t *generator, curandRngType_t type UNUSED)
{
    if (!generator || cudaFree(NULL))
        return CURAND_STATUS_INITIALIZATION_FAILED;
    *generator = calloc(1, sizeof **generator);
    return CURAND_STATUS_SUCCESS;
}

API curandDestroyGenerator(curandGenerator_t generator)
{
    if (!generator)
        return CURAND_STATUS_NOT_INITIALIZED;
    free(generator);
    return CURAND_STATUS_SUCCESS;
}

API curandSetStream(curandGenerator_t generator, cudaStream_t stream)
{
    if (!generator)
        return CURAND_STATUS_NOT_INITIALIZED;
    generator->stream = stream;
    return CURAND_STATUS_SUCCESS;
}

API curandSetPseudoRandomGeneratorSeed(curandGenerator_t generator, unsigned long long seed)
{
    if (!generator)
        return CURAND_STATUS_NOT_INITIALIZED;
    generator->state = seed;
    generator->seeded = false;
    return CURAND_STATUS_SUCCESS;
}

API curandGenerateUniform(curandGenerator_t generator, float *numbers, size_t count)
{
    if (!generator)
        return CURAND_STATUS_NOT_INITIALIZED;
    if (!generator->seeded &&
        library_launch("_Z20generate_seed_pseudoyyP17curandStateXORWOW", 40000, 4096, generator->stream))
        return CURAND_STATUS_LAUNCH_FAILURE;
    generator->seeded = true;
    for (size_t i = 0; numbers && i < count; i++)
        numbers[i] = (float)(1 - random_unit(&generator->state));
    if (library_launch("_Z13gen_sequencedI17curandStateXORWOWfEvPT_PT0_m", 2000 + count / 200, count,
                       generator->stream))
        return CURAND_STATUS_LAUNCH_FAILURE;
    return CURAND_STATUS_SUCCESS;
}
