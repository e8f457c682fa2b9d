/* A chunk's products with the state.
 *
 * Floor per token: 3 K V FMAs for the state, or 2 K V without beta, and 48 K + 16 V in the chunk.
 *
 * Order: a sum takes the keys ascending, then the chunk's tokens ascending. Lanes and threads split
 * the values, so neither splits a sum. Sums over tokens stop at the diagonal, so a later NaN is
 * never multiplied by a masked zero. */
#include "attention/delta/cpu/real/chunk.h"

/* On entry `residual` holds K' S and `update` holds V. */
static void substitute(const chunk *own, int64_t pitch) {
    const real *l = own->scores + CHUNK * CHUNK;
    for (int column = 0; column < pitch; column += LANES) {
        vreal update[CHUNK];
        IK_UNROLL
        for (int i = 0; i < CHUNK; i++) {
            const int64_t at = i * pitch + column;
            vreal read = vload(own->residual + at);
            IK_UNROLL
            for (int j = 0; j < i; j++)
                read = vfma(vsplat(l[i * CHUNK + j]), update[j], read);
            vreal residual = vload(own->update + at) - read;
            update[i] = own->beta[i] * residual;
            vstore(own->residual + at, residual);
            vstore(own->update + at, update[i]);
        }
    }
}

/* On entry `out` holds Q' S. */
static void add_updates(const chunk *own, int64_t pitch) {
    for (int column = 0; column < pitch; column += LANES) {
        vreal update[CHUNK];
        IK_UNROLL
        for (int i = 0; i < CHUNK; i++) {
            vreal out = vload(own->out + i * pitch + column);
            update[i] = vload(own->update + i * pitch + column);
            IK_UNROLL
            for (int j = 0; j <= i; j++)
                out = vfma(vsplat(own->scores[i * CHUNK + j]), update[j], out);
            vstore(own->out + i * pitch + column, out);
        }
    }
}

void solve_chunk(delta_task *task, const chunk *own, const real *state, bool with_outputs) {
    const attention_problem *problem = &task->job->problem;
    const int keys = task->key_pitch, values = task->value_pitch;
    const int first = with_outputs ? 0 : CHUNK, past = problem->has_beta ? 2 * CHUNK : CHUNK;
    multiply(own->out + first * values, values, own->reads + first * keys, keys, state, values,
             past - first, values, problem->keys);
    if (problem->has_beta)
        substitute(own, values);
    if (with_outputs)
        add_updates(own, values);
}

IK_INLINE void advance_strip(delta_task *task, const chunk *own, real *to, const real *from,
                             const real *a, int a_pitch, const real *b, int depth, int column,
                             int vectors) {
    const int64_t pitch = task->value_pitch;
    for (int first = 0; first < task->key_pitch; first += TILE_ROWS) {
        tile sums;
        /* Rows are asked for evenly over the whole state, since a burst would stall. */
        const int done = column * task->key_pitch + (first + TILE_ROWS) * vectors * LANES;
        while (task->next.done * task->key_pitch * pitch < (int64_t)task->next.count * done)
            prefetch_rows(&task->next, 1);
        clear_tile(sums, vectors);
        add_products(sums, vectors, 0, a + first * a_pitch, a_pitch, b + column, pitch, depth);
        IK_UNROLL
        for (int row = 0; row < TILE_ROWS; row++) {
            vreal total = vsplat(own->total[first + row]),
                  low = vsplat(own->total_low[first + row]);
            IK_UNROLL
            for (int v = 0; v < vectors; v++) {
                vreal old = vload(from + (first + row) * pitch + column + v * LANES);
                sums[row][v] = vfma(total, old, vfma(low, old, sums[row][v]));
            }
        }
        store_tile(to + first * pitch + column, pitch, sums, vectors);
    }
}

void advance_state(delta_task *task, const chunk *own, real *to, const real *from, const real *a,
                   int pitch, const real *b, int depth) {
    FOR_EACH_STRIP(task->value_pitch, advance_strip, task, own, to, from, a, pitch, b, depth)
}
