/* 32-bit lanes: a scalar in a GPU thread, a SIMD vector on the CPU. C's operators work on
 * either; these are the few that compilers do not find by themselves. */
#ifndef IK_RANDOM_LANES_H
#define IK_RANDOM_LANES_H

#include "runtime/integer.h"

#ifdef __CUDACC__

#define IK_DEVICE_INLINE static __device__ __forceinline__
#define IK_UNROLL _Pragma("unroll")
#define IK_KEEP_ROLLED _Pragma("unroll 1")

typedef uint32_t ik_lanes;

IK_DEVICE_INLINE ik_lanes ik_mul_high(ik_lanes a, uint32_t b) {
    return __umulhi(a, b);
}

IK_DEVICE_INLINE ik_lanes ik_min_lanes(ik_lanes a, ik_lanes b) {
    return min(a, b);
}

IK_DEVICE_INLINE uint64_t ik_mul_high64(uint64_t a, uint64_t b) {
    return __umul64hi(a, b);
}

#else

#include "primitives/simd.h"

#define IK_DEVICE_INLINE IK_INLINE
#define IK_KEEP_ROLLED

typedef uint32_t ik_lanes __attribute__((vector_size(IK_VECTOR_BYTES), may_alias));
typedef uint64_t ik_lane_pairs __attribute__((vector_size(IK_VECTOR_BYTES)));

enum { WORD_LANES = IK_VECTOR_BYTES / sizeof(uint32_t) };

/* The whole product of b and the low word of each pair. */
IK_INLINE ik_lane_pairs ik_mul_low_words(ik_lane_pairs a, uint32_t b) {
#if IK_VECTOR_BYTES == 64
    return (ik_lane_pairs)_mm512_mul_epu32((__m512i)a, _mm512_set1_epi32((int)b));
#elif IK_VECTOR_BYTES == 32
    return (ik_lane_pairs)_mm256_mul_epu32((__m256i)a, _mm256_set1_epi32((int)b));
#elif defined(__x86_64__)
    return (ik_lane_pairs)_mm_mul_epu32((__m128i)a, _mm_set1_epi32((int)b));
#else
    return (a & UINT32_MAX) * b;
#endif
}

/* The high word of each product. */
IK_INLINE ik_lanes ik_mul_high(ik_lanes a, uint32_t b) {
    ik_lane_pairs even = ik_mul_low_words((ik_lane_pairs)a, b);
    ik_lane_pairs odd = ik_mul_low_words((ik_lane_pairs)a >> 32, b);
    return (ik_lanes)(even >> 32 | (odd & ~(uint64_t)UINT32_MAX));
}

IK_INLINE ik_lanes ik_min_lanes(ik_lanes a, ik_lanes b) {
#if IK_VECTOR_BYTES == 64
    return (ik_lanes)_mm512_min_epu32((__m512i)a, (__m512i)b);
#elif IK_VECTOR_BYTES == 32
    return (ik_lanes)_mm256_min_epu32((__m256i)a, (__m256i)b);
#else
    return b ^ ((a ^ b) & (ik_lanes)(a < b));
#endif
}

IK_INLINE uint64_t ik_mul_high64(uint64_t a, uint64_t b) {
    return (uint64_t)((unsigned __int128)a * b >> 64);
}

#endif
#endif
