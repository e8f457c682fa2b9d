/* Integers in 0 ... span from random bits, by scaling: with no rejection, an element needs no
 * other element. Frozen; see philox.h. */
#ifndef IK_RANDOM_INTEGERS_H
#define IK_RANDOM_INTEGERS_H

#include "random/philox.h"

/* floor(bits * (span + 1) / 2^64), for span < 2^32. Chances are equal to one part in 2^32. */
IK_DEVICE_INLINE uint64_t ik_narrow_integer(uint32_t low, uint32_t high, uint32_t span) {
    uint64_t below = (uint64_t)low * span + low;
    return ((uint64_t)high * span + high + (below >> 32)) >> 32;
}

/* floor(bits * (span + 1) / 2^128). Chances are equal to one part in 2^64. */
IK_DEVICE_INLINE uint64_t ik_wide_integer(ik_block bits, uint64_t span) {
    uint64_t low = ik_join_words(bits.w0, bits.w1), high = ik_join_words(bits.w2, bits.w3);
    uint64_t count = span + 1;
    if (count == 0)
        return high;
    uint64_t below = ik_mul_high64(low, count);
    return ik_mul_high64(high, count) + (high * count + below < below);
}

#endif
