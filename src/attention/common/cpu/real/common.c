#include "attention/common/cpu/real/common.h"

#include "primitives/exp2.h"
#include "primitives/transpose.h"

IK_INLINE real load_element(const void *data, int dtype, int64_t at) {
    return IK_REAL_BITS == 64 ? ((const real *)data)[at] : ik_load_float(data, dtype, at);
}

IK_INLINE void store_element(void *data, int dtype, int64_t at, real value) {
    if (IK_REAL_BITS == 64)
        ((real *)data)[at] = value;
    else
        ik_store_float(data, dtype, at, (float)value);
}

IK_INLINE bool is_half(int dtype) {
    return IK_REAL_BITS == 32 && dtype != IK_FLOAT32;
}

IK_INLINE void load_run(real *restrict to, const void *restrict data, int dtype, int64_t at,
                        int64_t stride, int count, real factor) {
    for (int c = 0; c < count; c++)
        to[c] = factor * load_element(data, dtype, at + c * stride);
}

IK_INLINE void store_run(void *restrict data, int dtype, int64_t at, int64_t stride,
                         const real *restrict from, int count, real factor) {
    for (int c = 0; c < count; c++)
        store_element(data, dtype, at + c * stride, factor * from[c]);
}

/* Whether one of the tensor and `real` is float64 and the other is not, as a gate may be. */
IK_INLINE bool differs_in_width(const attention_rows *rows) {
    return (rows->dtype == IK_FLOAT64) != (IK_REAL_BITS == 64);
}

/* The constant arguments give each usual case a vector loop of its own. */
void load_row(real *to, const attention_rows *rows, int64_t at, int count, real factor) {
    if (differs_in_width(rows)) {
        for (int c = 0; c < count; c++, at += rows->view.column_stride)
            to[c] = factor * (real)ik_load_double(rows->view.data, rows->dtype, at);
    } else if (rows->view.column_stride == 0) {
        real value = factor * load_element(rows->view.data, rows->dtype, at);
        for (int c = 0; c < count; c++)
            to[c] = value;
    } else if (rows->view.column_stride != 1) {
        load_run(to, rows->view.data, rows->dtype, at, rows->view.column_stride, count, factor);
    } else if (!is_half(rows->dtype)) {
        load_run(to, rows->view.data, IK_FLOAT32, at, 1, count, factor);
    } else if (rows->dtype == IK_BFLOAT16) {
        load_run(to, rows->view.data, IK_BFLOAT16, at, 1, count, factor);
    } else {
        load_run(to, rows->view.data, IK_FLOAT16, at, 1, count, factor);
    }
}

void store_row(const attention_rows *rows, int64_t at, const real *from, int count, real factor) {
    if (differs_in_width(rows))
        for (int c = 0; c < count; c++, at += rows->view.column_stride)
            ik_store_double(rows->view.data, rows->dtype, at, factor * from[c]);
    else if (rows->view.column_stride != 1)
        store_run(rows->view.data, rows->dtype, at, rows->view.column_stride, from, count, factor);
    else if (!is_half(rows->dtype))
        store_run(rows->view.data, IK_FLOAT32, at, 1, from, count, factor);
    else if (rows->dtype == IK_BFLOAT16)
        store_run(rows->view.data, IK_BFLOAT16, at, 1, from, count, factor);
    else
        store_run(rows->view.data, IK_FLOAT16, at, 1, from, count, factor);
}

void normalize_row(real *row, int count) {
    real factor = (real)attention_inverse_norm(dot(row, row, count));
    for (int at = 0; at < count; at += LANES)
        vstore(row + at, factor * vload(row + at));
}

bool decays_of_logs(real *to, const real *logs, int count) {
    vmask is_bad = {0};
    for (int at = 0; at < count; at += LANES) {
        vreal own = vload(logs + at), decay = vexp2(own * (real)M_LOG2E);
        vmask is_good = own <= 0;
        decay = vselect(decay < (real)LEAST_DECAY, vsplat(0), decay);
        vstore(to + at, vselect(is_good, decay, vsplat(NAN)));
        is_bad |= ~is_good;
    }
    return !vless_bits(vselect(is_bad, vsplat(0), vsplat(1)), vsplat(1));
}

/* Moves a held state in or out. Each column block holds all of an extra column; the first one
 * stores it. */
static void move_state(const held_state *held, attention_state state, bool stores, real factor) {
    if (!state.matrix && !state.normalizer)
        return;
    attention_rows matrix = {.view = {.data = state.matrix, .column_stride = state.column},
                             .dtype = REAL_DTYPE};
    attention_rows normalizer = {
        .view = {.data = state.normalizer, .column_stride = state.normalizer_step},
        .dtype = REAL_DTYPE};
    for (int row = 0; row < held->rows + held->has_extra_row; row++) {
        const attention_rows *rows = row < held->rows ? &matrix : &normalizer;
        int64_t at =
            held->first * rows->view.column_stride + (row < held->rows ? row * state.row : 0);
        if (rows->view.data && stores)
            store_row(rows, at, held->data + row * held->pitch, held->columns, factor);
        else if (rows->view.data)
            load_row(held->data + row * held->pitch, rows, at, held->columns, factor);
    }
    if (!held->has_extra_column || !state.normalizer || (stores && held->first > 0))
        return;
    for (int row = 0; row < held->rows; row++) {
        real *ours = held->data + row * held->pitch + held->columns;
        real *theirs = (real *)state.normalizer + row * state.normalizer_step;
        *(stores ? theirs : ours) = factor * *(stores ? ours : theirs);
    }
}

void load_state(const held_state *to, attention_state from) {
    int64_t rows = ik_round_up(to->rows + to->has_extra_row, TILE_ROWS);
    memset(to->data, 0, (size_t)(rows * to->pitch) * sizeof(real));
    move_state(to, from, false, 1);
}

void store_state(attention_state to, const held_state *from, real factor) {
    move_state(from, to, true, factor);
}

void transpose_rows(real *to, const real *from, int rows, int columns, int pitch) {
    for (int row = 0; row < rows; row += LANES)
        for (int column = 0; column < columns; column += SUBVECTOR) {
            vreal block[SUBVECTOR];
            IK_UNROLL
            for (int v = 0; v < SUBVECTOR; v++)
                block[v] = vload_subvectors(from + (row + v) * pitch + column, SUBVECTOR * pitch);
            vtranspose_subvectors(block);
            IK_UNROLL
            for (int v = 0; v < SUBVECTOR; v++)
                vstore(to + (column + v) * rows + row, block[v]);
        }
}

IK_INLINE void multiply_strip(real *c, int c_pitch, const real *a, int a_pitch, const real *b,
                              int b_pitch, int rows, int depth, int column, int vectors) {
    for (int row = 0; row < rows; row += TILE_ROWS) {
        tile sums;
        clear_tile(sums, vectors);
        add_products(sums, vectors, 0, a + row * a_pitch, a_pitch, b + column, b_pitch, depth);
        store_tile(c + row * c_pitch + column, c_pitch, sums, vectors);
    }
}

void multiply(real *c, int c_pitch, const real *a, int a_pitch, const real *b, int b_pitch,
              int rows, int columns, int depth) {
    FOR_EACH_STRIP(columns, multiply_strip, c, c_pitch, a, a_pitch, b, b_pitch, rows, depth)
}
