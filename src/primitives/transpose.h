/* Moving rows of a strided array into and out of vectors that hold one row in each lane. */
#ifndef IK_PRIMITIVES_TRANSPOSE_H
#define IK_PRIMITIVES_TRANSPOSE_H

#include "primitives/real.h"
#include "runtime/view.h"

#include <stdbool.h>

/* Rows move in subvectors of 16 bytes, within which x86 has its fastest shuffles. */
enum { SUBVECTOR = 16 / sizeof(real) };
typedef real vsubvector __attribute__((vector_size(16), aligned(sizeof(real)), may_alias));

enum { SUBVECTORS = LANES / SUBVECTOR };

IK_INLINE vreal vjoin_subvectors(const real *const from[SUBVECTORS]) {
#if IK_VECTOR_BYTES == 64
    __m512 all = _mm512_castps128_ps512((__m128) * (const vsubvector *)from[0]);
    all = _mm512_insertf32x4(all, (__m128) * (const vsubvector *)from[1], 1);
    all = _mm512_insertf32x4(all, (__m128) * (const vsubvector *)from[2], 2);
    return (vreal)_mm512_insertf32x4(all, (__m128) * (const vsubvector *)from[3], 3);
#elif IK_VECTOR_BYTES == 32
    return (vreal)_mm256_set_m128((__m128) * (const vsubvector *)from[1],
                                  (__m128) * (const vsubvector *)from[0]);
#else
    return vload(from[0]);
#endif
}

/* A vector from subvectors that lie `stride` apart. */
IK_INLINE vreal vload_subvectors(const real *from, int64_t stride) {
    const real *parts[SUBVECTORS];
    IK_UNROLL
    for (int part = 0; part < SUBVECTORS; part++)
        parts[part] = from + part * stride;
    return vjoin_subvectors(parts);
}

IK_INLINE void vstore_subvectors(real *to, int64_t stride, vreal all) {
#if IK_VECTOR_BYTES == 64
    *(vsubvector *)to = (vsubvector)_mm512_castps512_ps128((__m512)all);
    *(vsubvector *)(to + stride) = (vsubvector)_mm512_extractf32x4_ps((__m512)all, 1);
    *(vsubvector *)(to + 2 * stride) = (vsubvector)_mm512_extractf32x4_ps((__m512)all, 2);
    *(vsubvector *)(to + 3 * stride) = (vsubvector)_mm512_extractf32x4_ps((__m512)all, 3);
#elif IK_VECTOR_BYTES == 32
    *(vsubvector *)to = (vsubvector)_mm256_castps256_ps128((__m256)all);
    *(vsubvector *)(to + stride) = (vsubvector)_mm256_extractf128_ps((__m256)all, 1);
#else
    (void)stride;
    vstore(to, all);
#endif
}

/* Transposes the SUBVECTOR x SUBVECTOR block in each 16 bytes of the vectors. */
IK_INLINE void vtranspose_subvectors(vreal block[SUBVECTOR]) {
#ifdef IK_X86
    IK_UNROLL
    for (int span = 1; span < SUBVECTOR; span *= 2) {
        vreal interleaved[SUBVECTOR];
        IK_UNROLL
        for (int v = 0; v < SUBVECTOR / 2; v++) {
            interleaved[2 * v] = IK_X86(unpacklo)(block[v], block[v + SUBVECTOR / 2]);
            interleaved[2 * v + 1] = IK_X86(unpackhi)(block[v], block[v + SUBVECTOR / 2]);
        }
        IK_UNROLL
        for (int v = 0; v < SUBVECTOR; v++)
            block[v] = interleaved[v];
    }
#else
    for (int v = 0; v < SUBVECTOR; v++)
        for (int lane = 0; lane < v; lane++) {
            real held = block[v][lane];
            block[v][lane] = block[lane][v];
            block[lane][v] = held;
        }
#endif
}

/* Column c of the rows goes to to[c * step]. Only the first LANES rows move, and lanes past the
 * last row repeat it. */
IK_INLINE void vload_columns(vreal *to, int64_t step, ik_view from) {
    const real *first = from.data;
    const int columns = (int)from.columns;
    if (from.column_stride == -1) {
        to += (columns - 1) * step;
        step = -step;
        first -= columns - 1;
        from.column_stride = 1;
    }
    /* A subvector may run past a short row as long as later rows prove that the memory is there. */
    bool has_subvectors = columns >= SUBVECTOR
                              ? from.rows >= LANES
                              : from.row_stride > 0 && from.rows >= LANES + SUBVECTOR;
    if (from.row_stride == 1 && from.rows >= LANES) {
        for (int c = 0; c < columns; c++)
            to[c * step] = vload(first + c * from.column_stride);
    } else if (from.column_stride == 1 && has_subvectors) {
        for (int next = 0; next < columns; next += SUBVECTOR) {
            int c = (int)ik_max(0, ik_min(next, columns - SUBVECTOR));
            vreal block[SUBVECTOR];
            IK_UNROLL
            for (int v = 0; v < SUBVECTOR; v++)
                block[v] =
                    vload_subvectors(first + v * from.row_stride + c, SUBVECTOR * from.row_stride);
            vtranspose_subvectors(block);
            IK_UNROLL
            for (int v = 0; v < SUBVECTOR; v++)
                if (v < columns)
                    to[(c + v) * step] = block[v];
        }
    } else {
        int rows = from.row_stride == 0 ? 1 : (int)ik_min(from.rows, LANES);
        for (int c = 0; c < columns; c++) {
            const real *column = first + c * from.column_stride;
            to[c * step] = vsplat(column[(rows - 1) * from.row_stride]);
            for (int lane = 0; lane < rows - 1; lane++)
                ((real *)&to[c * step])[lane] = column[lane * from.row_stride];
        }
    }
}

/* Column c of rows that lie anywhere goes to to[c]. */
IK_INLINE void vgather_columns(vreal *to, const real *const rows[LANES], int64_t columns) {
    int64_t c = 0;
    for (; c + SUBVECTOR <= columns; c += SUBVECTOR) {
        vreal block[SUBVECTOR];
        IK_UNROLL
        for (int v = 0; v < SUBVECTOR; v++) {
            const real *parts[SUBVECTORS];
            IK_UNROLL
            for (int part = 0; part < SUBVECTORS; part++)
                parts[part] = rows[part * SUBVECTOR + v] + c;
            block[v] = vjoin_subvectors(parts);
        }
        vtranspose_subvectors(block);
        memcpy(to + c, block, sizeof block);
    }
    for (; c < columns; c++)
        for (int lane = 0; lane < LANES; lane++)
            ((real *)&to[c])[lane] = rows[lane][c];
}

/* from[c * step] goes to column c of the rows. */
IK_INLINE void vstore_columns(ik_view to, const vreal *from, int64_t step) {
    real *first = to.data;
    const int columns = (int)to.columns;
    if (to.column_stride == -1) {
        from += (columns - 1) * step;
        step = -step;
        first -= columns - 1;
        to.column_stride = 1;
    }
    if (to.row_stride == 1 && to.rows >= LANES) {
        for (int c = 0; c < columns; c++)
            vstore(first + c * to.column_stride, from[c * step]);
    } else if (to.column_stride == 1 && columns >= SUBVECTOR && to.rows >= LANES) {
        for (int next = 0; next < columns; next += SUBVECTOR) {
            int c = (int)ik_min(next, columns - SUBVECTOR);
            vreal block[SUBVECTOR];
            IK_UNROLL
            for (int v = 0; v < SUBVECTOR; v++)
                block[v] = from[(c + v) * step];
            vtranspose_subvectors(block);
            IK_UNROLL
            for (int v = 0; v < SUBVECTOR; v++)
                vstore_subvectors(first + v * to.row_stride + c, SUBVECTOR * to.row_stride,
                                  block[v]);
        }
    } else {
        int rows = (int)ik_min(to.rows, LANES);
        for (int c = 0; c < columns; c++)
            for (int lane = 0; lane < rows; lane++)
                first[lane * to.row_stride + c * to.column_stride] =
                    ((const real *)&from[c * step])[lane];
    }
}

/* The first `count` lanes from memory, for any count from 1, and zeros after them. */
IK_INLINE vreal vload_first(const real *from, int64_t count) {
    if (count >= LANES)
        return vload(from);
#if IK_VECTOR_BYTES == 64
    return IK_X86(maskz_loadu)((1U << count) - 1, from);
#elif IK_VECTOR_BYTES == 32
    vmask lanes;
    IK_UNROLL
    for (int lane = 0; lane < LANES; lane++)
        lanes[lane] = lane;
    return IK_X86(maskload)(from, (__m256i)(lanes < (real_bits)count));
#else
    vreal value = {0};
    IK_UNROLL
    for (int lane = 0; lane < LANES - 1; lane++)
        if (lane < count)
            value[lane] = from[lane];
    return value;
#endif
}

#endif
