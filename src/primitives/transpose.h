/* Moving rows of a strided array into and out of vectors that hold one row in each lane. */
#ifndef IK_PRIMITIVES_TRANSPOSE_H
#define IK_PRIMITIVES_TRANSPOSE_H

#include "primitives/real.h"

/* Rows move in pieces of 16 bytes, which x86 can transpose without crossing a vector's lanes. */
enum { PIECE = 16 / sizeof(real) };
typedef real vpiece __attribute__((vector_size(16), aligned(sizeof(real)), may_alias));

/* Where a block of rows lies. `rows` may exceed LANES: only the first LANES move. */
typedef struct strided_rows {
    real *first;
    int64_t row_stride, column_stride, rows;
    int columns;
} strided_rows;

/* A vector from pieces that lie `stride` apart. */
IK_INLINE vreal vload_pieces(const real *from, int64_t stride) {
#if IK_VECTOR_BYTES == 64
    __m512 all = _mm512_castps128_ps512((__m128) * (const vpiece *)from);
    all = _mm512_insertf32x4(all, (__m128) * (const vpiece *)(from + stride), 1);
    all = _mm512_insertf32x4(all, (__m128) * (const vpiece *)(from + 2 * stride), 2);
    return (vreal)_mm512_insertf32x4(all, (__m128) * (const vpiece *)(from + 3 * stride), 3);
#elif IK_VECTOR_BYTES == 32
    return (vreal)_mm256_set_m128((__m128) * (const vpiece *)(from + stride),
                                  (__m128) * (const vpiece *)from);
#else
    (void)stride;
    return vload(from);
#endif
}

IK_INLINE void vstore_pieces(real *to, int64_t stride, vreal all) {
#if IK_VECTOR_BYTES == 64
    *(vpiece *)to = (vpiece)_mm512_castps512_ps128((__m512)all);
    *(vpiece *)(to + stride) = (vpiece)_mm512_extractf32x4_ps((__m512)all, 1);
    *(vpiece *)(to + 2 * stride) = (vpiece)_mm512_extractf32x4_ps((__m512)all, 2);
    *(vpiece *)(to + 3 * stride) = (vpiece)_mm512_extractf32x4_ps((__m512)all, 3);
#elif IK_VECTOR_BYTES == 32
    *(vpiece *)to = (vpiece)_mm256_castps256_ps128((__m256)all);
    *(vpiece *)(to + stride) = (vpiece)_mm256_extractf128_ps((__m256)all, 1);
#else
    (void)stride;
    vstore(to, all);
#endif
}

/* Transposes the PIECE x PIECE block in each 16 bytes of the vectors. */
IK_INLINE void vtranspose_pieces(vreal block[PIECE]) {
#ifdef IK_X86
    IK_UNROLL
    for (int span = 1; span < PIECE; span *= 2) {
        vreal woven[PIECE];
        IK_UNROLL
        for (int v = 0; v < PIECE / 2; v++) {
            woven[2 * v] = IK_X86(unpacklo)(block[v], block[v + PIECE / 2]);
            woven[2 * v + 1] = IK_X86(unpackhi)(block[v], block[v + PIECE / 2]);
        }
        IK_UNROLL
        for (int v = 0; v < PIECE; v++)
            block[v] = woven[v];
    }
#else
    for (int v = 0; v < PIECE; v++)
        for (int lane = 0; lane < v; lane++) {
            real held = block[v][lane];
            block[v][lane] = block[lane][v];
            block[lane][v] = held;
        }
#endif
}

/* Column c of the rows goes to to[c * step]. Lanes past the last row repeat it. */
IK_INLINE void vload_columns(vreal *to, int64_t step, strided_rows from) {
    if (from.column_stride == -1) {
        to += (from.columns - 1) * step;
        step = -step;
        from.first -= from.columns - 1;
        from.column_stride = 1;
    }
    /* A piece may run past a short row as long as later rows prove that the memory is there. */
    bool has_pieces = from.columns >= PIECE ? from.rows >= LANES
                                            : from.row_stride > 0 && from.rows >= LANES + PIECE;
    if (from.row_stride == 1 && from.rows >= LANES) {
        for (int c = 0; c < from.columns; c++)
            to[c * step] = vload(from.first + c * from.column_stride);
    } else if (from.column_stride == 1 && has_pieces) {
        for (int next = 0; next < from.columns; next += PIECE) {
            int c = (int)ik_max(0, ik_min(next, from.columns - PIECE));
            vreal block[PIECE];
            IK_UNROLL
            for (int v = 0; v < PIECE; v++)
                block[v] =
                    vload_pieces(from.first + v * from.row_stride + c, PIECE * from.row_stride);
            vtranspose_pieces(block);
            IK_UNROLL
            for (int v = 0; v < PIECE; v++)
                if (v < from.columns)
                    to[(c + v) * step] = block[v];
        }
    } else {
        int rows = from.row_stride == 0 ? 1 : (int)ik_min(from.rows, LANES);
        for (int c = 0; c < from.columns; c++) {
            const real *column = from.first + c * from.column_stride;
            to[c * step] = vsplat(column[(rows - 1) * from.row_stride]);
            for (int lane = 0; lane < rows - 1; lane++)
                ((real *)&to[c * step])[lane] = column[lane * from.row_stride];
        }
    }
}

/* from[c * step] goes to column c of the rows. */
IK_INLINE void vstore_columns(strided_rows to, const vreal *from, int64_t step) {
    if (to.column_stride == -1) {
        from += (to.columns - 1) * step;
        step = -step;
        to.first -= to.columns - 1;
        to.column_stride = 1;
    }
    if (to.row_stride == 1 && to.rows >= LANES) {
        for (int c = 0; c < to.columns; c++)
            vstore(to.first + c * to.column_stride, from[c * step]);
    } else if (to.column_stride == 1 && to.columns >= PIECE && to.rows >= LANES) {
        for (int next = 0; next < to.columns; next += PIECE) {
            int c = (int)ik_min(next, to.columns - PIECE);
            vreal block[PIECE];
            IK_UNROLL
            for (int v = 0; v < PIECE; v++)
                block[v] = from[(c + v) * step];
            vtranspose_pieces(block);
            IK_UNROLL
            for (int v = 0; v < PIECE; v++)
                vstore_pieces(to.first + v * to.row_stride + c, PIECE * to.row_stride, block[v]);
        }
    } else {
        int rows = (int)ik_min(to.rows, LANES);
        for (int c = 0; c < to.columns; c++)
            for (int lane = 0; lane < rows; lane++)
                to.first[lane * to.row_stride + c * to.column_stride] =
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
