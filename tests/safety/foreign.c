/* A program built for a major that the shim does not wrap. */
#include <dlfcn.h>
#include <stdio.h>

double cudaMalloc(double value);

int main(void)
{
    double (*found)(double) = dlsym(RTLD_DEFAULT, "cudaMalloc");
    printf("%g %g\n", cudaMalloc(1.5), found(4));
    return 0;
}
