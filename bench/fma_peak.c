/* Prints the CPU's peak rate of float32 multiply-adds, for the benchmarks' floors. A BLAS is no
 * measure of it: on some processors our kernels outrun its matrix product. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

#if defined(__AVX512F__)
enum { LANES = 16 };
#elif defined(__AVX__)
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif
enum { CHAINS = 12, STEPS = 1 << 20, TRIES = 200 };

typedef float vector __attribute__((vector_size(LANES * sizeof(float))));

static volatile float sink = 0.5F; /* keeps the compiler from doing the sums */

static void run_chains(void) {
    vector sums[CHAINS], factor = (vector){0} + sink;
    for (int chain = 0; chain < CHAINS; chain++)
        sums[chain] = factor + (float)chain;
    for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 12
        for (int chain = 0; chain < CHAINS; chain++)
            sums[chain] = sums[chain] * factor + factor;
    }
    for (int chain = 1; chain < CHAINS; chain++)
        sums[0] += sums[chain];
    for (int lane = 0; lane < LANES; lane++)
        if (sums[0][lane] < 0)
            sink = 0;
}

int main(int count, char **arguments) {
    int threads = count > 1 ? (int)strtol(arguments[1], NULL, 10) : 1;
    double best = 0;
    for (int try = 0; try < TRIES; try++) {
        double start = omp_get_wtime();
#pragma omp parallel num_threads(threads)
        run_chains();
        double rate = (double)threads * STEPS * CHAINS * LANES / (omp_get_wtime() - start);
        best = rate > best ? rate : best;
    }
    return printf("%g\n", best) < 0;
}
