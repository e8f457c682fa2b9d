/* The arithmetic of rotations, once for CUDA threads and for CPU vectors.
 *
 * A `lanes` is a `real` on the GPU and a vreal on the CPU. A pair is the two amplitudes that a
 * wire's flip joins: the real and imaginary part where the wire is 0, then where it is 1.
 */
#ifndef IK_QUANTUM_ROTATION_H
#define IK_QUANTUM_ROTATION_H

#include "quantum/kernels.h"

#ifdef __CUDACC__
#define IN_KERNEL static __device__ __forceinline__
#define OVER_LANES template <typename lanes> IN_KERNEL
#define OVER_REAL template <typename real> IN_KERNEL
#define MAD fma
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
#define MAD vfma
#define REPORT_BAD_ROW(job, row) \
    ik_report_bad_index(&(ik_queue){.bad_index = (job)->bad_index}, (job)->first_row + (row))
#define sine_and_cosine IK_REAL_MATH(sincos)
#endif

#define VIEW_AT(view, row, column) \
    ((real *)(view).data)[(row) * (view).row_stride + (column) * (view).stride]

#define CONSTANT_PART(job, factor, part)                                                    \
    (sizeof(real) == sizeof(float) ? (job)->program.constants[(factor)->index].narrow[part] \
                                   : (real)(job)->program.constants[(factor)->index].wide[part])

/* The cosine and sine in a factor that is not a constant. */
OVER_REAL void factor_turn(const quantum_job *job, const quantum_factor *factor, int64_t row,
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
    q[0] = MAD(f[0], w, MAD(f[1], -x, MAD(f[2], -y, f[3] * -z)));
    q[1] = MAD(f[0], x, MAD(f[1], w, MAD(f[2], z, f[3] * -y)));
    q[2] = MAD(f[0], y, MAD(f[1], -z, MAD(f[2], w, f[3] * x)));
    q[3] = MAD(f[0], z, MAD(f[1], y, MAD(f[2], -x, f[3] * w)));
}

/* Takes the moments of X, Y and Z from just after the factor f to just before it. */
OVER_LANES void unwind_moments(lanes m[3], const lanes f[4]) {
    lanes tx = MAD(m[1], f[3], -m[2] * f[2]);
    lanes ty = MAD(m[2], f[1], -m[0] * f[3]);
    lanes tz = MAD(m[0], f[2], -m[1] * f[1]);
    tx += tx, ty += ty, tz += tz;
    m[0] = MAD(f[0], tx, MAD(ty, f[3], MAD(-tz, f[2], m[0])));
    m[1] = MAD(f[0], ty, MAD(tz, f[1], MAD(-tx, f[3], m[1])));
    m[2] = MAD(f[0], tz, MAD(tx, f[2], MAD(-ty, f[1], m[2])));
}

OVER_LANES void rotate_pair(lanes pair[4], const lanes q[4]) {
    lanes ar = pair[0], ai = pair[1], br = pair[2], bi = pair[3];
    pair[0] = MAD(q[1], bi, MAD(q[2], -br, MAD(q[3], ai, q[0] * ar)));
    pair[1] = MAD(q[1], -br, MAD(q[2], -bi, MAD(q[3], -ar, q[0] * ai)));
    pair[2] = MAD(q[1], ai, MAD(q[2], ar, MAD(q[3], -bi, q[0] * br)));
    pair[3] = MAD(q[1], -ar, MAD(q[2], ai, MAD(q[3], br, q[0] * bi)));
}

/* Adds Im <l|P|s> for P = X, Y and Z. */
OVER_LANES void add_moments(lanes m[3], const lanes l[4], const lanes s[4]) {
    m[0] = MAD(l[0], s[3], MAD(l[1], -s[2], MAD(l[2], s[1], MAD(l[3], -s[0], m[0]))));
    m[1] = MAD(l[0], -s[2], MAD(l[1], -s[3], MAD(l[2], s[0], MAD(l[3], s[1], m[1]))));
    m[2] = MAD(l[0], s[1], MAD(l[1], -s[0], MAD(l[2], -s[3], MAD(l[3], s[2], m[2]))));
}

#endif
