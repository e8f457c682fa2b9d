/* Uniforms and normals from random bits. Frozen; see philox.h.
 *
 * Every step is one IEEE addition, multiplication, division, square root or conversion, so it
 * rounds alike everywhere. There is no fused multiply-add, which some CPUs lack.
 * In C, `real` comes from primitives/real.h; in CUDA it is a template's parameter.
 */
#ifndef IK_RANDOM_REALS_H
#define IK_RANDOM_REALS_H

#include "random/philox.h"

#include <math.h>
#include <string.h>

#ifdef __CUDACC__
#define IK_FOR_REAL template <typename real> IK_DEVICE_INLINE
#else
#include "primitives/real.h"
#define IK_FOR_REAL IK_DEVICE_INLINE
#endif

#define IK_BY_PRECISION(float32, float64) (sizeof(real) == 4 ? (float32) : (float64))

/* The sum of the first `terms` coefficients times powers of x, by Horner's rule. */
IK_FOR_REAL real ik_series(real x, const double *coefficients, int terms) {
    real sum = (real)coefficients[terms - 1];
    IK_UNROLL
    for (int term = terms - 2; term >= 0; term--)
        sum = sum * x + (real)coefficients[term];
    return sum;
}

/* -2 ln u, for 2^-64 <= u < 1. With u = m 2^e and m near 1, ln m = 2 atanh((m - 1) / (m + 1)). */
IK_FOR_REAL real ik_minus_two_log(real u) {
    const double atanh_terms[] = {-4.0,      -4.0 / 3,  -4.0 / 5,  -4.0 / 7,  -4.0 / 9,
                                  -4.0 / 11, -4.0 / 13, -4.0 / 15, -4.0 / 17, -4.0 / 19};
    const int32_t root_half_bits = 0x3F3504F3, one_bits = 0x3F800000, exponent_unit = 1 << 23;
    float rough = (float)u, scale;
    int32_t bits;
    memcpy(&bits, &rough, sizeof bits);
    int32_t exponent_bits = (bits - root_half_bits) & -exponent_unit;
    int32_t scale_bits = one_bits - exponent_bits;
    memcpy(&scale, &scale_bits, sizeof scale);
    real m = u * (real)scale;
    real s = (m - 1) / (m + 1);
    return s * ik_series(s * s, atanh_terms, IK_BY_PRECISION(4, 10)) +
           (real)exponent_bits * (real)(-2 * 0.6931471805599453 / exponent_unit);
}

/* Box-Muller, from u in (0, 1) and an angle within pi / 4 of zero. The lowest bits of `negate` and
 * `swap` carry that quarter of the circle to the other three. */
IK_FOR_REAL void ik_box_muller(real u, real angle, uint32_t negate, uint32_t swap, real *pair) {
    const double sine_terms[] = {
        1.0,          -1.0 / 6,        1.0 / 120,        -1.0 / 5040,
        1.0 / 362880, -1.0 / 39916800, 1.0 / 6227020800, -1.0 / 1307674368000};
    const double cosine_terms[] = {1.0,
                                   -1.0 / 2,
                                   1.0 / 24,
                                   -1.0 / 720,
                                   1.0 / 40320,
                                   -1.0 / 3628800,
                                   1.0 / 479001600,
                                   -1.0 / 87178291200,
                                   1.0 / 20922789888000};
    real squared_radius = ik_minus_two_log(u);
    real radius = IK_BY_PRECISION(sqrtf((float)squared_radius), sqrt((double)squared_radius));
    radius = negate & 1 ? -radius : radius;
    real x = radius * ik_series(angle * angle, cosine_terms, IK_BY_PRECISION(5, 9));
    real y = radius * (angle * ik_series(angle * angle, sine_terms, IK_BY_PRECISION(5, 8)));
    pair[0] = swap & 1 ? y : x;
    pair[1] = swap & 1 ? x : y;
}

/* A signed 64-bit integer from its words, rounded once. Not all vector units convert one whole. */
IK_DEVICE_INLINE double ik_words_to_double(uint32_t low, uint32_t high) {
    return (double)(int32_t)high * 0x1p32 + (double)low;
}

/* The 16 / sizeof(real) normals of a block. The factor just under a power of two keeps u below 1
 * where the conversion rounds up, so that no normal is zero. */
IK_FOR_REAL void ik_block_normals(ik_block bits, real *out) {
    const double quarter_pi = 0.7853981633974483;
    if (sizeof(real) == 4) {
        const real to_unit = (real)0x1.fffffep-32, to_angle = (real)(quarter_pi * 0x1p-31);
        ik_box_muller(((real)(int32_t)(bits.w0 >> 1) + (real)0.5) * to_unit,
                      (real)(int32_t)(bits.w1 | 1) * to_angle, bits.w0, bits.w1, out);
        ik_box_muller(((real)(int32_t)(bits.w2 >> 1) + (real)0.5) * to_unit,
                      (real)(int32_t)(bits.w3 | 1) * to_angle, bits.w2, bits.w3, out + 2);
    } else {
        double top = ik_words_to_double(bits.w0 >> 1 | bits.w1 << 31, bits.w1 >> 1);
        ik_box_muller((real)((top + 0.5) * 0x1.fffffffffffffp-64),
                      (real)(ik_words_to_double(bits.w2 | 1, bits.w3) * (quarter_pi * 0x1p-63)),
                      bits.w0, bits.w2, out);
    }
}

IK_DEVICE_INLINE float ik_uniform32(uint32_t word) {
    return (float)(int32_t)(word >> 8) * 0x1p-24F;
}

IK_DEVICE_INLINE double ik_uniform64(uint32_t low, uint32_t high) {
    return ik_words_to_double(low >> 11 | high << 21, high >> 11) * 0x1p-53;
}

/* The 16 / sizeof(real) uniforms of a block. */
IK_FOR_REAL void ik_block_uniforms(ik_block bits, real *out) {
    out[0] = (real)IK_BY_PRECISION(ik_uniform32(bits.w0), ik_uniform64(bits.w0, bits.w1));
    out[1] = (real)IK_BY_PRECISION(ik_uniform32(bits.w1), ik_uniform64(bits.w2, bits.w3));
    if (sizeof(real) == 4) {
        out[2] = ik_uniform32(bits.w2);
        out[3] = ik_uniform32(bits.w3);
    }
}

#endif
