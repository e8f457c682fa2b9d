/* Small Cholesky factors, one in each lane. A lower triangle is packed by rows, and its size is a
 * multiple of BLOCK. Every sum runs in ascending order. */
#ifndef IK_GP_KERNEL_CPU_LANE_CHOLESKY_H
#define IK_GP_KERNEL_CPU_LANE_CHOLESKY_H

#include "primitives/real.h"

#include <stdbool.h>

/* A block of sums and its operands fill the registers. */
enum { BLOCK = IK_VECTOR_REGISTERS == 32 ? 4 : 3 };

/* NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name to declare. */
#define FOR_BLOCK(i) IK_UNROLL for (int i = 0; i < BLOCK; i++)

IK_INLINE int64_t triangle(int64_t row) {
    return row * (row + 1) / 2;
}

typedef struct block_rows {
    vreal *row[BLOCK];
} block_rows;

IK_INLINE block_rows packed_rows(vreal *matrix, int first) {
    block_rows rows;
    FOR_BLOCK (i)
        rows.row[i] = matrix + triangle(first + i);
    return rows;
}

IK_INLINE block_rows spaced_rows(vreal *matrix, int64_t first, int64_t stride) {
    block_rows rows;
    FOR_BLOCK (i)
        rows.row[i] = matrix + (first + i) * stride;
    return rows;
}

typedef struct block {
    vreal at[BLOCK][BLOCK];
} block;

/* With `lower`, only the lower triangle of a block counts. */
IK_INLINE block load_block(block_rows from, int column, bool lower) {
    block sums = {0};
    FOR_BLOCK (i)
        FOR_BLOCK (j)
            if (!lower || j <= i)
                sums.at[i][j] = from.row[i][column + j];
    return sums;
}

IK_INLINE void store_block(block_rows to, int column, bool lower, const block *sums) {
    FOR_BLOCK (i)
        FOR_BLOCK (j)
            if (!lower || j <= i)
                to.row[i][column + j] = sums->at[i][j];
}

/* sums -= a b^T. */
IK_INLINE void subtract_products(block *sums, block_rows a, block_rows b, int length, bool lower) {
    for (int k = 0; k < length; k++) {
        FOR_BLOCK (i) {
            vreal left = -a.row[i][k];
            FOR_BLOCK (j)
                if (!lower || j <= i)
                    sums->at[i][j] = vfma(left, b.row[j][k], sums->at[i][j]);
        }
    }
}

typedef struct lane_factor {
    int size;
    vreal *matrix;
    vreal *inverse; /* of the diagonal, or 0 where a row is left out */
    vreal last_pivot;
} lane_factor;

/* Forward substitution on the first `columns` entries of some rows. */
static inline void substitute_forward(const lane_factor *factor, block_rows rows, int columns) {
    for (int first = 0; first < columns; first += BLOCK) {
        block_rows known = packed_rows(factor->matrix, first);
        block sums = load_block(rows, first, false);
        subtract_products(&sums, rows, known, first, false);
        FOR_BLOCK (j) {
            FOR_BLOCK (i)
                sums.at[i][j] *= factor->inverse[first + j];
            FOR_BLOCK (later)
                if (later > j)
                    FOR_BLOCK (i)
                        sums.at[i][later] =
                            vfma(-sums.at[i][j], known.row[later][first + j], sums.at[i][later]);
        }
        store_block(rows, first, false, &sums);
    }
}

/* On entry, `inverse` holds the pivot that each row must exceed to be kept. */
static inline void factor_lanes(lane_factor *factor) {
    for (int first = 0; first < factor->size; first += BLOCK) {
        block_rows rows = packed_rows(factor->matrix, first);
        substitute_forward(factor, rows, first);
        block sums = load_block(rows, first, true);
        subtract_products(&sums, rows, rows, first, true);
        FOR_BLOCK (j) {
            vreal pivot = factor->last_pivot = sums.at[j][j],
                  *inverse = &factor->inverse[first + j];
            *inverse = vselect(pivot > *inverse, 1 / vsqrt(pivot), vsplat(0));
            FOR_BLOCK (i)
                if (i > j)
                    sums.at[i][j] *= *inverse;
            FOR_BLOCK (i)
                FOR_BLOCK (later)
                    if (later > j && i >= later)
                        sums.at[i][later] =
                            vfma(-sums.at[i][j], sums.at[later][j], sums.at[i][later]);
        }
        store_block(rows, first, true, &sums);
    }
}

/* Back substitution with the first `count` rows. */
static inline void substitute_back(const lane_factor *factor, int count, vreal *restrict v) {
    for (int i = count - 1; i >= 0; i--) {
        const vreal *row = factor->matrix + triangle(i), solved = v[i] *= factor->inverse[i];
        for (int j = i - 1; j >= 0; j--)
            v[j] = vfma(-solved, row[j], v[j]);
    }
}

#endif
