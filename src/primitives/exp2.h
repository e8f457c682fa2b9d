/* A vector 2^x. */
#ifndef IK_PRIMITIVES_EXP2_H
#define IK_PRIMITIVES_EXP2_H

#include "primitives/exp2_series.h"
#include "primitives/real.h"

#if IK_REAL_BITS == 32
enum { EXPONENT_BIAS = 127, MANTISSA_BITS = 23 };
typedef uint32_t vunsigned __attribute__((vector_size(IK_VECTOR_BYTES)));
#define IK_EXP2_SERIES IK_EXP2_SERIES_F32
#else
enum { EXPONENT_BIAS = 1023, MANTISSA_BITS = 52 };
typedef uint64_t vunsigned __attribute__((vector_size(IK_VECTOR_BYTES)));
#define IK_EXP2_SERIES IK_EXP2_SERIES_F64
#endif

/* 2^x for -EXPONENT_BIAS <= x <= 0, or NaN. The low end gives exactly 0. */
IK_INLINE vreal vexp2_in_range(vreal x) {
    const real series[] = IK_EXP2_SERIES;
    /* Adding this rounds x to an integer and leaves the biased exponent in the low bits. */
    const real rounder = (real)((int64_t)3 << (MANTISSA_BITS - 1)) + EXPONENT_BIAS;
    vreal shifted = x + rounder;
    vreal fraction = x - (shifted - rounder);
    vreal sum = vsplat(series[0]);
    IK_UNROLL
    for (size_t term = 1; term < sizeof series / sizeof *series; term++)
        sum = vfma(sum, fraction, vsplat(series[term]));
    return sum * (vreal)((vunsigned)shifted << MANTISSA_BITS);
}

/* 2^x for x <= 0. Minus infinity gives 0, and NaN comes through. */
IK_INLINE vreal vexp2(vreal x) {
    return vexp2_in_range(vmax(vsplat(-EXPONENT_BIAS), x));
}

#endif
