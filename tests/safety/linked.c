/* Calls that an interposer can catch. It is built at a fixed address, where taking a function's address gives
 * the program a stub of its own, and also by the tests with each sanitizer. So it declares what it uses. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

int cudaMalloc(void **pointer, size_t bytes);
int cudaSetDevice(int device);
int cudaMemset(void *pointer, int value, size_t bytes);
int cudaDeviceReset(void);
int cuModuleLoadData(void **module, const void *image);
int cuModuleGetFunction(void **function, void *module, const char *name);
int cuMemsetD8_v2(void *pointer, unsigned char value, size_t bytes);
int cuLaunchKernel(void *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                   unsigned bz, unsigned shared, void *stream, void **parameters, void **extra);

static void *kernel;

static void *launch(void *unused)
{
    cudaSetDevice(0);
    for (int i = 0; i < 3; i++)
        cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL);
    return unused;
}

int main(void)
{
    void *volatile stub = (void *)cuMemsetD8_v2, *memory = NULL, *module = NULL;
    pthread_t threads[2];
    printf("%d\n", dlsym(RTLD_DEFAULT, "cuMemsetD8_v2") && stub);
    int failed = cudaMalloc(&memory, 8) || cudaMemset(memory, 0, 8) || cuModuleLoadData(&module, "") ||
                 cuModuleGetFunction(&kernel, module, "linked");
    for (int i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, launch, NULL);
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    printf("%d\n", getsid(0) == 4242);
    fflush(stdout);
    int status = cudaDeviceReset() || !cudaSetDevice(99);
    if (!fork())
        exit(status);
    wait(&status);
    return failed || status;
}
