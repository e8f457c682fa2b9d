/* `real` and its vector `vreal`, for kernels compiled per instruction set and precision.
 * The arithmetic operators work on vreal; comparisons give a vmask of all-ones lanes. */
#ifndef IK_PRIMITIVES_REAL_H
#define IK_PRIMITIVES_REAL_H

#include "primitives/simd.h"

#include <math.h>
#include <string.h>

#if IK_REAL_BITS == 32
typedef float real;
typedef int32_t real_bits;
#define IK_REAL_NAME(name) IK_ISA_NAME(name##_f32)
#define IK_REAL_MATH(name) name##f
#define IK_REAL_X86(name) name##_ps
#elif IK_REAL_BITS == 64
typedef double real;
typedef int64_t real_bits;
#define IK_REAL_NAME(name) IK_ISA_NAME(name##_f64)
#define IK_REAL_MATH(name) name
#define IK_REAL_X86(name) name##_pd
#else
#error "only files under src/<family>/cpu/real/ are compiled per precision"
#endif

/* The x86 intrinsic for this width and precision. */
#if IK_VECTOR_BYTES == 64
#define IK_X86(operation) IK_REAL_X86(_mm512_##operation)
#elif IK_VECTOR_BYTES == 32
#define IK_X86(operation) IK_REAL_X86(_mm256_##operation)
#elif defined(__x86_64__)
#define IK_X86(operation) IK_REAL_X86(_mm_##operation)
#endif

typedef real vreal __attribute__((vector_size(IK_VECTOR_BYTES)));
typedef real_bits vmask __attribute__((vector_size(IK_VECTOR_BYTES)));

enum { LANES = IK_VECTOR_BYTES / sizeof(real) };

IK_INLINE vreal vsplat(real value) {
    return value - (vreal){0}; /* subtracting +0 changes no value, so it costs nothing */
}

IK_INLINE vreal vload(const real *from) {
    vreal value;
    memcpy(&value, from, sizeof value);
    return value;
}

IK_INLINE void vstore(real *to, vreal value) {
    memcpy(to, &value, sizeof value);
}

IK_INLINE vreal vselect(vmask mask, vreal yes, vreal no) {
    return (vreal)((mask & (vmask)yes) | (~mask & (vmask)no));
}

/* a * b + c. It rounds once, except in the portable build on a CPU with no such instruction. */
IK_INLINE vreal vfma(vreal a, vreal b, vreal c) {
#if IK_VECTOR_BYTES > 16
    return IK_X86(fmadd)(a, b, c);
#elif defined(__FP_FAST_FMA)
    for (int lane = 0; lane < LANES; lane++)
        c[lane] = IK_REAL_MATH(fma)(a[lane], b[lane], c[lane]);
    return c;
#else
    return a * b + c;
#endif
}

IK_INLINE vreal vsqrt(vreal x) {
#ifdef IK_X86
    return IK_X86(sqrt)(x);
#else
    for (int lane = 0; lane < LANES; lane++)
        x[lane] = IK_REAL_MATH(sqrt)(x[lane]);
    return x;
#endif
}

/* The lesser of `limit` and x. A NaN in x comes through. */
IK_INLINE vreal vmin(vreal limit, vreal x) {
#ifdef IK_X86
    return IK_X86(min)(limit, x);
#else
    return vselect(limit < x, limit, x);
#endif
}

/* The greater of `limit` and x. A NaN in x comes through. */
IK_INLINE vreal vmax(vreal limit, vreal x) {
#ifdef IK_X86
    return IK_X86(max)(limit, x);
#else
    return vselect(limit > x, limit, x);
#endif
}

/* One bit per lane where a < b. */
IK_INLINE unsigned vless_bits(vreal a, vreal b) {
#if IK_VECTOR_BYTES == 64 && IK_REAL_BITS == 32
    return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ);
#elif IK_VECTOR_BYTES == 64
    return _mm512_cmp_pd_mask(a, b, _CMP_LT_OQ);
#elif defined(IK_X86)
    return (unsigned)IK_X86(movemask)((vreal)(a < b));
#else
    unsigned bits = 0;
    for (int lane = 0; lane < LANES; lane++)
        bits |= (unsigned)(a[lane] < b[lane]) << lane;
    return bits;
#endif
}

#endif
