/* A program that uses CUDA only if it happens to be linked in. */
#include <stdio.h>

int cuInit(unsigned flags) __attribute__((weak));
int cudaGetDeviceCount(int *count) __attribute__((weak));

int main(void)
{
    printf("driver works: %d; runtime is there: %d\n", cuInit && !cuInit(0), cudaGetDeviceCount != NULL);
    return 0;
}
