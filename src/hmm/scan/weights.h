/* Weights of any size, for C and CUDA alike.
 *
 * A wide number has a whole exponent of its own, held as a double, which is -infinity for zero.
 * A packed one is a single double: the weight itself from 2^-1000 up, and otherwise the negative
 * number exponent + mantissa - 1, which has the range of a logarithm without its cost.
 *
 * A step first tries plain arithmetic, with negative entries as zeros. That loses under 2^-980 from
 * each sum, so it is kept if every sum is at least HMM_LEAST_SUM, and is otherwise done again wide.
 */
#ifndef IK_HMM_SCAN_WEIGHTS_H
#define IK_HMM_SCAN_WEIGHTS_H

#include "runtime/integer.h"

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <string.h>

#define HMM_LEAST_PLAIN_EXPONENT (-1000.0)
#define HMM_LEAST_SUM 0x1p-900
#define HMM_LEAST_NORMALISER 0x1p-800 /* leaves room to sum its reciprocal over the steps */

/* A vector is rescaled by a power of two when its largest entry leaves this range. */
#define HMM_RESCALE_BELOW 0x1p-32
#define HMM_RESCALE_ABOVE 0x1p16

/* Adding this to a whole number leaves it in the low bits, with the bias of an exponent. */
#define HMM_EXPONENT_ROUNDER (0x1.8p52 + 1023)
#define HMM_MANTISSA_BITS 0x000FFFFFFFFFFFFFULL
#define HMM_BITS_OF_ONE 0x3FF0000000000000ULL

typedef struct hmm_wide {
    double mantissa, exponent;
} hmm_wide;

IK_INLINE uint64_t hmm_bits(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

IK_INLINE double hmm_from_bits(uint64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* 2^exponent for a whole exponent up to 1023, or 0 where that is not a normal number. */
IK_INLINE double hmm_power(double exponent) {
    double bounded = exponent > -1023 ? exponent : -1023;
    return hmm_from_bits(hmm_bits(bounded + HMM_EXPONENT_ROUNDER) << 52);
}

/* With a mantissa from 1 to 2. */
IK_INLINE hmm_wide hmm_split(double plain) {
    uint64_t bits = hmm_bits(plain);
    hmm_wide wide = {hmm_from_bits((bits & HMM_MANTISSA_BITS) | HMM_BITS_OF_ONE),
                     plain < DBL_MIN ? -INFINITY : (double)((int)(bits >> 52) - 1023)};
    return wide;
}

IK_INLINE hmm_wide hmm_unpack(double packed) {
    hmm_wide small = {packed - floor(packed) + 1, floor(packed)};
    return packed < 0 ? small : hmm_split(packed);
}

IK_INLINE double hmm_pack(double mantissa, double exponent) {
    hmm_wide wide = hmm_split(mantissa);
    exponent += wide.exponent;
    if (exponent >= HMM_LEAST_PLAIN_EXPONENT)
        return wide.mantissa * hmm_power(exponent);
    return exponent > -INFINITY ? exponent + (wide.mantissa - 1) : 0;
}

IK_INLINE hmm_wide hmm_wide_exp(double log) {
    double bits = log * M_LOG2E, whole = floor(bits);
    hmm_wide wide = {whole > -INFINITY ? exp2(bits - whole) : 1, whole};
    return wide;
}

IK_INLINE double hmm_divide(double packed, double divisor) {
    hmm_wide wide = hmm_unpack(packed);
    return hmm_pack(wide.mantissa / divisor, wide.exponent);
}

/* Whether two packed weights differ by no more than this ratio, or than the packing resolves. */
IK_INLINE bool hmm_weights_agree(double a, double b, double tolerance) {
    if (a < 0 && b < 0)
        return fabs(a - b) <= tolerance - a * 0x1p-51;
    return a >= 0 && b >= 0 && fabs(a - b) <= tolerance * a;
}

#endif
