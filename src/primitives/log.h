/* A vector natural logarithm. */
#ifndef IK_PRIMITIVES_LOG_H
#define IK_PRIMITIVES_LOG_H

#include "primitives/exp2.h"

/* log(x) for finite x that is at least the smallest normal number, to about 2 ulp. */
IK_INLINE vreal vlog_of_normal(vreal x) {
    enum { TERMS = IK_REAL_BITS == 32 ? 5 : 11 };
    /* x = m 2^exponent with m in [sqrt(1/2), sqrt(2)), and log m = 2 atanh((m - 1) / (m + 1)). */
    vmask exponent = ((vmask)x - (vmask)vsplat((real)M_SQRT1_2)) >> MANTISSA_BITS;
    vreal m = (vreal)((vunsigned)x - ((vunsigned)exponent << MANTISSA_BITS));
    vreal s = (m - 1) / (m + 1), square = s * s;
    vreal series = vsplat((real)2 / (2 * TERMS - 1));
    IK_UNROLL
    for (int term = TERMS - 2; term >= 0; term--)
        series = vfma(series, square, vsplat((real)2 / (real)(2 * term + 1)));
    return vfma(__builtin_convertvector(exponent, vreal), vsplat((real)M_LN2), s * series);
}

#endif
