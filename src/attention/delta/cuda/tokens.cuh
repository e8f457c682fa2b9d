/* The numbers of a span's tokens, where the keys share a decay. */
#ifndef IK_ATTENTION_DELTA_CUDA_TOKENS_CUH
#define IK_ATTENTION_DELTA_CUDA_TOKENS_CUH

#include "attention/delta/cuda/plan.cuh"

namespace delta {

struct alignas(16) SpanTokens {
    /* log2 d(-1, i) and its rounding error, or a strong decay would spoil weak ones after it. */
    float2 logs[SPAN];
    float q_norm[SPAN], k_norm[SPAN], beta[SPAN];
};

/* The pairs of a span's chunks, with the earlier not after the later. */
constexpr int TRIANGLE_TILES = SPAN_CHUNKS * (SPAN_CHUNKS + 1) / 2;

IK_INLINE int triangle_index(int later, int earlier) {
    return later * (later + 1) / 2 + earlier;
}

template <class Real> IK_DEVICE Real sum_up_to_lane(Real own) {
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
        const Real before = __shfl_up_sync(ALL_LANES, own, distance);
        own += threadIdx.x % WARP >= distance ? before : 0;
    }
    return own;
}

/* By one warp, whose lanes give log2 of two tokens' decays. */
IK_DEVICE void sum_logs(float2 (&sums)[SPAN], const float (&given)[2]) {
    constexpr float LEAST = -160; /* whose power is zero */
    const double first = given[0] < LEAST ? LEAST : given[0];
    const double second = given[1] < LEAST ? LEAST : given[1];
    const double before = __shfl_up_sync(ALL_LANES, sum_up_to_lane(first + second), 1);
    double sum = threadIdx.x % WARP ? before : 0;
#pragma unroll
    for (int odd = 0; odd < 2; odd++) {
        sum += odd ? second : first;
        sums[threadIdx.x % WARP * 2 + odd] = {(float)sum, (float)(sum - (float)sum)};
    }
}

IK_DEVICE float decay_between(float2 earlier, float2 later) {
    return fast_exp2((later.x - earlier.x) + (later.y - earlier.y));
}

} // namespace delta

#endif
