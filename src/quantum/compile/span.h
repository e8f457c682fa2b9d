/* Subspaces of indices, in echelon form. All zeros is the empty one. */
#ifndef IK_QUANTUM_COMPILE_SPAN_H
#define IK_QUANTUM_COMPILE_SPAN_H

#include "quantum/compile/program.h"

typedef struct quantum_span {
    uint64_t pivots;
    int rank;
    uint64_t row[QUANTUM_MAX_BITS];    /* by highest bit */
    uint64_t origin[QUANTUM_MAX_BITS]; /* which of the vectors added, in order, sum to that row */
} quantum_span;

static inline int bit_length(uint64_t bits) {
    return bits ? 64 - __builtin_clzll(bits) : 0;
}

/* What is left of `vector` outside the span. *origin gets the coordinates of the rest. */
static inline uint64_t span_reduce(const quantum_span *span, uint64_t vector, uint64_t *origin) {
    *origin = 0;
    while (vector & span->pivots) {
        int pivot = 63 - __builtin_clzll(vector & span->pivots);
        vector ^= span->row[pivot];
        *origin ^= span->origin[pivot];
    }
    return vector;
}

/* Whether the span holds `vector` afterwards. It grows only while its rank is below `most`. */
static inline bool span_include(quantum_span *span, uint64_t vector, int most) {
    uint64_t origin;
    vector = span_reduce(span, vector, &origin);
    if (!vector || span->rank >= most)
        return !vector;
    int pivot = 63 - __builtin_clzll(vector);
    span->pivots |= quantum_bit(pivot);
    span->row[pivot] = vector;
    span->origin[pivot] = origin | quantum_bit(span->rank++);
    return true;
}

static inline bool span_is_orthogonal(const quantum_span *span, uint64_t vector) {
    for (uint64_t left = vector ? span->pivots : 0; left; left &= left - 1)
        if (quantum_parity(span->row[__builtin_ctzll(left)] & vector))
            return false;
    return true;
}

#endif
