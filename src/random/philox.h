/* Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), for C and CUDA alike.
 *
 * This file, shuffle.h, integers.h and reals.h are the frozen definition, written once for one
 * element. A GPU thread runs them as they are, and the CPU kernels' loops vectorise them.
 */
#ifndef IK_RANDOM_PHILOX_H
#define IK_RANDOM_PHILOX_H

#include "primitives/integer.h"

#include <isokern/random.h>

#ifdef __CUDACC__
#define IK_UNROLL_WHOLE _Pragma("unroll")
#define IK_DEVICE_INLINE static __device__ __forceinline__
#else
#define IK_UNROLL_WHOLE _Pragma("GCC unroll 16")
#define IK_DEVICE_INLINE IK_INLINE
#endif

typedef struct ik_block {
    uint32_t w0, w1, w2, w3;
} ik_block;

IK_DEVICE_INLINE uint64_t ik_join_words(uint32_t low, uint32_t high) {
    return (uint64_t)high << 32 | low;
}

IK_DEVICE_INLINE uint32_t ik_mul_high32(uint32_t a, uint32_t b) {
#ifdef __CUDACC__
    return __umulhi(a, b);
#else
    return (uint32_t)((uint64_t)a * b >> 32);
#endif
}

IK_DEVICE_INLINE uint64_t ik_mul_high64(uint64_t a, uint64_t b) {
#ifdef __CUDACC__
    return __umul64hi(a, b);
#else
    return (uint64_t)((unsigned __int128)a * b >> 64);
#endif
}

IK_DEVICE_INLINE ik_block ik_philox(ik_block x, uint32_t key0, uint32_t key1) {
    const uint32_t multiplier0 = 0xD2511F53, multiplier1 = 0xCD9E8D57;
    IK_UNROLL_WHOLE
    for (int round = 0; round < 10; round++) {
        ik_block next = {ik_mul_high32(x.w2, multiplier1) ^ x.w1 ^ key0, x.w2 * multiplier1,
                         ik_mul_high32(x.w0, multiplier0) ^ x.w3 ^ key1, x.w0 * multiplier0};
        x = next;
        key0 += 0x9E3779B9;
        key1 += 0xBB67AE85;
    }
    return x;
}

/* The key with its counter added in. Only the counter's own device may call this. */
IK_DEVICE_INLINE ik_random_key ik_current_key(ik_random_key key) {
    if (key.counter) {
        key.seed += key.counter[0];
        key.stream += key.counter[1];
    }
    return key;
}

/* Block `index` of a current key's sequence. */
IK_DEVICE_INLINE ik_block ik_block_at(ik_random_key key, uint64_t index) {
    ik_block counter = {(uint32_t)index, (uint32_t)(index >> 32), (uint32_t)key.stream,
                        (uint32_t)(key.stream >> 32)};
    return ik_philox(counter, (uint32_t)key.seed, (uint32_t)(key.seed >> 32));
}

#endif
