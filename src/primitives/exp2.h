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

/* vdecay is 2^-u for 0 <= u <= EXPONENT_BIAS, or NaN. The high end gives exactly 0. */

#if IK_VECTOR_BYTES == 64 && IK_REAL_BITS == 32

/* Two registers hold 2^(j / 32), which leaves a quadratic to do. Relative error under 2e-7. */
IK_INLINE vreal vdecay(vreal u) {
    const vreal low = {1.00000000F, 1.02189715F, 1.04427378F, 1.06714040F, 1.09050773F, 1.11438674F,
                       1.13878863F, 1.16372486F, 1.18920712F, 1.21524736F, 1.24185781F, 1.26905096F,
                       1.29683955F, 1.32523664F, 1.35425555F, 1.38390988F},
                high = {1.41421356F, 1.44518081F, 1.47682615F, 1.50916443F,
                        1.54221083F, 1.57598085F, 1.61049033F, 1.64575548F,
                        1.68179283F, 1.71861930F, 1.75625216F, 1.79470908F,
                        1.83400809F, 1.87416763F, 1.91520656F, 1.95714412F};
    const vunsigned j = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    /* Subtracting from this rounds u to 32nds: j is in the lowest bits, and the exponent above. */
    const real rounder = 3 << 17;
    vreal shifted = rounder - u, fraction = (rounder - shifted) - u;
    /* Adding the exponent adds j too, so the table is lowered by it. */
    vunsigned power = (vunsigned)_mm512_permutex2var_epi32(
        (__m512i)((vunsigned)low - (j << 18)), (__m512i)shifted,
        (__m512i)((vunsigned)high - ((j + 16) << 18)));
    return vfma(vfma(fraction, vsplat(0.24022651F), vsplat(0.69315734F)), fraction, vsplat(1)) *
           (vreal)(power + ((vunsigned)shifted << 18));
}

#else

IK_INLINE vreal vdecay(vreal u) {
    const real series[] = IK_EXP2_SERIES;
    /* Subtracting from this rounds u, and leaves the biased exponent in the low bits. */
    const real rounder = (real)((int64_t)3 << (MANTISSA_BITS - 1)) + EXPONENT_BIAS;
    vreal shifted = rounder - u, fraction = (rounder - shifted) - u;
    vreal sum = vsplat(series[0]);
    IK_UNROLL
    for (size_t term = 1; term < sizeof series / sizeof *series; term++)
        sum = vfma(sum, fraction, vsplat(series[term]));
    return sum * (vreal)((vunsigned)shifted << MANTISSA_BITS);
}

#endif

/* 2^x for x <= 0. Minus infinity gives 0, and NaN comes through. */
IK_INLINE vreal vexp2(vreal x) {
    return vdecay(vmin(vsplat(EXPONENT_BIAS), -x));
}

#endif
