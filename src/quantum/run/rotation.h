/* The arithmetic of rotations, once for CUDA threads and for CPU vectors.
 *
 * A `lanes` is a `real` on the GPU and a vreal on the CPU. A pair is the two amplitudes that a
 * wire's flip joins: the real and imaginary part where the wire is 0, then where it is 1.
 * ADD(a, b, c) is c + a b, and SUB is c - a b.
 */
#ifndef IK_QUANTUM_RUN_ROTATION_H
#define IK_QUANTUM_RUN_ROTATION_H

#include "quantum/run/kernels.h"

#ifdef __CUDACC__
#include "runtime/cuda/launch.cuh"

#define IN_KERNEL static __device__ __forceinline__
#define OVER_LANES template <typename lanes> IN_KERNEL
#define OVER_REAL template <typename real> IN_KERNEL
#define ADD fma
#define SUB(a, b, c) fma(-(a), b, c)
#define REPORT_BAD_ROW(job, row) \
    ik_cuda_report_bad_index((job)->bad_index, (job)->first_row + (row))
IN_KERNEL void sine_and_cosine(float x, float *sine, float *cosine) {
    sincosf(x, sine, cosine);
}
IN_KERNEL void sine_and_cosine(double x, double *sine, double *cosine) {
    sincos(x, sine, cosine);
}
#else
#include "primitives/real.h"
typedef vreal lanes;
#define IN_KERNEL IK_INLINE
#define OVER_LANES IK_INLINE
#define OVER_REAL IK_INLINE
#define ADD vfma
#if IK_VECTOR_BYTES > 16
#define SUB IK_X86(fnmadd) /* GCC would negate a shared operand once, in a register of its own */
#else
#define SUB(a, b, c) vfma(-(a), b, c)
#endif
#define REPORT_BAD_ROW(job, row) \
    ik_report_bad_index(&(ik_queue){.bad_index = (job)->bad_index}, (job)->first_row + (row))
#define sine_and_cosine IK_REAL_MATH(sincos)
#endif

#define VIEW_AT(view, row, column) ((real *)(view).data)[ik_view_offset(view, row, column)]

#define CONSTANT_PART(constant, part) \
    (sizeof(real) == sizeof(float) ? (constant).narrow[part] : (real)(constant).wide[part])

/* The cosine and sine in a factor that is not a constant. */
OVER_REAL void factor_sincos(const quantum_job *job, const quantum_factor *factor, int64_t row,
                             real *cosine, real *sine) {
    real x = factor->source == IK_QUANTUM_INPUT ? VIEW_AT(job->inputs, row, factor->index)
                                                : VIEW_AT(job->weights, 0, factor->index);
    if (factor->is_bit && x != 0 && x != 1) {
        x = (real)NAN;
        REPORT_BAD_ROW(job, row);
    }
    /* A scale such as pi loses nothing to a narrow type when the rest is taken to first order. */
    double exact = factor->scale * (double)x;
    real angle = (real)exact, rest = (real)(exact - (double)angle), c, s;
    sine_and_cosine(angle, &s, &c);
    *cosine = c - rest * s;
    *sine = s + rest * c;
}

/* q becomes f q: q, and then f. */
OVER_LANES void compose(lanes q[4], const lanes f[4]) {
    lanes w = q[0], x = q[1], y = q[2], z = q[3];
    q[0] = SUB(f[3], z, SUB(f[2], y, SUB(f[1], x, f[0] * w)));
    q[1] = SUB(f[3], y, ADD(f[2], z, ADD(f[1], w, f[0] * x)));
    q[2] = ADD(f[3], x, ADD(f[2], w, SUB(f[1], z, f[0] * y)));
    q[3] = ADD(f[3], w, SUB(f[2], x, ADD(f[1], y, f[0] * z)));
}

/* Takes the moments of X, Y and Z from just after the factor f to just before it. */
OVER_LANES void unwind_moments(lanes m[3], const lanes f[4]) {
    lanes tx = SUB(m[2], f[2], m[1] * f[3]);
    lanes ty = SUB(m[0], f[3], m[2] * f[1]);
    lanes tz = SUB(m[1], f[1], m[0] * f[2]);
    tx += tx, ty += ty, tz += tz;
    m[0] = ADD(f[0], tx, ADD(ty, f[3], SUB(tz, f[2], m[0])));
    m[1] = ADD(f[0], ty, ADD(tz, f[1], SUB(tx, f[3], m[1])));
    m[2] = ADD(f[0], tz, ADD(tx, f[2], SUB(ty, f[1], m[2])));
}

/* A value's own term comes last, so that the result can take its register. */
OVER_LANES void rotate_pair(lanes pair[4], const lanes q[4]) {
    lanes ar = pair[0], ai = pair[1], br = pair[2], bi = pair[3];
    pair[0] = ADD(q[0], ar, ADD(q[3], ai, SUB(q[2], br, q[1] * bi)));
    pair[1] = ADD(q[0], ai, SUB(q[3], ar, SUB(q[2], bi, -q[1] * br)));
    pair[2] = ADD(q[0], br, SUB(q[3], bi, ADD(q[2], ar, q[1] * ai)));
    pair[3] = ADD(q[0], bi, ADD(q[3], br, ADD(q[2], ai, -q[1] * ar)));
}

/* Adds Im <l|P|s> for P = X, Y and Z. */
OVER_LANES void add_moments(lanes m[3], const lanes l[4], const lanes s[4]) {
    m[0] = ADD(l[0], s[3], SUB(l[1], s[2], ADD(l[2], s[1], SUB(l[3], s[0], m[0]))));
    m[1] = SUB(l[0], s[2], SUB(l[1], s[3], ADD(l[2], s[0], ADD(l[3], s[1], m[1]))));
    m[2] = ADD(l[0], s[1], SUB(l[1], s[0], SUB(l[2], s[3], ADD(l[3], s[2], m[2]))));
}

#endif
