/* The two products of a step of the CPU scan: the outputs, and the state's update. */
#ifndef IK_ATTENTION_LINEAR_CPU_PRODUCTS_H
#define IK_ATTENTION_LINEAR_CPU_PRODUCTS_H

#include "attention/common/cpu/real/lookahead.h"
#include "attention/linear/cpu/real/kernels.h"

enum { STEP = ATTENTION_STEP };

/* A step's tokens in the scan's order. */
typedef struct buffers {
    real *state, *x, *y, *y_columns, *z, *scores, *out;
    int depth, depth_pitch, pitch, tokens;
    bool gated, resumes; /* the second if `out` already holds the state's part */
    lookahead *next;
    real entering[STEP];   /* the state's decay on its way to each token */
    real decay, decay_low; /* of the state over the step */
} buffers;

IK_INLINE void output_strip(const buffers *work, int column, int vectors) {
    for (int first = 0; first < work->tokens; first += TILE_ROWS) {
        tile sums;
        prefetch_rows(work->next, 2);
        if (work->resumes) {
            load_tile(sums, work->out + first * work->pitch + column, work->pitch, vectors);
        } else {
            clear_tile(sums, vectors);
            add_products(sums, vectors, 0, work->x + first * work->depth_pitch, work->depth_pitch,
                         work->state + column, work->pitch, work->depth);
        }
        if (work->gated) {
            IK_UNROLL
            for (int row = 0; row < TILE_ROWS; row++) {
                IK_UNROLL
                for (int v = 0; v < vectors; v++)
                    sums[row][v] *= work->entering[first + row];
            }
        }
        const real *scores = work->scores + first * STEP, *z = work->z + column;
        add_products(sums, vectors, 0, scores, STEP, z, work->pitch, first + 1);
        IK_UNROLL
        for (int row = 1; row < TILE_ROWS; row++)
            add_products(sums, vectors, row, scores + first + row, STEP,
                         z + (first + row) * work->pitch, work->pitch, 1);
        store_tile(work->out + first * work->pitch + column, work->pitch, sums, vectors);
    }
}

IK_INLINE void state_strip(const buffers *work, int column, int vectors) {
    const int64_t pitch = work->pitch;
    const bool gated = work->gated;
    for (int first = 0; first < work->depth; first += TILE_ROWS) {
        tile sums;
        real *state = work->state + first * pitch + column;
        prefetch_rows(work->next, 1);
        clear_tile(sums, vectors);
        add_products(sums, vectors, 0, work->y_columns + first * STEP, STEP, work->z + column,
                     pitch, work->tokens);
        IK_UNROLL
        for (int row = 0; row < TILE_ROWS; row++) {
            IK_UNROLL
            for (int v = 0; v < vectors; v++) {
                vreal old = vload(state + row * pitch + v * LANES), sum = sums[row][v];
                sums[row][v] =
                    gated ? vfma(vsplat(work->decay), old, vfma(vsplat(work->decay_low), old, sum))
                          : old + sum;
            }
        }
        store_tile(state, pitch, sums, vectors);
    }
}

static __attribute__((noinline)) void compute_outputs(const buffers *work) {
    FOR_EACH_STRIP(work->pitch, output_strip, work)
}

static __attribute__((noinline)) void update_state(const buffers *work) {
    FOR_EACH_STRIP(work->pitch, state_strip, work)
}

#endif
