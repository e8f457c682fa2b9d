/* Sweeps of a state vector's uncontrolled rotations, with a row in each lane.
 *
 * Entry (a, b) of a rotation's matrix is plus or minus entry (0, a ^ b), so the matrix and its
 * gradient fit in registers. Floor for each coset and pair of components: 16 FMAs. */
#ifndef IK_QUANTUM_TRANSFER_CPU_ROTATIONS_H
#define IK_QUANTUM_TRANSFER_CPU_ROTATIONS_H

#include "quantum/transfer/cosets.h"

enum { NEGATED_ENTRIES = 0x3950, MOST_COSETS = 1 << (TRANSFER_MOST_BITS_FOR_ROW_LANES - 2) };

IK_INLINE bool is_plain_rotation(const transfer_job *job, const transfer_sweep *sweep) {
    return !job->is_noisy && job->row_bits && !sweep->op.control[0];
}

/* Where each coset's members are, in a component. */
typedef struct coset_list {
    int count;
    uint32_t first[MOST_COSETS], offsets[4];
} coset_list;

IK_INLINE void list_cosets(const transfer_job *job, const transfer_sweep *sweep, coset_list *list) {
    coset at = {.bits = 2, .job = job, .sweep = sweep};
    list->count = 1 << sweep->coset_bits;
    list->first[0] = 0;
    for (int half = 1; half < list->count; half *= 2) { /* the map is linear in the bits */
        move_to_coset(&at, half);
        for (int i = 0; i < half; i++)
            list->first[half + i] = list->first[i] ^ (uint32_t)at.first * LANES;
    }
    for (int a = 0; a < 4; a++)
        list->offsets[a] = (uint32_t)sweep->offsets[a] * LANES;
}

#define FOR_MEMBERS(a) IK_UNROLL for (int a = 0; a < 4; a++) /* NOLINT */

IK_INLINE vreal add_signed(int a, int b, vreal x, vreal y, vreal sum) {
    return vfma(NEGATED_ENTRIES >> (4 * a + b) & 1 ? -x : x, y, sum);
}

IK_INLINE void rotate_component(const coset_list *list, const real *matrix, bool is_transposed,
                                const real *from, real *to, bool adds) {
    vreal top[4], members[4], results[4];
    uint32_t offsets[4];
    FOR_MEMBERS (b) {
        top[b] = vload(matrix + b * LANES) * (real)(b && is_transposed ? -1 : 1);
        offsets[b] = list->offsets[b];
    }
    for (int i = 0, count = list->count; i < count; i++) {
        uint32_t first = list->first[i];
        FOR_MEMBERS (a) {
            members[a] = vload(from + (first ^ offsets[a]));
            results[a] = adds ? vload(to + (first ^ offsets[a])) : vsplat(0);
        }
        FOR_MEMBERS (b)
            FOR_MEMBERS (a)
                results[a] = add_signed(a, b, top[a ^ b], members[b], results[a]);
        FOR_MEMBERS (a)
            vstore(to + (first ^ offsets[a]), results[a]);
    }
}

/* Components descend, and each takes its own term first, so `from` may be `to`. */
IK_INLINE void rotate_rows(const transfer_job *job, const transfer_sweep *sweep,
                           const real *matrices, int64_t row) {
    coset_list list;
    list_cosets(job, sweep, &list);
    const real *from = sweep->from;
    for (int set = transfer_last(job); set >= 0; set--) {
        int64_t place = transfer_place(job, row, set, 0);
        real *to = (real *)sweep->to + place;
        rotate_component(&list, matrices, sweep->is_transposed, from + place, to, false);
        FOR_SUBSETS (own, set & sweep->varies) {
            if (own)
                rotate_component(&list, matrices + (int64_t)own * 16 * LANES, sweep->is_transposed,
                                 from + transfer_place(job, row, set ^ own, 0), to, true);
        }
    }
}

/* The outer product's first row gets the signed sums of all four. That has the same inner product
 * with every rotation's matrix. */
IK_INLINE void sum_rotation(const transfer_job *job, const transfer_sweep *sweep,
                            const outer_task *task, vreal top[4]) {
    coset_list list;
    list_cosets(job, sweep, &list);
    vreal left[4], sums[2][4] = {0};
    FOR_SUBSETS (own, task->set) {
        const real *adjoint = (real *)job->base.adjoint + transfer_place(job, task->row, own, 0);
        const real *state =
            (const real *)sweep->from + transfer_place(job, task->row, task->set ^ own, 0);
        for (int64_t i = task->first; i < task->end; i++) {
            FOR_MEMBERS (a)
                left[a] = vload(adjoint + (list.first[i] ^ list.offsets[a]));
            FOR_MEMBERS (b) {
                vreal right = vload(state + (list.first[i] ^ list.offsets[b]));
                FOR_MEMBERS (a)
                    sums[b % 2][a ^ b] = add_signed(a, b, left[a], right, sums[b % 2][a ^ b]);
            }
        }
    }
    FOR_MEMBERS (c)
        top[c] = sums[0][c] + sums[1][c];
}

#endif
