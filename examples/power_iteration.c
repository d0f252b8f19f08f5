/* Finds the largest eigenvalue of a random matrix by power iteration, with cuRAND and cuBLAS. It knows
 * nothing of gpushim. It needs no nvcc:
 *
 *   cc power_iteration.c -I$CUDA_HOME/include -L$CUDA_HOME/lib64 -lcudart -lcublas -lcurand -lm
 */
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <curand.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { SIZE = 512, STEPS = 100 };

#define CHECK(call) check(call, #call)

static void check(int status, const char *call)
{
    if (status) {
        fprintf(stderr, "power_iteration: error %d from %s\n", status, call);
        exit(EXIT_FAILURE);
    }
}

static float *allocate(size_t count)
{
    void *numbers;
    CHECK(cudaMalloc(&numbers, count * sizeof(float)));
    return numbers;
}

static void randomize(float *matrix, float *vector)
{
    curandGenerator_t generator;
    CHECK(curandCreateGenerator(&generator, CURAND_RNG_PSEUDO_DEFAULT));
    CHECK(curandSetPseudoRandomGeneratorSeed(generator, 1));
    CHECK(curandGenerateUniform(generator, matrix, SIZE * SIZE));
    CHECK(curandGenerateUniform(generator, vector, SIZE));
    CHECK(curandDestroyGenerator(generator));
}

/* Leaves the eigenvector in `vector`, and returns the eigenvalue. */
static float iterate(const float *matrix, float *vector)
{
    cublasHandle_t blas;
    CHECK(cublasCreate(&blas));
    float *product = allocate(SIZE), length = 1;
    for (int step = 0; step < STEPS; step++) {
        float scale = 1 / length, zero = 0, square;
        CHECK(cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, SIZE, 1, SIZE, &scale, matrix, SIZE, vector, SIZE,
                          &zero, product, SIZE));
        CHECK(cublasSdot(blas, SIZE, product, 1, product, 1, &square));
        CHECK(cudaMemcpy(vector, product, SIZE * sizeof(float), cudaMemcpyDeviceToDevice));
        length = sqrtf(square);
    }
    CHECK(cudaFree(product));
    CHECK(cublasDestroy(blas));
    return length;
}

/* How far the pair is from matrix * vector == value * vector, in the worst row, worked out on the host. */
static double residual(const float *matrix, const float *vector, float value)
{
    static float host_matrix[SIZE][SIZE], host_vector[SIZE];
    CHECK(cudaMemcpy(host_matrix, matrix, sizeof host_matrix, cudaMemcpyDeviceToHost));
    CHECK(cudaMemcpy(host_vector, vector, sizeof host_vector, cudaMemcpyDeviceToHost));
    double worst = 0;
    for (int row = 0; row < SIZE; row++) {
        double sum = 0;
        for (int column = 0; column < SIZE; column++)
            sum += (double)host_matrix[column][row] * host_vector[column];
        double error = fabs(sum / value / host_vector[row] - 1);
        worst = isnan(error) ? INFINITY : fmax(worst, error);
    }
    return worst;
}

int main(void)
{
    float *matrix = allocate(SIZE * SIZE), *vector = allocate(SIZE);
    randomize(matrix, vector);
    float value = iterate(matrix, vector);
    int correct = residual(matrix, vector, value) < 1e-3;
    printf("The largest eigenvalue of a random %d x %d matrix is %.2f: %s.\n", SIZE, SIZE, value,
           correct ? "correct" : "WRONG");
    CHECK(cudaFree(matrix));
    CHECK(cudaFree(vector));
    return correct ? EXIT_SUCCESS : EXIT_FAILURE;
}
