// A program for `gpushim diff` to judge. Usage: diff_subject [KERNEL], where KERNEL does 10% more work.
#include <cstdio>
#include <cstring>

__device__ void churn(float *data, int rounds)
{
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    float value = data[at];
    for (int i = 0; i < rounds; i++)
        value = fmaf(value, 0.999f, 0.5f);
    data[at] = value;
}

extern "C" __global__ void brief(float *data, int rounds)
{
    churn(data, rounds);
}
extern "C" __global__ void middling(float *data, int rounds)
{
    churn(data, rounds);
}
extern "C" __global__ void lengthy(float *data, int rounds)
{
    churn(data, rounds);
}
extern "C" __global__ void varied(float *data, int rounds)
{
    churn(data, rounds);
}

int main(int argc, char **argv)
{
    enum { BLOCKS = 64, THREADS = 128, STEPS = 200 };
    static float host[BLOCKS * THREADS];
    auto rounds = [&](const char *name, int usual) {
        return argc > 1 && !strcmp(argv[1], name) ? usual * 11 / 10 : usual;
    };
    float *data;
    cudaMalloc(&data, sizeof host);
    for (int step = 0; step < STEPS; step++) {
        cudaMemcpy(data, host, sizeof host, cudaMemcpyHostToDevice);
        for (int i = 0; i < 20; i++)
            brief<<<BLOCKS, THREADS>>>(data, rounds("brief", 5000));
        for (int i = 0; i < 4; i++)
            middling<<<BLOCKS, THREADS>>>(data, rounds("middling", 30000));
        lengthy<<<BLOCKS, THREADS>>>(data, rounds("lengthy", 300000));
        varied<<<BLOCKS, THREADS>>>(data, rounds("varied", 5000 + step % 10 * 10000));
        cudaMemcpy(host, data, sizeof host, cudaMemcpyDeviceToHost);
    }
    cudaError_t error = cudaDeviceSynchronize();
    puts(cudaGetErrorName(error));
    return error != cudaSuccess;
}
