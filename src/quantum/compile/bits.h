/* Indices of amplitudes as vectors over GF(2), for C and CUDA alike. */
#ifndef IK_QUANTUM_COMPILE_BITS_H
#define IK_QUANTUM_COMPILE_BITS_H

#include "runtime/integer.h"

IK_INLINE uint64_t quantum_bit(int place) {
    return (uint64_t)1 << place;
}

IK_INLINE int quantum_parity(uint64_t bits) {
#ifdef __CUDA_ARCH__
    return __popc((uint32_t)bits ^ (uint32_t)(bits >> 32)) & 1;
#else
    return __builtin_parityll(bits);
#endif
}

/* `bits` is not zero. */
IK_INLINE int quantum_lowest_bit(unsigned bits) {
#ifdef __CUDA_ARCH__
    return __ffs((int)bits) - 1;
#else
    return __builtin_ctz(bits);
#endif
}

/* The sum of the vectors that `choice` has a bit for. */
IK_INLINE uint64_t quantum_combine(const uint64_t *vectors, uint64_t choice) {
    uint64_t sum = 0;
    for (; choice; choice >>= 1, vectors++)
        sum ^= *vectors & -(choice & 1);
    return sum;
}

/* The same from a table, which has the 16 sums of each four vectors. */
IK_INLINE uint64_t quantum_look_up(const uint64_t *table, uint64_t choice) {
    uint64_t sum = 0;
    for (; choice; choice >>= 4, table += 16)
        sum ^= table[choice & 15];
    return sum;
}

/* Bit i is the product of `index` with vectors[i]. */
IK_INLINE uint64_t quantum_products(const uint64_t *vectors, int count, uint64_t index) {
    uint64_t bits = 0;
    for (int i = 0; i < count; i++)
        bits |= (uint64_t)quantum_parity(vectors[i] & index) << i;
    return bits;
}

/* Spreads the low bits of `bits` over the places that `mask` has. */
IK_INLINE uint64_t quantum_deposit(uint64_t bits, uint64_t mask) {
    uint64_t spread = 0;
    for (; bits; bits >>= 1, mask &= mask - 1)
        spread |= mask & -mask & -(bits & 1);
    return spread;
}

/* The inverse of that. */
IK_INLINE uint64_t quantum_extract(uint64_t bits, uint64_t mask) {
    uint64_t packed = 0;
    for (int place = 0; mask; place++, mask &= mask - 1)
        packed |= (uint64_t)((bits & mask & -mask) != 0) << place;
    return packed;
}

#endif
