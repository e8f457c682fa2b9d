/* The order in which an op visits its pairs, which fixes the bits of its moments. */
#ifndef IK_QUANTUM_RUN_CPU_WALK_H
#define IK_QUANTUM_RUN_CPU_WALK_H

#include "quantum/run/cpu/real/common.h"

/* The pairs of an op whose controls have given parities within the tile. */
typedef struct walk {
    unsigned first, flip, count;               /* first and flip in bytes */
    unsigned steps[QUANTUM_MAX_TILE_BITS + 1]; /* of a Gray code */
} walk;

/* Keeps the walk's places x with x . mask = wanted. Returns false if there are none. */
static inline bool restrict_walk(unsigned *first, unsigned *basis, int *rank, unsigned mask,
                                 int wanted) {
    bool is_off = quantum_parity(*first & mask) != wanted;
    int pivot = 0;
    while (pivot < *rank && !quantum_parity(basis[pivot] & mask))
        pivot++;
    if (pivot == *rank)
        return !is_off;
    unsigned toggle = basis[pivot];
    *first ^= is_off ? toggle : 0;
    --*rank;
    for (int i = pivot; i < *rank; i++)
        basis[i] = basis[i + 1] ^ (quantum_parity(basis[i + 1] & mask) ? toggle : 0);
    return true;
}

static inline bool plan_walk(const quantum_op *op, unsigned pattern, walk *out) {
    unsigned first = 0, basis[QUANTUM_MAX_TILE_BITS];
    int rank = 0, pivot = 31 - __builtin_clz(op->flip);
    for (int bit = 0; bit < op->width; bit++)
        if (bit != pivot)
            basis[rank++] = 1U << bit ^ (op->parity >> bit & 1 ? op->flip : 0);
    for (int k = 0; k < op->controls; k++)
        if (!restrict_walk(&first, basis, &rank, op->control[k], (int)(pattern >> k & 1)))
            return false;
    out->first = first * sizeof(amplitude);
    out->flip = op->flip * sizeof(amplitude);
    out->count = 1U << rank;
    for (int i = 0; i < rank; i++)
        out->steps[i] = basis[i] * sizeof(amplitude);
    out->steps[rank] = 0;
    return true;
}

#endif
