/* Sums of exponentials. A mixture's kernels share them, so that they all round alike. */
#ifndef IK_MVN_CUDA_SOFTMAX_CUH
#define IK_MVN_CUDA_SOFTMAX_CUH

#include "mvn/cuda/common.cuh"

/* The greatest of `count` terms, and the sum of their exponentials relative to it. */
template <typename T, typename Term>
__device__ void find_softmax(int64_t count, int lanes, Term term, T &most, T &total) {
    most = -INFINITY;
    total = 0;
    for (int64_t k = threadIdx.x % lanes; k < count; k += lanes)
        most = fmax(most, term(k));
    for (int distance = lanes / 2; distance > 0; distance /= 2)
        most = fmax(most, __shfl_xor_sync(ALL_LANES, most, distance));
    for (int64_t k = threadIdx.x % lanes; k < count; k += lanes)
        total += exp(term(k) - most);
    total = sum_of_lanes(total, lanes);
}

/* A running log-sum-exp that takes one exponential per term. */
template <typename T> struct log_sum {
    T most = sizeof(T) == 4 ? -FLT_MAX : -DBL_MAX, total = 0;

    __device__ void add(T term) {
        T ratio = exp(-fabs(term - most));
        total = term > most ? fma(total, ratio, (T)1) : total + ratio;
        most = fmax(most, term);
    }
    __device__ T result() const { return most + log(total); }
};

#endif
