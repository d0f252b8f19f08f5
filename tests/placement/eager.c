/* A library that starts CUDA in its constructor, so while dlopen holds the loader's lock. */
#include <cuda.h>

__attribute__((constructor)) static void start(void)
{
    cuInit(0);
}
