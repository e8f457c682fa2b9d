/* Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), for C and CUDA alike.
 *
 * This file, shuffle.h, integers.h and reals.h are the frozen definition. The CPU and GPU kernels
 * both run them, and add only loops and stores.
 */
#ifndef IK_RANDOM_PHILOX_H
#define IK_RANDOM_PHILOX_H

#include "random/lanes.h"

#include <isokern/random.h>

typedef struct ik_block {
    uint32_t w0, w1, w2, w3;
} ik_block;

typedef struct ik_block_lanes {
    ik_lanes w0, w1, w2, w3;
} ik_block_lanes;

IK_DEVICE_INLINE uint64_t ik_join_words(uint32_t low, uint32_t high) {
    return (uint64_t)high << 32 | low;
}

/* The key with its counter added in. Only the counter's own device may call this. */
IK_DEVICE_INLINE ik_random_key ik_current_key(ik_random_key key) {
    if (key.counter) {
        key.seed += key.counter[0];
        key.stream += key.counter[1];
    }
    return key;
}

/* Blocks of a current key's sequence, from the low and high words of their numbers. */
IK_DEVICE_INLINE ik_block_lanes ik_philox(ik_random_key key, ik_lanes low, ik_lanes high) {
    const uint32_t multiplier0 = 0xD2511F53, multiplier1 = 0xCD9E8D57;
    const ik_lanes zero = {0};
    uint32_t key0 = (uint32_t)key.seed, key1 = (uint32_t)(key.seed >> 32);
    ik_block_lanes x = {low, high, zero + (uint32_t)key.stream,
                        zero + (uint32_t)(key.stream >> 32)};
    IK_UNROLL
    for (int round = 0; round < 10; round++) {
        ik_block_lanes next = {ik_mul_high(x.w2, multiplier1) ^ x.w1 ^ key0, x.w2 * multiplier1,
                               ik_mul_high(x.w0, multiplier0) ^ x.w3 ^ key1, x.w0 * multiplier0};
        x = next;
        key0 += 0x9E3779B9;
        key1 += 0xBB67AE85;
    }
    return x;
}

#endif
