/* Index arithmetic for C and CUDA alike. */
#ifndef IK_RUNTIME_INTEGER_H
#define IK_RUNTIME_INTEGER_H

#include <stdint.h>

#ifdef __CUDACC__
#define IK_INLINE static __host__ __device__ __forceinline__
#else
#define IK_INLINE static inline __attribute__((always_inline, unused))
#endif

IK_INLINE int64_t ik_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

IK_INLINE int64_t ik_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

IK_INLINE int64_t ik_ceil_div(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

IK_INLINE int64_t ik_round_up(int64_t a, int64_t multiple) {
    return ik_ceil_div(a, multiple) * multiple;
}

#endif
