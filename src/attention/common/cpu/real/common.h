/* What attention's CPU kernels share: moving rows and states, and a small matrix product. */
#ifndef IK_ATTENTION_COMMON_CPU_COMMON_H
#define IK_ATTENTION_COMMON_CPU_COMMON_H

#include "attention/common/ranges.h"
#include "primitives/real.h"
#include "runtime/threads.h"

/* A product's tile: as many sums as leave registers for one row of b and one element of a. */
enum { TILE_ROWS = 4, TILE_VECTORS = IK_VECTOR_REGISTERS == 32 ? 4 : 3 };

/* Smaller decays count as zero, since subnormal numbers are slow. */
#define LEAST_DECAY (IK_REAL_BITS == 32 ? 0x1p-80 : 0x1p-600)

#define REAL_DTYPE (IK_REAL_BITS == 32 ? IK_FLOAT32 : IK_FLOAT64)

#define load_row IK_REAL_NAME(attention_load_row)
#define store_row IK_REAL_NAME(attention_store_row)
#define normalize_row IK_REAL_NAME(attention_normalize_row)
#define decays_of_logs IK_REAL_NAME(attention_decays_of_logs)
#define load_state IK_REAL_NAME(attention_load_state)
#define store_state IK_REAL_NAME(attention_store_state)
#define transpose_rows IK_REAL_NAME(attention_transpose_rows)
#define multiply IK_REAL_NAME(attention_multiply)

/* `count` elements of a row, from the one at offset `at`, times `factor`. */
void load_row(real *to, const attention_rows *rows, int64_t at, int count, real factor);
void store_row(const attention_rows *rows, int64_t at, const real *from, int count, real factor);

/* These two take a multiple of LANES, padded with zeros. A bad log decay gives NaN, and false. */
void normalize_row(real *row, int count);
bool decays_of_logs(real *to, const real *logs, int count);

/* Columns `first` to `first + columns` of a state, held with rows `pitch` apart. The normalizer
 * is held as one more row, or one more column, or not at all. */
typedef struct held_state {
    real *data;
    int rows, first, columns, pitch;
    bool has_extra_row, has_extra_column;
} held_state;

void load_state(const held_state *to, attention_state from);
void store_state(attention_state to, const held_state *from, real factor);

/* `rows`, a multiple of LANES, become the columns of `to`. */
void transpose_rows(real *to, const real *from, int rows, int columns, int pitch);

/* c = a b, for a multiple of TILE_ROWS rows and of LANES columns. */
void multiply(real *c, int c_pitch, const real *a, int a_pitch, const real *b, int b_pitch,
              int rows, int columns, int depth);

IK_INLINE int padded(int count) {
    return (count + LANES - 1) / LANES * LANES;
}

/* Waking threads costs more than a small job. */
IK_INLINE int threads_for(const attention_problem *problem) {
    double work = (double)problem->batch * (double)problem->heads * (double)(problem->tokens + 8);
    return work * (problem->keys + 8) * (problem->values + 8) < 2e5 ? 1 : problem->threads;
}

/* Over a multiple of LANES. */
IK_INLINE double dot(const real *a, const real *b, int count) {
    vreal sums = vsplat(0);
    double sum = 0;
    for (int at = 0; at < count; at += LANES)
        sums = vfma(vload(a + at), vload(b + at), sums);
    for (int lane = 0; lane < LANES; lane++)
        sum += sums[lane];
    return sum;
}

typedef vreal tile[TILE_ROWS][TILE_VECTORS];

IK_INLINE void clear_tile(tile sums, int vectors) {
    IK_UNROLL
    for (int row = 0; row < TILE_ROWS; row++) {
        IK_UNROLL
        for (int v = 0; v < vectors; v++)
            sums[row][v] = vsplat(0);
    }
}

/* One FMA for each level of depth, ascending, into the rows from `first_row`. */
IK_INLINE void add_products(tile sums, int vectors, int first_row, const real *a, int64_t a_pitch,
                            const real *b, int64_t b_pitch, int depth) {
    for (int level = 0; level < depth; level++, b += b_pitch) {
        vreal right[TILE_VECTORS];
        IK_UNROLL
        for (int v = 0; v < vectors; v++)
            right[v] = vload(b + v * LANES);
        IK_UNROLL
        for (int row = first_row; row < TILE_ROWS; row++) {
            vreal left = vsplat(a[row * a_pitch + level]);
            IK_UNROLL
            for (int v = 0; v < vectors; v++)
                sums[row][v] = vfma(left, right[v], sums[row][v]);
        }
    }
}

IK_INLINE void load_tile(tile sums, const real *from, int64_t pitch, int vectors) {
    IK_UNROLL
    for (int row = 0; row < TILE_ROWS; row++) {
        IK_UNROLL
        for (int v = 0; v < vectors; v++)
            sums[row][v] = vload(from + row * pitch + v * LANES);
    }
}

IK_INLINE void store_tile(real *to, int64_t pitch, tile sums, int vectors) {
    IK_UNROLL
    for (int row = 0; row < TILE_ROWS; row++) {
        IK_UNROLL
        for (int v = 0; v < vectors; v++)
            vstore(to + row * pitch + v * LANES, sums[row][v]);
    }
}

/* Calls strip(..., column, vectors) across `columns`, with `vectors` a constant. One vector has
 * too few sums to hide an FMA's latency, so the last strips share theirs out. */
#define FOR_EACH_STRIP(columns, strip, ...)                            \
    for (int column = 0, left; (left = ((columns)-column) / LANES);) { \
        if (left == TILE_VECTORS || left > TILE_VECTORS + 1) {         \
            strip(__VA_ARGS__, column, TILE_VECTORS);                  \
            column += TILE_VECTORS * LANES;                            \
        } else if (left > 1) {                                         \
            strip(__VA_ARGS__, column, 2);                             \
            column += 2 * LANES;                                       \
        } else {                                                       \
            strip(__VA_ARGS__, column, 1);                             \
            column += LANES;                                           \
        }                                                              \
    }

#endif
