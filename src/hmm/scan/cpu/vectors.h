/* Vectors of float64, whatever the tensors' dtype, and the wide numbers of weights.h in them.
 * Products of small weights are often subnormal, far below what a result keeps, and are flushed. */
#ifndef IK_HMM_SCAN_CPU_VECTORS_H
#define IK_HMM_SCAN_CPU_VECTORS_H

#define IK_REAL_BITS 64

#include "hmm/scan/host.h"
#include "primitives/exp2.h"
#include "primitives/subnormals.h"
#include "primitives/transpose.h"

enum { TILE = HMM_CPU_TILE, TILE_VECTORS = TILE / LANES };

hmm_run_fn IK_ISA_NAME(hmm_sum_paths), IK_ISA_NAME(hmm_best_path);
void IK_ISA_NAME(hmm_smooth)(const hmm_job *job, int64_t first, int64_t end, double *partial,
                             void *work);

/* Takes the next `count` doubles of a thread's scratch. */
IK_INLINE void *take(void **work, int64_t count) {
    double *taken = *work;
    *work = taken + count;
    return taken;
}

IK_INLINE int vectors_of(const hmm_job *job) {
    return (job->states + LANES - 1) / LANES;
}

IK_INLINE void vstore_first(double *to, vreal value, int count) {
    if (count >= LANES) {
        vstore(to, value);
        return;
    }
#if IK_VECTOR_BYTES == 64
    _mm512_mask_storeu_pd(to, (__mmask8)((1U << count) - 1), value);
#else
    IK_UNROLL
    for (int lane = 0; lane < LANES - 1; lane++)
        if (lane < count)
            to[lane] = value[lane];
#endif
}

IK_INLINE vreal vfloor(vreal x) {
#if IK_VECTOR_BYTES == 64
    return _mm512_floor_pd(x);
#elif IK_VECTOR_BYTES == 32
    return _mm256_floor_pd(x);
#else
    return (vreal){floor(x[0]), floor(x[1])};
#endif
}

IK_INLINE vreal vswap(vreal x, int distance) {
    vreal swapped;
    IK_UNROLL
    for (int lane = 0; lane < LANES; lane++)
        swapped[lane] = x[lane ^ distance];
    return swapped;
}

IK_INLINE double largest_lane(vreal x) {
    IK_UNROLL
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        x = vmax(x, vswap(x, distance));
    return x[0];
}

IK_INLINE double sum_lanes(vreal x) {
    IK_UNROLL
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        x += vswap(x, distance);
    return x[0];
}

/* Some steps' emissions as float64 with adjacent columns: in place, or else copied to `spare`. */
IK_INLINE ik_view emission_rows(const hmm_job *job, int64_t first, int64_t count, double *spare) {
    const ik_view all = job->emissions;
    if (job->dtype == IK_FLOAT64 && all.column_stride == 1)
        return (ik_view){(double *)all.data + first * all.row_stride, count, all.columns,
                         all.row_stride, 1};
    if (job->dtype == IK_FLOAT32 && all.column_stride == 1 && all.row_stride == all.columns) {
        const float *from = (const float *)all.data + first * all.columns;
        for (int64_t at = 0; at < count * all.columns; at++)
            spare[at] = from[at];
    } else {
        for (int64_t row = 0; row < count; row++)
            for (int64_t column = 0; column < all.columns; column++)
                spare[row * all.columns + column] = hmm_read(all, job->dtype, first + row, column);
    }
    return ik_view_row_major(spare, count, all.columns);
}

IK_INLINE ik_view rows_from(ik_view rows, int64_t first) {
    rows.data = (double *)rows.data + first * rows.row_stride;
    rows.rows -= first;
    return rows;
}

typedef struct vwide {
    vreal mantissa, exponent;
} vwide;

IK_INLINE vreal vpower(vreal exponent) {
    return (vreal)((vunsigned)(vmax(exponent, vsplat(-1023)) + HMM_EXPONENT_ROUNDER) << 52);
}

IK_INLINE vwide vsplit(vreal plain) {
    const vreal biased = (vreal)(((vunsigned)plain >> 52) | (vunsigned)vsplat(0x1.8p52));
    return (vwide){(vreal)(((vunsigned)plain & HMM_MANTISSA_BITS) | HMM_BITS_OF_ONE),
                   vselect(plain < DBL_MIN, vsplat(-INFINITY), biased - HMM_EXPONENT_ROUNDER)};
}

IK_INLINE vwide vunpack(vreal packed) {
    const vwide plain = vsplit(packed);
    const vreal whole = vfloor(packed);
    return (vwide){vselect(packed < 0, packed - whole + 1, plain.mantissa),
                   vselect(packed < 0, whole, plain.exponent)};
}

IK_INLINE vreal vpack(vreal mantissa, vreal exponent) {
    const vwide wide = vsplit(mantissa);
    exponent += wide.exponent;
    return vselect((exponent < HMM_LEAST_PLAIN_EXPONENT) & (exponent > -INFINITY),
                   exponent + (wide.mantissa - 1), wide.mantissa * vpower(exponent));
}

/* A vector of wide numbers, in scratch. */
typedef struct wide_row {
    vreal *mantissas, *exponents;
} wide_row;

IK_INLINE wide_row take_wide_row(void **work, const hmm_job *job) {
    vreal *mantissas = take(work, job->pitch);
    return (wide_row){mantissas, take(work, job->pitch)};
}

/* to = from times the direction's matrix. Returns the largest exponent. */
IK_INLINE double multiply_wide(const hmm_job *job, const hmm_direction *way, wide_row from,
                               wide_row to) {
    const double *mantissas = (double *)from.mantissas, *exponents = (double *)from.exponents;
    vreal largest = vsplat(-INFINITY);
    for (int v = 0; v < vectors_of(job); v++) {
        const int column = v * LANES, first = way->first[column], end = way->end[column];
        vreal top = vsplat(-INFINITY), sum = vsplat(0);
        for (int i = first; i < end; i++)
            top = vmax(top, exponents[i] + vload(way->exponents + i * job->pitch + column));
        /* Where a column has no weight, vpower turns the NaN into zero. */
        for (int i = first; i < end; i++) {
            const int at = i * job->pitch + column;
            sum = vfma(mantissas[i] * vload(way->mantissas + at),
                       vpower(exponents[i] + vload(way->exponents + at) - top), sum);
        }
        to.mantissas[v] = sum;
        to.exponents[v] = top;
        largest = vmax(largest, top);
    }
    return largest_lane(largest);
}

#endif
